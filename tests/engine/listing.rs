//! Tuples, listing keys, and keys as text.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use ringlimit::{Error, OwnedKey};

use crate::support::*;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// No two are equal. Strings and tuples come in every length up to past what is held whole.
fn distinct_keys() -> Vec<OwnedKey> {
    let text = Vec::from_iter((0..140).map(|byte: u8| byte.wrapping_mul(37)));
    let mut keys = vec![
        OwnedKey::new(("a", "bc")),
        OwnedKey::new(("ab", "c")),
        OwnedKey::new(("a", "bc", "")),
        OwnedKey::new(("a", "bc", 0)),
        OwnedKey::new(("a", ("b", "c"))),
        OwnedKey::new((("a", "b"), "c")),
        OwnedKey::new(("a", "b", "c")),
        OwnedKey::new(b"\x81a\x82bc"),
        OwnedKey::new((1, -1, -256, i128::MIN)),
        OwnedKey::new((u128::MAX, ADDRESS, Ipv6Addr::LOCALHOST)),
        OwnedKey::new((ADDRESS.to_bits(), 0)),
        OwnedKey::new((ADDRESS, 0)),
        OwnedKey::new(" (é,%41)\x1b "),
        OwnedKey::new(-7),
        OwnedKey::new(u128::MAX),
        OwnedKey::new(ADDRESS),
        OwnedKey::new(Ipv6Addr::LOCALHOST),
    ];
    keys.extend((0..text.len()).flat_map(|len| {
        [
            OwnedKey::new(&text[..len]),
            OwnedKey::new((7, &text[..len])),
        ]
    }));
    keys
}

#[test]
fn a_tuple_equals_only_a_tuple_of_equal_parts() {
    let limiter = limiter(LOG, "1/1h");
    assert!(
        distinct_keys()
            .iter()
            .all(|key| limiter.check(key).is_allowed())
    );
    assert!(!limiter.check((String::from("a"), b"bc")).is_allowed());
    assert!(!limiter.check((ADDRESS.to_ipv6_mapped(), 0_i8)).is_allowed());
    assert!(!limiter.check((1_u8, -1_i64, -256, i128::MIN)).is_allowed());
}

#[test]
fn whatever_is_listed_can_be_reset_by_its_text() {
    for strategy in STRATEGIES {
        let (limiter, keys) = (limiter(strategy, "5,1000000000"), distinct_keys());
        assert!(keys.iter().all(|key| limiter.check_n(key, 2).is_allowed()));
        let listed: Vec<_> = limiter.usage().collect();
        assert_eq!(listed.len(), keys.len());
        for (key, decision) in listed {
            let text = key.to_string();
            assert!(keys.contains(&key) || text.starts_with("h:"), "{text}");
            assert_eq!(decision.remaining(), 3);
            assert!(limiter.reset(text.parse::<OwnedKey>().unwrap()), "{text}");
        }
        assert!(limiter.is_empty());
    }
}

#[test]
fn a_key_prints_as_plain_text_and_parses_back() {
    for key in distinct_keys() {
        let text = key.to_string();
        assert!(text.bytes().all(|byte| byte.is_ascii_graphic()), "{text:?}");
        assert_eq!(text.parse(), Ok(key));
    }
    assert_eq!(
        " (a:::ffff:192.0.2.1, s:zoë)\n".parse(),
        Ok(OwnedKey::new((ADDRESS, "zoë")))
    );
    for (text, fault) in [
        ("alice", "kind is missing"),
        ("n:1.5", "integer"),
        ("a:300.1.1.1", "address"),
        ("h:12", "32 hex"),
        ("s:a,b", "percent-encoded"),
        ("(s:a)", "two to four"),
        ("(n:1,n:2,n:3,n:4,n:5)", "two to four"),
        ("(s:a,s:b", "closing"),
        (&"(".repeat(100_000), "nested"),
    ] {
        let error = text.parse::<OwnedKey>().unwrap_err();
        assert!(
            matches!(error, Error::InvalidKey { cause, .. } if cause.contains(fault)),
            "{fault}"
        );
    }
}

#[test]
fn only_keys_with_usage_are_listed_and_listing_counts_nothing() {
    let limiter = limiter(LOG, "5/10s");
    limiter.exempt("exempt");
    assert!(limiter.allow("exempt", 9) && limiter.allow("expired", 0));
    assert!((0..50_000).all(|user| limiter.allow(user, 9)));
    let listed = BTreeSet::from_iter(limiter.at(secs(10)).usage().map(|(key, _)| key));
    assert!(listed.into_iter().eq((0..50_000).map(OwnedKey::new)));
    assert_eq!(limiter.stats().allowed, 50_002);
}
