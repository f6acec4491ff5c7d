//! One server: its queue, its batches and its breaker.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::RedisResult;
use redis::aio::MultiplexedConnection;

use super::MAX_WAITING;
use super::dialer::{Address, Contact, Dialer, Layout, within};
use super::flight::{Arrival, Call, Landing, fly};
use crate::redis::script;

/// A flight with this many keys takes no more. The server does nothing else while it runs them.
const FULL_FLIGHT: usize = 64;

/// Up to this many flights leave at once with whatever is waiting, so a lone call is never held.
/// Behind them, calls gather until one lands or they fill two flights. The second is kept back:
/// the server answers all it has read at once, and would idle while those callers resume.
const EAGER_FLIGHTS: usize = 2;
const MAX_FLIGHTS: usize = 16;

/// The pause before dialling again doubles from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);

enum State {
    /// Calls wait for the first attempt to connect, and for no later one.
    Dialing(BoxFuture<'static, RedisResult<Contact>>),
    Up(MultiplexedConnection),
}

pub(super) enum Event {
    Connected(Option<Layout>),
    Landed(Landing),
    Failed,
}

pub(super) struct Node {
    pub(super) address: Address,
    dialer: Arc<Dialer>,
    state: State,
    waiting: VecDeque<Call>,
    flights: FuturesUnordered<BoxFuture<'static, RedisResult<Arrival>>>,
    arrivals: VecDeque<RedisResult<Arrival>>,
    /// Failures since the connection last held for a while.
    failures: u32,
    connected_at: Instant,
    /// Whether a call came since the last [`tick`](Self::tick).
    was_used: bool,
}

impl Node {
    pub(super) fn new(dialer: &Arc<Dialer>, address: Address, contact: Option<Contact>) -> Self {
        let (own_dialer, own_address) = (Arc::clone(dialer), address.clone());
        let dial = async move {
            match contact {
                Some(contact) => Ok(contact),
                None => own_dialer.dial(&own_address).await,
            }
        };
        Self {
            address,
            dialer: Arc::clone(dialer),
            state: State::Dialing(dial.boxed()),
            waiting: VecDeque::new(),
            flights: FuturesUnordered::new(),
            arrivals: VecDeque::new(),
            failures: 0,
            connected_at: Instant::now(),
            was_used: true,
        }
    }

    pub(super) fn is_down(&self) -> bool {
        self.failures != 0 && matches!(self.state, State::Dialing(_))
    }

    pub(super) fn enqueue(&mut self, call: Call) {
        self.was_used = true;
        while self
            .waiting
            .pop_front_if(|call| call.is_abandoned())
            .is_some()
        {}
        if !self.is_down() && self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(call);
        }
    }

    /// Takes the calls that wait here as the owner of their shard, which it may not be.
    pub(super) fn take_waiting(&mut self) -> VecDeque<Call> {
        let (asking, others) = self.waiting.drain(..).partition(|call| call.asks);
        self.waiting = asking;
        others
    }

    /// Says whether the node has been idle since the last tick. An idle connection is pinged, so
    /// that it stays open and no request has to find out that it broke.
    pub(super) fn tick(&mut self) -> bool {
        let is_idle = !std::mem::take(&mut self.was_used) && self.flights.is_empty();
        if let (true, State::Up(connection)) = (is_idle, &self.state) {
            let ping = fly(connection.clone(), Vec::new(), false, self.dialer.timeout);
            self.flights.push(ping.boxed());
        }
        is_idle
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, by_shard: bool) -> Poll<Event> {
        let outcome = match &mut self.state {
            State::Dialing(dial) => ready!(dial.poll_unpin(cx)).map(|contact| {
                if self.failures != 0 {
                    log::info!("Redis at {} answers again", self.address);
                }
                (self.state, self.connected_at) = (State::Up(contact.connection), Instant::now());
                Event::Connected(contact.layout)
            }),
            State::Up(connection) => {
                // The next flights leave before any caller is woken, to keep the server busy.
                while !matches!(self.arrivals.back(), Some(Err(_))) {
                    while let Some(calls) = board(&mut self.waiting, self.flights.len()) {
                        let flight = fly(connection.clone(), calls, by_shard, self.dialer.timeout);
                        self.flights.push(flight.boxed());
                    }
                    match self.flights.poll_next_unpin(cx) {
                        Poll::Ready(Some(arrival)) => self.arrivals.push_back(arrival),
                        _ => break,
                    }
                }
                match self.arrivals.pop_front() {
                    Some(arrival) => arrival.map(|arrival| Event::Landed(arrival.unload())),
                    None => return Poll::Pending,
                }
            }
        };
        Poll::Ready(outcome.unwrap_or_else(|cause| {
            self.fail(cause);
            Event::Failed
        }))
    }

    /// Opens the breaker. Every call here falls back at once, and none is sent again.
    pub(super) fn fail(&mut self, cause: impl Display) {
        if matches!(self.state, State::Up(_)) && self.connected_at.elapsed() > MAX_PAUSE {
            self.failures = 0;
        }
        if self.failures == 0 {
            log::warn!("Redis at {} is down: {cause}", self.address);
        }
        let pause = (MIN_PAUSE * ((1 << self.failures.min(8)) - 1)).min(MAX_PAUSE);
        self.failures = self.failures.saturating_add(1);
        self.waiting.clear();
        self.flights.clear();
        self.arrivals.clear();

        let (dialer, address) = (Arc::clone(&self.dialer), self.address.clone());
        let redial = async move {
            tokio::time::sleep(pause).await;
            let mut contact = dialer.dial(&address).await?;
            // A server that is merely slow stays out until it answers as fast as a call needs.
            within(
                dialer.timeout,
                script::probe().exec_async(&mut contact.connection),
            )
            .await?;
            Ok(contact)
        };
        self.state = State::Dialing(redial.boxed());
    }
}

/// The calls of the next flight, if one is to leave now.
fn board(waiting: &mut VecDeque<Call>, flights: usize) -> Option<Vec<Call>> {
    let needed = match flights {
        ..EAGER_FLIGHTS => 1,
        EAGER_FLIGHTS..MAX_FLIGHTS => 2 * FULL_FLIGHT,
        _ => return None,
    };
    if waiting.len() < needed {
        return None;
    }
    let mut calls = Vec::with_capacity(waiting.len().min(FULL_FLIGHT));
    let mut keys = 0;
    while let Some(call) = waiting.pop_front_if(|_| keys < FULL_FLIGHT) {
        if !call.is_abandoned() {
            keys += call.as_ref().len();
            calls.push(call);
        }
    }
    (!calls.is_empty()).then_some(calls)
}
