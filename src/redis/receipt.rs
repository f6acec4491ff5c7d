//! What it takes to give a charge back.

use super::rules::RedisRules;
use super::script::Instruction;
use crate::limiter::Reservation;

/// Where a request was charged.
#[derive(Default)]
pub(super) struct ChargeRecord {
    pub(super) on_server: Option<ServerCharge>,
    /// The charge in the fallback.
    pub(super) seen: Option<Reservation>,
    /// The charge among the corrections that are still to be written back.
    pub(super) unwritten: Option<Reservation>,
}

/// A charge on the server.
pub(super) struct ServerCharge {
    pub(super) epoch: u64,
    lineage: u32,
    charged_at: u64,
}

impl ServerCharge {
    pub(super) fn new(rules: &RedisRules, lineage: u32, charged_at: u64) -> Self {
        let epoch = rules.epoch;
        Self {
            epoch,
            lineage,
            charged_at,
        }
    }

    pub(super) fn refund(&self, rules: &RedisRules, units: u32) -> Instruction {
        Instruction {
            amount: u64::from(units).saturating_mul(rules.per_unit()),
            bound: self.charged_at,
            lineage: self.lineage,
            ..Instruction::default()
        }
    }
}
