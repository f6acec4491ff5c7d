//! The options of `ringlimit serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum, value_parser};
use http::Uri;
use http::uri::Authority;
use ringlimit::http::standalone::Sees;

#[derive(Args)]
#[command(group(ArgGroup::new("role").required(true)))]
pub struct ServeArgs {
    /// A TOML file of rules
    pub file: PathBuf,

    /// Where to accept HTTP/1.1 and HTTP/2, without TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,

    /// Be a reverse proxy for this service, such as http://127.0.0.1:3000
    #[arg(long, value_name = "URL", group = "role", value_parser = upstream)]
    pub upstream: Option<Authority>,

    /// Answer the questions of this proxy, or of your own code
    #[arg(long = "for", value_name = "ASKER", group = "role")]
    pub asker: Option<Asker>,

    /// Keep usage on this server, shared with all who use it
    #[arg(
        long,
        value_name = "URL",
        env = "RINGLIMIT_REDIS_URL",
        hide_env_values = true,
        group = "storage"
    )]
    pub redis: Option<String>,

    /// Keep usage in this file across restarts [default: ringlimit.snapshot]
    #[arg(long, value_name = "FILE", group = "storage")]
    snapshot: Option<PathBuf>,

    /// Let a restart refill every quota
    #[arg(long, group = "storage")]
    no_snapshot: bool,

    /// The time between saves of the snapshot
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub save_every: Duration,

    /// Where to serve metrics and the admin API, which needs RINGLIMIT_ADMIN_TOKEN
    #[arg(long, value_name = "ADDRESS")]
    pub admin: Option<SocketAddr>,

    /// The most connections at once; further ones are closed
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub max_connections: u32,

    /// How long a client may be idle, or take over its headers or a JSON body
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub client_timeout: Duration,

    /// How long the upstream may take to begin its response
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub upstream_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Asker {
    Nginx,
    Caddy,
    Traefik,
    Envoy,
    Api,
}

impl ServeArgs {
    pub fn sees(&self) -> Sees {
        match self.asker {
            None => Sees::Exchange,
            Some(Asker::Api) => Sees::Key,
            Some(_) => Sees::Request,
        }
    }

    pub fn snapshot(&self) -> Option<PathBuf> {
        let path = || {
            self.snapshot
                .clone()
                .unwrap_or_else(|| "ringlimit.snapshot".into())
        };
        (self.redis.is_none() && !self.no_snapshot).then(path)
    }
}

fn upstream(text: &str) -> Result<Authority, &'static str> {
    let is_plain = |uri: &Uri| {
        uri.scheme_str() == Some("http") && uri.path_and_query().is_none_or(|path| path == "/")
    };
    (text.parse().ok().filter(is_plain))
        .and_then(|uri| uri.into_parts().authority)
        .filter(|authority| !authority.as_str().contains('@'))
        .ok_or("write http://HOST:PORT, with no login and no path; TLS is not supported")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("write a number from 0.01 to 86400")
}
