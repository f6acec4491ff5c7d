//! Calls that go to a server in one write, and handing out its reply.

use std::collections::VecDeque;

use redis::{Pipeline, Value};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::call::Call;
use super::health::Cause;
use crate::redis::script::{self, BatchReply, StepResult};

/// A batch with this many keys takes no more. The server does nothing else while it runs them.
pub(super) const FULL_BATCH: usize = 64;

/// The most calls in one batch. Repeated calls on one key count as one key.
const MAX_CALLS: usize = 512;

/// The error code with which the script asks for a call to be sent again with side keys. See
/// `windows.lua`.
pub(super) const ANOTHER_WINDOW: &str = "ANOTHERWINDOW";

/// What the router has learnt about how commands must be written.
#[derive(Clone, Copy, Default)]
pub(super) struct CommandOptions {
    /// The keys of one run of the script must share a slot.
    pub(super) by_shard: bool,
    /// Limiters of one name have different windows, so each key comes with its side key.
    pub(super) with_side_keys: bool,
}

/// Calls that the server rejected without running them, with its error.
pub(super) struct Rejected {
    pub(super) calls: Vec<Call>,
    pub(super) code: String,
    pub(super) details: String,
}

pub(super) struct Batch {
    calls: Vec<Call>,
    /// For each command, how many calls it runs.
    runs: SmallVec<[usize; 2]>,
    pub(super) keys: usize,
    pub(super) sent_at: Instant,
    /// The earliest deadline of its calls. `None` if they have timed out already, or if there are
    /// none.
    pub(super) deadline: Option<Instant>,
}

impl Batch {
    /// Takes the first calls that are waiting. With none, the batch is a ping.
    pub(super) fn take(
        waiting: &mut VecDeque<Call>,
        command_options: CommandOptions,
    ) -> (Self, Pipeline) {
        let (mut calls, mut keys) = (Vec::<Call>::with_capacity(waiting.len().min(MAX_CALLS)), 0);
        while let Some(call) =
            waiting.pop_front_if(|_| keys < FULL_BATCH && calls.len() < MAX_CALLS)
        {
            if call.is_abandoned() {
                continue;
            }
            if !calls
                .last()
                .is_some_and(|last| script::is_repeat(last, &call))
            {
                keys += call.as_ref().len();
            }
            calls.push(call);
        }
        if command_options.by_shard {
            calls.sort_by_key(|call| call.shard);
        }

        let share_a_run = |a: &Call, b: &Call| {
            !(a.goes_alone || b.goes_alone || (command_options.by_shard && a.shard != b.shard))
        };
        let (mut pipeline, mut runs) = (Pipeline::with_capacity(1), SmallVec::new());
        for run in calls.chunk_by(share_a_run) {
            if run[0].asks {
                pipeline.cmd("ASKING");
                runs.push(0);
            }
            let with_source = run.iter().any(|call| call.needs_source);
            pipeline.add_command(script::command(
                run,
                with_source,
                command_options.with_side_keys,
            ));
            runs.push(run.len());
        }
        if calls.is_empty() {
            pipeline.cmd("PING");
        }
        let batch = Self {
            deadline: calls.iter().filter_map(|call| call.deadline).min(),
            calls,
            runs,
            keys,
            sent_at: Instant::now(),
        };
        (batch, pipeline)
    }

    pub(super) fn give_up(&mut self, cause: Cause) {
        self.deadline = None;
        self.calls.iter_mut().for_each(|call| call.give_up(cause));
    }

    /// Answers the callers, and gives back the calls that did not run.
    pub(super) fn answer(self, values: Vec<Value>) -> Vec<Rejected> {
        let (mut rejections, mut calls) = (Vec::new(), self.calls.into_iter());
        for (value, length) in values.into_iter().zip(self.runs) {
            let (code, details) = match &value {
                _ if length == 0 => continue,
                Value::BulkString(bytes) if let Some(replies) = BatchReply::new(bytes) => {
                    answer_run(&mut calls, length, replies, &mut rejections);
                    continue;
                }
                Value::ServerError(error) => (error.code(), error.details().unwrap_or_default()),
                _ => ("ERR", "the reply is not the script's"),
            };
            rejections.push(Rejected::new(
                calls.by_ref().take(length).collect(),
                code,
                details,
            ));
        }
        rejections
    }
}

impl Rejected {
    fn new(calls: Vec<Call>, code: &str, details: &str) -> Self {
        // A proxy may put `ERR` before the server's own code.
        let (code, details) = match details.split_once(' ') {
            Some(("CROSSSLOT", rest)) if code == "ERR" => ("CROSSSLOT", rest),
            _ => (code, details),
        };
        Self {
            calls,
            code: code.to_owned(),
            details: details.to_owned(),
        }
    }
}

/// Distributes the reply of one run of the script to the next `length` calls.
fn answer_run(
    calls: &mut std::vec::IntoIter<Call>,
    mut length: usize,
    mut replies: BatchReply<'_>,
    rejections: &mut Vec<Rejected>,
) {
    let (mut failed, mut in_another_window) = (Vec::new(), Vec::new());
    while let Some(step) = calls.as_slice()[..length]
        .chunk_by(script::is_repeat)
        .next()
    {
        let (repeats, outcome) = (step.len(), replies.next(step[0].as_ref().len()));
        let step = calls.by_ref().take(repeats);
        match outcome {
            StepResult::Ran(reply) => (0..)
                .zip(step)
                .for_each(|(nth, call)| call.answer(reply.for_repeat(nth))),
            StepResult::Failed => failed.extend(step),
            StepResult::MetAnotherWindow => in_another_window.extend(step),
        }
        length -= repeats;
    }
    if !failed.is_empty() {
        rejections.push(Rejected::new(failed, "ERR", &replies.last_error()));
    }
    if !in_another_window.is_empty() {
        rejections.push(Rejected::new(in_another_window, ANOTHER_WINDOW, ""));
    }
}
