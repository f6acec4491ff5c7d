//! Mistakes in a gate's settings.

use std::sync::Arc;

use ringlimit::http::{BuildError, Gate, GateBuilder, Limit};
use ringlimit::{Error, RateLimiter, Registry};

use crate::{limiter, shadow};

fn enforced() -> RateLimiter {
    limiter("api", "1/1s")
}

fn error_of(settings: impl FnOnce(GateBuilder) -> GateBuilder) -> Option<BuildError> {
    settings(Gate::builder().limit(enforced())).build().err()
}

#[test]
fn a_gate_needs_a_limit() {
    assert_eq!(Gate::builder().build().err(), Some(BuildError::NoLimits));
}

#[test]
fn an_unverified_header_needs_an_enforced_limit_by_address() {
    let by_header = |limiter| Gate::builder().limit(Limit::new(limiter).by_header("X-Api-Key"));
    let unguarded = [
        by_header(enforced()),
        by_header(shadow("api", "1/1s")),
        by_header(enforced()).limit(Limit::new(enforced()).by_constant("all")),
        by_header(enforced()).limit(shadow("address", "1/1s")),
    ];
    for builder in unguarded {
        let error = builder.build().unwrap_err();
        assert_eq!(error, BuildError::UnguardedHeader("x-api-key".into()));
        assert!(error.to_string().contains("by_authenticated_header"));
    }

    let guarded = [
        by_header(enforced()).limit(enforced()),
        by_header(shadow("api", "1/1s")).limit(shadow("address", "1/1s")),
        Gate::builder().limit(Limit::new(enforced()).by_authenticated_header("x-api-key")),
    ];
    for builder in guarded {
        builder.build().unwrap();
    }
}

#[test]
fn a_bad_header_name_is_named() {
    let expected = Some(BuildError::InvalidHeaderName("api key".into()));
    assert_eq!(
        error_of(|gate| gate.limit(Limit::new(enforced()).by_header("api key"))),
        expected
    );
    assert_eq!(error_of(|gate| gate.forwarding_header("api key")), expected);
}

#[test]
fn a_trusted_proxy_is_an_address_or_a_range_short_of_everything() {
    for range in [
        "10.0.0.0/8",
        " 10.1.2.3/8 ",
        "192.0.2.1",
        "2001:db8::/32",
        "::1",
    ] {
        assert_eq!(error_of(|gate| gate.trust_proxy(range)), None);
    }
    for range in ["", "10.0.0.0/33", "10.0.0", "proxy.example", "10.0.0.1:80"] {
        let expected = BuildError::InvalidProxy(range.into());
        assert_eq!(error_of(|gate| gate.trust_proxy(range)), Some(expected));
    }
    for range in ["0.0.0.0/0", "::/0", "::ffff:0:0/96"] {
        let expected = BuildError::TrustsEveryone(range.into());
        assert_eq!(error_of(|gate| gate.trust_proxy(range)), Some(expected));
    }
}

#[test]
fn an_ipv6_prefix_is_from_1_to_128_bits() {
    for length in [1, 128] {
        assert_eq!(error_of(|gate| gate.ipv6_prefix(length)), None);
    }
    for length in [0, 129, 255] {
        let expected = BuildError::InvalidIpv6Prefix(length);
        assert_eq!(error_of(|gate| gate.ipv6_prefix(length)), Some(expected));
    }
}

#[test]
fn the_default_resource_must_exist() {
    let limit = Limit::per_resource(Arc::new(Registry::new()), "other", |_| "any");
    assert_eq!(limit.unwrap_err(), Error::UnknownResource("other".into()));
}
