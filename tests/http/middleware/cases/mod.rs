//! What the gate does in any server. Addresses here are values in requests built in memory.

mod addresses;
mod cors;
pub mod delay;
#[cfg(feature = "config")]
mod file;
mod in_flight;
mod keys;
mod limits;
#[cfg(feature = "redis")]
mod on_redis;
mod replies;
mod routes;
mod settling;
mod tiers;

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::Request;
use http::request::Builder;
use ringlimit::http::{Gate, GateBuilder, Limit};

use super::{call, seen_by_handler, with_user_ids};
use crate::answer::Answer;

/// A gate with a clock that starts at 0 and moves only when told to.
struct Rig {
    gate: Gate,
    millis: Arc<AtomicU64>,
}

impl Rig {
    fn new(builder: GateBuilder) -> Self {
        let millis = Arc::new(AtomicU64::new(0));
        let clock = Arc::clone(&millis);
        let gate = builder.clock(move || Duration::from_millis(clock.load(Relaxed)));
        let gate = gate.build().unwrap();
        Self { gate, millis }
    }

    /// On the limiters' own clock.
    fn live(builder: GateBuilder) -> Self {
        let (gate, millis) = (builder.build().unwrap(), Arc::default());
        Self { gate, millis }
    }

    fn of(limit: impl Into<Limit>) -> Self {
        Self::new(Gate::builder().limit(limit))
    }

    fn at(&self, millis: u64) -> &Self {
        self.millis.store(millis, Relaxed);
        self
    }

    fn send(&self, request: Builder) -> Answer {
        match pin!(pass(&self.gate, request)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => answer,
            Poll::Pending => panic!("a decision in this process had to wait"),
        }
    }

    fn statuses<const N: usize>(&self, requests: [Builder; N]) -> [u16; N] {
        requests.map(|request| self.send(request).status)
    }
}

async fn pass(gate: &Gate, request: Builder) -> Answer {
    Answer::read(call(gate, request).await).await
}

pub fn ip(address: &str) -> IpAddr {
    address.parse().unwrap()
}

fn from(peer: &str) -> Builder {
    Request::builder().extension(SocketAddr::new(ip(peer), 40_000))
}

pub fn client() -> Builder {
    from("192.0.2.1")
}

/// A request whose cost a limit reads with [`cost_header`].
fn costing(cost: u32) -> Builder {
    client().header("cost", cost)
}

fn cost_header(request: &http::request::Parts) -> u32 {
    request.headers["cost"].to_str().unwrap().parse().unwrap()
}

pub fn to(path: &str) -> Builder {
    client().uri(path)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
