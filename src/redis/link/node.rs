//! One server: its queue, its deadlines and its breaker.
//!
//! A server that has owed a reply for about the timeout, and given none, is *down*: all its calls
//! fail at once until it is dialled again. If it does give replies, a call that misses its deadline
//! fails alone.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::batch::{Answered, CommandOptions, FULL_BATCH};
use super::batch_connection::BatchConnection;
use super::call::{Call, MAX_WAITING};
use super::dialer::{Dialed, Dialer};
use super::health::Cause;
use super::topology::Topology;
use super::url::Address;

/// While fewer than this many batches are in flight, waiting calls are sent at once, so a lone call
/// is never delayed. Beyond that, calls gather until a batch is answered, or until there are enough
/// for two batches. Only the first of those two is sent. The second is kept so that the server has
/// work while the callers of the answered batches wake up.
const EAGER_BATCHES: usize = 2;

/// Calls gather for no longer than this, so that on a slow link none waits for another's reply.
const MAX_GATHERING: Duration = Duration::from_millis(1);

/// The most keys in flight on one connection. More would only wait in the server's buffer, where
/// they cannot be withdrawn.
const MAX_KEYS_OUT: usize = 4_096;

/// The pause before dialling again doubles from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// A server whose every reply has been late for this long is of no more use than a silent one.
const MAX_LATE_STREAK: Duration = Duration::from_secs(2);

/// How long the connection to a silent server is kept, to learn which of its calls ran.
const MAX_LINGER: Duration = Duration::from_secs(600);

type Timer = Option<Pin<Box<Sleep>>>;

enum NodeState {
    Dialing(BoxFuture<'static, Result<Dialed, String>>),
    Up(Box<BatchConnection>),
}

pub(super) enum Event {
    Connected(Option<Topology>),
    Answered(Answered),
    Failed,
}

pub(super) struct ServerNode {
    pub(super) address: Address,
    /// A shard that this server probably holds, on which a new connection tries a write.
    shard: usize,
    dialer: Arc<Dialer>,
    state: NodeState,
    /// The previous connection, whose calls have timed out, and the timer that ends the wait for
    /// their late replies.
    lingering: Option<(Box<BatchConnection>, Pin<Box<Sleep>>)>,
    waiting: VecDeque<Call>,
    gathering: Timer,
    /// Fires no later than the next deadline. It is not reset when that call is answered, so it may
    /// fire early.
    deadline_timer: Timer,
    /// Whether the timer has just been extended because the application was stalled.
    was_extended: bool,
    late_since: Option<Instant>,
    /// How many times it has failed since a connection last stayed up for a while.
    failures: u32,
    /// Whether the breaker is open, so that calls fail at once. It stays closed during the first
    /// dial, and while an idle connection is replaced.
    is_down: bool,
    /// Whether a call came since the last [`tick`](Self::tick).
    was_used: bool,
}

impl ServerNode {
    pub(super) fn new(
        dialer: &Arc<Dialer>,
        address: Address,
        shard: usize,
        dialed: Option<Dialed>,
    ) -> Self {
        let dial = match dialed {
            Some(dialed) => std::future::ready(Ok(dialed)).boxed(),
            None => dial_after(Duration::ZERO, dialer, &address, shard),
        };
        Self {
            address,
            shard,
            dialer: Arc::clone(dialer),
            state: NodeState::Dialing(dial),
            lingering: None,
            waiting: VecDeque::new(),
            gathering: None,
            deadline_timer: None,
            was_extended: false,
            late_since: None,
            failures: 0,
            is_down: false,
            was_used: true,
        }
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.state, NodeState::Up(_))
    }

    pub(super) fn enqueue(&mut self, call: Call) {
        self.was_used = true;
        if self.is_down {
            call.fail(Cause::Down);
        } else if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(call);
        } else {
            self.warn(Cause::Overloaded, "too many calls are waiting");
            call.fail(Cause::Overloaded);
        }
    }

    /// Takes out the waiting calls, so that they can be routed again after the topology has
    /// changed. Those that an `ASK` sent here stay.
    pub(super) fn take_waiting(&mut self) -> VecDeque<Call> {
        let (asking, others) = self.waiting.drain(..).partition(|call| call.asks);
        self.waiting = asking;
        others
    }

    /// Says whether the node has been idle since the last tick. An idle connection is pinged, so
    /// that it stays open and no request has to find out that it broke.
    pub(super) fn tick(&mut self) -> bool {
        let is_idle = !mem::take(&mut self.was_used);
        match &mut self.state {
            NodeState::Up(connection) if !connection.is_empty() => return false,
            NodeState::Up(connection) if is_idle && !connection.was_closed_while_idle() => {
                connection.send(&mut VecDeque::new(), CommandOptions::default());
            }
            _ => {}
        }
        is_idle
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        command_options: CommandOptions,
    ) -> Poll<Event> {
        self.poll_lingering(cx);
        // Read replies before checking deadlines, so that a reply which has already arrived never
        // counts as late.
        let event = match self.state {
            NodeState::Dialing(_) => self.poll_dial(cx),
            NodeState::Up(_) => self.poll_connection(cx, command_options),
        };
        if event.is_ready() {
            return event;
        }
        self.poll_deadlines(cx)
    }

    pub(super) fn warn(&self, cause: Cause, detail: impl Display) {
        (self.dialer.health).warn(cause, format_args!("{}: {detail}", self.address));
    }

    /// Opens the breaker. Every call here fails at once, and none is sent again.
    pub(super) fn fail(&mut self, cause: impl Display) -> Event {
        self.warn(Cause::Down, cause);
        if matches!(&self.state, NodeState::Up(connection) if connection.opened_at.elapsed() > MAX_PAUSE)
        {
            self.failures = 0;
        }
        let pause = (MIN_PAUSE * ((1 << self.failures.min(8)) - 1)).min(MAX_PAUSE);
        (self.failures, self.is_down) = (self.failures.saturating_add(1), true);
        self.waiting
            .drain(..)
            .for_each(|call| call.fail(Cause::Down));
        self.redial(pause);
        Event::Failed
    }

    /// Stops using the present connection, if there is one, and dials again after `pause`.
    pub(super) fn redial(&mut self, pause: Duration) {
        let dial = dial_after(pause, &self.dialer, &self.address, self.shard);
        if let NodeState::Up(mut connection) =
            mem::replace(&mut self.state, NodeState::Dialing(dial))
            && !connection.is_empty()
        {
            connection.give_up(Cause::Down, |_| true);
            self.lingering = Some((connection, Box::pin(sleep(MAX_LINGER))));
        }
        self.late_since = None;
    }

    fn poll_dial(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        let NodeState::Dialing(dial) = &mut self.state else {
            return Poll::Pending;
        };
        let timeout = self.dialer.timeout;
        let dialed = match ready!(dial.poll_unpin(cx)) {
            // The breaker stays open until the server answers within a call's timeout.
            Ok(dialed) if self.is_down && dialed.round_trip > timeout => {
                return Poll::Ready(self.fail(format_args!("no answer in {timeout:?}")));
            }
            Ok(dialed) => dialed,
            Err(cause) => return Poll::Ready(self.fail(cause)),
        };
        self.address = dialed.address;
        if mem::take(&mut self.is_down) {
            log::info!("Redis at {} answers again", self.address);
        }
        // The server answers again. So if the old connection still works, its late replies will
        // come within one timeout.
        if let Some((_, until)) = &mut self.lingering {
            until.as_mut().reset(Instant::now() + timeout);
        }
        self.state = NodeState::Up(BatchConnection::new(dialed.connection).into());
        Poll::Ready(Event::Connected(dialed.topology))
    }

    fn poll_connection(
        &mut self,
        cx: &mut Context<'_>,
        command_options: CommandOptions,
    ) -> Poll<Event> {
        let NodeState::Up(connection) = &mut self.state else {
            return Poll::Pending;
        };
        let mut answered = Vec::new();
        let ending = loop {
            if !self.waiting.is_empty() && connection.was_closed_while_idle() {
                break Some(String::new());
            }
            let has_gathered = take_expired(&mut self.gathering, cx).is_some();
            while is_time_to_send(connection, self.waiting.len(), has_gathered) {
                connection.send(&mut self.waiting, command_options);
            }
            // The next batches leave before any caller is woken, to keep the server busy.
            match connection.poll(cx) {
                Poll::Ready(Ok(batch)) => answered.push(batch),
                Poll::Ready(Err(cause)) => break Some(cause),
                Poll::Pending if self.waiting.is_empty() || self.gathering.is_some() => break None,
                Poll::Pending => self.gathering = Some(Box::pin(sleep(MAX_GATHERING))),
            }
        };
        let (is_idle, age) = (connection.is_empty(), connection.opened_at.elapsed());

        let mut left = Answered::default();
        for (batch, values) in answered {
            let took = batch.sent_at.elapsed();
            self.dialer.health.count_round_trip(took);
            let late_since = self.late_since.unwrap_or(batch.sent_at + took);
            self.late_since = (took > self.dialer.timeout).then_some(late_since);
            batch.answer(values, &mut left);
        }
        let is_too_slow = self
            .late_since
            .is_some_and(|since| since.elapsed() > MAX_LATE_STREAK);
        match ending {
            // No call was lost, so those that are waiting can wait for a new connection.
            Some(_) if is_idle => self.redial(MIN_PAUSE.saturating_sub(age)),
            Some(cause) => drop(self.fail(cause)),
            None if is_too_slow => drop(self.fail("every reply is late")),
            None if left.rejections.is_empty() && !left.met_long_value => return Poll::Pending,
            None => {}
        }
        Poll::Ready(Event::Answered(left))
    }

    fn poll_lingering(&mut self, cx: &mut Context<'_>) {
        while let Some((connection, until)) = &mut self.lingering {
            match connection.poll(cx) {
                Poll::Ready(Ok((batch, values))) => {
                    let mut left = Answered::default();
                    batch.answer(values, &mut left);
                    let not_run = (left.rejections.into_iter()).flat_map(|rejected| rejected.calls);
                    not_run.for_each(|call| call.fail(Cause::Down));
                }
                Poll::Pending if !connection.is_empty() && until.poll_unpin(cx).is_pending() => {
                    return;
                }
                _ => self.lingering = None,
            }
        }
    }

    fn poll_deadlines(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        let timeout = self.dialer.timeout;
        loop {
            if self.deadline_timer.is_none() {
                self.deadline_timer = self.next_deadline().map(|at| Box::pin(sleep_until(at)));
            }
            let Some(set_for) = take_expired(&mut self.deadline_timer, cx) else {
                return Poll::Pending;
            };
            let now = Instant::now();
            // If the timer fired very late, the application itself was stalled, and its calls may
            // only just have been sent. Give the server one more timeout.
            self.was_extended = !self.was_extended && now > set_for + timeout / 4 + MAX_GATHERING;
            if self.was_extended {
                self.deadline_timer = Some(Box::pin(sleep(timeout)));
                continue;
            }

            let mut cause = (Cause::Down, "it has not accepted a connection in time");
            if let NodeState::Up(connection) = &mut self.state {
                // A little under the timeout, as a call's time starts before it is sent.
                if connection
                    .silent_since()
                    .is_some_and(|since| now - since >= timeout * 9 / 10)
                {
                    return Poll::Ready(self.fail(format_args!("no answer in {timeout:?}")));
                }
                if connection.give_up(Cause::Late, |deadline| deadline <= now) {
                    self.warn(Cause::Late, format_args!("a reply took over {timeout:?}"));
                }
                cause = (Cause::Overloaded, "calls come faster than it answers them");
            }
            while let Some(call) = self.waiting.pop_front_if(|call| call.is_overdue(now)) {
                self.warn(cause.0, cause.1);
                call.fail(cause.0);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let (sent, silence) = match &self.state {
            NodeState::Up(connection) => (connection.next_deadline(), connection.silent_since()),
            NodeState::Dialing(_) => (None, None),
        };
        let waiting = self.waiting.front().and_then(|call| call.deadline);
        let deadlines = [
            sent,
            waiting,
            silence.map(|since| since + self.dialer.timeout),
        ];
        deadlines.into_iter().flatten().min()
    }
}

fn is_time_to_send(connection: &BatchConnection, waiting: usize, has_gathered: bool) -> bool {
    let (batches, keys) = connection.load();
    let is_eager = batches < EAGER_BATCHES || has_gathered;
    keys < MAX_KEYS_OUT && waiting >= if is_eager { 1 } else { 2 * FULL_BATCH }
}

/// Clears a timer that has expired, and gives the time that it was set for.
fn take_expired(timer: &mut Timer, cx: &mut Context<'_>) -> Option<Instant> {
    let expired = timer.take_if(|sleep| sleep.poll_unpin(cx).is_ready());
    expired.map(|sleep| sleep.deadline())
}

fn dial_after(
    pause: Duration,
    dialer: &Arc<Dialer>,
    address: &Address,
    shard: usize,
) -> BoxFuture<'static, Result<Dialed, String>> {
    let (dialer, address) = (Arc::clone(dialer), address.clone());
    Box::pin(async move {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        dialer.dial(&address, shard).await
    })
}
