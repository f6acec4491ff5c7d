//! The records of format versions 1 to 3. Their fields and their order are that format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::Cause;
use crate::model::key::compound::{Bytes, write_part};
use crate::model::key::owned::read_part;
use crate::store::calls::saved::SavedUsage;
use crate::store::tables::key::HashedKey;
use crate::{Key, OwnedKey, Policy, Rate, StrategyKind};

/// The longest key that is not stored as a digest, plus the two tags around a tuple. This also
/// bounds how deep tuples can nest.
const MAX_KEY_BYTES: usize = 66;

const STRATEGIES: [StrategyKind; 3] = [
    StrategyKind::SlidingWindow,
    StrategyKind::FixedWindow,
    StrategyKind::TokenBucket,
];

/// A `Limiter` or a `Policy` record applies to the keys that follow it.
#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    Limiter(&'a str),
    Policy(SavedPolicy),
    /// The key as a part of a tuple, or no bytes for the resource as a whole.
    Key(&'a [u8], SavedUsage),
    /// In place of a policy, for a bucket that has plans. Only version 2 has it.
    SlowestPlan(SavedPolicy),
    /// A key, and what an operator has set for it in the limiter's resource. Only version 3 has it.
    Override(&'a [u8], &'a str),
}

/// The parts of a policy that are needed to interpret saved usage.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedPolicy {
    strategy: u8,
    limit: u32,
    burst: u32,
    window_millis: u64,
    /// Whether the window stands for months, and the time zone.
    calendar: Option<(bool, String)>,
}

impl SavedPolicy {
    /// `None` for a custom strategy.
    pub(super) fn of(policy: &Policy) -> Option<Self> {
        Some(Self {
            strategy: STRATEGIES
                .iter()
                .position(|kind| kind == policy.strategy())? as u8,
            limit: policy.limit(),
            burst: policy.burst(),
            window_millis: policy.window_millis(),
            calendar: policy
                .calendar()
                .map(|calendar| (calendar.is_in_months, calendar.zone().to_owned())),
        })
    }

    pub(super) fn policy(self) -> Result<Policy, Cause> {
        let (limit, window) = (self.limit, Duration::from_millis(self.window_millis));
        let policy = (STRATEGIES.get(usize::from(self.strategy)))
            .and_then(|kind| Policy::new(kind.clone(), Rate { limit, window }).ok())
            .and_then(|policy| {
                if self.burst == limit {
                    Some(policy)
                } else {
                    policy.with_burst(self.burst).ok()
                }
            })
            .ok_or(Cause::Damaged("a policy is out of range"))?;
        match self.calendar {
            Some((is_in_months, zone)) => policy
                .on_calendar(is_in_months, &zone)
                .map_err(Cause::Calendar),
            None => Ok(policy),
        }
    }
}

pub(super) fn key_bytes(key: HashedKey) -> Bytes {
    let mut bytes = Bytes::new();
    if let Some(key) = key.to_owned_key() {
        write_part(key.as_key(), &mut bytes);
    }
    bytes
}

/// `None` for the resource as a whole.
pub(super) fn read_key(mut bytes: &[u8]) -> Result<Option<OwnedKey>, Cause> {
    match bytes.len() {
        0 => Ok(None),
        ..=MAX_KEY_BYTES if let Some(key) = read_part(&mut bytes).filter(|_| bytes.is_empty()) => {
            Ok(Some(key))
        }
        _ => Err(Cause::Damaged("a key cannot be read")),
    }
}
