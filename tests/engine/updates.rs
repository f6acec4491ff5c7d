//! Changing a policy, with and without its usage.

use crate::support::*;

#[test]
fn denials_do_not_use_up_a_raised_limit() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "10/1h");
        assert_eq!(passes(limiter.at(secs(0)), "a", 50), 10);
        limiter.update(policy(strategy, "20/1h"));
        assert_eq!(passes(limiter.at(secs(0)), "a", 50), 10, "{strategy}");
    }
}

#[test]
fn updating_to_the_same_policy_refills_nothing() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "5/60s");
        let allowed = (0..100).filter(|_| {
            limiter.update(limiter.policy());
            limiter.allow("a", 0)
        });
        assert_eq!(allowed.count(), 5, "{strategy}");
    }
}

#[test]
fn live_entries_survive_a_lowered_limit() {
    let limiter = limiter(LOG, "5/10s");
    assert!((0..5).all(|time| limiter.allow("a", time)));
    let at = limiter.at(secs(5));
    at.update(policy(LOG, "2/10s")).unwrap();
    assert_eq!(at.check("a").retry_after(), Some(secs(8)));
    at.update(policy(LOG, "6/10s")).unwrap();
    assert_eq!(passes(at, "a", 5), 1);
}

#[test]
fn expired_entries_do_not_return_under_a_longer_window() {
    let limiter = limiter(LOG, "3/10s");
    assert!(limiter.allow("a", 0) && limiter.allow("a", 5));
    limiter.at(secs(10)).update(policy(LOG, "3/1h")).unwrap();
    assert_eq!(passes(limiter.at(secs(3_000)), "a", 5), 2);
}

#[test]
fn a_fixed_count_lasts_until_the_next_boundary_of_the_new_window() {
    let limiter = limiter(FIXED, "2/1m");
    assert_eq!(passes(limiter.at(secs(1)), "a", 5), 2);
    let at = limiter.at(secs(25));
    at.update(policy(FIXED, "2/10s")).unwrap();
    assert_eq!(at.check("a").retry_after(), Some(secs(5)));
}

#[test]
fn the_tokens_owed_carry_over_fractions_included() {
    let limiter = limiter(BUCKET, "10/10s");
    assert!(limiter.at(secs(0)).check_n("a", 10).is_allowed());
    let at = limiter.at(millis(2_500));
    at.update(policy(BUCKET, "4/40s")).unwrap();
    let decision = at.check("a");
    assert_eq!(decision.retry_after(), Some(secs(45)));
    assert_eq!(decision.reset_after(), secs(75));
}

#[test]
fn a_request_from_before_an_update_gains_nothing() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "4/1h");
        assert_eq!(passes(limiter.at(secs(100)), "a", 9), 4);
        (limiter.at(secs(200)).update(policy(strategy, "5/1h"))).unwrap();
        assert_eq!(passes(limiter.at(secs(0)), "a", 9), 1, "{strategy}");
    }
}

#[test]
fn an_idle_key_goes_through_every_update_that_it_slept_through() {
    let limiter = limiter(LOG, "5/1h");
    assert!(limiter.allow("early", 0) && limiter.allow("late", 50));
    for round in 0..1_000 {
        let window = if round == 500 { "30s" } else { "1h" };
        let policy = policy(LOG, &format!("{}/{window}", 2 + round % 2));
        limiter.at(secs(60)).update(policy).unwrap();
    }
    assert_eq!(passes(limiter.at(secs(60)), "early", 9), 3);
    assert_eq!(passes(limiter.at(secs(60)), "late", 9), 2);
}

#[test]
fn replace_and_a_change_of_strategy_start_afresh() {
    for (old, new) in [(LOG, FIXED), (FIXED, BUCKET), (BUCKET, LOG)] {
        let limiter = limiter(old, "2/1h");
        assert_eq!(passes(limiter.at(secs(9)), "a", 5), 2);
        limiter.replace(limiter.policy());
        assert!(limiter.is_empty());
        assert_eq!(passes(limiter.at(secs(9)), "a", 5), 2);
        limiter.update(policy(new, "2/1h"));
        assert_eq!(passes(limiter.at(secs(9)), "a", 5), 2);
    }
}

#[test]
fn a_key_that_misses_many_updates_ends_up_as_one_that_saw_each() {
    const KEYS: u64 = 1_500;
    let with_usage = crate::simulation::for_seeds(18, |mut rng| {
        let (strategy, has_times) = (STRATEGIES[rng.usize(..3)], rng.bool());
        let choices = ["90/64s", "150/128s", "30/256s", "700/512s"];
        let mut next_policy = || policy(strategy, choices[rng.usize(..4)]);
        let [eager, lazy] = [(); 2].map(|()| limiter(strategy, "100/512s"));
        let mut reservations = Vec::new();
        for (key, second) in (0..KEYS).flat_map(|key| [(key, key % 50), (key, 50 + key % 60)]) {
            let at = [&eager, &lazy].map(|limiter| limiter.at(secs(second)));
            let held = at.map(|at| at.reserve(key, 10 + key as u32 % 40).unwrap());
            reservations.extend((key % 7 == 0).then_some(held));
        }
        for second in 90..130 {
            let policy = next_policy();
            for limiter in [&eager, &lazy] {
                match has_times {
                    true => limiter.at(secs(second)).update(policy.clone()).unwrap(),
                    false => limiter.update(policy.clone()),
                }
            }
            // A sweep converts every key, and at this time evicts none.
            eager.at(secs(0)).sweep();
        }
        let [eager, lazy] = [&eager, &lazy].map(|limiter| limiter.at(secs(130)));
        // Each update may round a bucket's debt up, where a leap does so once.
        let slack = u32::from(strategy == BUCKET);
        for [one, other] in reservations {
            let returned = [
                eager.refund(one, 5).unwrap(),
                lazy.refund(other, 5).unwrap(),
            ];
            assert!(
                returned[0].abs_diff(returned[1]) <= slack,
                "{strategy}: {returned:?}"
            );
        }
        let has_usage = |&key: &u64| {
            let (one, other) = (eager.peek(key), lazy.peek(key));
            let is_close = one.remaining().abs_diff(other.remaining()) <= slack
                && one.reset_after().abs_diff(other.reset_after()) <= millis(100) * slack;
            assert!(is_close, "{strategy}: {one:?}, {other:?}");
            !one.reset_after().is_zero()
        };
        (0..KEYS).filter(has_usage).count() as u64
    });
    assert!(with_usage > 5 * KEYS, "{with_usage}");
}

#[test]
fn on_the_live_clock_one_short_window_among_many_updates_ends_the_usage() {
    for (strategy, has_a_short_one) in STRATEGIES.into_iter().flat_map(|s| [(s, false), (s, true)])
    {
        let limiter = limiter(strategy, "9,900000000");
        assert!((0..20_000).all(|key| limiter.check_n(key, 4).is_allowed()));
        for update in 0..40 {
            limiter.update(policy(strategy, ["8,800000000", "9,900000000"][update % 2]));
            if has_a_short_one && update == 20 {
                limiter.update(policy(strategy, "9/1ms"));
                std::thread::sleep(millis(5));
            }
        }
        let expected = if has_a_short_one { 9 } else { 5 };
        assert!(
            (0..20_000).all(|key| limiter.peek(key).remaining() == expected),
            "{strategy}"
        );
    }
}
