//! Calls that travel to a server together, and what becomes of them.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisResult, Value};
use tokio::sync::oneshot;

use super::dialer::within;
use crate::redis::script::{self, Item, Items, Replies, Reply};

/// One caller's items. Dropping it makes the caller fall back.
pub(super) struct Call {
    pub(super) shard: usize,
    items: Items,
    reply: oneshot::Sender<Reply>,
    /// Its slot is migrating, when keys that share a script must be on the same side.
    pub(super) goes_alone: bool,
    /// It follows an `ASK`.
    pub(super) asks: bool,
    /// It met a server without the script.
    pub(super) needs_source: bool,
    pub(super) redirections: u8,
}

impl Call {
    pub(super) fn new(shard: usize, items: Items, reply: oneshot::Sender<Reply>) -> Self {
        Self {
            shard,
            items,
            reply,
            goes_alone: false,
            asks: false,
            needs_source: false,
            redirections: 0,
        }
    }

    /// Whether the caller has stopped waiting.
    pub(super) fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

impl AsRef<[Item]> for Call {
    fn as_ref(&self) -> &[Item] {
        &self.items
    }
}

/// Calls that the server turned away without running them.
pub(super) struct Bounce {
    pub(super) calls: Vec<Call>,
    pub(super) code: String,
    pub(super) details: String,
}

/// What a flight leaves for the router to do.
#[derive(Default)]
pub(super) struct Landing {
    pub(super) bounces: Vec<Bounce>,
    /// Why some call failed inside the script.
    pub(super) trouble: Option<String>,
}

/// A flight that is back, and whose callers still wait.
pub(super) struct Arrival {
    calls: Vec<Call>,
    /// For each command, how many calls it ran.
    runs: Vec<usize>,
    values: Vec<Value>,
}

/// Sends calls in one write, with as few runs of the script as the slots allow. After an error
/// the calls may have run, so they are dropped.
pub(super) async fn fly(
    mut connection: MultiplexedConnection,
    mut calls: Vec<Call>,
    by_shard: bool,
    timeout: Duration,
) -> RedisResult<Arrival> {
    if by_shard {
        calls.sort_by_key(|call| call.shard);
    }
    let share_a_run =
        |a: &Call, b: &Call| !(a.goes_alone || b.goes_alone || (by_shard && a.shard != b.shard));
    let mut pipeline = Pipeline::with_capacity(1);
    let mut runs = Vec::new();
    for run in calls.chunk_by(share_a_run) {
        if run[0].asks {
            pipeline.cmd("ASKING");
            runs.push(0);
        }
        let with_source = run.iter().any(|call| call.needs_source);
        pipeline.add_command(script::command(run, with_source));
        runs.push(run.len());
    }
    if calls.is_empty() {
        pipeline.cmd("PING");
    }
    let sent = connection.send_packed_commands(&pipeline, 0, pipeline.len());
    let values = within(timeout, sent).await?;
    Ok(Arrival {
        calls,
        runs,
        values,
    })
}

impl Arrival {
    /// Answers the callers.
    pub(super) fn unload(self) -> Landing {
        let mut landing = Landing::default();
        let mut calls = self.calls.into_iter();
        for (value, length) in self.values.into_iter().zip(self.runs) {
            let run = calls.by_ref().take(length);
            match value {
                _ if length == 0 => {}
                Value::ServerError(error) => landing.bounces.push(Bounce {
                    calls: run.collect(),
                    code: error.code().to_owned(),
                    details: error.details().unwrap_or_default().to_owned(),
                }),
                value => landing.trouble = answer(run, &value).or(landing.trouble),
            }
        }
        landing
    }
}

/// Hands out the reply to one run of the script, and says why any call failed.
fn answer(run: impl Iterator<Item = Call>, value: &Value) -> Option<String> {
    let replies = match value {
        Value::BulkString(bytes) => Replies::new(bytes),
        _ => None,
    };
    let Some(mut replies) = replies else {
        run.for_each(drop);
        return Some("the reply is not the script's".to_owned());
    };
    for call in run {
        if let Some(reply) = replies.next(call.items.len()) {
            let _ = call.reply.send(reply);
        }
    }
    replies.trouble()
}
