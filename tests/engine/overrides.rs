//! Keys with a policy of their own, and exempt keys.

use crate::support::*;

#[test]
fn an_override_applies_to_its_key_alone_and_usage_follows_it_in_and_out() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "2/1h");
        let at = limiter.at(secs(0));
        assert_eq!(passes(at, "a", 9), 2);
        limiter.set_override("a", policy(strategy, "5/1h"));
        assert_eq!((passes(at, "a", 9), passes(at, "b", 9)), (3, 2));
        limiter.update(policy(strategy, "7/1h"));
        assert_eq!((at.peek("a").limit(), passes(at, "a", 9)), (5, 0));
        limiter.clear_override("a");
        assert_eq!(passes(at, "a", 9), 2);
    }
}

#[test]
fn an_override_outlasts_reset_eviction_and_replace() {
    let limiter = limiter(LOG, "1/10s");
    limiter.set_override("a", policy(BUCKET, "3/10s"));
    assert_eq!(passes(limiter.at(secs(0)), "a", 9), 3);
    limiter.reset("a");
    assert_eq!(passes(limiter.at(secs(0)), "a", 9), 3);
    assert_eq!(limiter.at(secs(60)).sweep(), 1);
    assert_eq!(passes(limiter.at(secs(60)), "a", 9), 3);
    limiter.replace(policy(FIXED, "2/10s"));
    assert_eq!(passes(limiter.at(secs(60)), "a", 9), 3);
}

#[test]
fn an_exempt_key_passes_any_cost_until_it_is_cleared() {
    let limiter = limiter(LOG, "0/1h");
    limiter.exempt("internal");
    for _ in 0..3 {
        let decision = limiter.check_n("internal", u32::MAX);
        assert!(decision.is_allowed() && decision.is_exempt());
    }
    limiter.clear_override("internal");
    assert!(!limiter.check("internal").is_allowed());
}

#[test]
fn the_key_cap_never_turns_away_a_key_with_an_override() {
    let limiter = capped(LOG, "1/1h", 1);
    assert!(limiter.allow("first", 0) && !limiter.allow("second", 0));
    limiter.set_override("paying", policy(LOG, "2/1h"));
    limiter.exempt("internal");
    assert_eq!(passes(limiter.at(secs(0)), "paying", 9), 2);
    assert_eq!(passes(limiter.at(secs(0)), "internal", 9), 9);
}
