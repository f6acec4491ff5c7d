//! The time that middleware adds to a request in actix-web. The peer is governor in middleware of our
//! own, which sends the two headers that tower_governor does.

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use actix_web::body::BoxBody;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse};
use actix_web::error::ErrorTooManyRequests;
use actix_web::http::header::HeaderName;
use actix_web::middleware::{Next, from_fn};
use actix_web::test::{TestRequest, init_service};
use actix_web::{App, Error, web};
use futures_util::FutureExt;
use governor::middleware::StateInformationMiddleware;
use ringlimit::http::Gate;
use ringlimit::{Policy, RateLimiter};

use crate::race::{Contender, FIRST_CLIENT, ROOMY, WINDOW, added_to_first};

const CLIENTS: u32 = 10_000;
const BATCH: u32 = 100;

/// What a browser sends.
const HEADERS: [(&str, &str); 10] = [
    ("host", "api.test"),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    ),
    ("accept", "*/*"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-US,en;q=0.5"),
    ("referer", "https://api.test/"),
    ("cookie", "session=0123456789abcdef0123456789abcdef"),
    ("sec-fetch-dest", "empty"),
    ("sec-fetch-mode", "cors"),
    ("sec-fetch-site", "same-origin"),
];

pub fn report(rounds: u32) {
    println!("\nactix-web: ns added to an allowed request; median of {rounds} rounds\n");
    println!("| request's headers | ringlimit, a log | governor | ratio |\n|---|---|---|---|");
    for headers in [&HEADERS[..4], &HEADERS] {
        let app = || App::new().default_service(web::to(async || "hello"));
        let policy = Policy::sliding_window(ROOMY, WINDOW).expect("the policy is in range");
        let gate = Gate::new(RateLimiter::with_policy(policy));
        let quota = governor::Quota::per_hour(NonZeroU32::new(ROOMY).expect("it is not 0"));
        let peer = governor::RateLimiter::keyed(quota);
        let peer = Arc::new(peer.with_middleware::<StateInformationMiddleware>());
        let peer = from_fn(move |request, next| with_governor(Arc::clone(&peer), request, next));
        let field = vec![
            contender(init_service(app()), headers),
            contender(init_service(app().wrap(gate)), headers),
            contender(init_service(app().wrap(peer)), headers),
        ];
        let [ours, theirs] = added_to_first(field, rounds);
        let (count, ratio) = (headers.len(), ours / theirs);
        println!("| {count} | {ours:.0} | {theirs:.0} | {ratio:.2} |");
    }
}

async fn with_governor(
    limiter: Arc<governor::DefaultKeyedRateLimiter<IpAddr, StateInformationMiddleware>>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let client = request.peer_addr().expect("each request has one").ip();
    let state = (limiter.check_key(&client)).map_err(|_| ErrorTooManyRequests("slow down"))?;
    let mut response = next.call(request).await?;
    for (name, value) in [
        (
            const { HeaderName::from_static("x-ratelimit-limit") },
            ROOMY,
        ),
        (
            const { HeaderName::from_static("x-ratelimit-remaining") },
            state.remaining_burst_capacity(),
        ),
    ] {
        response.headers_mut().insert(name, value.into());
    }
    Ok(response)
}

/// A round's requests are made before its clock starts.
fn contender<S, B>(app: impl Future<Output = S>, headers: &'static [(&str, &str)]) -> Contender
where
    S: Service<actix_http::Request, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    let app = app.now_or_never().expect("nothing here waits");
    let request = move |number: u32| {
        let client = Ipv4Addr::from_bits(FIRST_CLIENT + 16 * (number % CLIENTS));
        let request = TestRequest::with_uri("/v1/items").peer_addr((client, 40_000).into());
        let add = |request: TestRequest, header: &(&str, &str)| request.insert_header(*header);
        headers.iter().fold(request, add).to_request()
    };
    Box::new(move |round| {
        let requests = Vec::from_iter((round * BATCH..(round + 1) * BATCH).map(request));
        let started = Instant::now();
        for request in requests {
            let response = app
                .call(request)
                .now_or_never()
                .expect("nothing here waits");
            assert_eq!(black_box(response).expect("it passes").status(), 200);
        }
        started.elapsed().as_nanos() as f64 / f64::from(BATCH)
    })
}
