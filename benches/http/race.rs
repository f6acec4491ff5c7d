//! Times layers in turn around one service.
//!
//! Each round times a batch of requests through the bare service and through each layer, in
//! rotating order. What a layer adds is the median, over the rounds, of its time less the bare
//! one. A denied request never reaches the service, so there the bare time is that of making and
//! dropping it.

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
use ringlimit::http::{GateBuilder, Headers};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

use crate::quartiles::quartiles;

/// Per hour, so that no client runs out when allowed, and none recovers when denied.
pub const ROOMY: u32 = 1_000;
pub const TIGHT: u32 = 1;
pub const WINDOW: Duration = Duration::from_secs(3_600);

pub const FIRST_CLIENT: u32 = Ipv4Addr::new(10, 0, 0, 0).to_bits();

/// Each client's path and key.
static ROUTES: LazyLock<Vec<(Uri, HeaderValue)>> = LazyLock::new(|| {
    let route = |client: u32| {
        let (path, key) = (format!("/v1/kind{}/{client}", client % 20), api_key(client));
        (
            path.parse().expect("a path"),
            key.parse().expect("a header"),
        )
    };
    (0..100_000).map(route).collect()
});

/// Runs a round, and gives its time per request in nanoseconds.
pub type Contender = Box<dyn FnMut(u32) -> f64>;

pub fn api_key(client: u32) -> String {
    format!("sk-{client:021}")
}

/// What each adds to the bare service.
pub fn race<const N: usize>(field: [Contender; N], load: Load, rounds: u32) -> [f64; N] {
    added_to_first(
        Vec::from_iter([bare(load)].into_iter().chain(field)),
        rounds,
    )
}

/// What each of the other `N` contenders adds to the first.
pub fn added_to_first<const N: usize>(mut contenders: Vec<Contender>, rounds: u32) -> [f64; N] {
    let times: Vec<_> = (0..rounds)
        .map(|round| {
            let mut times = vec![0.0; N + 1];
            for turn in round as usize..=round as usize + N {
                let index = turn % (N + 1);
                times[index] = contenders[index](round);
            }
            times
        })
        .collect();
    std::array::from_fn(|index| quartiles(times.iter().map(|times| times[index + 1] - times[0]))[1])
}

fn bare(load: Load) -> Contender {
    if load.is_denied {
        return Box::new(move |round| load.time(round, |request| drop(black_box(request))));
    }
    contender(service_fn(hello), load)
}

pub fn governor(limit: u32, headers: Headers, load: Load) -> Contender {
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

pub fn ours(gate: GateBuilder, load: Load) -> Contender {
    contender(
        gate.build()
            .expect("the gate is valid")
            .layer(service_fn(hello)),
        load,
    )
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
pub struct Load {
    pub clients: u32,
    /// Requests in a round.
    pub batch: u32,
    pub is_denied: bool,
    /// Whether requests have a path and an API key.
    pub has_route: bool,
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
        for number in round * self.batch..(round + 1) * self.batch {
            send(self.request(number % self.clients));
        }
        started.elapsed().as_nanos() as f64 / f64::from(self.batch)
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
