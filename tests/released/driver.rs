//! Runs a released build on commands from its standard input, and answers each with a line.
//! `scripts/released` builds it against that release, so it may use only what that had. The tests also
//! compile it against this build.
//!
//! - `redis URL`
//! - `gate FILE`: a gate on that server or, with none, in process
//! - `frozen FILE`: a gate in process whose clock stands still
//! - `request KEY PLAN`: the status
//! - `send PEER METHOD URI STATUS NAME=VALUE...`: the status and the headers. The service answers with that
//!   status and the request's own headers.
//! - `save FILE`
//! - `check NAME STRATEGY LIMITS KEY COST`: what is left. A key with a comma is a tuple.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use ringlimit::http::{Gate, GateBuilder};
use ringlimit::redis::{RedisLimiter, RedisStore};
use ringlimit::{Policy, Registry};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Default)]
pub(crate) struct Driver {
    registry: Arc<Registry>,
    limiters: HashMap<String, RedisLimiter>,
    store: Option<RedisStore>,
    gate: Option<Gate>,
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let mut driver = Driver::default();
    for line in std::io::stdin().lines() {
        println!("{}", driver.answer(&line?).await?);
    }
    Ok(())
}

fn gate_of(file: &str) -> GateBuilder {
    (Gate::builder().file(file)).tier_by(|request| request.headers.get("plan")?.to_str().ok())
}

impl Driver {
    pub(crate) async fn answer(&mut self, line: &str) -> Outcome<String> {
        let number = match Vec::from_iter(line.split(' '))[..] {
            ["redis", url] => {
                let builder = RedisStore::builder(url).timeout(Duration::from_secs(20));
                self.store = Some(builder.connect().await?);
                0
            }
            ["gate", file] => {
                let builder = match &self.store {
                    Some(store) => gate_of(file).redis(store.clone()),
                    None => gate_of(file).registry(Arc::clone(&self.registry)),
                };
                self.gate = Some(builder.build()?);
                0
            }
            ["frozen", file] => {
                let builder = gate_of(file).clock(|| Duration::from_secs(1_773_480_600));
                self.gate = Some(builder.build()?);
                0
            }
            ["request", key, plan] => {
                let request = Request::builder().header("key", key).header("plan", plan);
                let response = self.send("192.0.2.1", request.body(())?, "200").await?;
                response.status().as_u16().into()
            }
            ["send", peer, method, uri, status, ref headers @ ..] => {
                let mut request = Request::builder().method(method).uri(uri);
                for (name, value) in headers.iter().filter_map(|pair| pair.split_once('=')) {
                    request = request.header(name, value);
                }
                let response = self.send(peer, request.body(())?, status).await?;
                let headers = response.headers().iter();
                let headers = BTreeSet::from_iter(headers.map(|header| format!("{header:?}")));
                return Ok(format!("{} {headers:?}", response.status().as_u16()));
            }
            ["save", file] => self.registry.save(file)?.keys as u32,
            ["check", name, strategy, limits, key, cost] => {
                let store = self.store.as_ref().ok_or("no server")?;
                let new = store.limiter(name, Policy::parse(strategy, limits)?)?;
                let id = [name, strategy, limits].join(" ");
                let limiter = self.limiters.entry(id).or_insert(new);
                let decision = match key.split_once(',') {
                    Some(tuple) => limiter.check_n(tuple, cost.parse()?).await,
                    None => limiter.check_n(key, cost.parse()?).await,
                };
                decision.remaining()
            }
            _ => return Err("unknown command".into()),
        };
        Ok(number.to_string())
    }

    async fn send(&self, peer: &str, request: Request<()>, status: &str) -> Outcome<Response<()>> {
        let (gate, (mut head, ())) = (self.gate.as_ref().ok_or("no gate")?, request.into_parts());
        let mut quota = match gate.admit(&mut head, Some(peer.parse()?)).await {
            Ok(quota) => quota,
            Err(reply) => return Ok(reply.map(drop)),
        };
        let (mut response, ()) = Response::builder().status(status).body(())?.into_parts();
        response.headers = head.headers;
        quota.respond(&mut response);
        Ok(Response::from_parts(response, ()))
    }
}
