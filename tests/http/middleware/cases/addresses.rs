//! Which address a request is counted under.

use std::net::IpAddr;
use std::sync::mpsc;

use http::Request;
use http::request::Builder;
use proptest::prelude::*;
use ringlimit::KeyRef;
use ringlimit::http::{Gate, GateBuilder};

use super::{Rig, client, from, ip};
use crate::{limiter, policy};

const PROXY: &str = "10.0.0.1";
const CLIENT: &str = "203.0.113.7";

fn trusting() -> GateBuilder {
    Gate::builder()
        .trust_proxy("10.0.0.0/8")
        .trust_proxy("2001:db8:ffff::/48")
}

fn key(gate: GateBuilder, request: Builder) -> IpAddr {
    let (sender, keys) = mpsc::channel();
    let gate = gate
        .limit(limiter("closed", "0/1s"))
        .on_denial(move |_, outcome| {
            let KeyRef::Ip(address) = outcome.key else {
                panic!("{:?} is not an address", outcome.key);
            };
            sender.send(address).unwrap();
        });
    assert_eq!(Rig::live(gate).send(request).status, 429);
    keys.try_recv().unwrap()
}

fn behind_proxy(header: &str, lines: &[impl AsRef<[u8]>]) -> IpAddr {
    let request = (lines.iter()).fold(from(PROXY), |request, line| {
        request.header(header, line.as_ref())
    });
    key(trusting().forwarding_header(header), request)
}

fn assert_keys(header: &str, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        assert_eq!(behind_proxy(header, &[value]), ip(expected), "{value}");
    }
}

#[test]
fn the_client_is_the_first_untrusted_hop_from_the_right_without_its_port() {
    assert_keys(
        "x-forwarded-for",
        &[
            ("198.51.100.9, 203.0.113.7, 10.0.0.2", CLIENT),
            ("203.0.113.7:5001", CLIENT),
            ("203.0.113.7:5002", CLIENT),
            ("10.0.0.9, 203.0.113.7", CLIENT),
            (",203.0.113.7 ,\t, 10.0.0.2:80,", CLIENT),
            (
                "203.0.113.7, ::ffff:10.0.0.2, [2001:db8:ffff::1]:443",
                CLIENT,
            ),
            ("::ffff:203.0.113.7", CLIENT),
            ("[::ffff:203.0.113.7]:80", CLIENT),
            ("2001:db8:1::7", "2001:db8:1::"),
            ("[2001:DB8:1::7]", "2001:db8:1::"),
            ("[2001:db8:1::7]:5001", "2001:db8:1::"),
            ("fe80::1%eth0", "fe80::"),
            ("[fe80::1%25eth0]:80", "fe80::"),
        ],
    );
}

#[test]
fn several_lines_are_one_list() {
    let lines = ["198.51.100.9", "198.51.100.8, 203.0.113.7", "", "10.0.0.2"];
    assert_eq!(behind_proxy("x-forwarded-for", &lines), ip(CLIENT));
}

#[test]
fn the_walk_stops_at_a_hop_that_is_no_address() {
    assert_keys(
        "x-forwarded-for",
        &[
            ("198.51.100.9, unknown", PROXY),
            ("198.51.100.9, unknown, 10.0.0.2", PROXY),
            ("198.51.100.9, 203.0.113.7:http", PROXY),
            ("198.51.100.9, [2001:db8::1", PROXY),
            ("198.51.100.9, 203.0.113", PROXY),
            ("10.0.0.3, 10.0.0.2", PROXY),
            ("", PROXY),
        ],
    );
}

#[test]
fn the_walk_examines_32_hops() {
    let after = |hops| {
        behind_proxy(
            "x-forwarded-for",
            &[CLIENT.to_owned() + &", 10.0.0.2".repeat(hops)],
        )
    };
    assert_eq!([after(31), after(32)], [ip(CLIENT), ip(PROXY)]);
}

#[test]
fn forwarded_is_read_by_its_own_grammar() {
    assert_keys(
        "forwarded",
        &[
            (
                "for=198.51.100.9, For=203.0.113.7;proto=https, by=10.0.0.1;for=10.0.0.2",
                CLIENT,
            ),
            (r#"for="203.0.113.7:_hidden""#, CLIENT),
            (r#"for="[2001:db8:1::7]:4711""#, "2001:db8:1::"),
            (r#"for=203.0.113.7;host="a,for=198.51.100.9;b""#, CLIENT),
            (
                r#"for=203.0.113.7;host="a\",for=198.51.100.9;b=\"\\""#,
                CLIENT,
            ),
            (r#"for="198.51.100.9, for=203.0.113.7"#, CLIENT),
            ("for=198.51.100.9, for=unknown", PROXY),
            ("for=198.51.100.9, for=_hidden", PROXY),
            ("for=198.51.100.9, proto=https", PROXY),
            ("for=198.51.100.9;for=203.0.113.7", PROXY),
        ],
    );
}

#[test]
fn only_the_named_header_is_read() {
    let request = || {
        from(PROXY)
            .header("x-forwarded-for", "198.51.100.9")
            .header("x-real-ip", CLIENT)
    };
    assert_eq!(key(trusting(), request()), ip("198.51.100.9"));
    assert_eq!(
        key(trusting().forwarding_header("X-Real-IP"), request()),
        ip(CLIENT)
    );
    assert_eq!(
        key(trusting().forwarding_header("forwarded"), request()),
        ip(PROXY)
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_that_a_client_writes_changes_its_address(
        written in r#"(for=|10\.0\.0\.2|198\.51\.100\.9|[ ,;:"\\\[\]%_é]){0,12}"#,
    ) {
        for (header, hop) in [("x-forwarded-for", CLIENT), ("forwarded", r#"for="203.0.113.7:80""#)] {
            prop_assert_eq!(behind_proxy(header, &[format!("{written}, {hop}")]), ip(CLIENT));
            prop_assert_eq!(behind_proxy(header, &[&written, hop]), ip(CLIENT));
            let direct = from(CLIENT).header(header, written.as_bytes());
            prop_assert_eq!(key(trusting().forwarding_header(header), direct), ip(CLIENT));
            // Even as the proxy's own entry, it is an address or stands for the proxy.
            let alone = behind_proxy(header, &[&written]);
            prop_assert!([ip(PROXY), ip("198.51.100.9")].contains(&alone) || alone.is_ipv6());
        }
    }
}

#[test]
fn forwarding_headers_that_name_no_client_are_counted() {
    let rig = Rig::live(
        trusting()
            .forwarding_header("cf-connecting-ip")
            .limit(limiter("api", "1/1m")),
    );
    let untrusted = [
        "x-forwarded-for",
        "forwarded",
        "x-real-ip",
        "cf-connecting-ip",
    ];
    assert_eq!(
        rig.statuses(untrusted.map(|name| client().header(name, CLIENT))),
        [200, 429, 429, 429]
    );
    let others = [
        client(),
        from(PROXY),
        from(PROXY).header("cf-connecting-ip", CLIENT),
    ];
    assert_eq!(rig.statuses(others), [429, 200, 200]);

    let stats = rig.gate.address_stats();
    assert_eq!(
        (stats.untrusted_forwarding, stats.unresolved_forwarding),
        (4, 1)
    );
}

#[test]
fn no_proxy_is_trusted_by_default() {
    for peer in [PROXY, "127.0.0.1"] {
        assert_eq!(
            key(
                Gate::builder(),
                from(peer).header("x-forwarded-for", CLIENT)
            ),
            ip(peer)
        );
    }
}

#[test]
fn a_proxy_is_trusted_in_either_spelling_of_its_ipv4_address() {
    for (range, peer) in [
        ("10.0.0.0/8", "::ffff:10.0.0.1"),
        ("::ffff:10.0.0.0/104", PROXY),
    ] {
        let request = from(peer).header("x-forwarded-for", CLIENT);
        assert_eq!(key(Gate::builder().trust_proxy(range), request), ip(CLIENT));
    }
}

#[test]
fn ipv4_clients_inside_ipv6_addresses_stay_apart() {
    let rig = Rig::of(limiter("api", "1/1m"));
    let one_client = [
        "::ffff:192.0.2.1",
        "::ffff:c000:201",
        "192.0.2.1",
        "64:ff9b::192.0.2.1",
    ];
    assert_eq!(rig.statuses(one_client.map(from)), [200, 429, 429, 429]);
    assert_eq!(
        rig.statuses(["::ffff:192.0.2.2", "64:ff9b::192.0.2.3"].map(from)),
        [200, 200]
    );
}

#[test]
fn ipv6_is_grouped_by_prefix() {
    let peer = || from("2001:db8:1:2ff:a:b:c:d");
    assert_eq!(key(Gate::builder(), peer()), ip("2001:db8:1:200::"));
    assert_eq!(
        key(Gate::builder().ipv6_prefix(64), peer()),
        ip("2001:db8:1:2ff::")
    );
    assert_eq!(
        key(Gate::builder().ipv6_prefix(128), peer()),
        ip("2001:db8:1:2ff:a:b:c:d")
    );
}

#[test]
fn an_override_matches_one_ipv6_host_or_by_its_first_address_a_whole_prefix() {
    for limits in 1..=2 {
        let api = limiter("api", "1/1m");
        api.exempt(ip("2001:db8:1::7"));
        api.set_override(ip("2001:db8:2::"), policy("2/1m"));
        let limiters = [api, limiter("wide", "99/1m")].into_iter().take(limits);
        let rig = Rig::live(limiters.fold(Gate::builder(), GateBuilder::limit));

        let hosts = [
            "2001:db8:1::8",
            "2001:db8:1::9",
            "2001:db8:1::7",
            "2001:db8:1::7",
        ];
        assert_eq!(rig.statuses(hosts.map(from)), [200, 429, 200, 200]);
        let prefix = ["2001:db8:2::1", "2001:db8:2:ff::2", "2001:db8:2::3"];
        assert_eq!(rig.statuses(prefix.map(from)), [200, 200, 429]);
    }
}

#[test]
fn a_missing_peer_is_a_500_that_says_how_to_mend_it() {
    let two_limits = Gate::builder()
        .limit(limiter("a", "1/1m"))
        .limit(limiter("b", "1/1m"));
    for rig in [Gate::builder().limit(limiter("api", "1/1m")), two_limits].map(Rig::live) {
        let answer = rig.send(Request::builder().header("x-forwarded-for", CLIENT));
        assert_eq!(answer.status, 500);
        let detail = answer.json()["detail"].to_string();
        assert!(
            detail.contains("into_make_service_with_connect_info"),
            "{detail}"
        );

        let grpc = rig.send(Request::builder().header("content-type", "application/grpc"));
        let status = tonic::Status::from_header_map(&grpc.headers).unwrap();
        assert_eq!(status.code(), tonic::Code::Internal);
        assert!(status.message().contains("SocketAddr"));
        assert_eq!(rig.gate.address_stats().missing_peer, 2);
    }
}

#[test]
fn cloudfront_names_an_ipv6_client_with_its_port_and_no_brackets() {
    let gate = Gate::builder()
        .limit(limiter("api", "1/1h"))
        .trust_proxy("10.0.0.1");
    let rig = Rig::new(
        gate.forwarding_header("CloudFront-Viewer-Address")
            .ipv6_prefix(128),
    );
    let viewers = [
        "2001:db8:a::5:46532",
        "2001:db8:a::5:443",
        "2001:db8:b::5:443",
        "192.0.2.1:80",
        "192.0.2.1:81",
    ];
    let requests =
        viewers.map(|viewer| from("10.0.0.1").header("cloudfront-viewer-address", viewer));
    assert_eq!(rig.statuses(requests), [200, 429, 200, 200, 429]);
    assert_eq!(rig.gate.address_stats().unresolved_forwarding, 0);
}

#[test]
fn an_ipv4_client_inside_an_ipv6_address_has_its_own_quota_and_only_that() {
    // Teredo, 6to4, SIIT and IPv4-compatible addresses of 192.0.2.45, and then of 192.0.2.46.
    for (one, other) in [
        (
            "2001:0:4136:e378:8000:63bf:3fff:fdd2",
            "2001:0:4136:e378:8000:63bf:3fff:fdd1",
        ),
        ("2002:c000:22d:ff00::1", "2002:c000:22e::1"),
        ("::ffff:0:192.0.2.45", "::ffff:0:192.0.2.46"),
        ("::192.0.2.45", "::192.0.2.46"),
    ] {
        let rig = Rig::of(limiter("api", "1/1h"));
        assert_eq!(
            rig.statuses([one, other, "192.0.2.45"].map(from)),
            [200, 200, 429],
            "{one}"
        );
    }
    let rig = Rig::of(limiter("api", "1/1h"));
    assert_eq!(
        rig.statuses(["64:ff9b:1::c000:22d", "64:ff9b:1::c000:22e"].map(from)),
        [200, 200]
    );
}
