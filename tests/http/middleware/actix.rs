//! The actix-web middleware, and what only it does.

#[allow(clippy::duplicate_mod, reason = "each server runs the same cases")]
#[path = "cases/mod.rs"]
mod cases;

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse};
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::middleware::{Next, from_fn};
use actix_web::test::{TestRequest, init_service};
use actix_web::{App, Error, HttpMessage, HttpRequest, HttpResponse, HttpServer, web};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::request::Builder;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use ringlimit::http::{Client, Gate, GateBuilder, Limit};
use tokio::sync::{Mutex, mpsc};

use self::cases::{client, ip, to};
use crate::limiter;
use crate::waiting::eventually;
use crate::wire::{Connection, PROTOCOLS, Protocol, assert_limits_http};

/// Sends a request through a gate to a handler that answers with the request's own headers,
/// and with the status in its header `status`.
async fn call(gate: &Gate, request: Builder) -> Response<Body> {
    let app = App::new().wrap(gate.clone());
    let app = init_service(app.default_service(web::to(mirror))).await;
    from_actix(app.call(to_actix(request)).await.unwrap().into())
}

fn with_user_ids(gate: GateBuilder) -> GateBuilder {
    gate.actix_extension::<u64>()
}

/// Gives the `Client` that the handler found.
async fn seen_by_handler(gates: [&Gate; 2], request: Builder) -> Option<Client> {
    let handler = async |client: Option<web::ReqData<Client>>| {
        let mut response = HttpResponse::Ok().finish();
        (response.extensions_mut()).insert(client.map(web::ReqData::into_inner));
        response
    };
    let app = App::new().wrap(gates[1].clone()).wrap(gates[0].clone());
    let app = init_service(app.default_service(web::to(handler))).await;
    let mut response = app.call(to_actix(request)).await.unwrap();
    response.response_mut().extensions_mut().remove().unwrap()
}

async fn mirror(request: HttpRequest) -> HttpResponse {
    let mut response = HttpResponse::build(status_for(&request));
    for header in request.headers() {
        response.append_header(header);
    }
    response.body("served")
}

fn status_for(request: &HttpRequest) -> StatusCode {
    let status = request.headers().get("status");
    status.map_or(StatusCode::OK, |status| {
        StatusCode::from_bytes(status.as_bytes()).unwrap()
    })
}

fn to_actix(request: Builder) -> actix_http::Request {
    let (head, ()) = request.body(()).unwrap().into_parts();
    let method = head.method.as_str().parse().unwrap();
    let mut request = TestRequest::with_uri(&head.uri.to_string()).method(method);
    for (name, value) in &head.headers {
        request = request.append_header((name.as_str(), value.as_bytes()));
    }
    if let Some(&peer) = head.extensions.get() {
        request = request.peer_addr(peer);
    }
    let request = request.to_request();
    if let Some(&user) = head.extensions.get::<u64>() {
        request.extensions_mut().insert(user);
    }
    request
}

fn from_actix(response: HttpResponse<impl MessageBody + 'static>) -> Response<Body> {
    let mut head = Response::builder().status(response.status().as_u16());
    for (name, value) in response.headers() {
        head = head.header(name.as_str(), value.as_bytes());
    }
    head.body(Body(response.into_body().boxed())).unwrap()
}

struct Body(BoxBody);

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.0).poll_next(context).map_ok(Frame::data)
    }
}

/// Serves HTTP/1.1 and HTTP/2 on two workers, until the test's runtime ends.
fn serve(gate: Gate, route: impl Fn() -> actix_web::Route + Clone + Send + 'static) -> SocketAddr {
    let app = move || App::new().wrap(gate.clone()).default_service(route());
    let server = HttpServer::new(app).workers(2).disable_signals();
    let server = server.bind("127.0.0.1:0").unwrap();
    let address = server.addrs()[0];
    tokio::spawn(server.run());
    address
}

#[tokio::test]
async fn a_server_is_limited_across_its_workers() {
    for protocol in PROTOCOLS {
        let address = serve(Gate::new(limiter("default", "2/1h")), || web::to(mirror));
        assert_limits_http(address, protocol).await;
        let mut connection = Connection::open(address, protocol).await;
        let head = connection.send(Request::head("/"), "").await;
        assert_eq!((head.status, head.number("content-length")), (429, None));
        assert_eq!(connection.get().await.status, 429);
    }
}

#[tokio::test]
async fn a_stream_keeps_its_permit_and_can_settle_until_it_ends_or_its_client_leaves() {
    let tokens = limiter("tokens", "1000/1h");
    let limit = Limit::new(tokens.clone()).cost(|_| 100).in_flight(1);
    let gate = Gate::builder().limit(limit.settle_in_handler());
    // A number is the true cost, and ends the stream.
    let (events, receiver) = mpsc::unbounded_channel::<Option<u32>>();
    let receiver = web::Data::new(Mutex::new(receiver));
    let handler = move |client: web::ReqData<Client>| {
        let rest = stream::unfold((receiver.clone(), client), async |(receiver, client)| {
            let event = receiver.lock().await.recv().await?;
            let event = event.inspect(|&cost| client.settle(cost));
            event.is_none().then_some(("more", (receiver, client)))
        });
        let chunks = stream::iter(["first"]).chain(rest);
        let chunks = chunks.map(|text| Ok::<_, Error>(Bytes::from(text)));
        async { HttpResponse::Ok().streaming(chunks) }
    };
    let address = serve(gate.build().unwrap(), move || web::to(handler.clone()));
    let start = async || {
        let mut connection = Connection::open(address, Protocol::Http1).await;
        let response = connection.start(Request::get("/"), "".into()).await;
        (response.status(), response, connection)
    };

    let (status, running, _connection) = start().await;
    assert_eq!([status, start().await.0], [200, 429]);
    events.send(Some(30)).unwrap();
    assert_eq!(running.collect().await.unwrap().to_bytes(), "first");
    assert_eq!(tokens.peek(address.ip()).remaining(), 970);

    assert_eq!(start().await.0, 200);
    // The server learns that the client has left when it next writes.
    eventually("the permit is free", async || {
        events.send(None).unwrap();
        start().await.0 == 200
    })
    .await;
}

#[tokio::test]
async fn an_error_of_inner_middleware_is_settled_and_has_quota_headers() {
    let fail = async |request: ServiceRequest, _: Next<BoxBody>| {
        // This kind of error gives its response only once.
        let response = HttpResponse::build(status_for(request.request())).body("own");
        Err::<ServiceResponse, Error>(InternalError::from_response("failed", response).into())
    };
    let login = Limit::new(limiter("login", "2/15m")).count_statuses([401]);
    let gate = Gate::builder().limit(login).build().unwrap();
    let app = init_service(App::new().wrap(from_fn(fail)).wrap(gate)).await;
    for (status, left) in [(500, 2), (401, 1), (403, 1), (401, 0)] {
        let error = app.call(to_actix(client().header("status", status))).await;
        let answer = from_actix(error.err().unwrap().error_response());
        let answer = crate::answer::Answer::read(answer).await;
        assert_eq!((answer.status, answer.states()[0].1), (status, left));
        assert_eq!(answer.body, "own");
    }
    assert_eq!(app.call(to_actix(client())).await.unwrap().status(), 429);
}

#[tokio::test]
async fn a_gate_inside_a_scope_matches_the_path_that_the_client_sent() {
    let closed = Limit::new(limiter("closed", "0/1s")).paths(["/api/login"]);
    let gate = Gate::builder().limit(closed).build().unwrap();
    let scope = web::scope("/api").wrap(gate);
    let app = init_service(App::new().service(scope.route("/{name}", web::to(mirror)))).await;
    for (path, status) in [
        ("/api/login", 429),
        ("/api/l%6Fgin", 429),
        ("/api/items", 200),
    ] {
        let response = app.call(to_actix(to(path))).await.unwrap();
        assert_eq!(response.status(), status, "{path}");
    }
}

#[tokio::test]
async fn a_closure_settles_by_an_extension_of_the_response() {
    let api = limiter("api", "10/1h");
    let limit = Limit::new(api.clone()).settle_by(|response| response.extensions.get().copied());
    let gate = Gate::builder().limit(limit).actix_extension::<u32>();
    let handler = async || {
        let mut response = HttpResponse::Ok().finish();
        response.extensions_mut().insert(7_u32);
        response
    };
    let app = App::new().wrap(gate.build().unwrap());
    let app = init_service(app.default_service(web::to(handler))).await;
    app.call(to_actix(client())).await.unwrap();
    assert_eq!(api.peek(ip("192.0.2.1")).remaining(), 3);
}

#[tokio::test]
async fn an_address_in_the_extensions_stands_in_for_the_peer_of_a_unix_socket() {
    let api = limiter("api", "2/1h");
    let app = App::new().wrap(Gate::new(api.clone()));
    let app = init_service(app.default_service(web::to(mirror))).await;
    let request = to_actix(Request::builder());
    (request.extensions_mut()).insert(SocketAddr::new(ip("192.0.2.9"), 0));
    assert_eq!(app.call(request).await.unwrap().status(), 200);
    assert_eq!(api.peek(ip("192.0.2.9")).remaining(), 1);
}

#[tokio::test]
async fn a_request_sees_nothing_of_the_one_before() {
    let by_user =
        Limit::new(limiter("user", "1/1h")).by(|request| request.extensions.get::<u64>().copied());
    let by_key = Limit::new(limiter("key", "1/1h")).by_authenticated_header("key");
    for limit in [by_user, by_key] {
        let app = App::new().wrap(with_user_ids(Gate::builder().limit(limit)).build().unwrap());
        let app = init_service(app.default_service(web::to(mirror))).await;
        let known = || client().header("key", "k").extension(7_u64);
        for (request, status) in [(known(), 200), (client(), 200), (known(), 429)] {
            assert_eq!(app.call(to_actix(request)).await.unwrap().status(), status);
        }
    }
}

#[cfg(feature = "config")]
#[tokio::test]
async fn each_header_that_a_reloaded_file_reads_reaches_the_gate() {
    let config = |text: &str| ringlimit::config::Config::parse(text, &Default::default()).unwrap();
    let gate = Gate::builder().config(config("resources.other.limits = '9/s'"));
    let gate = gate.build().unwrap();
    // Only the first request of each pair has the header, and only with it is a request refused.
    for (lines, name, value) in [
        (
            "by = 'cookie:id'\noverrides = [{ key = 'k', limits = '0/1h' }]",
            "cookie",
            "id=k",
        ),
        (
            "by = 'host'\noverrides = [{ key = 'k', limits = '0/1h' }]",
            "host",
            "k",
        ),
        (
            "by = 'header:a-b'\noverrides = [{ key = 'k', limits = '0/1h' }]",
            "a_b",
            "k",
        ),
        (
            "tier_by_authenticated_header = 'plan'\ntiers.none = '0/1h'",
            "plan",
            "none",
        ),
        (
            "[resources.b]\nlimits = '0/1h'\nmethods = 'PUT'",
            "x-http-method",
            "PUT",
        ),
        (
            "[resources.b]\nlimits = '0/1h'\nhosts = 'a.test'",
            "host",
            "a.test",
        ),
    ] {
        let file =
            format!("[resources.guard]\nlimits = '99/s'\n[resources.a]\nlimits = '99/1h'\n{lines}");
        gate.apply(&config(&file)).unwrap();
        let post = || client().method("POST");
        let statuses = [
            call(&gate, post().header(name, value)).await.status(),
            call(&gate, post()).await.status(),
        ];
        assert_eq!(statuses, [429, 200], "{lines}");
    }
}
