//! The task that sends each call to the server of its shard, and follows failovers.
//!
//! A call is sent again only after a reply which proves that it did not run.

use std::future::poll_fn;
use std::mem;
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

use super::batch::{ANOTHER_WINDOW, Bounce, Dialect};
use super::call::Call;
use super::dialer::{Dialer, Primary, is_not_primary};
use super::health::Cause;
use super::layout::Layout;
use super::node::{Event, Node};
use super::url::{Address, redirect_target};
use crate::redis::keys::SHARDS;

const TICK: Duration = Duration::from_secs(1);

/// The pause between requests for the layout, while a node is down.
const SURVEY_PAUSE: Duration = Duration::from_millis(200);

/// The pause before a call on several keys tries a migrating slot again.
const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

/// Nodes that disagree could pass a call back and forth until its deadline.
const MAX_REDIRECTIONS: u8 = 16;

/// Side keys go with every call for this long after one call has needed them.
const SIDE_KEYS_FOR: Duration = Duration::from_secs(600);

const CALLS_PER_TURN: usize = 256;

enum Chore {
    Tick,
    Surveyed(Option<Layout>),
    /// What a Sentinel says is the primary, if it answered.
    AskedSentinel(Option<Address>),
    Retry(Vec<Call>),
}

pub(super) struct Router {
    dialer: Arc<Dialer>,
    calls: mpsc::Receiver<Call>,
    received: Vec<Call>,
    nodes: Vec<Node>,
    /// For each shard, its place in `nodes`.
    owners: [usize; SHARDS],
    /// A bit for each shard whose node is down.
    down: Arc<AtomicU64>,
    dialect: Dialect,
    side_keys_until: Instant,
    /// Whom to ask for the layout, in turn.
    members: Vec<Address>,
    surveys: usize,
    is_surveying: bool,
    chores: FuturesUnordered<BoxFuture<'static, Chore>>,
}

impl Router {
    pub(super) fn new(
        dialer: Arc<Dialer>,
        calls: mpsc::Receiver<Call>,
        down: Arc<AtomicU64>,
        primaries: Vec<Primary>,
    ) -> Self {
        let (mut nodes, mut owners) = (Vec::new(), [0; SHARDS]);
        for Primary { contact, shards } in primaries {
            shards.iter().for_each(|&shard| owners[shard] = nodes.len());
            let (address, shard) = (contact.address.clone(), shards.first().map_or(0, |&s| s));
            nodes.push(Node::new(&dialer, address, shard, Some(contact)));
        }
        let dialect = Dialect {
            by_shard: nodes.len() > 1,
            ..Dialect::default()
        };
        if nodes.is_empty() {
            nodes.push(Node::new(&dialer, dialer.seeds[0].clone(), 0, None));
        }
        Self {
            nodes,
            members: dialer.seeds.clone(),
            dialer,
            calls,
            received: Vec::new(),
            owners,
            down,
            dialect,
            side_keys_until: Instant::now(),
            surveys: 0,
            is_surveying: false,
            chores: FuturesUnordered::new(),
        }
    }

    /// Runs until the last limiter is gone.
    pub(super) async fn run(mut self) {
        self.after(TICK, Chore::Tick);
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
                while let Poll::Ready(event) = self.nodes[node].poll(cx, self.dialect) {
                    progressed = true;
                    match event {
                        Event::Bounced(bounces) => {
                            bounces
                                .into_iter()
                                .for_each(|bounce| self.follow(node, bounce));
                            self.adopt(None);
                        }
                        Event::Connected(layout) => {
                            self.adopt(layout);
                            let waiting = self.nodes[node].take_waiting();
                            self.route(waiting);
                        }
                        Event::Failed => self.adopt(None),
                    }
                }
            }
            while let Poll::Ready(Some(chore)) = self.chores.poll_next_unpin(cx) {
                progressed = true;
                match chore {
                    Chore::Tick => self.tick(),
                    Chore::Retry(calls) => self.route(calls),
                    Chore::Surveyed(layout) => {
                        self.is_surveying = false;
                        self.adopt(layout);
                    }
                    Chore::AskedSentinel(primary) => self.follow_sentinel(primary),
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

    fn follow(&mut self, node: usize, bounce: Bounce) {
        let Bounce {
            calls,
            code,
            details,
        } = bounce;
        let (was_alone, now) = (calls.len() == 1, Instant::now());
        let mut still_wanted = Vec::new();
        for mut call in calls {
            call.redirections += u8::from(code != "TRYAGAIN");
            call.goes_alone |= code == "ASK" || code == "TRYAGAIN";
            call.needs_source |= code == "NOSCRIPT";
            call.asks = (code == "ASK" && was_alone) || (code == "NOSCRIPT" && call.asks);
            // A migration may outlast any call, so that is given up while there is time to say why.
            let is_stuck = code == "TRYAGAIN" && call.is_overdue(now + 2 * MIGRATION_PAUSE);
            if is_stuck || call.redirections > MAX_REDIRECTIONS {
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
        let send_to = |node: &mut Node, calls: Vec<Call>| {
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
            ("TRYAGAIN", _) if was_alone => self.after(MIGRATION_PAUSE, Chore::Retry(calls)),
            ("ASK", Some(_)) | ("TRYAGAIN", _) => self.route(calls),
            ("MOVED", Some((target, shard))) => {
                // They share a slot, or the reply would have been CROSSSLOT.
                (self.owners[shard], self.dialect.by_shard) = (self.node_at(target, shard), true);
                self.route(calls);
            }
            ("CROSSSLOT", _) => {
                self.dialect.by_shard = true;
                self.route(calls);
            }
            (ANOTHER_WINDOW, _) => {
                (self.dialect.with_side_keys, self.side_keys_until) = (true, now + SIDE_KEYS_FOR);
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
                // A redirection that comes here names a node with no known address.
                if matches!(code, "CLUSTERDOWN" | "MOVED" | "ASK") {
                    self.survey();
                }
                self.nodes[node].warn(Cause::Refused, error());
                calls.into_iter().for_each(|call| call.fail(Cause::Refused));
            }
        }
    }

    /// Takes in a layout, if there is one, and brings the breaker up to date.
    fn adopt(&mut self, layout: Option<Layout>) {
        if let Some(Layout { owners, members }) = layout {
            self.dialect.by_shard = true;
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
        self.down.store(down, Relaxed);
        if down != 0 {
            self.survey();
        }
    }

    /// Asks the next member for the layout, to learn of a failover.
    fn survey(&mut self) {
        let is_down =
            |member: &Address| (self.nodes.iter()).any(|n| n.address == *member && n.is_down());
        let candidates: Vec<_> = self.members.iter().filter(|m| !is_down(m)).collect();
        if self.is_surveying || candidates.is_empty() || self.dialer.service.is_some() {
            return;
        }
        (self.is_surveying, self.surveys) = (true, self.surveys.wrapping_add(1));
        let member = candidates[self.surveys % candidates.len()].clone();
        let dialer = Arc::clone(&self.dialer);
        let survey = async move {
            sleep(SURVEY_PAUSE).await;
            Chore::Surveyed((dialer.dial(&member, 0).await.ok()).and_then(|contact| contact.layout))
        };
        self.chores.push(survey.boxed());
    }

    /// After a failover the old primary may take writes for some seconds more, which are then lost.
    /// So a Sentinel is asked at each tick, and the next one if that does not answer.
    fn ask_sentinel(&mut self) {
        if self.dialer.service.is_some() && !mem::replace(&mut self.is_surveying, true) {
            let (dialer, turn) = (Arc::clone(&self.dialer), self.surveys);
            let question = async move {
                let sentinel = &dialer.seeds[turn % dialer.seeds.len()];
                Chore::AskedSentinel(dialer.ask_sentinel(sentinel).await.ok())
            };
            self.chores.push(question.boxed());
        }
    }

    fn follow_sentinel(&mut self, primary: Option<Address>) {
        self.is_surveying = false;
        let node = &mut self.nodes[0];
        if primary.as_ref() != Some(&node.address) {
            self.surveys = self.surveys.wrapping_add(1);
            if primary.is_some() && node.is_up() {
                node.redial(Duration::ZERO);
            }
        }
    }

    fn node_at(&mut self, address: Address, shard: usize) -> usize {
        let known = self.nodes.iter().position(|node| node.address == address);
        known.unwrap_or_else(|| {
            self.nodes
                .push(Node::new(&self.dialer, address, shard, None));
            self.nodes.len() - 1
        })
    }

    /// Lets go of idle nodes that hold no shard.
    fn tick(&mut self) {
        for node in (0..self.nodes.len()).rev() {
            if self.nodes[node].tick() && !self.owners.contains(&node) {
                self.nodes.remove(node);
                (self.owners.iter_mut()).for_each(|owner| *owner -= usize::from(*owner > node));
            }
        }
        self.dialect.with_side_keys &= Instant::now() < self.side_keys_until;
        self.ask_sentinel();
        self.after(TICK, Chore::Tick);
    }

    fn after(&mut self, pause: Duration, chore: Chore) {
        self.chores.push(sleep(pause).map(|()| chore).boxed());
    }
}
