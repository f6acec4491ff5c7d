//! The time that a layer adds to a request, beside tower_governor's.
//!
//! Each round times a batch of requests through the bare service and through both layers, in
//! rotating order. What a layer adds is the median, over the rounds, of its time less the bare
//! one. A denied request never reaches the service, so there the bare time is that of dropping it.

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

const CLIENTS: u32 = 10_000;

/// Few enough that the requests are in cache, as one that has just been parsed is.
const BATCH: u32 = 100;

/// Per hour, so that no client runs out when allowed, and none recovers when denied.
const ROOMY: u32 = 1_000;
const TIGHT: u32 = 1;
const WINDOW: Duration = Duration::from_secs(3_600);

/// Gives the time per request of one batch, in nanoseconds.
type Contender = Box<dyn FnMut(Vec<Request>) -> f64>;

pub fn report(rounds: u32) {
    println!(
        "ns added to a request; {CLIENTS} IPv4 clients, one thread, median of {rounds} rounds\n"
    );
    println!(
        "| request | strategy | quota headers, ours : theirs | ringlimit | tower_governor | ratio |"
    );
    println!("|---|---|---|---|---|---|");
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
                let [ours, theirs] = added(&policy, headers, rounds);
                let (strategy, ratio) = (policy.strategy().name(), ours / theirs);
                println!(
                    "| {request} | {strategy} | {label} | {ours:.0} | {theirs:.0} | {ratio:.2} |"
                );
            }
        }
    }
}

fn added(policy: &Policy, headers: Headers, rounds: u32) -> [f64; 2] {
    let is_denied = policy.limit() == TIGHT;
    let bare: Contender = if is_denied {
        Box::new(|batch| time(batch, |request| drop(black_box(request))))
    } else {
        contender(service_fn(hello), false)
    };
    let gate = Gate::builder().limit(RateLimiter::with_policy(policy.clone()));
    let gate = gate.headers(headers).build().expect("the gate is valid");
    let ours = contender(gate.layer(service_fn(hello)), is_denied);
    let mut contenders = [bare, ours, governor(policy.limit(), headers, is_denied)];

    let times: Vec<_> = (0..rounds)
        .map(|round| {
            let mut times = [0.0; 3];
            for turn in round..round + 3 {
                let index = turn as usize % 3;
                let batch = (round * BATCH..(round + 1) * BATCH).map(request).collect();
                times[index] = contenders[index](batch);
            }
            times
        })
        .collect();
    [1, 2].map(|index| quartiles(times.iter().map(|times| times[index] - times[0]))[1])
}

fn governor(limit: u32, headers: Headers, is_denied: bool) -> Contender {
    let mut settings = GovernorConfigBuilder::default();
    settings.period(WINDOW / limit).burst_size(limit);
    if headers == Headers::None {
        let layer = GovernorLayer::new(settings.finish().expect("the quota is valid"));
        contender(layer.layer(service_fn(hello)), is_denied)
    } else {
        let layer =
            GovernorLayer::new(settings.use_headers().finish().expect("the quota is valid"));
        contender(layer.layer(service_fn(hello)), is_denied)
    }
}

/// Shows the service every client once, and then checks the status of each timed request.
fn contender<S>(mut service: S, is_denied: bool) -> Contender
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
    (0..CLIENTS).for_each(|client| send(request(client), StatusCode::OK));
    let expected = if is_denied {
        StatusCode::TOO_MANY_REQUESTS
    } else {
        StatusCode::OK
    };
    Box::new(move |batch| time(batch, |request| send(request, expected)))
}

fn time(mut batch: Vec<Request>, send: impl FnMut(Request)) -> f64 {
    let started = Instant::now();
    batch.drain(..).for_each(send);
    started.elapsed().as_nanos() as f64 / f64::from(BATCH)
}

fn request(number: u32) -> Request {
    // 198.18.0.0/15 is set aside for benchmarks.
    let client = Ipv4Addr::from_bits(0xc612_0000 + number % CLIENTS);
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
