//! The task that sends each call to the server of its shard, and follows failovers.
//!
//! A call is sent again only after a reply which proves that it did not run.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::batch::{CommandOptions, Rejected};
use super::call::Call;
use super::dialer::Watch;
use super::dialer::{Dialer, Primary, is_not_primary};
use super::health::Cause;
use super::node::{Event, ServerNode};
use super::sentinel::Primaries;
use super::topology::Topology;
use super::url::{Address, redirect_target};
use crate::redis::keys::SHARDS;
use crate::redis::script::{Introduction, Lack};

const TICK: Duration = Duration::from_secs(1);

/// The pause between requests for the Cluster's topology, while a node is down.
const REFRESH_PAUSE: Duration = Duration::from_millis(200);

/// The pause before a call on several keys tries a migrating slot again.
const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

/// Nodes that disagree could pass a call back and forth until its deadline.
const MAX_REDIRECTIONS: u8 = 16;

/// Keys are read singly for this long after an `MGET` has met a long value.
const SINGLY_FOR: Duration = Duration::from_secs(600);

const CALLS_PER_TURN: usize = 256;

enum Job {
    Tick,
    Refreshed(Option<Topology>),
    /// A Sentinel has answered, or has failed to.
    Asked(Box<Watch>),
    Retry(Vec<Call>),
}

/// What callers know of the servers, with a bit for each shard.
#[derive(Default)]
pub(super) struct ShardStatus {
    /// The breaker: the shards whose server is down.
    pub(super) down: AtomicU64,
    /// The first shard of each server.
    pub(super) firsts: AtomicU64,
}

pub(super) struct Router {
    dialer: Arc<Dialer>,
    calls: mpsc::Receiver<Call>,
    received: Vec<Call>,
    nodes: Vec<ServerNode>,
    /// For each shard, its place in `nodes`.
    owners: [usize; SHARDS],
    shards: Arc<ShardStatus>,
    command_options: CommandOptions,
    singly_until: Instant,
    /// The nodes to ask for the topology, in turn.
    members: Vec<Address>,
    refreshes: usize,
    is_refreshing: bool,
    jobs: FuturesUnordered<BoxFuture<'static, Job>>,
}

impl Router {
    pub(super) fn new(
        dialer: Arc<Dialer>,
        calls: mpsc::Receiver<Call>,
        shards: Arc<ShardStatus>,
        primaries: Vec<Primary>,
    ) -> Self {
        let (mut nodes, mut owners) = (Vec::new(), [0; SHARDS]);
        for Primary { dialed, shards } in primaries {
            shards.iter().for_each(|&shard| owners[shard] = nodes.len());
            let (address, shard) = (dialed.address.clone(), shards.first().map_or(0, |&s| s));
            nodes.push(ServerNode::new(&dialer, address, shard, Some(dialed)));
        }
        let command_options = CommandOptions {
            by_shard: nodes.len() > 1,
            ..CommandOptions::default()
        };
        if nodes.is_empty() {
            nodes.push(ServerNode::new(&dialer, dialer.seeds[0].clone(), 0, None));
        }
        Self {
            nodes,
            members: dialer.seeds.clone(),
            dialer,
            calls,
            received: Vec::new(),
            owners,
            shards,
            command_options,
            singly_until: Instant::now(),
            refreshes: 0,
            is_refreshing: false,
            jobs: FuturesUnordered::new(),
        }
    }

    /// Runs until the last limiter is gone.
    pub(super) async fn run(mut self) {
        self.after(TICK, Job::Tick);
        for index in 0..self
            .dialer
            .service
            .as_ref()
            .map_or(0, |_| self.dialer.seeds.len())
        {
            self.ask_sentinel(Watch::new(index).into());
        }
        poll_fn(|cx| self.poll(cx)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let received = (self.calls).poll_recv_many(cx, &mut self.received, CALLS_PER_TURN);
            if received == Poll::Ready(0) {
                return Poll::Ready(());
            }
            let deadline = received
                .is_ready()
                .then(|| Instant::now() + self.dialer.timeout);
            for mut call in self.received.drain(..) {
                call.deadline = deadline;
                self.nodes[self.owners[call.shard]].enqueue(call);
            }
            let mut progressed = received.is_ready();
            for node in 0..self.nodes.len() {
                while let Poll::Ready(event) = self.nodes[node].poll(cx, self.command_options) {
                    progressed = true;
                    match event {
                        Event::Answered(answered) => {
                            if answered.met_long_value {
                                (self.command_options.reads_singly, self.singly_until) =
                                    (true, Instant::now() + SINGLY_FOR);
                            }
                            (answered.rejections.into_iter())
                                .for_each(|rejected| self.follow(node, rejected));
                            self.apply_topology(None);
                        }
                        Event::Connected(topology) => {
                            self.apply_topology(topology);
                            let waiting = self.nodes[node].take_waiting();
                            self.route(waiting);
                        }
                        Event::Failed => self.apply_topology(None),
                    }
                }
            }
            while let Poll::Ready(Some(job)) = self.jobs.poll_next_unpin(cx) {
                progressed = true;
                match job {
                    Job::Tick => self.tick(),
                    Job::Retry(calls) => self.route(calls),
                    Job::Refreshed(topology) => {
                        self.is_refreshing = false;
                        self.apply_topology(topology);
                    }
                    Job::Asked(watch) => self.follow_sentinels(watch),
                }
            }
            if !progressed {
                return Poll::Pending;
            }
        }
    }

    fn route(&mut self, calls: impl IntoIterator<Item = Call>) {
        for call in calls {
            self.nodes[self.owners[call.shard]].enqueue(call);
        }
    }

    fn follow(&mut self, node: usize, rejected: Rejected) {
        let Rejected {
            calls,
            code,
            details,
        } = rejected;
        let (was_alone, now) = (calls.len() == 1, Instant::now());
        let mut still_wanted = Vec::new();
        for mut call in calls {
            call.redirections += u8::from(code != "TRYAGAIN");
            call.goes_alone |= code == "ASK" || code == "TRYAGAIN";
            call.needs_source |= code == "NOSCRIPT";
            call.asks = (code == "ASK" && was_alone) || (code == "NOSCRIPT" && call.asks);
            // A migration may outlast the call's deadline. Fail the call just before that, so that
            // the log can name the cause.
            let is_stuck = code == "TRYAGAIN" && call.is_overdue(now + 2 * MIGRATION_PAUSE);
            let has_old_names =
                (call.as_ref().iter()).any(|item| item.introduction == Introduction::OldNames);
            if code == "TRYAGAIN" && was_alone && has_old_names {
                // Most old names do not exist, so they would hold the call up for the whole migration.
                call.send_back(Lack::Seeds);
            } else if is_stuck || call.redirections > MAX_REDIRECTIONS {
                (self.nodes[node]).warn(Cause::Refused, format_args!("{code} {details}"));
                call.fail(Cause::Refused);
            } else if call.is_abandoned() {
                call.fail(Cause::Late);
            } else {
                still_wanted.push(call);
            }
        }
        let (calls, error) = (still_wanted, || format!("{code} {details}"));
        let shard = calls.first().map(|call| call.shard);
        let send_to = |node: &mut ServerNode, calls: Vec<Call>| {
            calls.into_iter().for_each(|call| node.enqueue(call));
        };
        match (
            &*code,
            redirect_target(&self.nodes[node].address, &details).zip(shard),
        ) {
            ("NOSCRIPT", _) => send_to(&mut self.nodes[node], calls),
            ("ASK", Some((target, shard))) if was_alone => {
                let target = self.node_at(target, shard);
                send_to(&mut self.nodes[target], calls);
            }
            ("TRYAGAIN", _) if was_alone => self.after(MIGRATION_PAUSE, Job::Retry(calls)),
            ("ASK", Some(_)) | ("TRYAGAIN", _) => self.route(calls),
            ("MOVED", Some((target, shard))) => {
                // All these calls share a slot, or the error would have been `CROSSSLOT`.
                (self.owners[shard], self.command_options.by_shard) =
                    (self.node_at(target, shard), true);
                self.route(calls);
            }
            ("CROSSSLOT", _) => {
                self.command_options.by_shard = true;
                self.route(calls);
            }
            _ if is_not_primary(&error()) => {
                if !self.nodes[node].is_down() {
                    self.nodes[node].fail(error());
                }
                calls.into_iter().for_each(|call| call.fail(Cause::Down));
            }
            _ if calls.is_empty() => {}
            (code, _) => {
                // A `MOVED` or an `ASK` reaches this arm only if its target has no known address.
                if matches!(code, "CLUSTERDOWN" | "MOVED" | "ASK") {
                    self.refresh_topology();
                }
                self.nodes[node].warn(Cause::Refused, error());
                calls.into_iter().for_each(|call| call.fail(Cause::Refused));
            }
        }
    }

    /// Applies a new topology, if there is one, and brings the breaker up to date.
    fn apply_topology(&mut self, topology: Option<Topology>) {
        if let Some(Topology { owners, members }) = topology {
            self.command_options.by_shard = true;
            for (shard, owner) in owners.into_iter().enumerate() {
                if let Some(owner) = owner {
                    self.owners[shard] = self.node_at(owner, shard);
                }
            }
            self.members.clone_from(&self.dialer.seeds);
            self.members.retain(|seed| !members.contains(seed));
            self.members.extend(members);
        }
        let is_down = |shard: &usize| self.nodes[self.owners[*shard]].is_down();
        let down = (0..SHARDS).filter(is_down).map(|shard| 1 << shard).sum();
        self.shards.down.store(down, Relaxed);
        let is_first = |shard: &usize| !self.owners[..*shard].contains(&self.owners[*shard]);
        (self.shards.firsts).store(
            (0..SHARDS).filter(is_first).map(|shard| 1 << shard).sum(),
            Relaxed,
        );
        if down != 0 {
            self.refresh_topology();
        }
    }

    /// Asks the next node for the topology, to learn of a failover.
    fn refresh_topology(&mut self) {
        let is_down =
            |member: &Address| (self.nodes.iter()).any(|n| n.address == *member && n.is_down());
        let candidates: Vec<_> = self.members.iter().filter(|m| !is_down(m)).collect();
        if self.is_refreshing || candidates.is_empty() || self.dialer.service.is_some() {
            return;
        }
        (self.is_refreshing, self.refreshes) = (true, self.refreshes.wrapping_add(1));
        let member = candidates[self.refreshes % candidates.len()].clone();
        let dialer = Arc::clone(&self.dialer);
        let refresh = async move {
            sleep(REFRESH_PAUSE).await;
            Job::Refreshed((dialer.dial(&member, 0).await.ok()).and_then(|dialed| dialed.topology))
        };
        self.jobs.push(refresh.boxed());
    }

    fn ask_sentinel(&mut self, mut watch: Box<Watch>) {
        let dialer = Arc::clone(&self.dialer);
        let question = async move {
            watch.ask_again(&dialer).await;
            Job::Asked(watch)
        };
        self.jobs.push(question.boxed());
    }

    /// Once a replica is promoted, writes to the old primary are lost. So the old primary counts as
    /// down from the start of a failover, and what is admitted meanwhile is written to the new one.
    fn follow_sentinels(&mut self, watch: Box<Watch>) {
        let node = &mut self.nodes[0];
        match self.dialer.sentinels.primaries() {
            Primaries::Changing if node.is_up() => drop(node.fail("a failover is under way")),
            Primaries::Named(named)
                if !named.is_empty()
                    && !named.contains(&node.address)
                    && (node.is_up() || watch.has_news) =>
            {
                node.redial(Duration::ZERO);
            }
            _ => {}
        }
        self.apply_topology(None);
        self.ask_sentinel(watch);
    }

    fn node_at(&mut self, address: Address, shard: usize) -> usize {
        let known = self.nodes.iter().position(|node| node.address == address);
        known.unwrap_or_else(|| {
            self.nodes
                .push(ServerNode::new(&self.dialer, address, shard, None));
            self.nodes.len() - 1
        })
    }

    /// Runs once a second, and drops idle nodes that hold no shard.
    fn tick(&mut self) {
        for node in (0..self.nodes.len()).rev() {
            if self.nodes[node].tick() && !self.owners.contains(&node) {
                self.nodes.remove(node);
                (self.owners.iter_mut()).for_each(|owner| *owner -= usize::from(*owner > node));
            }
        }
        self.command_options.reads_singly &= Instant::now() < self.singly_until;
        self.after(TICK, Job::Tick);
    }

    fn after(&mut self, pause: Duration, job: Job) {
        self.jobs.push(sleep(pause).map(|()| job).boxed());
    }
}
