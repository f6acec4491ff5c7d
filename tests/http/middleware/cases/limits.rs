//! Several limits, shadow mode, and limits chosen for each request.

use std::sync::{Arc, mpsc};

use ringlimit::Registry;
use ringlimit::http::{Gate, Limit};

use super::{Rig, client, cost_header, costing, ip};
use crate::answer::item;
use crate::{limiter, policy, shadow};

#[test]
fn a_refused_request_is_charged_to_no_limit() {
    let gate = Gate::builder()
        .limit(limiter("day", "3/1d"))
        .limit(limiter("second", "1/1s"));
    let rig = Rig::new(gate);
    for second in 0..3 {
        assert_eq!(
            rig.at(second * 1_000)
                .statuses([client(), client(), client()]),
            [200, 429, 429]
        );
    }
    assert_eq!(
        rig.at(3_000).send(client()).json()["violated-policies"],
        serde_json::json!(["day"])
    );
}

#[test]
fn a_refusal_names_the_broken_limits_and_waits_for_the_longest() {
    let limiters = [
        limiter("short", "1/10s"),
        limiter("roomy", "9/1h"),
        limiter("long", "1/1m"),
    ];
    let rig = Rig::new(
        limiters
            .into_iter()
            .fold(Gate::builder(), |gate, limiter| gate.limit(limiter)),
    );
    let policies = [
        item("short", 1, 10),
        item("roomy", 9, 3_600),
        item("long", 1, 60),
    ];

    let allowed = rig.send(client());
    assert_eq!(allowed.policies(), policies);
    assert_eq!(
        allowed.states(),
        [
            item("short", 0, 10),
            item("roomy", 8, 3_600),
            item("long", 0, 60)
        ]
    );

    let refused = rig.at(4_000).send(client());
    assert_eq!(refused.policies(), policies);
    assert_eq!(refused.states(), [item("short", 0, 6), item("long", 0, 56)]);
    assert_eq!(refused.number("retry-after"), Some(56));
    assert_eq!(
        refused.json()["violated-policies"],
        serde_json::json!(["short", "long"])
    );
}

#[test]
fn a_shadow_limit_is_observed_but_neither_enforced_nor_advertised() {
    let (sender, denials) = mpsc::channel();
    let gate = Gate::builder()
        .limit(shadow("trial", "1/1m"))
        .limit(limiter("live", "2/1m"));
    let rig = Rig::new(gate.on_denial(move |_, outcome| {
        sender
            .send((outcome.limit.to_owned(), outcome.decision.is_shadow()))
            .unwrap();
    }));
    let answers = [client(), client(), client()].map(|request| rig.send(request));

    assert_eq!(
        answers.each_ref().map(|answer| answer.status),
        [200, 200, 429]
    );
    assert_eq!(answers[1].policies(), [item("live", 2, 60)]);
    assert_eq!(
        answers[2].json()["violated-policies"],
        serde_json::json!(["live"])
    );
    let expected = [("trial", true), ("trial", true), ("live", false)];
    assert_eq!(
        denials.try_iter().collect::<Vec<_>>(),
        expected.map(|(name, shadow)| (name.to_owned(), shadow))
    );
}

#[test]
fn a_lone_shadow_limit_or_an_exempt_key_leaves_responses_untouched() {
    let (trial, exempting) = (shadow("trial", "1/1m"), limiter("api", "1/1m"));
    exempting.exempt(ip("192.0.2.1"));
    for limiter in [trial.clone(), exempting] {
        let rig = Rig::live(Gate::builder().limit(limiter));
        for answer in [rig.send(client()), rig.send(client())] {
            assert_eq!((answer.status, answer.headers.len()), (200, 0));
        }
    }
    assert_eq!(trial.stats().shadow_denied, 1);
}

#[test]
fn cost_is_chosen_for_each_request() {
    let weighted = || Gate::builder().limit(Limit::new(limiter("api", "10/1m")).cost(cost_header));
    for rig in [weighted(), weighted().limit(shadow("trial", "1/1m"))].map(Rig::new) {
        assert_eq!(rig.send(costing(7)).states(), [item("api", 3, 60)]);
        let refused = rig.send(costing(4));
        assert_eq!(
            (refused.status, refused.states()),
            (429, vec![item("api", 3, 60)])
        );
        assert_eq!(rig.send(costing(3)).status, 200);
        let free = rig.send(costing(0));
        assert_eq!((free.status, free.states()), (200, vec![]));
    }
}

#[test]
fn an_unknown_resource_is_the_default_and_the_registry_is_followed() {
    for is_alone in [true, false] {
        let registry = Arc::new(Registry::new());
        registry.add_policy("/login", policy("1/1m")).unwrap();
        registry.add_policy("other", policy("2/1m")).unwrap();
        let by_path =
            Limit::per_resource(Arc::clone(&registry), "other", |request| request.uri.path());
        let gate = Gate::builder().limit(by_path.unwrap());
        let rig = Rig::new(if is_alone {
            gate
        } else {
            gate.limit(shadow("trial", "1/1m"))
        });
        let to = |path| client().uri(path);

        assert_eq!(
            rig.statuses(["/login", "/login", "/a", "/b", "/c"].map(to)),
            [200, 429, 200, 200, 429]
        );
        registry.add_policy("/c", policy("5/1m")).unwrap();
        assert_eq!(rig.send(to("/c")).states(), [item("/c", 4, 60)]);

        registry.remove_resource("other");
        assert_eq!(rig.send(to("/a")).status, 429);
        registry.add_policy("other", policy("9/1m")).unwrap();
        assert_eq!(rig.send(to("/a")).states(), [item("other", 8, 60)]);
    }
}

#[test]
fn limiters_are_chosen_for_each_request() {
    let (all, writes) = (limiter("all", "3/1m"), limiter("writes", "1/1m"));
    let rig = Rig::of(Limit::per_request(move |request| {
        match request.method.as_str() {
            "OPTIONS" => vec![],
            "GET" => vec![all.clone()],
            _ => vec![all.clone(), writes.clone()],
        }
    }));
    let methods = ["POST", "POST", "GET", "GET", "GET", "OPTIONS"];
    assert_eq!(
        rig.statuses(methods.map(|method| client().method(method))),
        [200, 429, 200, 200, 429, 200]
    );
}
