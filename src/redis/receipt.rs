//! What it takes to give a charge back.

use super::rules::{Rules, Time};
use super::script::{Action, Order};
use crate::limiter::Reservation;
use crate::strategies::counter::DRAINED_UNIT;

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
    rules: u64,
    pub(super) epoch: u64,
    lineage: u32,
    charged_at: u64,
    /// See [`Rules::drained_by`].
    drained: u128,
}

impl Ticket {
    pub(super) fn new(rules: &Rules, lineage: u32, charged_at: u64, now: Time) -> Self {
        Self {
            rules: rules.id,
            epoch: rules.epoch,
            lineage,
            charged_at,
            drained: rules.drained_by(if now.is_live { now.millis } else { charged_at }),
        }
    }

    pub(super) fn refund(&self, rules: &Rules, cost: u32, units: u32) -> Order {
        let mut order = Order {
            action: Action::Refund,
            amount: units.into(),
            bound: cost.into(),
            lineage: self.lineage,
            charged_at: Some(self.charged_at),
        };
        if let Some(counter) = rules.counter() {
            let mut outstanding = u128::from(cost) * DRAINED_UNIT;
            if rules.id != self.rules {
                let drained = (rules.drained_by(rules.since.millis)).saturating_sub(self.drained);
                (outstanding, order.charged_at) = (outstanding.saturating_sub(drained), None);
            }
            let (per_unit, scale) = (counter.per_unit(), rules.scale());
            order.amount = order.amount.saturating_mul(per_unit * scale);
            order.bound = u64::try_from(outstanding * u128::from(per_unit) / DRAINED_UNIT)
                .map_or(u64::MAX, |bound| bound.saturating_mul(scale));
        }
        order
    }
}
