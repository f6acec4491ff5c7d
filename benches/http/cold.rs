//! The time that a layer adds in short rounds. All layers take turns, so each finds its keys and its
//! code pushed out of the nearest caches, as it would in a server that does other work.

use std::net::Ipv4Addr;

use ringlimit::config::Config;
use ringlimit::http::{Gate, GateBuilder, Headers};
use ringlimit::{Policy, RateLimiter, Registry};

use crate::race::{FIRST_CLIENT, Load, ROOMY, WINDOW, api_key, governor, ours, race};

const CLIENTS: u32 = 5_000;

pub fn report(rounds: u32) {
    let load = Load {
        clients: CLIENTS,
        batch: 200,
        is_denied: false,
        has_route: true,
    };
    let gate = |policy: Result<Policy, _>, headers| {
        let limiter = RateLimiter::with_policy(policy.expect("the policy is in range"));
        ours(Gate::builder().limit(limiter).headers(headers), load)
    };
    let field = [
        governor(ROOMY, Headers::Ietf, load),
        governor(ROOMY, Headers::None, load),
        gate(Policy::token_bucket(ROOMY, WINDOW), Headers::Ietf),
        gate(Policy::token_bucket(ROOMY, WINDOW), Headers::None),
        gate(Policy::sliding_window(ROOMY, WINDOW), Headers::Ietf),
        ours(from_file(20, 10, 10), load),
        ours(from_file(1_000, 10_000, 50_000), load),
    ];
    let [theirs, theirs_bare, bucket, bucket_bare, log, small, large] = race(field, load, rounds);

    println!(
        "\nCold: ns added; {CLIENTS} clients, median of {rounds} rounds of {}\n",
        load.batch
    );
    println!("| gate | ringlimit | tower_governor | ratio | target |\n|---|---|---|---|---|");
    for (label, ours, theirs, target) in [
        ("a bucket, with headers", bucket, theirs, 0.8),
        (
            "a bucket, neither sending headers",
            bucket_bare,
            theirs_bare,
            1.15,
        ),
        ("a log, with headers", log, theirs, 1.3),
        (
            "a file: routes, an API key, two logs in a tier",
            small,
            theirs,
            2.3,
        ),
        ("the large file, over the small one", large, small, 1.3),
    ] {
        println!(
            "| {label} | {ours:.0} | {theirs:.0} | {:.2} | {target} |",
            ours / theirs
        );
    }
}

/// The networks lie among the clients' addresses, and hold none of them. One client in ten is among
/// the keys that the large file puts in a tier.
fn from_file(routes: u32, networks: u32, keys: u32) -> GateBuilder {
    let paths = Vec::from_iter((0..routes).map(|route| format!("/v1/kind{route}/{{id}}")));
    let network = |number| Ipv4Addr::from_bits(FIRST_CLIENT + 16 * number + 8);
    let networks =
        (0..networks).map(|number| format!("{{ ip = '{}/29', exempt = true }}", network(number)));
    let keys =
        (0..keys).map(|number| format!("{{ key = '{}', tier = 'pro' }}", api_key(10 * number)));
    let overrides = Vec::from_iter(networks.chain(keys)).join(",");
    let text = format!(
        "[resources.api]\npaths = {paths:?}\nby_authenticated_header = 'x-api-key'\nlimits = ['10/h', '100/day']\n\
         tiers.pro = ['{ROOMY}/h', '{ROOMY}/day']\noverrides = [{overrides}]"
    );
    let config = Config::parse(&text, &Registry::new()).expect("the file is valid");
    Gate::builder().config(config).tier_by(|_| Some("pro"))
}
