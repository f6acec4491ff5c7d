//! The task that sends each call to the server of its shard, and follows a Cluster's changes.
//!
//! A call is sent again only after a reply which proves that it did not run.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::dialer::{Address, Contact, Dialer, Layout, beside};
use super::flight::{Bounce, Call, Landing};
use super::node::{Event, Node};
use crate::redis::keys::SHARDS;

const TICK: Duration = Duration::from_secs(1);

/// The pause between requests for the layout, while a node is down.
const SURVEY_PAUSE: Duration = Duration::from_millis(200);

/// The pause before a call on several keys tries a migrating slot again.
const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

/// Nodes that disagree could pass a call back and forth until its deadline.
const MAX_REDIRECTIONS: u8 = 16;

/// Errors that come with every call are logged this seldom.
const WARNING_PAUSE: Duration = Duration::from_secs(10);

const CALLS_PER_TURN: usize = 256;

enum Chore {
    Tick,
    Surveyed(Option<Layout>),
    Retry(Vec<Call>),
}

pub(super) struct Router {
    dialer: Arc<Dialer>,
    calls: mpsc::Receiver<Call>,
    arrivals: Vec<Call>,
    nodes: Vec<Node>,
    /// For each shard, its place in `nodes`.
    owners: [usize; SHARDS],
    /// A bit for each shard whose node is down.
    down: Arc<AtomicU64>,
    /// Whether the keys of one script must share a slot.
    by_shard: bool,
    /// Whom to ask for the layout, in turn.
    members: Vec<Address>,
    surveys: usize,
    is_surveying: bool,
    chores: FuturesUnordered<BoxFuture<'static, Chore>>,
    warned_at: Option<Instant>,
}

impl Router {
    pub(super) fn new(
        dialer: Arc<Dialer>,
        calls: mpsc::Receiver<Call>,
        down: Arc<AtomicU64>,
        contact: Option<(Address, Contact)>,
    ) -> Self {
        let (address, contact) = contact.unzip();
        let address = address.unwrap_or_else(|| dialer.seeds[0].clone());
        Self {
            nodes: vec![Node::new(&dialer, address, contact)],
            members: dialer.seeds.clone(),
            dialer,
            calls,
            arrivals: Vec::new(),
            owners: [0; SHARDS],
            down,
            by_shard: false,
            surveys: 0,
            is_surveying: false,
            chores: FuturesUnordered::new(),
            warned_at: None,
        }
    }

    /// Runs until the last limiter is gone.
    pub(super) async fn run(mut self) {
        self.after(TICK, Chore::Tick);
        poll_fn(|cx| self.poll(cx)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let arrived = (self.calls).poll_recv_many(cx, &mut self.arrivals, CALLS_PER_TURN);
            if arrived == Poll::Ready(0) {
                return Poll::Ready(());
            }
            for call in self.arrivals.drain(..) {
                self.nodes[self.owners[call.shard]].enqueue(call);
            }
            let mut progressed = arrived.is_ready();
            for node in 0..self.nodes.len() {
                while let Poll::Ready(event) = self.nodes[node].poll(cx, self.by_shard) {
                    progressed = true;
                    match event {
                        Event::Landed(landing) => self.land(node, landing),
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

    fn land(&mut self, node: usize, landing: Landing) {
        for bounce in landing.bounces {
            self.follow(node, bounce);
        }
        if let Some(trouble) = landing.trouble {
            self.report(node, &trouble);
        }
    }

    fn follow(&mut self, node: usize, bounce: Bounce) {
        let Bounce {
            mut calls,
            code,
            details,
        } = bounce;
        let was_alone = calls.len() == 1;
        calls.retain_mut(|call| {
            call.redirections += u8::from(code != "TRYAGAIN");
            call.goes_alone |= code == "ASK" || code == "TRYAGAIN";
            call.needs_source |= code == "NOSCRIPT";
            call.asks = (code == "ASK" && was_alone) || (code == "NOSCRIPT" && call.asks);
            call.redirections <= MAX_REDIRECTIONS && !call.is_abandoned()
        });
        let target = details.rsplit_once(' ').and_then(|(_, endpoint)| {
            let (host, port) = endpoint.rsplit_once(':')?;
            Some(beside(&self.nodes[node].address, host, port.parse().ok()?))
        });
        let send_to = |node: &mut Node, calls: Vec<Call>| {
            calls.into_iter().for_each(|call| node.enqueue(call));
        };
        match (&*code, target) {
            ("NOSCRIPT", _) => send_to(&mut self.nodes[node], calls),
            ("ASK", Some(target)) if was_alone => {
                let target = self.node_at(target);
                send_to(&mut self.nodes[target], calls);
            }
            ("TRYAGAIN", _) if was_alone => self.after(MIGRATION_PAUSE, Chore::Retry(calls)),
            ("ASK" | "TRYAGAIN", _) => self.route(calls),
            ("MOVED", Some(target)) => {
                // They share a slot, or the reply would have been CROSSSLOT.
                if let Some(call) = calls.first() {
                    self.owners[call.shard] = self.node_at(target);
                }
                self.by_shard = true;
                self.adopt(None);
                self.route(calls);
            }
            ("CROSSSLOT", _) => {
                self.by_shard = true;
                self.route(calls);
            }
            _ => {
                if code == "CLUSTERDOWN" {
                    self.survey();
                }
                self.report(node, &format!("{code} {details}"));
            }
        }
    }

    /// Deals with an error that made calls fall back.
    fn report(&mut self, node: usize, trouble: &str) {
        let node = &mut self.nodes[node];
        if trouble.contains("READONLY") {
            // The server was demoted, and its name may lead to the new primary by now.
            node.fail(trouble);
            self.adopt(None);
        } else if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_PAUSE) {
            log::warn!("Redis at {} refuses calls: {trouble:?}", node.address);
            self.warned_at = Some(Instant::now());
        }
    }

    /// Takes in a layout, if there is one, and brings the breaker up to date.
    fn adopt(&mut self, layout: Option<Layout>) {
        if let Some(Layout { owners, members }) = layout {
            self.by_shard = true;
            for (shard, owner) in owners.into_iter().enumerate() {
                if let Some(owner) = owner {
                    self.owners[shard] = self.node_at(owner);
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
        if self.is_surveying || candidates.is_empty() {
            return;
        }
        (self.is_surveying, self.surveys) = (true, self.surveys.wrapping_add(1));
        let member = candidates[self.surveys % candidates.len()].clone();
        let dialer = Arc::clone(&self.dialer);
        let survey = async move {
            sleep(SURVEY_PAUSE).await;
            Chore::Surveyed((dialer.dial(&member).await.ok()).and_then(|contact| contact.layout))
        };
        self.chores.push(survey.boxed());
    }

    fn node_at(&mut self, address: Address) -> usize {
        let known = self.nodes.iter().position(|node| node.address == address);
        known.unwrap_or_else(|| {
            self.nodes.push(Node::new(&self.dialer, address, None));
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
        self.after(TICK, Chore::Tick);
    }

    fn after(&mut self, pause: Duration, chore: Chore) {
        self.chores.push(sleep(pause).map(|()| chore).boxed());
    }
}
