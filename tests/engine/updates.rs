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
