//! Bad input gets a typed error that names the cause, and changes nothing.

use std::time::Duration;

use ringlimit::{Denial, Error, Policy, RateLimiter, Registry, WhenFull, check_all, solution};

use crate::support::*;

#[test]
fn bad_limits_name_their_fault_and_leave_the_old_policy_in_force() {
    let registry = Registry::new();
    registry.add_resource("api", FIXED, "1,60").unwrap();
    assert!(registry.is_allowed("api", 0));
    for (limits, fault) in [
        ("", "window is missing"),
        ("5", "window is missing"),
        ("a,b", "limit must be"),
        ("-1,2", "limit must be"),
        ("4294967296,1", "limit must be"),
        ("5,0", "must not be 0"),
        ("5/0s", "must not be 0"),
        ("5,-2", "positive whole number"),
        ("5,2,1", "positive whole number"),
        ("5/1x", "unit must be"),
        ("5/M", "minutes or months"),
        ("5/1.5mo", "must be whole"),
        ("1,5/s", "separate thousands"),
        ("0,500/s", "separate thousands"),
        ("1,000,60", "positive whole number"),
        ("1.000/h", "could mark thousands"),
        ("5/0.5ms", "positive whole number"),
        ("5k/s", "limit must be"),
        ("./s", "limit must be"),
        ("0.0000000001/s", "at most 10^9 s"),
        ("5/60", "unit must be"),
        ("5/1é", "unit must be"),
        ("5,1000000001", "at most 10^9 s"),
        ("5/99999999999999999999d", "at most 10^9 s"),
    ] {
        let error = registry.add_resource("api", FIXED, limits).unwrap_err();
        assert!(matches!(error, Error::InvalidLimits { .. }), "{error:?}");
        assert!(error.to_string().contains(fault), "{error}");
        assert!(!registry.is_allowed("api", 1));
    }
}

#[test]
fn every_spelling_of_limits_gives_its_policy() {
    for (limits, limit, window) in [
        ("5,2", 5, 2_000),
        (" 5 , 2 ", 5, 2_000),
        ("5/2s", 5, 2_000),
        ("10/s", 10, 1_000),
        ("100 / 1m", 100, 60_000),
        ("7/250ms", 7, 250),
        ("0/2h", 0, 7_200_000),
        ("1000/1d", 1_000, 86_400_000),
    ] {
        let expected = Policy::sliding_window(limit, millis(window));
        assert_eq!(Policy::parse("sliding-window-counter", limits), expected);
    }
}

#[test]
fn a_blank_id_is_refused() {
    let registry = Registry::new();
    for id in ["", " ", "\t\n"] {
        let result = registry.add_resource(id, LOG, "1,1");
        assert_eq!(result, Err(Error::BlankResourceId));
    }
    assert!(registry.resources().is_empty());
}

#[test]
fn an_unknown_strategy_lists_the_known_ones_and_escapes_its_own_name() {
    let error = Registry::new().add_resource("api", "leaky\x1b[2J", "1,1");
    let message = error.unwrap_err().to_string();
    assert!(STRATEGIES.iter().all(|known| message.contains(known)));
    assert!(message.contains("leaky") && !message.contains('\x1b'));
}

#[test]
fn a_window_out_of_range_is_an_error() {
    let too_long = secs(1_000_000_000) + millis(1);
    for window in [
        secs(0),
        Duration::from_micros(1_500),
        too_long,
        Duration::MAX,
    ] {
        let result = Policy::fixed_window(1, window);
        assert_eq!(result, Err(Error::InvalidWindow(window)));
    }
    assert!(RateLimiter::new(1, 0).is_err());
    assert!(solution(1, u64::MAX, &[("a", 1)]).is_err());
}

#[test]
fn a_policy_one_past_the_largest_is_an_error() {
    let window = millis(1 << 30);
    let largest = Policy::token_bucket(1 << 30, window).unwrap();
    for result in [
        Policy::sliding_window((1 << 30) + 1, window),
        Policy::token_bucket((1 << 30) + 1, window),
        largest.with_burst((1 << 30) + 1),
    ] {
        assert!(matches!(result, Err(Error::PolicyTooLarge { .. })));
    }
}

#[test]
fn a_burst_needs_a_bucket_and_a_token() {
    assert_eq!(policy(BUCKET, "1/s").with_burst(0), Err(Error::ZeroBurst));
    let result = policy(LOG, "1/s").with_burst(2);
    assert!(matches!(result, Err(Error::BurstNotSupported { .. })));
}

#[test]
fn a_key_cap_of_zero_is_an_error() {
    let built = RateLimiter::builder(policy(LOG, "1/s")).max_keys(0).build();
    assert_eq!(built.unwrap_err(), Error::ZeroMaxKeys);
    let limiter = limiter(LOG, "1/s");
    let result = limiter.set_max_keys(0, WhenFull::Deny);
    assert_eq!(result, Err(Error::ZeroMaxKeys));
    assert!(limiter.check("a").is_allowed());
}

#[test]
fn a_time_past_the_last_is_refused_and_changes_nothing() {
    for time in [secs(LAST_SECOND) + millis(1), Duration::MAX] {
        let limiter = limiter(LOG, "2/10s");
        let reservation = limiter.at(secs(0)).reserve("a", 1).unwrap();
        let at = limiter.at(time);
        for decision in [
            at.check("a"),
            at.peek("a"),
            at.check_many(&["a"])[0],
            at.reserve("a", 1).unwrap_err(),
            check_all(&[at.charge("a", 1)]).decisions()[0],
        ] {
            assert_eq!(decision.denial(), Some(Denial::TimeOutOfRange));
        }
        let refused = Err(Error::TimeOutOfRange(time));
        assert_eq!(at.update(policy(LOG, "9/s")), refused);
        assert_eq!(at.set_override("a", policy(LOG, "9/s")), refused);
        assert_eq!(at.refund(reservation, 1).map(drop), refused);
        assert_eq!(at.sweep(), 0);
        assert_eq!(passes(limiter.at(secs(1)), "a", 5), 1);
    }
}

#[test]
fn limits_read_as_people_write_them() {
    for (text, plain) in [
        ("100/minute", "100/1m"),
        ("100/min", "100/1m"),
        ("10r/s", "10/1s"),
        ("10 req / sec", "10/1s"),
        ("100 per hour", "100/1h"),
        (" 1,000 Requests Per 2 Hours ", "1000/2h"),
        ("1_000_000/day", "1000000/1d"),
        ("10\u{202f}000/2 weeks", "10000/14d"),
        ("5/1,500ms", "5/1500ms"),
        ("5/1.5s", "5/1500ms"),
        ("0.5/s", "1/2s"),
        ("2.50/min", "5/2m"),
        ("0.125/s", "1/8s"),
        ("10.0/s", "10/1s"),
        ("0/s", "0/1s"),
        ("5,2", "5/2s"),
        ("100,300", "100/5m"),
        ("+5, 60", "5/1m"),
    ] {
        let printed = text.parse::<ringlimit::Rate>().map(|rate| rate.to_string());
        assert_eq!(printed, Ok(plain.to_owned()), "{text}");
    }
}
