//! A whole limiter on a clock that the test moves.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ringlimit::{Error, ManualClock, Policy, RateLimiter, Registry, check_all};

const STRATEGIES: [&str; 3] = ["sliding-window-log", "fixed-window-counter", "token-bucket"];
const HOUR: Duration = Duration::from_secs(3_600);

fn hourly(strategy: &str) -> (ManualClock, RateLimiter) {
    let (clock, policy) = (ManualClock::new(), Policy::parse(strategy, "1/h").unwrap());
    (
        clock.clone(),
        RateLimiter::builder(policy).clock(clock).build().unwrap(),
    )
}

#[test]
fn every_operation_follows_it() {
    for strategy in STRATEGIES {
        let (clock, limiter) = hourly(strategy);
        let ways: [&dyn Fn() -> Option<Duration>; 4] = [
            &|| limiter.check("a").retry_after(),
            &|| limiter.check_many(&["a"])[0].retry_after(),
            &|| check_all(&[limiter.charge("a", 1)]).retry_after(),
            &|| limiter.reserve("a", 1).err()?.retry_after(),
        ];
        for ask in ways {
            assert_eq!([ask(), ask()], [None, Some(HOUR)], "{strategy}");
            clock.advance(HOUR);
        }
        let held = limiter.reserve("a", 1).unwrap();
        assert_eq!(limiter.refund(held, 1), Ok(1));
        assert!(limiter.check("a").is_allowed());
        assert_eq!((limiter.sweep(), limiter.usage().count()), (0, 1));
        clock.advance(2 * HOUR);
        limiter.update(Policy::parse(strategy, "1/week").unwrap());
        assert_eq!(limiter.peek("a").remaining(), 1);
        clock.advance(HOUR);
        assert_eq!(limiter.sweep(), 1);
    }
}

#[test]
fn waits_and_their_timeouts_follow_it_with_no_runtime() {
    let (clock, limiter) = hourly(STRATEGIES[0]);
    assert!(limiter.check("a").is_allowed());
    let mut context = Context::from_waker(Waker::noop());
    let (mut first, mut second) = (
        pin!(limiter.wait("a", 1, HOUR)),
        pin!(limiter.wait("a", 1, HOUR)),
    );
    for span in [Duration::ZERO, HOUR / 2] {
        clock.advance(span);
        assert!(
            first.as_mut().poll(&mut context).is_pending()
                && second.as_mut().poll(&mut context).is_pending()
        );
    }
    clock.advance(HOUR / 2);
    let outcomes = [first, second].map(|wait| wait.poll(&mut context).map(|d| d.is_allowed()));
    assert_eq!(outcomes, [Poll::Ready(true), Poll::Ready(false)]);

    std::thread::scope(|scope| {
        let blocked = scope
            .spawn(|| (0..50).all(|_| limiter.wait_blocking("a", 1, Duration::MAX).is_allowed()));
        while !blocked.is_finished() {
            clock.advance(HOUR / 8);
            std::thread::yield_now();
        }
        assert!(blocked.join().unwrap() && clock.now() >= 51 * HOUR);
    });
}

#[test]
fn a_registry_gives_it_to_every_resource_and_none_changes_clocks() {
    let clock = ManualClock::new();
    let registry = Registry::with_clock(clock.clone());
    let settings = RateLimiter::builder(Policy::parse(STRATEGIES[0], "1/h").unwrap());
    for _ in 0..2 {
        registry.add_limiter("api", settings.clone()).unwrap();
        assert!(registry.check("api", "a").unwrap().is_allowed());
        clock.advance(HOUR / 4);
        assert_eq!(
            registry.check("api", "a").unwrap().retry_after(),
            Some(3 * HOUR / 4)
        );
    }
    let live = Registry::new();
    live.add_limiter("api", settings.clone()).unwrap();
    assert_eq!(
        live.add_limiter("api", settings.clock(clock)),
        Err(Error::OtherClock("api".to_owned()))
    );
}
