//! Real threads. Time stands still within a race, so the right count is known exactly.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use ringlimit::{Registry, check_all};

use crate::support::*;

/// Runs `disturb` over and over, on a thread of its own, for as long as `work` takes.
fn while_repeating<T>(disturb: impl Fn(u64) + Sync, work: impl FnOnce() -> T + Send) -> T
where
    T: Send,
{
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..)
                .take_while(|_| !is_done.load(Relaxed))
                .for_each(&disturb)
        });
        let outcome = scope.spawn(work).join();
        is_done.store(true, Relaxed);
        outcome.unwrap()
    })
}

#[test]
fn exactly_the_limit_passes_on_a_new_key_and_again_a_window_later() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "100/60s");
        for time in [0, 60, 120] {
            let passed = race(8, |_| passes(limiter.at(secs(time)), "a", 1_000));
            assert_eq!(passed, 100, "{strategy} at {time}");
        }
    }
}

#[test]
fn every_admitted_request_gets_a_remaining_count_of_its_own() {
    for strategy in [LOG, FIXED] {
        let limiter = limiter(strategy, "20000/1h");
        let seen: Vec<_> = (0..20_000).map(|_| AtomicBool::new(false)).collect();
        // Distinct milliseconds make a ring grow under the race.
        let passed = race(4, |_| {
            let decisions = (0..6_000).map(|time| limiter.at(millis(time)).check("a"));
            (decisions.filter(|decision| decision.is_allowed()))
                .inspect(|d| assert!(!seen[d.remaining() as usize].swap(true, Relaxed)))
                .count()
        });
        assert_eq!(passed, 20_000);
    }
}

#[test]
fn racing_first_requests_share_one_state_for_each_key() {
    for strategy in STRATEGIES {
        let (limiter, keys) = (limiter(strategy, "2/1h"), Vec::from_iter(0..8_000));
        let passed = race(4, |thread| match thread % 2 {
            0 => keys.iter().filter(|key| limiter.allow(key, 0)).count(),
            _ => (limiter.at(secs(0)).check_many(&keys).iter())
                .filter(|decision| decision.is_allowed())
                .count(),
        });
        assert_eq!((passed, limiter.len()), (16_000, 8_000));
    }
}

#[test]
fn a_sweep_that_races_requests_loses_none_of_them() {
    let (limiter, keys) = (limiter(LOG, "2/10s"), 0..10_000);
    assert!(keys.clone().all(|key| limiter.allow(key, 0)));
    let passed = while_repeating(
        |_| _ = limiter.at(secs(20)).sweep(),
        || race(2, |_| keys.clone().filter(|k| limiter.allow(k, 20)).count()),
    );
    assert_eq!(passed, 20_000);
    let at = limiter.at(millis(20_500));
    assert!(keys.clone().all(|key| !at.check(key).is_allowed()));
}

#[test]
fn updates_and_overrides_that_race_requests_keep_every_unit() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "3000/1h");
        let change = |round: u64| {
            let policy = policy(strategy, &format!("3000/{}h", 1 + round % 5));
            match round % 3 {
                0 => limiter.set_override("a", policy),
                1 => limiter.update(policy),
                _ => limiter.clear_override("a"),
            }
        };
        let spend = |_| passes(limiter.at(secs(0)), "a", 2_000);
        assert_eq!(while_repeating(change, || race(3, spend)), 3_000);
    }
}

#[test]
fn a_request_sees_the_whole_old_policy_or_the_whole_new_one() {
    let registry = Registry::new();
    let swap = |round: u64| {
        let size = 1 + round % 7;
        let strategy = STRATEGIES[round as usize % 3];
        (registry.add_resource("api", strategy, &format!("{size}/{size}h"))).unwrap();
    };
    swap(0);
    let is_consistent = |key: &u32| {
        let decision = registry.check("api", key % 5).unwrap();
        decision.window() == secs(3_600) * decision.limit()
            && decision.remaining() < decision.limit()
    };
    let consistent = while_repeating(swap, || {
        race(2, |_| (0..10_000).filter(is_consistent).count())
    });
    assert_eq!(consistent, 20_000);
}

#[test]
fn racing_refunds_return_exactly_what_they_say() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "10000/1h");
        let at = limiter.at(secs(0));
        let kept = race(4, |_| {
            let keep_one = |_: &u32| at.refund(at.reserve("a", 3).unwrap(), 2) == Ok(2);
            (0..2_000).filter(keep_one).count()
        });
        assert_eq!((kept, at.peek("a").remaining()), (8_000, 2_000));
    }
}

#[test]
fn racing_groups_exceed_no_limit_and_leave_nothing_charged_for_a_denial() {
    const ROUNDS: usize = 400;
    for strategy in STRATEGIES {
        let (wide, narrow) = (limiter(strategy, "100/1h"), limiter(strategy, "3/1h"));
        let (wide, narrow, in_step) = (wide.at(secs(0)), narrow.at(secs(0)), Barrier::new(4));
        let passed = race(4, |thread| {
            let attempt = |key: &usize| {
                let mut charges = [wide.charge(key, 1), narrow.charge(key, 1)];
                charges.rotate_left(thread % 2);
                in_step.wait();
                check_all(&charges).is_allowed()
            };
            (0..ROUNDS).filter(attempt).count()
        });
        assert_eq!(passed, 3 * ROUNDS);
        assert!((0..ROUNDS).all(|key| wide.peek(key).remaining() == 97));
    }
}

#[test]
fn racing_new_keys_fill_the_cap_exactly() {
    let limiter = capped(FIXED, "1/10s", 1_000);
    for round in 0..3 {
        let passed = race(4, |thread| {
            let key = |n| (round * 4 + thread) * 2_000 + n;
            (0..2_000)
                .filter(|&n| limiter.allow(key(n), 20 * round as u64))
                .count()
        });
        assert_eq!((passed, limiter.len()), (1_000, 1_000));
    }
}

#[test]
fn no_charge_is_lost_while_tables_grow_shrink_and_change_their_policy() {
    const KNOWN: u32 = 64;
    for strategy in STRATEGIES {
        let policies = ["300/1d", "300/2d"].map(|limits| policy(strategy, limits));
        let limiter = ringlimit::RateLimiter::with_policy(policies[0].clone());
        let passed = race(4, |thread| match thread {
            0 => {
                for round in 0..3 {
                    let keys = || (0..20_000).map(|key| format!("{round}-{key}"));
                    assert!(
                        keys().all(|key| limiter.allow(key, 0))
                            && keys().all(|key| limiter.reset(key))
                    );
                    limiter.sweep();
                }
                0
            }
            1 => {
                (0..300).for_each(|n| limiter.update(policies[n % 2].clone()));
                0
            }
            // Each request is in a millisecond of its own, so that logs grow their rings.
            _ => (0..400)
                .map(|time| {
                    (0..KNOWN)
                        .filter(|key| limiter.at(millis(time)).check(key).is_allowed())
                        .count()
                })
                .sum(),
        });
        assert_eq!(
            (passed, limiter.len()),
            (300 * KNOWN as usize, KNOWN as usize)
        );
    }
}
