//! Getting calls to the right server, in batches and in time.
//!
//! One task, the router, owns all connections. The `redis` crate's Cluster client is not used,
//! because it resends after an I/O error, when the script may have run.

mod batch;
mod batch_connection;
mod call;
mod connection;
mod dialer;
mod fleet;
mod fork;
mod health;
#[cfg(feature = "http")]
mod journal;
mod node;
mod router;
mod sentinel;
mod tls;
mod topology;
mod url;

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use self::call::{Call, MAX_WAITING, Request};
pub(super) use self::call::{CallResult, Failure, Pending};
use self::dialer::Primary;
pub(super) use self::dialer::{Dialer, Settings};
use self::fleet::Fleet;
pub use self::health::Cause;
pub(super) use self::health::Health;
use self::router::{Router, ShardStatus};
pub(super) use self::tls::Certificates;
use super::error::Error;
use super::script::Items;

pub(super) struct Link {
    dialer: Arc<Dialer>,
    fleet: Arc<Fleet>,
    #[cfg(feature = "http")]
    pub(super) journal: Arc<journal::Journal>,
    /// Closed until the first call, and again if the router's runtime shuts down.
    inbox: ArcSwap<Inbox>,
    starting: Mutex<()>,
}

/// A handle to one router task.
struct Inbox {
    calls: mpsc::Sender<Call>,
    shards: Arc<ShardStatus>,
    runtime: Option<Handle>,
    /// See [`fork::count`].
    forks: u64,
}

impl Inbox {
    fn new(runtime: Option<Handle>) -> (Self, mpsc::Receiver<Call>) {
        let (calls, receiver) = mpsc::channel(MAX_WAITING);
        let inbox = Self {
            calls,
            shards: Arc::default(),
            runtime,
            forks: fork::count(),
        };
        (inbox, receiver)
    }

    fn is_on_this_runtime(&self) -> bool {
        let own = self.runtime.as_ref().map(Handle::id);
        Handle::try_current().is_ok_and(|current| Some(current.id()) == own)
    }

    /// Whether the router is running. In the child of a fork it is not, although its channel still
    /// looks open.
    fn has_router(&self) -> bool {
        self.forks == fork::count() && !self.calls.is_closed()
    }
}

impl Link {
    pub(super) fn new(dialer: Dialer, least_replicas: u32) -> Self {
        fork::watch();
        Self {
            fleet: Arc::new(Fleet::new(&dialer.prefix, least_replicas)),
            #[cfg(feature = "http")]
            journal: Arc::new(journal::Journal::new(&dialer.prefix)),
            dialer: Arc::new(dialer),
            inbox: ArcSwap::from_pointee(Inbox::new(None).0),
            starting: Mutex::new(()),
        }
    }

    /// Proves that every primary can be written to, and joins the fleet.
    pub(super) async fn connect(&self) -> Result<(), Error> {
        self.start(self.dialer.dial_every_primary().await?);
        self.fleet.joined(self.dialer.handshake_timeout()).await;
        Ok(())
    }

    #[cfg(feature = "http")]
    pub(super) fn has_server_of(&self, other: &Self) -> bool {
        let (own, others) = (&self.dialer, &other.dialer);
        (&own.service, own.login.db()) == (&others.service, others.login.db())
            && own.seeds.iter().any(|seed| others.seeds.contains(seed))
    }

    pub(super) fn health(&self) -> &Health {
        &self.dialer.health
    }

    /// How many processes share the limits.
    #[inline]
    pub(super) fn replicas(&self) -> u32 {
        self.fleet.replicas()
    }

    pub(super) fn is_down(&self, shard: usize) -> bool {
        self.inbox.load().shards.down.load(Relaxed) >> shard & 1 != 0
    }

    pub(super) fn is_all_down(&self) -> bool {
        self.inbox.load().shards.down.load(Relaxed) == u64::MAX
    }

    /// Runs a task on the router's runtime. `None` if no router is running.
    pub(super) fn spawn(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let inbox = self.inbox.load();
        let runtime = inbox.runtime.as_ref().filter(|_| inbox.has_router())?;
        Some(runtime.spawn(task))
    }

    /// Sends a call. Those of one shard reach the server in the order in which they are sent,
    /// unless it turns some away.
    pub(super) fn send(&self, items: Items) -> Pending {
        self.submit(items[0].shard, Request::Items(items))
    }

    /// Runs a command on the server of a shard. The error is the cause of its failure.
    pub(super) async fn command<T: redis::FromRedisValue>(
        &self,
        shard: usize,
        command: redis::Cmd,
    ) -> Result<T, Cause> {
        let reply = self
            .submit(shard, Request::Command(command.into()))
            .reply(self.health())
            .await;
        reply
            .map_err(|failure| failure.cause)?
            .parse()
            .ok_or(Cause::Refused)
    }

    /// One shard of each server.
    #[cfg(feature = "http")]
    pub(super) async fn one_shard_of_each_server(&self) -> Result<Vec<usize>, Cause> {
        use super::keys::{SHARDS, own_key};

        // A store that may not read a Cluster's layout learns it from redirections.
        let touch = |shard| {
            let key = own_key(&self.dialer.prefix, "v2", shard, "probe");
            self.command::<redis::Value>(shard, redis::cmd("GET").arg(key).take())
        };
        futures_util::future::try_join_all((0..SHARDS).map(touch)).await?;
        let firsts = self.inbox.load().shards.firsts.load(Relaxed);
        Ok((0..SHARDS)
            .filter(|shard| firsts >> shard & 1 != 0)
            .collect())
    }

    /// Whether state of version 1 that lasts this long may still be on the server.
    pub(super) fn may_have_old_state(&self, lifetime_millis: u64) -> bool {
        self.fleet.alone_for.load(Relaxed) < lifetime_millis
    }

    /// Starts the router if it is not running, and this is a runtime on which it can.
    fn running(&self) -> arc_swap::Guard<Arc<Inbox>> {
        let inbox = self.inbox.load();
        if inbox.has_router() || Handle::try_current().is_err() {
            return inbox;
        }
        self.start(Vec::new());
        self.inbox.load()
    }

    #[inline]
    fn submit(&self, shard: usize, request: Request) -> Pending {
        let inbox = self.running();
        if inbox.shards.down.load(Relaxed) >> shard & 1 != 0 {
            return Pending::NotSent(Cause::Down);
        }
        let max_wait = (!inbox.is_on_this_runtime()).then_some(self.dialer.timeout);
        let (call, pending) = Call::new(shard, request, max_wait);
        match inbox.calls.try_send(call) {
            Ok(()) => pending,
            Err(mpsc::error::TrySendError::Closed(_)) => Pending::NotSent(Cause::Down),
            Err(mpsc::error::TrySendError::Full(_)) => {
                let cause = Cause::Overloaded;
                self.health().warn(cause, "too many calls are waiting");
                Pending::NotSent(cause)
            }
        }
    }

    #[cold]
    fn start(&self, primaries: Vec<Primary>) {
        let _alone = self.starting.lock().unwrap_or_else(PoisonError::into_inner);
        if self.inbox.load().has_router() {
            return;
        }
        let (inbox, calls) = Inbox::new(Some(Handle::current()));
        let (dialer, shards) = (Arc::clone(&self.dialer), Arc::clone(&inbox.shards));
        tokio::spawn(Router::new(dialer, calls, shards, primaries).run());
        tokio::spawn(Arc::clone(&self.fleet).announce(inbox.calls.downgrade()));
        #[cfg(feature = "http")]
        tokio::spawn(Arc::clone(&self.journal).follow(inbox.calls.downgrade()));
        let old = self.inbox.swap(Arc::new(inbox));
        if old.forks != fork::count() {
            // Dropping it would wake a runtime whose threads are gone, and whose locks may be held.
            mem::forget(old);
        }
    }
}
