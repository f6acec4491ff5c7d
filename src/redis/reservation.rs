//! Charges whose true cost is known later.

use std::fmt;
use std::sync::Arc;

use smallvec::smallvec;

use super::error::Error;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::link::CallResult;
use super::receipt::ChargeRecord;
use super::request::{Claim, Intent, decide};
use super::rules::Time;
use super::script::{Action, Instruction, Item};
use crate::limiter::{Correction, ReservationInfo};
use crate::model::decision::Decision;
use crate::model::key::Key;

/// An admitted request that can be [settled](RedisLimiter::settle) or
/// [refunded](RedisLimiter::refund) once. Dropping it keeps the charge.
pub struct Reservation {
    info: ReservationInfo,
    key: UserKey,
    receipt: ChargeRecord,
}

impl Reservation {
    pub(super) async fn make(key: UserKey, claim: Claim<'_>) -> Result<Self, Decision> {
        let mut receipt = ChargeRecord::default();
        let decision = decide(&key, &[claim], Intent::Reserve(&mut receipt)).await[0];
        let info = ReservationInfo::new(claim.limiter.id, decision, claim.cost)?;
        Ok(Self { info, key, receipt })
    }

    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.info.decision
    }

    /// The units reserved.
    pub fn cost(&self) -> u32 {
        self.info.cost
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.describe(f)
    }
}

impl RedisLimiter {
    /// As [`check_n`](Self::check_n), but the charge can be [settled](Self::settle).
    /// The error is the denial.
    pub async fn reserve(&self, key: impl Key, cost: u32) -> Result<Reservation, Decision> {
        Reservation::make(UserKey::new(key.as_key()), self.claim(cost)).await
    }

    /// Changes a reservation to its true `cost`, as [`RateLimiter::settle`](crate::RateLimiter::settle)
    /// does. Less is a [refund](Self::refund). An excess that the server does not take is written
    /// back later, up to the limit.
    pub async fn settle(&self, reservation: Reservation, cost: u32) -> Result<(), Error> {
        match reservation.info.correction(self.shared.id, cost)? {
            Correction::Refund(units) => _ = self.refund(reservation, units).await?,
            Correction::Excess(_) if self.shared.policies.is_exempt(&reservation.key) => {}
            Correction::Excess(units) => self.overdraw(reservation.key, units).await,
        }
        Ok(())
    }

    async fn overdraw(&self, key: UserKey, units: u32) {
        let (shared, link, at) = (&self.shared, &self.shared.store.link, self.at);
        (shared.fallback.seen).overdraw(&key, Time::given_or_now(at), units);
        let instruction = Instruction {
            action: Action::Charge,
            amount: units.into(),
            ..Instruction::default()
        };
        let item = Item::new(&key, shared.policies.rules(&key), at, instruction);
        let reply = link
            .send(key.shard, smallvec![item])
            .reply(link.health())
            .await;
        shared.store.denials.invalidate(&key);
        match reply {
            Ok(_) => {}
            Err(failure) if failure.may_have_run() => {
                let corrections = Arc::clone(&shared.corrections);
                link.spawn(async move {
                    if !matches!(failure.final_result().await, CallResult::Ran(_)) {
                        corrections.overdrawn(&key, at, units);
                    }
                });
            }
            Err(_) => shared.corrections.overdrawn(&key, at, units),
        }
    }

    /// Gives back up to `units` of a reservation, and says how many whole units came back.
    /// The rules are those of [`RateLimiter::refund`](crate::RateLimiter::refund).
    ///
    /// A reservation made during an outage is refunded in process, until it has been written
    /// back; then nothing comes back. Any other needs the server, and
    /// [`Error::Unavailable`] says that it did not answer.
    pub async fn refund(&self, reservation: Reservation, units: u32) -> Result<u32, Error> {
        let Reservation { info, key, receipt } = reservation;
        info.check_refund(self.shared.id, units)?;
        let cost = info.cost;
        let rules = self.shared.policies.rules(&key);
        let refund_here = |units| {
            let (shared, now) = (&self.shared, Time::given_or_now(self.at));
            shared.fallback.seen.refund(receipt.seen, cost, units, now);
            (shared.corrections.unwritten).refund(receipt.unwritten, cost, units, now)
        };
        let Some(ticket) = (receipt.on_server).filter(|t| t.epoch == rules.epoch && units != 0)
        else {
            let returned = refund_here(units);
            self.shared.freed(&key);
            return Ok(returned);
        };

        let (instruction, per_unit) = (ticket.refund(&rules, units), rules.per_unit());
        let item = Item::new(&key, rules, self.at, instruction);
        let returned = (self.shared.amend(&key, item).await? / per_unit).min(units.into()) as u32;
        refund_here(returned);
        Ok(returned)
    }
}
