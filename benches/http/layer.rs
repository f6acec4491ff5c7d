//! The time that a layer adds to a request, beside tower_governor's.
//!
//! Each round times a batch of requests through the bare service and through both layers, in
//! rotating order. What a layer adds is the median, over the rounds, of its time less the bare
//! one. A denied request never reaches the service, so there the bare time is that of making and
//! dropping it. The column `check` is the engine's share: finding the peer and deciding.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderValue, StatusCode};
use ringlimit::http::{Gate, Headers};
use ringlimit::{Policy, RateLimiter};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

use crate::quartiles;

const BATCH: u32 = 1_000;

/// Per hour, so that no client runs out when allowed, and none recovers when denied.
const ROOMY: u32 = 1_000;
const TIGHT: u32 = 1;
const WINDOW: Duration = Duration::from_secs(3_600);

/// Runs a round, and gives its time per request in nanoseconds.
type Contender = Box<dyn FnMut(u32) -> f64>;

pub fn report(clients: u32, rounds: u32) {
    println!(
        "ns added to a request; {clients} IPv4 clients, one thread, median of {rounds} rounds\n"
    );
    println!(
        "| request | strategy | quota headers, ours : theirs | ringlimit | of which `check` | tower_governor | ratio |"
    );
    println!("|---|---|---|---|---|---|---|");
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
                let [ours, check, theirs] = added(&policy, headers, clients, rounds);
                let (strategy, ratio) = (policy.strategy().name(), ours / theirs);
                println!(
                    "| {request} | {strategy} | {label} | {ours:.0} | {check:.0} | {theirs:.0} | {ratio:.2} |"
                );
            }
        }
    }
}

fn added(policy: &Policy, headers: Headers, clients: u32, rounds: u32) -> [f64; 3] {
    let is_denied = policy.limit() == TIGHT;
    let load = Load { clients, is_denied };
    let limiter = RateLimiter::with_policy(policy.clone());
    let check = move |request: &Request| {
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
        black_box(peer.map(|peer| limiter.check(peer.ip())));
    };
    let gate = Gate::builder().limit(RateLimiter::with_policy(policy.clone()));
    let gate = gate.headers(headers).build().expect("the gate is valid");
    let ours = contender(gate.layer(service_fn(hello)), load);
    let mut contenders = [
        bare(|_| (), load),
        ours,
        bare(check, load),
        governor(policy.limit(), headers, load),
    ];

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

/// No layer, only `inspect` before the request is served or dropped.
fn bare(inspect: impl Fn(&Request) + 'static, load: Load) -> Contender {
    if !load.is_denied {
        let service = move |request| {
            inspect(&request);
            hello(request)
        };
        return contender(service_fn(service), load);
    }
    (0..load.clients).for_each(|client| inspect(&request(client)));
    Box::new(move |round| load.time(round, |request| inspect(black_box(&request))))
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
    (0..load.clients).for_each(|client| send(request(client), StatusCode::OK));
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
}

impl Load {
    fn time(self, round: u32, mut send: impl FnMut(Request)) -> f64 {
        let started = Instant::now();
        for number in round * BATCH..(round + 1) * BATCH {
            send(request(number % self.clients));
        }
        started.elapsed().as_nanos() as f64 / f64::from(BATCH)
    }
}

#[inline(never)]
fn request(number: u32) -> Request {
    // 198.18.0.0/15 is set aside for benchmarks.
    let client = Ipv4Addr::from_bits(0xc612_0000 + number);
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
