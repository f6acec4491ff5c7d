//! Calls that go to a server in one write, and handing out its reply.

use std::collections::VecDeque;

use redis::{Pipeline, Value};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::call::{Call, Request};
use super::health::Cause;
use crate::redis::script::{self, BatchReply, Reply, StepResult};

/// A batch with this many keys or calls takes no more. The server does nothing else while it runs the
/// keys. Repeated calls on one key cost it little, but in one large batch they would all wait at once
/// and leave this process idle.
pub(super) const FULL_BATCH: usize = 64;

/// What the router has learnt about how commands must be written.
#[derive(Clone, Copy, Default)]
pub(super) struct CommandOptions {
    /// The keys of one run of the script must share a slot.
    pub(super) by_shard: bool,
    /// An `MGET` has lately met a long value, so each key is read by itself.
    pub(super) reads_singly: bool,
}

/// Calls that the server rejected without running them, with its error.
pub(super) struct Rejected {
    pub(super) calls: Vec<Call>,
    pub(super) code: String,
    pub(super) details: String,
}

/// What replies leave for the router to do.
#[derive(Default)]
pub(super) struct Answered {
    pub(super) rejections: Vec<Rejected>,
    pub(super) met_long_value: bool,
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
        let (mut calls, mut keys) = (Vec::<Call>::with_capacity(waiting.len().min(FULL_BATCH)), 0);
        while let Some(call) =
            waiting.pop_front_if(|_| keys < FULL_BATCH && calls.len() < FULL_BATCH)
        {
            if call.is_abandoned() {
                continue;
            }
            if !calls
                .last()
                .is_some_and(|last| script::is_repeat(last, &call))
            {
                // Each key may come with many old names, and Lua limits how many it can take at once.
                let weight = |item: &script::Item| 1 + item.layout().old.names.len() / 16;
                keys += call.as_ref().iter().map(weight).sum::<usize>().max(1);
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
            pipeline.add_command(match &run[0].request {
                Request::Items(_) => {
                    script::command(run, with_source, !command_options.reads_singly)
                }
                Request::Command(command) => redis::Cmd::clone(command),
            });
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

    /// Answers the callers, and adds to `answered` what the router must know.
    pub(super) fn answer(self, values: Vec<Value>, answered: &mut Answered) {
        let mut calls = self.calls.into_iter();
        for (value, length) in values.into_iter().zip(self.runs) {
            let is_command = calls
                .as_slice()
                .first()
                .is_some_and(|call| call.as_ref().is_empty());
            let (code, details) = match &value {
                _ if length == 0 => continue,
                Value::ServerError(error) => (error.code(), error.details().unwrap_or_default()),
                _ if is_command => {
                    calls
                        .next()
                        .into_iter()
                        .zip([Reply::of_command(value)])
                        .for_each(|(call, reply)| call.answer(reply));
                    continue;
                }
                Value::BulkString(bytes) if let Some(replies) = BatchReply::new(bytes) => {
                    answered.met_long_value |= replies.met_long_value;
                    answer_run(&mut calls, length, replies, &mut answered.rejections);
                    continue;
                }
                _ => ("ERR", "the reply is not the script's"),
            };
            let calls = calls.by_ref().take(length).collect();
            answered
                .rejections
                .push(Rejected::new(calls, code, details));
        }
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
    let mut failed = Vec::new();
    while let Some(step) = calls.as_slice()[..length]
        .chunk_by(script::is_repeat)
        .next()
    {
        let parts = step[0].as_ref().iter().map(|item| item.parts.len()).sum();
        let (repeats, outcome) = (step.len(), replies.next(parts));
        let step = calls.by_ref().take(repeats);
        match outcome {
            StepResult::Ran(reply) => (0..)
                .zip(step)
                .for_each(|(nth, call)| call.answer(reply.for_repeat(nth))),
            StepResult::Failed => failed.extend(step),
            StepResult::Lacks(lack) => step.for_each(|call| call.send_back(lack)),
        }
        length -= repeats;
    }
    if !failed.is_empty() {
        rejections.push(Rejected::new(failed, "ERR", &replies.last_error()));
    }
}
