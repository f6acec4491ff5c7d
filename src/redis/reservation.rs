//! Charges whose true cost is known later.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::smallvec;

use super::claim::{Intent, RedisClaim};
use super::error::Error;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::link::CallResult;
use super::receipt::ChargeRecord;
use super::request::decide;
use super::rules::RedisRules;
use super::script::{Instruction, Item, ScriptAction};
use super::terms::Time;
use crate::limiter::{Correction, ReservationInfo};
use crate::model::decision::Decision;
use crate::model::key::Key;

/// An admitted request that can be [settled](RedisLimiter::settle) or
/// [refunded](RedisLimiter::refund) once. Dropping it settles it as it is.
pub struct Reservation {
    info: ReservationInfo,
    key: UserKey,
    receipt: ChargeRecord,
    /// The plan that it came through, if any.
    plan: Option<Arc<RedisRules>>,
    /// Set while the server counts it as open, which it does under a policy with a lockout.
    open_at: Option<RedisLimiter>,
}

impl Reservation {
    /// If `decision` is a denial, it is returned as the error.
    pub(super) fn new(
        limiter: &RedisLimiter,
        key: UserKey,
        claim: &RedisClaim<'_>,
        decision: Decision,
        receipt: ChargeRecord,
    ) -> Result<Self, Decision> {
        let mut reservation = Self {
            info: ReservationInfo::new(claim.limiter.id, decision, claim.cost)?,
            plan: claim
                .rules
                .filter(|rules| rules.in_process.is_some())
                .cloned(),
            key,
            receipt,
            open_at: None,
        };
        if reservation.receipt.on_server.is_some()
            && reservation.rules(limiter).policy.lockout().is_some()
        {
            reservation.open_at = Some(limiter.clone());
        }
        Ok(reservation)
    }

    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.info.decision
    }

    /// The units reserved.
    pub fn cost(&self) -> u32 {
        self.info.cost
    }

    /// The rules to settle it by: those of its plan, unless a reload has changed the meters since.
    fn rules(&self, limiter: &RedisLimiter) -> Arc<RedisRules> {
        let own = limiter.shared.policies.rules(&self.key);
        let is_current = |plan: &&Arc<RedisRules>| {
            (plan.meter, plan.layout.signature) == (own.meter, own.layout.signature)
        };
        self.plan
            .as_ref()
            .filter(is_current)
            .cloned()
            .unwrap_or(own)
    }

    /// The call that refunds `units` and closes the reservation, if the server has anything to do.
    fn last_call(&mut self, limiter: &RedisLimiter, units: u32) -> Option<Item> {
        let (rules, closes) = (
            self.rules(limiter),
            self.open_at.take().map_or(0, |_| self.info.cost),
        );
        let charge = (self.receipt.on_server.take())
            .filter(|_| !limiter.shared.is_dropped.load(Relaxed))
            .filter(|charge| charge.epoch == rules.epoch && (units, closes) != (0, 0))?;
        let instruction = Instruction {
            closes,
            ..charge.refund(&rules, units)
        };
        Some(Item::new(
            &self.key,
            ScriptAction::Refund,
            limiter.at,
            rules,
            instruction,
        ))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(limiter) = self.open_at.clone()
            && let Some(item) = self.last_call(&limiter, 0)
        {
            let link = &limiter.shared.store.link;
            let closed = link.send_one(item);
            link.spawn(async move { _ = closed.await });
        }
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
        let (key, mut records) = (UserKey::new(key.as_key()), [ChargeRecord::default()]);
        let claim = RedisClaim {
            is_reserved: true,
            ..self.claim(cost)
        };
        let decision = decide(&key, &[claim], Intent::Charge(&mut records)).await[0];
        let [record] = records;
        Reservation::new(self, key, &claim, decision, record)
    }

    /// Changes a reservation to its true `cost`, as [`RateLimiter::settle`](crate::RateLimiter::settle)
    /// does. Less is a [refund](Self::refund). An excess that the server does not take is written
    /// back later.
    pub async fn settle(&self, reservation: Reservation, cost: u32) -> Result<(), Error> {
        self.start_settling(reservation, cost)?.await
    }

    /// Gives back up to `units` of a reservation, and says how many whole units came back.
    /// The rules are those of [`RateLimiter::refund`](crate::RateLimiter::refund).
    ///
    /// A reservation made during an outage is refunded in process, until it has been written
    /// back; then nothing comes back. Any other needs the server, and
    /// [`Error::Unavailable`] says that it did not answer.
    pub async fn refund(&self, reservation: Reservation, units: u32) -> Result<u32, Error> {
        reservation.info.check_refund(self.shared.id, units)?;
        self.start_refund(reservation, units).await
    }

    /// Sends the correction now, so that it comes before the key's next request. The future does the rest.
    pub(super) fn start_settling(
        &self,
        reservation: Reservation,
        cost: u32,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        let (excess, units) = match reservation.info.correction(self.shared.id, cost)? {
            Correction::Refund(units) => (None, units),
            Correction::Excess(_) if self.shared.policies.is_exempt(&reservation.key) => (None, 0),
            Correction::Excess(_) if self.shared.is_dropped.load(Relaxed) => (None, 0),
            Correction::Excess(units) => (Some(self.start_overdraft(&reservation, units)), 0),
        };
        let refund = self.start_refund(reservation, units);
        Ok(async move {
            if let Some(excess) = excess {
                excess.await;
            }
            // With nothing to refund, the call only closes the reservation. If that fails, at worst a
            // lockout starts later.
            refund
                .await
                .map(drop)
                .or_else(|error| if units == 0 { Ok(()) } else { Err(error) })
        })
    }

    fn start_overdraft(
        &self,
        reservation: &Reservation,
        units: u32,
    ) -> impl Future<Output = ()> + use<> {
        let (shared, at, key, rules) = (
            Arc::clone(&self.shared),
            self.at,
            reservation.key.clone(),
            reservation.rules(self),
        );
        let share = shared.fallback.share(&rules);
        shared
            .fallback
            .seen
            .at(share.as_ref(), Time::given_or_now(at))
            .overdraw(&key, units);
        let instruction = Instruction {
            amount: units.into(),
            ..Instruction::default()
        };
        let pending = (shared.store.link).send(smallvec![Item::new(
            &key,
            ScriptAction::Charge,
            at,
            Arc::clone(&rules),
            instruction
        )]);
        shared.store.denials.invalidate(&key);
        async move {
            let link = &shared.store.link;
            let Err(failure) = link.reply(pending).await else {
                return;
            };
            let (corrections, may_have_run) =
                (Arc::clone(&shared.corrections), failure.may_have_run());
            let write_back = async move {
                if !matches!(failure.final_result().await, CallResult::Ran(_)) {
                    corrections.overdrawn(&key, &rules, at, units);
                }
            };
            match may_have_run {
                true => drop(link.spawn(write_back)),
                false => write_back.await,
            }
        }
    }

    fn start_refund(
        &self,
        mut reservation: Reservation,
        units: u32,
    ) -> impl Future<Output = Result<u32, Error>> + use<> {
        let (shared, at) = (Arc::clone(&self.shared), self.at);
        let sent = reservation.last_call(self, units).map(|item| {
            shared.corrections.correct_first(&reservation.key);
            let sent = (
                item.parts[0].rules.per_unit(),
                shared.store.link.send(smallvec![item]),
            );
            shared.store.denials.invalidate(&reservation.key);
            sent
        });
        async move {
            let Reservation {
                info, key, receipt, ..
            } = &mut reservation;
            let on_server = match sent {
                Some((per_unit, pending)) => {
                    let reply = shared.store.link.reply(pending).await;
                    shared.freed(key);
                    Some(
                        (reply.map_err(|_| Error::Unavailable)?.reports[0].used / per_unit)
                            .min(units.into()) as u32,
                    )
                }
                None => None,
            };
            let (units, now) = (on_server.unwrap_or(units), Time::given_or_now(at));
            shared
                .fallback
                .seen
                .refund(receipt.seen.take(), info.cost, units, now);
            let here = (shared.corrections.unwritten).refund(
                receipt.unwritten.take(),
                info.cost,
                units,
                now,
            );
            if here != 0 {
                shared.freed(key);
            }
            Ok(on_server.unwrap_or(here))
        }
    }
}
