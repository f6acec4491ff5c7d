//! Waiting for quota. All but the last test run on Tokio's paused clock.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringlimit::{Denial, Policy, RateLimiter};
use tokio::time::{Instant, timeout};

const STRATEGIES: [&str; 3] = ["sliding-window-log", "fixed-window-counter", "token-bucket"];
const FOREVER: Duration = Duration::MAX;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Four per eight seconds, all spent by "a" at time 0.
fn spent(strategy: &str) -> RateLimiter {
    let limiter = RateLimiter::with_policy(Policy::parse(strategy, "4/8s").unwrap());
    assert!(limiter.at(secs(0)).check_n("a", 4).is_allowed());
    limiter
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_wait_sleeps_once_until_its_cost_fits_and_counts_once() {
    for (strategy, expected) in STRATEGIES.into_iter().zip([7, 7, 5]) {
        let (limiter, polls) = (spent(strategy), AtomicUsize::new(0));
        let mut wait = pin!(limiter.at(secs(1)).wait("a", 3, FOREVER));
        let counted = std::future::poll_fn(|context| {
            polls.fetch_add(1, Relaxed);
            wait.as_mut().poll(context)
        });
        let (decision, slept) = timed(counted).await;
        assert!(decision.is_allowed());
        assert_eq!((slept, polls.into_inner()), (secs(expected), 2));
        assert_eq!((limiter.stats().allowed, limiter.stats().denied), (2, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_cannot_be_met_fails_at_once_and_one_just_met_passes() {
    for strategy in STRATEGIES {
        let limiter = spent(strategy);
        let wait = |timeout| timed(limiter.at(secs(0)).wait("a", 4, timeout));
        let (decision, slept) = wait(secs(8) - Duration::from_millis(1)).await;
        assert_eq!((decision.retry_after(), slept), (Some(secs(8)), secs(0)));
        assert_eq!(limiter.stats().denied, 1);
        assert!(wait(secs(8)).await.0.is_allowed());
    }
}

#[tokio::test(start_paused = true)]
async fn it_returns_at_once_when_waiting_does_not_help() {
    let limiter = spent("token-bucket");
    limiter.set_max_keys(1, Default::default()).unwrap();
    for (time, key, cost, denial) in [
        (secs(0), "a", 5, Denial::NeverFits),
        (secs(0), "b", 1, Denial::KeyCapReached),
        (Duration::MAX, "a", 1, Denial::TimeOutOfRange),
    ] {
        let (decision, slept) = timed(limiter.at(time).wait(key, cost, FOREVER)).await;
        assert_eq!((decision.denial(), slept), (Some(denial), secs(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_policy_makes_nobody_wait() {
    let limiter = spent("sliding-window-log");
    limiter.update(limiter.policy().with_shadow(true));
    let (decision, slept) = timed(limiter.at(secs(0)).wait("a", 1, FOREVER)).await;
    assert!(decision.is_allowed() && decision.would_deny() && slept.is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_charges_and_counts_nothing() {
    for strategy in STRATEGIES {
        let limiter = spent(strategy);
        let before = limiter.stats();
        let wait = limiter.at(secs(0)).wait("a", 4, FOREVER);
        assert!(timeout(secs(7), wait).await.is_err());
        assert_eq!(limiter.stats(), before);
        assert_eq!(limiter.at(secs(8)).peek("a").remaining(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn rival_waiters_pass_at_the_rate_until_their_deadline() {
    let limiter = spent("token-bucket");
    let waiter = |_| {
        let limiter = limiter.clone();
        async move { timed(limiter.at(secs(0)).wait("a", 1, secs(7))).await }
    };
    let ended = tokio::task::JoinSet::from_iter((0..5).map(waiter)).join_all();
    let mut outcomes: Vec<_> = (ended.await.iter())
        .map(|(decision, slept)| (decision.is_allowed(), slept.as_secs()))
        .collect();
    outcomes.sort_unstable();
    let expected = [(false, 6), (false, 6), (true, 2), (true, 4), (true, 6)];
    assert_eq!(outcomes, expected);
    assert_eq!((limiter.stats().allowed, limiter.stats().denied), (4, 2));
}

#[tokio::test]
async fn waits_on_the_live_clock_pace_their_requests() {
    for strategy in STRATEGIES {
        let limiter = RateLimiter::with_policy(Policy::parse(strategy, "1/20ms").unwrap());
        let paced = tokio::spawn(timed(async move {
            for _ in 0..5 {
                assert!(limiter.wait("a", 1, FOREVER).await.is_allowed());
            }
        }));
        // Five fixed windows can be touched in little more than the length of three.
        assert!(paced.await.unwrap().1 >= Duration::from_millis(60));
    }
}
