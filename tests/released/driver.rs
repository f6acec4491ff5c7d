//! Runs a released build on commands from its standard input, and answers each with a line.
//! `scripts/released` builds it against that release, so it may use only what that had.
//!
//! - `redis URL`
//! - `gate FILE`: a gate on that server or, with none, in process
//! - `request KEY PLAN`: the status
//! - `save FILE`
//! - `check NAME STRATEGY LIMITS KEY COST`: what is left. A key with a comma is a tuple.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ringlimit::http::Gate;
use ringlimit::redis::RedisStore;
use ringlimit::{Policy, Registry};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (registry, mut limiters) = (Arc::new(Registry::new()), HashMap::new());
    let (mut store, mut gate) = (None::<RedisStore>, None::<Gate>);
    for line in std::io::stdin().lines() {
        let answer = match Vec::from_iter(line?.split(' '))[..] {
            ["redis", url] => {
                let builder = RedisStore::builder(url).timeout(Duration::from_secs(20));
                store = Some(builder.connect().await?);
                0
            }
            ["gate", file] => {
                let builder = (Gate::builder().file(file))
                    .tier_by(|request| request.headers.get("plan")?.to_str().ok());
                let builder = match &store {
                    Some(store) => builder.redis(store.clone()),
                    None => builder.registry(Arc::clone(&registry)),
                };
                gate = Some(builder.build()?);
                0
            }
            ["request", key, plan] => {
                let request = http::Request::builder().header("key", key);
                let (mut head, ()) = request.header("plan", plan).body(())?.into_parts();
                let gate = gate.as_ref().ok_or("no gate")?;
                let admitted = gate.admit(&mut head, Some([192, 0, 2, 1].into())).await;
                admitted.map_or_else(|reply| reply.status().as_u16().into(), |_| 200)
            }
            ["save", file] => registry.save(file)?.keys as u32,
            ["check", name, strategy, limits, key, cost] => {
                let store = store.as_ref().ok_or("no server")?;
                let new = store.limiter(name, Policy::parse(strategy, limits)?)?;
                let limiter = limiters
                    .entry([name, strategy, limits].join(" "))
                    .or_insert(new);
                let decision = match key.split_once(',') {
                    Some(tuple) => limiter.check_n(tuple, cost.parse()?).await,
                    None => limiter.check_n(key, cost.parse()?).await,
                };
                decision.remaining()
            }
            _ => return Err("unknown command".into()),
        };
        println!("{answer}");
    }
    Ok(())
}
