//! A gate with limits on a real Redis server.

use std::time::Duration;

use http::request::Builder;
use ringlimit::http::{Gate, Limit};
use ringlimit::redis::{RedisLimiter, RedisStore, WhenDown};

use super::{client, cost_header, costing, from, ip, pass};
use crate::answer::item;
use crate::redis_server::Server;
use crate::{limiter, policy};

/// With a timeout that a loaded machine does not reach.
async fn connect(server: &Server) -> RedisStore {
    let builder = RedisStore::builder(&server.url()).timeout(Duration::from_secs(30));
    builder.connect().await.unwrap()
}

fn shared(store: &RedisStore, name: &str, limits: &str) -> RedisLimiter {
    store.limiter(name, policy(limits)).unwrap()
}

async fn statuses(gate: &Gate, requests: impl IntoIterator<Item = Builder>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(pass(gate, request).await.status);
    }
    statuses
}

#[tokio::test]
async fn limits_on_one_key_are_charged_together_or_not_at_all() {
    let server = Server::start();
    let store = connect(&server).await;
    let (calls, tokens) = (
        shared(&store, "calls", "2/1m"),
        shared(&store, "tokens", "10/1h"),
    );
    let gate = Gate::builder()
        .limit(calls)
        .limit(Limit::new(tokens).cost(cost_header));
    let gate = gate.build().unwrap();

    assert_eq!(
        pass(&gate, costing(7)).await.states(),
        [item("calls", 1, 60), item("tokens", 3, 3_600)]
    );
    assert_eq!(statuses(&gate, [costing(4), costing(3)]).await, [429, 200]);
    let refused = pass(&gate, costing(1)).await;
    assert_eq!(
        refused.json()["violated-policies"],
        serde_json::json!(["calls", "tokens"])
    );
}

#[tokio::test]
async fn a_refusal_gives_back_what_other_keys_engines_and_connections_charged() {
    let server = Server::start();
    let (store, other_store) = (connect(&server).await, connect(&server).await);
    let (local, address) = (limiter("local", "9/1h"), shared(&store, "address", "9/1h"));
    let elsewhere = shared(&other_store, "elsewhere", "9/1h");
    let gate = Gate::builder()
        .limit(Limit::new(elsewhere.clone()).by_header("x-api-key"))
        .limit(Limit::new(shared(&store, "user", "2/1h")).by_header("x-api-key"))
        .limit(address.clone())
        .limit(local.clone());
    let gate = gate.build().unwrap();
    let alice = || client().header("x-api-key", "alice");

    let names: Vec<_> = pass(&gate, alice())
        .await
        .policies()
        .into_iter()
        .map(|policy| policy.0)
        .collect();
    assert_eq!(names, ["elsewhere", "user", "address", "local"]);
    assert_eq!(
        statuses(&gate, [alice(), alice(), alice()]).await,
        [200, 429, 429]
    );
    let left = [
        local.peek(ip("192.0.2.1")),
        address.peek(ip("192.0.2.1")).await,
        elsewhere.peek("alice").await,
    ];
    assert_eq!(left.map(|decision| decision.remaining()), [7; 3]);
}

#[tokio::test]
async fn invented_keys_past_the_address_limit_never_reach_the_server() {
    let server = Server::start();
    let store = connect(&server).await;
    let by_header = Limit::new(shared(&store, "user", "9/1h")).by_header("x-api-key");
    let gate = Gate::builder()
        .limit(by_header)
        .limit(shared(&store, "address", "2/1h"));
    let requests = (0..5).map(|key| client().header("x-api-key", key));
    assert_eq!(
        statuses(&gate.build().unwrap(), requests).await,
        [200, 200, 429, 429, 429]
    );
    // The address, two keys and the count of the fleet.
    assert_eq!(server.query::<u32>(&["DBSIZE"]), 4);
}

#[tokio::test]
async fn addresses_are_grouped_and_kept_apart_from_text_as_in_process() {
    let server = Server::start();
    let by_header = Limit::new(shared(&connect(&server).await, "api", "1/1h"))
        .by_authenticated_header("x-api-key");
    let gate = Gate::builder().limit(by_header).build().unwrap();
    let spelled = client().header("x-api-key", "192.0.2.1");
    let requests = [
        spelled,
        client(),
        from("::ffff:192.0.2.1"),
        from("2001:db8::1"),
        from("2001:db8::2"),
    ];
    assert_eq!(statuses(&gate, requests).await, [200, 200, 429, 200, 429]);
}

#[tokio::test]
async fn an_outage_is_a_503_only_when_failing_closed() {
    let mut server = Server::start();
    let store = RedisStore::connect(&server.url()).await.unwrap();
    server.kill();
    for (when_down, expected) in [
        (WhenDown::Share, [200, 429]),
        (WhenDown::Allow, [200, 200]),
        (WhenDown::Deny, [503, 503]),
    ] {
        let gate = Gate::new(shared(&store.when_down(when_down), "api", "1/1h"));
        assert_eq!(statuses(&gate, [client(), client()]).await, expected);
    }
}

#[tokio::test]
async fn two_limits_of_one_name_are_refused() {
    let (server, elsewhere) = (Server::start(), Server::start());
    let (store, same_server) = (connect(&server).await, connect(&server).await);
    let beside = |other: RedisLimiter| {
        let gate = Gate::builder().limit(shared(&store, "api", "5/100ms"));
        gate.limit(other).build().map(drop)
    };
    for store in [&store, &same_server] {
        let error = beside(shared(store, "api", "10/1h")).unwrap_err();
        assert!(error.to_string().contains(r#"both named "api""#), "{error}");
    }
    assert!(beside(shared(&store, "hourly", "10/1h")).is_ok());
    assert!(beside(shared(&connect(&elsewhere).await, "api", "10/1h")).is_ok());
}

#[tokio::test]
async fn an_exemption_of_one_address_holds_within_its_network() {
    let server = Server::start();
    let limiter = shared(&connect(&server).await, "api", "1/1h");
    limiter.exempt(ip("2001:db8::7"));
    let gate = Gate::builder().limit(limiter).build().unwrap();
    let requests = ["2001:db8::1", "2001:db8::2", "2001:db8::7", "2001:db8::7"].map(from);
    assert_eq!(statuses(&gate, requests).await, [200, 429, 200, 200]);
}

#[tokio::test]
async fn a_tuple_can_be_a_requests_key_on_either_backend() {
    let server = Server::start();
    let by_path = |limit: Limit| limit.by(|request| Some(("path", request.uri.path().to_owned())));
    let on_redis = Limit::new(shared(&connect(&server).await, "api", "1/1h"));
    for limit in [on_redis, Limit::new(limiter("api", "1/1h"))] {
        let gate = Gate::builder().limit(by_path(limit)).build().unwrap();
        let requests = ["/a", "/b", "/a"].map(|path| client().uri(path));
        assert_eq!(statuses(&gate, requests).await, [200, 200, 429]);
    }
}
