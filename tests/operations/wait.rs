//! Waiting for quota. All tests but one run on Tokio's paused clock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringlimit::{Denial, Policy, RateLimiter, Reservation};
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

#[tokio::test(start_paused = true)]
async fn waiters_pass_in_order_whatever_their_cost_and_are_seldom_woken() {
    for strategy in STRATEGIES {
        let (limiter, passed) = (spent(strategy), Arc::new(AtomicUsize::new(0)));
        let waiter = |place: usize| {
            let (limiter, passed) = (limiter.clone(), Arc::clone(&passed));
            async move {
                let (cost, mut polls) = (if place % 7 == 3 { 4 } else { 1 }, 0);
                let mut wait = pin!(limiter.at(secs(0)).wait("a", cost, secs(3_600)));
                let counted = std::future::poll_fn(|context| {
                    polls += 1;
                    wait.as_mut().poll(context)
                });
                assert!(counted.await.is_allowed());
                assert_eq!(passed.fetch_add(1, Relaxed), place);
                assert!(polls <= 3, "{polls} polls");
            }
        };
        tokio::task::JoinSet::from_iter((0..200).map(waiter))
            .join_all()
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_leaves_holds_nobody_up_and_one_behind_it_cannot_overtake() {
    let limiter = spent("token-bucket");
    let wait = |key, cost, timeout| timed(limiter.at(secs(0)).wait(key, cost, timeout));
    let (large, impatient, patient, other_key) = tokio::join!(
        biased;
        async { timeout(secs(5), wait("a", 4, FOREVER)).await },
        wait("a", 1, secs(3)),
        wait("a", 1, FOREVER),
        wait("b", 1, FOREVER),
    );
    assert!(large.is_err());
    assert_eq!(
        (impatient.0.denial(), impatient.1),
        (Some(Denial::OverLimit), secs(3))
    );
    assert_eq!(
        (patient.0.is_allowed(), patient.0.remaining(), patient.1),
        (true, 1, secs(5))
    );
    assert_eq!((other_key.0.is_allowed(), other_key.1), (true, secs(0)));
}

#[tokio::test(start_paused = true)]
async fn new_quota_wakes_the_first_waiter() {
    let gifts: [fn(&RateLimiter, Reservation); 6] = [
        |limiter, held| assert_eq!(limiter.at(secs(1)).refund(held, 1), Ok(1)),
        |limiter, held| limiter.at(secs(1)).settle(held, 1).unwrap(),
        |limiter, _| limiter.update(Policy::parse(STRATEGIES[0], "5/8s").unwrap()),
        |limiter, _| limiter.replace(limiter.policy()),
        |limiter, _| assert!(limiter.reset("a")),
        |limiter, _| limiter.exempt("a"),
    ];
    for give in gifts {
        let limiter = RateLimiter::new(4, 8).unwrap();
        let held = limiter.at(secs(0)).reserve("a", 4).unwrap();
        let giver = async {
            tokio::time::sleep(secs(1)).await;
            give(&limiter, held);
        };
        let waiter = timed(limiter.at(secs(0)).wait("a", 1, FOREVER));
        let ((decision, slept), ()) = tokio::join!(biased; waiter, giver);
        assert_eq!((decision.is_allowed(), slept), (true, secs(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_turns_a_waiter_away_at_once() {
    let limiter = spent("token-bucket");
    let wait = || Box::pin(limiter.at(secs(0)).wait("a", 1, FOREVER));
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let mut queued: Vec<_> = (0..65_536).map(|_| wait()).collect();
    assert!(
        queued
            .iter_mut()
            .all(|wait| wait.as_mut().poll(&mut context).is_pending())
    );
    let (decision, slept) = timed(wait()).await;
    assert_eq!(
        (decision.denial(), slept),
        (Some(Denial::OverLimit), secs(0))
    );
}
