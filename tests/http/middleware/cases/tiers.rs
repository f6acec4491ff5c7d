//! Several limits on one key, tiers, networks and lockouts.

use std::net::{Ipv4Addr, SocketAddr};

use http::request::Builder;
use ringlimit::http::{Gate, Limit};

use super::{Rig, client, from, secs};
use crate::answer::item;
use crate::{limiter, policy};

fn on_plan(plan: &str) -> Builder {
    client().header("key", "k").header("plan", plan)
}

fn with_plans(limit: Limit) -> Limit {
    (limit.by_authenticated_header("key"))
        .tier_by(|request| request.headers.get("plan")?.to_str().ok())
}

#[test]
fn a_key_keeps_its_usage_from_one_tier_to_another() {
    let (second, day) = (limiter("second", "2/1s"), limiter("day", "3/1d"));
    let limit = Limit::new(second)
        .and(day.clone())
        .tier("pro", [policy("5/1d"), policy("4/1s")]);
    let rig = Rig::of(with_plans(limit));
    assert_eq!(
        rig.statuses(["free", "unknown", "free"].map(on_plan)),
        [200, 200, 429]
    );
    let upgraded = rig.send(on_plan("pro"));
    assert_eq!(
        upgraded.states(),
        [item("day", 2, 86_400), item("second", 1, 1)]
    );
    assert_eq!(upgraded.policies()[0], item("day", 5, 86_400));
    assert_eq!(
        rig.at(5_000)
            .statuses(["free", "pro", "pro", "pro"].map(on_plan)),
        [429, 200, 200, 429]
    );

    day.replace(day.policy());
    assert_eq!(rig.at(9_000).send(on_plan("pro")).states()[0].1, 4);
}

#[test]
fn keys_in_a_tier_are_evicted_like_any_other() {
    let api = limiter("api", "1/1s");
    let rig = Rig::of(with_plans(
        Limit::new(api.clone()).tier("pro", [policy("9/1s")]),
    ));
    assert_eq!(rig.send(on_plan("pro")).status, 200);
    assert_eq!([api.at(secs(0)).sweep(), api.at(secs(62)).sweep()], [0, 1]);
}

#[test]
fn a_network_comes_before_a_key_then_an_override_and_then_the_closure() {
    let api = limiter("api", "1/1h");
    let tiers = [("two", "2/1h"), ("three", "3/1h"), ("five", "5/1h")];
    let limit = tiers
        .iter()
        .fold(Limit::new(api.clone()), |limit, (name, limits)| {
            limit.tier(name, [policy(limits)])
        });
    let rig = Rig::of(
        with_plans(limit)
            .network_tier("10.0.0.0/8", "two")
            .key_tier("a", "three")
            .exempt_key("x"),
    );
    api.set_override("b", policy("4/1h"));
    let limit_of = |peer, key| {
        let answer = rig.send(from(peer).header("key", key).header("plan", "five"));
        answer.policies().first().map(|policy| policy.1)
    };
    assert_eq!(limit_of("10.1.1.1", "a"), Some(2));
    assert_eq!(
        ["a", "b", "c", "x"].map(|key| limit_of("192.0.2.1", key)),
        [Some(3), Some(4), Some(5), None]
    );
}

#[test]
fn the_longest_prefix_wins_among_any_networks() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut networks = std::collections::BTreeMap::new();
    let address =
        |rng: &mut fastrand::Rng| rng.u32(..) & 0xc000_00ff | (0x3fff_ff00 * rng.u32(..2));
    for _ in 0..60 {
        let length = [0, 1, 2, 24, 26, 28, 30, 32][rng.usize(..8)];
        let mask = u32::MAX.checked_shl(32 - length).unwrap_or(0);
        networks.insert((length, address(rng) & mask), mask);
    }
    let mut limit = Limit::new(limiter("api", "9999/1h"));
    for (number, (length, first)) in networks.keys().enumerate() {
        let (name, range) = (
            number.to_string(),
            format!("{}/{length}", Ipv4Addr::from_bits(*first)),
        );
        limit = limit
            .tier(&name, [policy(&format!("{number}/1h"))])
            .network_tier(&range, &name);
    }
    let rig = Rig::of(limit);
    for peer in (0..2_000).map(|_| address(rng)) {
        let expected = networks
            .iter()
            .rposition(|((_, first), mask)| peer & mask == *first);
        let request = Builder::new().extension(SocketAddr::from((Ipv4Addr::from_bits(peer), 1)));
        assert_eq!(
            rig.send(request).policies()[0].1,
            expected.map_or(9_999, |number| number as i64)
        );
    }
}

#[test]
fn an_ipv6_network_within_a_prefix_is_counted_apart_from_it() {
    let limit = Limit::new(limiter("api", "1/1h")).tier("lab", [policy("2/1h")]);
    let rig = Rig::of(
        limit
            .network_tier("2001:db8:0:5::/64", "lab")
            .exempt_network("198.51.100.0/24"),
    );
    let peers = [
        "2001:db8:0:5::1",
        "2001:db8:0:5::2",
        "2001:db8:0:5::3",
        "2001:db8:0:6::1",
        "2001:db8:0:7::1",
    ];
    assert_eq!(rig.statuses(peers.map(from)), [200, 200, 429, 200, 429]);
    assert_eq!(
        rig.statuses(
            [
                "::ffff:198.51.100.1",
                "64:ff9b::198.51.100.1",
                "64:ff9b::198.51.100.1"
            ]
            .map(from)
        ),
        [200; 3]
    );
}

#[test]
fn a_lockout_holds_in_every_tier_and_a_gate_that_fails_to_build_sets_none() {
    let api = limiter("api", "1/1s");
    let limit = || {
        with_plans(
            Limit::new(api.clone())
                .tier("pro", [policy("9/1s")])
                .lockout(secs(60)),
        )
    };
    assert!(
        Gate::builder()
            .limit(limit())
            .limit(limit().paths(["bad"]))
            .build()
            .is_err()
    );
    assert_eq!(api.policy().lockout(), None);

    let rig = Rig::of(limit());
    assert_eq!(rig.statuses(["free", "free"].map(on_plan)), [200, 429]);
    assert_eq!(
        rig.at(10_000).send(on_plan("pro")).number("retry-after"),
        Some(50)
    );
    assert_eq!(rig.at(60_000).send(on_plan("free")).status, 200);
}

#[test]
fn a_tier_with_the_same_window_stores_nothing_and_an_override_on_the_limiter_beats_any_plan() {
    let api = limiter("api", "1/1h");
    let limit = Limit::new(api.clone()).tier("pro", [policy("9/1h")]);
    let rig = Rig::of(with_plans(limit).network_tier("10.0.0.0/8", "pro"));
    assert_eq!(
        rig.statuses(["pro", "pro", "free"].map(on_plan)),
        [200, 200, 429]
    );
    assert_eq!(api.stats().live_bytes, 85);

    api.set_override("k", policy("4/1h"));
    assert_eq!(rig.send(on_plan("pro")).states()[0].1, 1);
    assert_eq!(
        rig.send(from("10.1.1.1").header("key", "k")).states()[0].1,
        0
    );
}

#[test]
fn a_bucket_with_another_window_has_a_debt_of_its_own() {
    let bucket = |limits| ringlimit::Policy::parse("token-bucket", limits).unwrap();
    let limit = Limit::new(ringlimit::RateLimiter::with_policy(bucket("2/1h")))
        .tier("plus", [bucket("4/1h")])
        .tier("pro", [bucket("60/1m")]);
    let rig = Rig::of(with_plans(limit));
    assert_eq!(rig.statuses(["pro"; 5].map(on_plan)), [200; 5]);
    assert_eq!(rig.at(5_000).send(on_plan("free")).states()[0].1, 1);
}
