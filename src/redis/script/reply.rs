//! The bytes that come back from the script.

use redis::Value;
use smallvec::SmallVec;

use crate::redis::terms::{ServerTime, UsageReport};

const REPORT_BYTES: usize = 40;

/// A report's status is a count of admitted calls, or one of these. They match `batch.lua`.
const FAILED: f64 = -1.0;
const WANTS_INTRODUCTION: f64 = -2.0;
const HAS_OLD_STATE: f64 = -3.0;

/// The server's time, and a report for each part of each item of a call.
pub(in crate::redis) struct Reply {
    pub(in crate::redis) now: ServerTime,
    pub(in crate::redis) reports: SmallVec<[UsageReport; 1]>,
    /// In their place, the reply to a call that is a command of its own.
    pub(in crate::redis) value: Option<Box<Value>>,
}

impl Reply {
    pub(in crate::redis) fn of_command(value: Value) -> Self {
        Self {
            now: ServerTime::at(0),
            reports: SmallVec::new(),
            value: Some(value.into()),
        }
    }

    /// The reply to a command, if it has this type.
    pub(in crate::redis) fn parse<T: redis::FromRedisValue>(self) -> Option<T> {
        redis::from_redis_value(*self.value?).ok()
    }

    /// The reply for the `nth` of the [repeated](super::is_repeat) calls that this answers, counting
    /// from 0.
    pub(in crate::redis) fn for_repeat(&self, nth: u32) -> Self {
        let own = |report: &UsageReport| UsageReport {
            passed: u32::from(nth < report.passed),
            earlier: nth.min(report.passed),
            ..*report
        };
        Self {
            now: self.now,
            reports: self.reports.iter().map(own).collect(),
            value: None,
        }
    }
}

/// What a call must bring before the script can start a user's value.
#[derive(Clone, Copy)]
pub(in crate::redis) enum Lack {
    Introduction,
    Seeds,
}

/// What became of a call and its repeats.
pub(in crate::redis) enum StepResult {
    Ran(Reply),
    Failed,
    /// It did not run, and must be sent again.
    Lacks(Lack),
}

/// The script's reply to a batch, read one step at a time.
pub(in crate::redis) struct BatchReply<'a> {
    now: ServerTime,
    /// Whether an `MGET` read a long value, which holds up the server.
    pub(in crate::redis) met_long_value: bool,
    reports: &'a [u8],
    last_error: &'a [u8],
}

impl<'a> BatchReply<'a> {
    pub(in crate::redis) fn new(bytes: &'a [u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let (numbers, last_error) =
            rest.split_at_checked(8 * u32::from_le_bytes(*count) as usize)?;
        let (head, reports) = numbers.split_at_checked(24)?;
        let [millis, nanos, met_long_value] = unpack_numbers(head).map(|number| number as u64);
        let nanos = nanos as u32;
        Some(Self {
            now: ServerTime { millis, nanos },
            met_long_value: met_long_value != 0,
            reports,
            last_error,
        })
    }

    pub(in crate::redis) fn next(&mut self, parts: usize) -> StepResult {
        let Some(bytes) = self.reports.split_off(..parts * REPORT_BYTES) else {
            return StepResult::Failed;
        };
        let mut reports = SmallVec::new();
        for report in bytes.chunks(REPORT_BYTES) {
            let [status, lineage, used, at, frees_at] = unpack_numbers(report);
            match status {
                FAILED => return StepResult::Failed,
                WANTS_INTRODUCTION => return StepResult::Lacks(Lack::Introduction),
                HAS_OLD_STATE => return StepResult::Lacks(Lack::Seeds),
                passed => reports.push(UsageReport {
                    passed: passed as u32,
                    lineage: lineage as u32,
                    earlier: 0,
                    used: used as u64,
                    at: at as u64,
                    frees_at: frees_at as u64,
                    locked_for: -lineage as u64,
                }),
            }
        }
        let (now, value) = (self.now, None);
        StepResult::Ran(Reply {
            now,
            reports,
            value,
        })
    }

    /// The error of the last step that failed.
    pub(in crate::redis) fn last_error(self) -> String {
        String::from_utf8_lossy(self.last_error).into_owned()
    }
}

fn unpack_numbers<const N: usize>(bytes: &[u8]) -> [f64; N] {
    let (numbers, _) = bytes.as_chunks();
    std::array::from_fn(|index| f64::from_le_bytes(numbers[index]))
}
