//! What both gateways share: the command line, and the gate that it asks for.

use std::error::Error;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Parser};
use http::{HeaderMap, HeaderValue};
use ringlimit::Registry;
use ringlimit::config::Config;
use ringlimit::http::Gate;
use tokio::signal::unix::{SignalKind, signal};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A reverse proxy with rate limits.
#[derive(Parser)]
#[command(name = env!("CARGO_CRATE_NAME"), group(ArgGroup::new("limits").required(true)))]
pub struct Options {
    /// Where to accept HTTP/1.1 and HTTP/2.
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    pub listen: SocketAddr,
    /// Where to send what passes.
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    pub upstream: SocketAddr,
    /// A proxy whose X-Forwarded-For is believed. May be repeated.
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    trusted_proxy: Vec<String>,
    /// One limit for each client address, such as 100/1m.
    #[arg(long, group = "limits")]
    limit: Option<String>,
    /// A TOML file of rules. SIGHUP reloads it.
    #[arg(long, value_name = "FILE", group = "limits")]
    config: Option<PathBuf>,
    /// Limit nothing, as a baseline for measurements.
    #[arg(long, group = "limits")]
    no_limit: bool,
    /// Share the limits with other gateways through Redis or Valkey.
    #[arg(long, value_name = "URL", conflicts_with = "no_limit")]
    redis: Option<String>,
    /// The least number of gateways to reckon with while Redis is down.
    #[arg(long, value_name = "N", default_value_t = 1, requires = "redis")]
    replicas: u32,
    /// How long a request waits for Redis before it is decided here.
    #[arg(long, value_name = "MS", default_value_t = 100, requires = "redis")]
    redis_timeout_ms: u64,
}

/// Runs a gateway with the command line's options, and prints its error.
pub fn run(serve: impl FnOnce(Options) -> Result<()>) -> ExitCode {
    let filter = concat!("warn,ringlimit=info,", env!("CARGO_CRATE_NAME"), "=info");
    env_logger::init_from_env(env_logger::Env::default().default_filter_or(filter));
    match serve(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Builds the gate, and starts the task that reloads its limits.
pub async fn gate(options: &Options) -> Result<Option<Gate>> {
    if options.no_limit {
        return Ok(None);
    }
    let mut gate = match (&options.config, &options.limit) {
        (Some(file), _) => Gate::builder().file(file),
        (None, limit) => {
            let text = format!(
                "resources.default.limits = {:?}",
                limit.as_deref().unwrap_or_default()
            );
            Gate::builder().config(Config::parse(&text, &Registry::new())?)
        }
    };
    for range in &options.trusted_proxy {
        gate = gate.trust_proxy(range);
    }
    #[cfg(feature = "redis")]
    if let Some(url) = &options.redis {
        #[cfg(feature = "redis-tls")]
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let timeout = std::time::Duration::from_millis(options.redis_timeout_ms);
        let store = ringlimit::redis::RedisStore::builder(url)
            .replicas(options.replicas)
            .timeout(timeout);
        gate = gate.redis(store.connect().await?);
    }
    if options.redis.is_some() && cfg!(not(feature = "redis")) {
        return Err("--redis needs a build with the feature `redis`".into());
    }
    let gate = gate.build()?;

    let (mut hangups, reloaded) = (signal(SignalKind::hangup())?, gate.clone());
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match reloaded.reload() {
                Ok(()) => log::info!("reloaded the limits"),
                Err(error) => log::error!("keeping the old limits: {error}"),
            }
        }
    });
    Ok(Some(gate))
}

/// The request's `X-Forwarded-For` with the peer added, as one line.
pub fn forwarded_for(headers: &HeaderMap, peer: IpAddr) -> HeaderValue {
    let peer = peer.to_canonical().to_string();
    let earlier = headers.get_all("x-forwarded-for").iter();
    let hops: Vec<_> = (earlier.map(HeaderValue::as_bytes).chain([peer.as_bytes()])).collect();
    HeaderValue::from_bytes(&hops.join(&b", "[..])).expect("each hop is a valid value")
}

/// gRPC goes upstream over HTTP/2, and all else over HTTP/1.1.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    let rest = content_type.and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| !rest.starts_with(b"-web"))
}

fn resolve(address: &str) -> std::result::Result<SocketAddr, String> {
    let found = address.to_socket_addrs().map_err(|error| error.to_string());
    (found.and_then(|mut found| found.next().ok_or_else(|| "no address".into())))
        .map_err(|cause| format!("{cause}; write HOST:PORT, such as 127.0.0.1:8080"))
}
