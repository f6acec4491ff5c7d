//! What it takes to give a charge back.

use super::rules::Rules;
use super::script::{Action, Order};
use crate::limiter::Reservation;

/// Where a request was charged.
#[derive(Default)]
pub(super) struct Receipt {
    pub(super) on_server: Option<Ticket>,
    /// In the fallback.
    pub(super) seen: Option<Reservation>,
    /// In the ledger.
    pub(super) unwritten: Option<Reservation>,
}

/// A charge on the server.
pub(super) struct Ticket {
    pub(super) epoch: u64,
    lineage: u32,
    charged_at: u64,
}

impl Ticket {
    pub(super) fn new(rules: &Rules, lineage: u32, charged_at: u64) -> Self {
        let epoch = rules.epoch;
        Self {
            epoch,
            lineage,
            charged_at,
        }
    }

    pub(super) fn refund(&self, rules: &Rules, units: u32) -> Order {
        Order {
            action: Action::Refund,
            amount: u64::from(units).saturating_mul(rules.per_unit()),
            bound: 0,
            lineage: self.lineage,
            charged_at: Some(self.charged_at),
        }
    }
}
