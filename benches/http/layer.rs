//! The time that a layer adds to a request, beside tower_governor's.
//!
//! Each round times a batch of requests through the bare service and through both layers, in
//! rotating order. What a layer adds is the median, over the rounds, of its time less the bare
//! one. A denied request never reaches the service, so there the bare time is that of making and
//! dropping it. The gate is timed as it comes, and without the `Client` extension, which
//! tower_governor has no counterpart of.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderName, HeaderValue, StatusCode, Uri};
use ringlimit::config::Config;
use ringlimit::http::{Gate, Headers};
use ringlimit::{Policy, RateLimiter, Registry};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

use crate::quartiles;

const BATCH: u32 = 1_000;

/// Per hour, so that no client runs out when allowed, and none recovers when denied.
const ROOMY: u32 = 1_000;
const TIGHT: u32 = 1;
const WINDOW: Duration = Duration::from_secs(3_600);

const FIRST_CLIENT: u32 = Ipv4Addr::new(10, 0, 0, 0).to_bits();

/// Each client's path and key.
static ROUTES: LazyLock<Vec<(Uri, HeaderValue)>> = LazyLock::new(|| {
    let route = |client: u32| {
        let (path, key) = (
            format!("/v1/kind{}/{client}", client % 20),
            format!("sk-{client:021}"),
        );
        (
            path.parse().expect("a path"),
            key.parse().expect("a header"),
        )
    };
    (0..100_000).map(route).collect()
});

/// Runs a round, and gives its time per request in nanoseconds.
type Contender = Box<dyn FnMut(u32) -> f64>;

pub fn report(clients: u32, rounds: u32) {
    println!(
        "ns added to a request; {clients} IPv4 clients, one thread, median of {rounds} rounds"
    );
    println!("\nTarget: a ratio of at most 0.5 for allowed requests with as many headers\n");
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

/// A file with two limits by header on each route, and some networks.
pub fn report_files(clients: u32, rounds: u32) {
    println!("\nTargets: a growth of at most 1.5, and a ratio of at most 1");
    println!(
        "\n| quota headers | 20 routes, 10 networks | 1,000 and 10,000 | growth | tower_governor, one limit | ratio |"
    );
    println!("|---|---|---|---|---|---|");
    for (headers, label) in [(Headers::None, "none"), (Headers::Ietf, "IETF")] {
        let load = Load {
            clients,
            is_denied: false,
            has_route: true,
        };
        let from_file = |routes, networks| {
            let gate = Gate::builder()
                .config(rules(routes, networks))
                .headers(headers);
            contender(
                gate.build()
                    .expect("the gate is valid")
                    .layer(service_fn(hello)),
                load,
            )
        };
        let field = [
            from_file(20, 10),
            from_file(1_000, 10_000),
            governor(ROOMY, headers, load),
        ];
        let [small, large, theirs] = race(field, load, rounds);
        let (growth, ratio) = (large / small, small / theirs);
        println!("| {label} | {small:.0} | {large:.0} | {growth:.2} | {theirs:.0} | {ratio:.2} |");
    }
}

/// The networks lie among the clients' addresses, and hold none of them.
fn rules(routes: u32, networks: u32) -> Config {
    let paths = Vec::from_iter((0..routes).map(|route| format!("/v1/kind{route}/{{id}}")));
    let exempt = |number| {
        format!(
            "{{ ip = '{}/29', exempt = true }}",
            Ipv4Addr::from_bits(FIRST_CLIENT + 16 * number + 8)
        )
    };
    let overrides = Vec::from_iter((0..networks).map(exempt)).join(",");
    let text = format!(
        "[resources.api]\npaths = {paths:?}\nby_authenticated_header = 'x-api-key'\n\
         strategy = 'token-bucket'\nlimits = ['{ROOMY}/h', '{ROOMY}/day']\noverrides = [{overrides}]"
    );
    Config::parse(&text, &Registry::new()).expect("the file is valid")
}

fn added(policy: &Policy, headers: Headers, clients: u32, rounds: u32) -> [f64; 3] {
    let is_denied = policy.limit() == TIGHT;
    let load = Load {
        clients,
        is_denied,
        has_route: false,
    };
    let gate = || {
        Gate::builder()
            .limit(RateLimiter::with_policy(policy.clone()))
            .headers(headers)
    };
    let [ours, lean] = [gate(), gate().without_client()].map(|gate| {
        contender(
            gate.build()
                .expect("the gate is valid")
                .layer(service_fn(hello)),
            load,
        )
    });
    race(
        [ours, lean, governor(policy.limit(), headers, load)],
        load,
        rounds,
    )
}

/// What each adds to the bare service.
fn race(field: [Contender; 3], load: Load, rounds: u32) -> [f64; 3] {
    let mut contenders = Vec::from_iter([bare(load)].into_iter().chain(field));
    let times: Vec<_> = (0..rounds)
        .map(|round| {
            let mut times = [0.0; 4];
            for turn in round..round + 4 {
                let index = turn as usize % 4;
                times[index] = contenders[index](round);
            }
            times
        })
        .collect();
    [1, 2, 3].map(|index| quartiles(times.iter().map(|times| times[index] - times[0]))[1])
}

fn bare(load: Load) -> Contender {
    if load.is_denied {
        return Box::new(move |round| load.time(round, |request| drop(black_box(request))));
    }
    contender(service_fn(hello), load)
}

fn governor(limit: u32, headers: Headers, load: Load) -> Contender {
    let mut settings = GovernorConfigBuilder::default();
    settings.period(WINDOW / limit).burst_size(limit);
    if headers == Headers::None {
        let layer = GovernorLayer::new(settings.finish().expect("the quota is valid"));
        contender(layer.layer(service_fn(hello)), load)
    } else {
        let layer =
            GovernorLayer::new(settings.use_headers().finish().expect("the quota is valid"));
        contender(layer.layer(service_fn(hello)), load)
    }
}

/// Shows the service every client once, and then checks the status of each timed request.
fn contender<S>(mut service: S, load: Load) -> Contender
where
    S: Service<Request, Response = Response, Error = Infallible> + 'static,
{
    let mut send = move |request, expected| {
        let mut context = Context::from_waker(Waker::noop());
        assert!(service.poll_ready(&mut context).is_ready());
        let Poll::Ready(Ok(response)) = pin!(service.call(request)).poll(&mut context) else {
            panic!("nothing here waits");
        };
        assert_eq!(black_box(&response).status(), expected);
    };
    (0..load.clients).for_each(|client| send(load.request(client), StatusCode::OK));
    let expected = if load.is_denied {
        StatusCode::TOO_MANY_REQUESTS
    } else {
        StatusCode::OK
    };
    Box::new(move |round| load.time(round, |request| send(request, expected)))
}

#[derive(Clone, Copy)]
struct Load {
    clients: u32,
    is_denied: bool,
    /// Whether requests have a path and an API key.
    has_route: bool,
}

impl Load {
    fn request(self, number: u32) -> Request {
        let mut request = request(number);
        if self.has_route {
            let (uri, key) = &ROUTES[number as usize];
            *request.uri_mut() = uri.clone();
            request
                .headers_mut()
                .insert(const { HeaderName::from_static("x-api-key") }, key.clone());
        }
        request
    }

    fn time(self, round: u32, mut send: impl FnMut(Request)) -> f64 {
        let started = Instant::now();
        for number in round * BATCH..(round + 1) * BATCH {
            send(self.request(number % self.clients));
        }
        started.elapsed().as_nanos() as f64 / f64::from(BATCH)
    }
}

#[inline(never)]
fn request(number: u32) -> Request {
    let client = Ipv4Addr::from_bits(FIRST_CLIENT + 16 * number);
    let mut request = Request::new(Body::empty());
    request
        .extensions_mut()
        .insert(ConnectInfo(SocketAddr::from((client, 40_000))));
    for (name, value) in [
        (HOST, "api.test"),
        (USER_AGENT, "bench"),
        (ACCEPT, "*/*"),
        (ACCEPT_ENCODING, "gzip"),
    ] {
        request
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    request
}

#[inline(never)]
fn hello(request: Request) -> Ready<Result<Response, Infallible>> {
    drop(black_box(request));
    let mut response = Response::new(Body::from("hello"));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    ready(Ok(response))
}
