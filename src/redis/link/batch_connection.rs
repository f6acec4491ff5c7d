//! A connection, with the batches that are in flight on it.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use redis::Value;
use tokio::time::Instant;

use super::batch::{Batch, CommandOptions};
use super::call::Call;
use super::connection::{Connection, Response};
use super::health::Cause;

/// After this long with nothing in flight, the socket is checked before it is written to. The
/// runtime may not have noticed yet that the server has closed it.
const IDLE: Duration = Duration::from_micros(200);

pub(super) struct BatchConnection {
    connection: Connection,
    /// Oldest first, as are their responses.
    batches: VecDeque<Batch>,
    responses: FuturesOrdered<Response>,
    keys: usize,
    pub(super) opened_at: Instant,
    last_reply_at: Instant,
}

impl BatchConnection {
    pub(super) fn new(connection: Connection) -> Self {
        let now = Instant::now();
        Self {
            connection,
            batches: VecDeque::new(),
            responses: FuturesOrdered::new(),
            keys: 0,
            opened_at: now,
            last_reply_at: now,
        }
    }

    /// How many batches are in flight, and how many keys they have.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.batches.len(), self.keys)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn was_closed_while_idle(&self) -> bool {
        self.is_empty()
            && self.last_reply_at.elapsed() > IDLE
            && self.connection.has_unasked_input()
    }

    /// Sends a batch of the first calls that are waiting.
    pub(super) fn send(&mut self, waiting: &mut VecDeque<Call>, command_options: CommandOptions) {
        let (batch, pipeline) = Batch::take(waiting, command_options);
        self.keys += batch.keys;
        self.batches.push_back(batch);
        self.responses.push_back(self.connection.send(pipeline));
    }

    /// The next batch with its reply, or why the connection has ended.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(Batch, Vec<Value>), String>> {
        // Polled first to hand new batches to the connection, and again for what that has read.
        let mut response = self.responses.poll_next_unpin(cx);
        let mut is_open = true;
        if !matches!(response, Poll::Ready(Some(_))) {
            is_open = self.connection.drive(cx);
            response = self.responses.poll_next_unpin(cx);
        }
        match response {
            Poll::Ready(Some(Ok(values))) if let Some(batch) = self.batches.pop_front() => {
                (self.keys, self.last_reply_at) = (self.keys - batch.keys, Instant::now());
                Poll::Ready(Ok((batch, values)))
            }
            Poll::Ready(Some(Err(error))) => Poll::Ready(Err(error.to_string())),
            Poll::Ready(_) if !is_open => Poll::Ready(Err("it closed the connection".to_owned())),
            _ => Poll::Pending,
        }
    }

    /// Since when the server has owed a reply and given none.
    pub(super) fn silent_since(&self) -> Option<Instant> {
        Some(self.batches.front()?.sent_at.max(self.last_reply_at))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.batches.iter().filter_map(|batch| batch.deadline).min()
    }

    /// Times out the batches whose deadline `is_past`, and says whether there were any.
    pub(super) fn give_up(&mut self, cause: Cause, is_past: impl Fn(Instant) -> bool) -> bool {
        let overdue =
            (self.batches.iter_mut()).filter(|batch| batch.deadline.is_some_and(&is_past));
        overdue.map(|batch| batch.give_up(cause)).count() != 0
    }
}
