//! The meters of one resource, which share a value for each user, and requests that bring a plan.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::claim::{Intent, RedisClaim};
use super::denials::Decisions;
use super::error::Error;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::receipt::ChargeRecord;
use super::request::decide;
use super::reservation::Reservation;
use super::rules::{Layout, LocalPlans, RedisRules};
use super::script::MAX_JOINED;
use super::terms::{Terms, Time};
use crate::model::decision::Decision;
use crate::model::key::KeyRef;
use crate::model::key::label::Secrets;
use crate::model::policy::Policy;

/// A policy made ready for one meter.
#[derive(Clone)]
pub(crate) struct RedisPlan(pub(super) Arc<RedisRules>);

impl RedisPlan {
    pub(crate) fn policy(&self) -> &Policy {
        &self.0.policy
    }
}

impl RedisLimiter {
    /// Lays limiters out as the meters of one resource. Each comes with its own policy and those of its
    /// plans. Nothing changes until each [takes up](Self::take_up) the plan that this returns for it.
    pub(crate) fn lay_out(
        resource: &str,
        meters: &[(&Self, &Policy, &[Policy])],
        secrets: Secrets,
    ) -> Result<Vec<RedisPlan>, Error> {
        let mut all = Vec::new();
        for &(limiter, policy, plans) in meters {
            let own = limiter.shared.policies.default.load();
            let mut terms = Terms::new(policy.clone(), Time::given_or_now(limiter.at))?.after(&own);
            // A limit of 0 never changes a state, so no state need last for its sake.
            let limits = plans
                .iter()
                .chain([policy])
                .map(Policy::limit)
                .filter(|&limit| limit != 0);
            terms.lowest_limit = limits.min().filter(|_| !plans.is_empty());
            all.push((Arc::new(terms), plans));
        }
        let prefix = meters
            .first()
            .map_or("", |(limiter, ..)| &limiter.shared.store.prefix);
        let layout = Arc::new(Layout {
            is_of_gate: true,
            ..Layout::new(prefix, resource, all.clone(), secrets)
        });
        Ok(all
            .into_iter()
            .map(|(terms, _)| RedisPlan(RedisRules::in_layout(terms, &layout).into()))
            .collect())
    }

    /// Whether it shares its users' values with other limiters.
    pub(crate) fn is_laid_out(&self) -> bool {
        self.shared.policies.default.load().layout.meters.len() > 1
    }

    /// Marks this limiter as left out of its resource. Its open reservations then stay as they were charged.
    #[cfg(feature = "config")]
    pub(crate) fn drop_from_resource(&self) {
        self.shared.is_dropped.store(self.is_laid_out(), Relaxed);
    }

    pub(crate) fn take_up(&self, own: &RedisPlan) {
        self.shared.is_dropped.store(false, Relaxed);
        self.shared
            .take_up(Arc::clone(&own.0), Time::given_or_now(self.at));
    }

    /// Prepares a plan on the meter of `own` or, with `None`, on this limiter's present meter.
    pub(crate) fn plan(&self, own: Option<&RedisPlan>, policy: Policy) -> Result<RedisPlan, Error> {
        let own = own.map_or_else(
            || self.shared.policies.default.load_full(),
            |own| Arc::clone(&own.0),
        );
        let mut terms = Terms::new(policy, own.since)?;
        let lowest = own.lowest_limit.unwrap_or(own.policy.limit());
        (terms.meter, terms.epoch, terms.lowest_limit) = (own.meter, own.epoch, Some(lowest));
        let in_process = Some(LocalPlans {
            share: Default::default(),
            unwritten: self
                .shared
                .corrections
                .unwritten
                .0
                .plan_ahead(terms.counting_policy()),
        });
        let rules = RedisRules {
            in_process,
            ..RedisRules::in_layout(terms.into(), &own.layout)
        };
        // The share is made now, so that no key is evicted sooner than this plan would refill it.
        self.shared.fallback.share(&rules);
        Ok(RedisPlan(rules.into()))
    }

    /// Another limiter on the same connection, with the same setting for an outage.
    pub(crate) fn sibling(&self, name: &str, policy: Policy) -> Result<Self, Error> {
        let store = super::RedisStore {
            store: Arc::clone(&self.shared.store),
            when_down: self.shared.when_down(),
        };
        Ok(Self {
            at: self.at,
            ..store.limiter(name, policy)?
        })
    }

    #[cfg(feature = "config")]
    pub(crate) fn set_when_down(&self, when_down: super::WhenDown) {
        self.shared.when_down.store(when_down as u8, Relaxed);
    }

    /// The policy of the key's override on this limiter, or `Some(None)` for an exemption.
    pub(crate) fn override_of(&self, key: KeyRef<'_>) -> Option<Option<Policy>> {
        let policy = |own: &Option<Arc<RedisRules>>| own.as_ref().map(|rules| rules.policy.clone());
        (self.shared.policies).with_override(&UserKey::new(key), policy)
    }

    /// The rules for a key under a plan, or `None` if it is exempt. Its own override comes first.
    pub(super) fn rules_for(
        &self,
        key: &UserKey,
        plan: Option<&RedisPlan>,
    ) -> Option<Arc<RedisRules>> {
        let policies = &self.shared.policies;
        (policies.with_override(key, Clone::clone)).unwrap_or_else(|| {
            let own = policies.default.load();
            // As in process, a plan applies only while the limiter has its window. But a plan that a
            // reload has outdated still names its own meters, so it goes on judging its last requests.
            let is_outdated = |plan: &RedisPlan| {
                own.layout.is_of_gate && !Arc::ptr_eq(&plan.0.layout, &own.layout)
            };
            let plan =
                plan.filter(|plan| plan.0.policy.counts_like(&own.policy) || is_outdated(plan));
            Some(Arc::clone(plan.map_or(&*own, |plan| &plan.0)))
        })
    }

    /// Settles in a task of the connection's, so that no response waits for it.
    pub(crate) fn settle_later(&self, reservation: Reservation, cost: u32) {
        if let Ok(settled) = self.start_settling(reservation, cost) {
            self.shared
                .store
                .link
                .spawn(async move { _ = settled.await });
        }
    }

    /// Whether the two are different limiters that count on the same keys.
    pub(crate) fn shares_keys_with(&self, other: &Self) -> bool {
        let (own, others) = (&*self.shared, &*other.shared);
        own.id != others.id
            && (self.name(), &own.store.prefix) == (other.name(), &others.store.prefix)
            && self.policy().strategy() == other.policy().strategy()
            && own.store.link.has_server_of(&others.store.link)
    }
}

/// One limit of a request, under the rules that it had when this was made. It is left out of the
/// statistics.
pub(crate) struct RedisCharge<'a> {
    limiter: &'a RedisLimiter,
    key: UserKey,
    /// `None` for an exempt key.
    rules: Option<Arc<RedisRules>>,
    pub(crate) cost: u32,
    /// The limiter that counts it if it is decided without the server.
    pub(crate) reported_as: &'a RedisLimiter,
    pub(crate) is_reserved: bool,
    pub(crate) may_lock: bool,
}

impl<'a> RedisCharge<'a> {
    pub(crate) fn new(
        limiter: &'a RedisLimiter,
        plan: Option<&RedisPlan>,
        key: KeyRef<'_>,
        cost: u32,
    ) -> Self {
        let key = UserKey::new(key);
        Self {
            rules: limiter.rules_for(&key, plan),
            limiter,
            key,
            cost,
            reported_as: limiter,
            is_reserved: false,
            may_lock: true,
        }
    }

    /// Orders the charges of one resource as a call needs them.
    pub(crate) fn slot(&self) -> usize {
        self.rules.as_ref().map_or(0, |rules| rules.slot)
    }

    /// How many of the first charges one call can decide. That is at least one, if there are any.
    pub(crate) fn joinable(charges: &[&Self]) -> usize {
        let joins = |place: usize| {
            let (last, next) = (charges[place - 1], charges[place]);
            let (Some(before), Some(rules)) = (&last.rules, &next.rules) else {
                return false;
            };
            let is_on_its_key = |other: &&Self| {
                (other.rules.as_ref())
                    .is_some_and(|other| other.layout.namespace == rules.layout.namespace)
            };
            Arc::ptr_eq(&last.limiter.shared.store, &next.limiter.shared.store)
                && last.key.bytes == next.key.bytes
                && match Arc::ptr_eq(&before.layout, &rules.layout) {
                    true => before.slot < rules.slot && last.limiter.at == next.limiter.at,
                    false => !charges[..place].iter().any(is_on_its_key),
                }
        };
        let most = charges.len().min(MAX_JOINED);
        (1..most).find(|&place| !joins(place)).unwrap_or(most)
    }

    /// Decides [joinable](Self::joinable) charges in one call. If all pass, `keep` gets the position
    /// and the reservation of each that `is_reserved`, or of all with `reserves_all`.
    pub(crate) async fn charge(
        charges: &[&Self],
        reserves_all: bool,
        mut keep: impl FnMut(usize, Reservation),
    ) -> Decisions {
        let claims: SmallVec<[_; 2]> = charges
            .iter()
            .map(|charge| charge.claim(reserves_all))
            .collect();
        let mut records = Vec::new();
        if claims.iter().any(|claim| claim.is_reserved) {
            records.resize_with(claims.len(), ChargeRecord::default);
        }
        let decisions = decide(&charges[0].key, &claims, Intent::Charge(&mut records)).await;
        let passes = decisions.iter().all(Decision::is_allowed);
        for (place, record) in records
            .into_iter()
            .enumerate()
            .filter(|&(place, _)| passes && claims[place].is_reserved)
        {
            let Self { limiter, key, .. } = charges[place];
            if let Ok(reservation) = Reservation::new(
                limiter,
                key.clone(),
                &claims[place],
                decisions[place],
                record,
            ) {
                keep(place, reservation);
            }
        }
        decisions
    }

    pub(crate) async fn peek(&self) -> Decision {
        decide(&self.key, &[self.claim(false)], Intent::Peek).await[0]
    }

    fn claim(&self, is_reserved: bool) -> RedisClaim<'_> {
        RedisClaim {
            is_counted: false,
            rules: self.rules.as_ref(),
            reported_as: &self.reported_as.shared,
            is_reserved: is_reserved || self.is_reserved,
            may_lock: self.may_lock,
            ..self.limiter.claim(self.cost)
        }
    }
}
