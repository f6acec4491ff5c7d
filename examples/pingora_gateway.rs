//! A rate-limiting reverse proxy on Pingora.
//!
//! ```text
//! cargo run --release --example pingora_gateway --features pingora,config -- \
//!     --listen 127.0.0.1:8080 --upstream 127.0.0.1:3000 --limit 100/1m
//! ```

mod common;

use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use async_trait::async_trait;
use pingora_core::Result;
use pingora_core::apps::HttpServerOptions;
use pingora_core::server::{Server, configuration::ServerConf};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{ProxyHttp, ProxyServiceBuilder, Session};
use ringlimit::http::{Gate, Quota};

struct Proxy {
    gate: Option<Gate>,
    upstream: SocketAddr,
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Quota;

    fn new_ctx(&self) -> Quota {
        Quota::default()
    }

    async fn request_filter(&self, session: &mut Session, quota: &mut Quota) -> Result<bool> {
        match &self.gate {
            Some(gate) => gate.request_filter(session, quota).await,
            None => Ok(false),
        }
    }

    async fn upstream_peer(&self, session: &mut Session, _: &mut Quota) -> Result<Box<HttpPeer>> {
        let mut peer = HttpPeer::new(self.upstream, false, String::new());
        if common::is_grpc(&session.req_header().headers) {
            peer.options.set_http_version(2, 2);
        }
        Ok(Box::new(peer))
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        _: &mut Quota,
    ) -> Result<()> {
        if let Some(peer) = session.client_addr().and_then(|peer| peer.as_inet()) {
            let hops = common::forwarded_for(&request.headers, peer.ip());
            request.insert_header("X-Forwarded-For", hops)?;
        }
        Ok(())
    }

    async fn response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        quota: &mut Quota,
    ) -> Result<()> {
        quota.response_filter(response);
        Ok(())
    }

    async fn response_trailer_filter(
        &self,
        _: &mut Session,
        trailers: &mut http::HeaderMap,
        quota: &mut Quota,
    ) -> Result<Option<bytes::Bytes>> {
        quota.trailers(trailers);
        Ok(None)
    }

    async fn logging(
        &self,
        session: &mut Session,
        _: Option<&pingora_core::Error>,
        quota: &mut Quota,
    ) {
        quota.logging(session);
    }
}

fn main() -> ExitCode {
    common::run(serve)
}

fn serve(options: common::Options) -> common::Result<()> {
    // Pingora starts its runtimes later. This one reloads the limits and talks to Redis.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let proxy = Proxy {
        gate: runtime.block_on(common::gate(&options))?,
        upstream: options.upstream,
    };

    // On an address in use Pingora retries for half a minute, and then runs without listening.
    let listen = (TcpListener::bind(options.listen).and_then(|listener| listener.local_addr()))
        .map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;

    let settings = ServerConf {
        threads: std::thread::available_parallelism()?.get(),
        // Without these, SIGTERM takes five minutes.
        grace_period_seconds: Some(1),
        graceful_shutdown_timeout_seconds: Some(1),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, settings);
    server.bootstrap();

    let mut http = HttpServerOptions::default();
    http.h2c = true;
    let mut service = ProxyServiceBuilder::new(&server.configuration, proxy)
        .server_options(http)
        .build();
    service.add_tcp(&listen.to_string());
    server.add_service(service);
    log::info!("listening on {listen}");
    server.run_forever()
}
