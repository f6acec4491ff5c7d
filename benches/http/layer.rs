//! The time that a layer adds to a request, beside tower_governor's, in long rounds that keep the
//! caches warm. The gate is timed as it comes, and without the `Client` extension, which
//! tower_governor has no counterpart of.

use ringlimit::http::{Gate, Headers};
use ringlimit::{Policy, RateLimiter};

use crate::race::{Load, ROOMY, TIGHT, WINDOW, governor, ours, race};

pub fn report(clients: u32, rounds: u32) {
    println!(
        "ns added to a request; {clients} IPv4 clients, one thread, median of {rounds} rounds"
    );
    println!();
    println!(
        "| request | strategy | quota headers, ours : theirs | ringlimit | without `Client` | tower_governor | ratio | without `Client` |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (request, limit) in [("allowed", ROOMY), ("denied", TIGHT)] {
        for policy in [
            Policy::token_bucket(limit, WINDOW),
            Policy::sliding_window(limit, WINDOW),
        ] {
            let policy = policy.expect("the policy is in range");
            for (headers, label) in [
                (Headers::None, "none"),
                (Headers::Ietf, "IETF 2 : 2"),
                (Headers::Legacy, "legacy 3 : 2"),
            ] {
                let [ours, lean, theirs] = added(&policy, headers, clients, rounds);
                let (strategy, ratio, lean_ratio) =
                    (policy.strategy().name(), ours / theirs, lean / theirs);
                println!(
                    "| {request} | {strategy} | {label} | {ours:.0} | {lean:.0} | {theirs:.0} | {ratio:.2} | {lean_ratio:.2} |"
                );
            }
        }
    }
}

fn added(policy: &Policy, headers: Headers, clients: u32, rounds: u32) -> [f64; 3] {
    let is_denied = policy.limit() == TIGHT;
    let load = Load {
        clients,
        batch: 1_000,
        is_denied,
        has_route: false,
    };
    let gate = || {
        Gate::builder()
            .limit(RateLimiter::with_policy(policy.clone()))
            .headers(headers)
    };
    let field = [
        ours(gate(), load),
        ours(gate().without_client(), load),
        governor(policy.limit(), headers, load),
    ];
    race(field, load, rounds)
}
