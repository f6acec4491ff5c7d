//! What both gateways share: the command line, the limits and their reloading.

#[cfg(feature = "redis")]
mod fleet;
mod limits;

use std::error::Error;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, RwLock};

use clap::{ArgGroup, Parser};
use http::{HeaderMap, HeaderValue};
use ringlimit::Rate;
use ringlimit::http::{Gate, Limit};
use tokio::signal::unix::{SignalKind, signal};

use self::limits::Limits;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A reverse proxy that limits each client address.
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
    /// A sliding window, such as 100/1m.
    #[arg(long, group = "limits")]
    limit: Option<Rate>,
    /// A TOML file whose resources all apply to every request. SIGHUP reloads it.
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
    let mut limits = Limits::new(options).await?;
    let limiters = limits.load()?;
    let in_force = Arc::new(RwLock::new(limiters.clone()));

    let current = Arc::clone(&in_force);
    let limit = match (&options.config, &limiters[..]) {
        (None, [only]) => Limit::new(only.clone()),
        // A reload may add and remove resources.
        _ => Limit::per_request(move |_| current.read().expect("no writer panics").clone()),
    };
    let mut gate = Gate::builder().limit(limit);
    for range in &options.trusted_proxy {
        gate = gate.trust_proxy(range);
    }

    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match limits.load() {
                Ok(limiters) => {
                    *in_force.write().expect("no writer panics") = limiters;
                    log::info!("reloaded the limits");
                }
                Err(error) => log::error!("keeping the old limits: {error}"),
            }
        }
    });
    Ok(Some(gate.build()?))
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
