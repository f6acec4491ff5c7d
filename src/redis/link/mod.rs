//! Getting calls to the right server, in batches and in time.
//!
//! One task owns all connections. The `redis` crate's Cluster client is not used, because it
//! resends after an I/O error, when the script may have run.

mod dialer;
mod flight;
mod node;
mod router;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use tokio::sync::{mpsc, oneshot};

pub(super) use self::dialer::Dialer;
use self::dialer::{Address, Contact};
use self::flight::Call;
use self::router::Router;
use super::error::Error;
use super::script::{Items, Reply};

/// The most calls that wait for the router, and again for each server. More fall back at once.
const MAX_WAITING: usize = 16_384;

pub(super) struct Link {
    dialer: Arc<Dialer>,
    /// Closed until the first call, and again if the router's runtime shuts down.
    door: ArcSwap<Door>,
    starting: Mutex<()>,
}

/// The way to one router.
struct Door {
    calls: mpsc::Sender<Call>,
    /// The breaker: a bit for each shard whose server is down.
    down: Arc<AtomicU64>,
}

impl Door {
    fn new() -> (Self, mpsc::Receiver<Call>) {
        let (calls, receiver) = mpsc::channel(MAX_WAITING);
        let down = Arc::default();
        (Self { calls, down }, receiver)
    }
}

impl Link {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self {
            dialer: Arc::new(dialer),
            door: ArcSwap::from_pointee(Door::new().0),
            starting: Mutex::new(()),
        }
    }

    pub(super) async fn connect(&self) -> Result<(), Error> {
        self.start(Some(self.dialer.dial_any_seed().await?));
        Ok(())
    }

    /// Runs a call. `None` if it failed or timed out; it may then have run or not.
    pub(super) async fn call(&self, shard: usize, items: Items) -> Option<Reply> {
        let Some(reply) = self.send(shard, items) else {
            // A loop of calls that fail at once must still let the router recover.
            tokio::task::coop::consume_budget().await;
            return None;
        };
        let in_time = tokio::time::timeout(self.dialer.timeout, reply).await;
        in_time.ok()?.ok()
    }

    fn send(&self, shard: usize, items: Items) -> Option<oneshot::Receiver<Reply>> {
        let mut door = self.door.load();
        if door.calls.is_closed() {
            self.start(None);
            door = self.door.load();
        }
        if door.down.load(Relaxed) >> shard & 1 != 0 {
            return None;
        }
        let (sender, reply) = oneshot::channel();
        door.calls.try_send(Call::new(shard, items, sender)).ok()?;
        Some(reply)
    }

    #[cold]
    fn start(&self, contact: Option<(Address, Contact)>) {
        let _alone = self.starting.lock().unwrap_or_else(PoisonError::into_inner);
        if self.door.load().calls.is_closed() {
            let (door, calls) = Door::new();
            let (dialer, down) = (Arc::clone(&self.dialer), Arc::clone(&door.down));
            tokio::spawn(Router::new(dialer, calls, down, contact).run());
            self.door.store(Arc::new(door));
        }
    }
}
