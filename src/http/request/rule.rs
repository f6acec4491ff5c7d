//! One rule of a gate, ready for requests: under what key, for what cost and by which plan it charges them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use smallvec::SmallVec;

use super::address::Addresses;
use super::head::RequestHead;
use super::key::{Fault, KeySource, RequestKey};
use super::plan::{DEFAULT, EXEMPT, GatePlan, Meters, PlanRef, TIER_IS};
use crate::backend::Engine;
use crate::http::closures::{ChooseLimiters, ChooseTier, FindCost};
use crate::http::settlement::Settlement;
use crate::rules::description::Description;
use crate::rules::routing::ip::Ip;
use crate::rules::routing::prefixes::Networks;
use crate::store::tables::key::{HashedKey, KeyHasher};
use crate::{InFlight, Key, KeyRef};

/// Limits on one request that need no allocation.
pub(crate) const FEW: usize = 4;

/// The places of a rule's own plan and of its exemption.
pub(crate) const BASE: usize = 0;
pub(crate) const EXEMPTION: usize = 1;

pub(crate) struct Rule {
    pub(crate) description: Arc<Description>,
    pub(crate) key: KeySource,
    pub(crate) cost: u32,
    pub(crate) find_cost: Option<FindCost>,
    pub(crate) plans: Vec<GatePlan>,
    /// The name of each tier, in order, with the place of its plan.
    pub(crate) tiers: Vec<(String, usize)>,
    pub(crate) tier_header: Option<KeySource>,
    pub(crate) choose_tier: Option<ChooseTier>,
    pub(crate) keys: KeyPlans,
    pub(crate) networks: Networks<usize>,
    /// `None` if a closure chooses the limiters of each request.
    pub(crate) meters: Option<Meters>,
    pub(crate) choose_limiters: Option<ChooseLimiters>,
    /// The permits of its requests, and the name that a refusal gives their limit.
    pub(crate) permits: (InFlight, String),
    pub(crate) delay: Duration,
    pub(crate) settlement: Option<Arc<Settlement>>,
}

/// For each key with an override, the position of its plan in the rule's list.
#[derive(Default)]
pub(crate) struct KeyPlans(Option<(KeyHasher, HashMap<HashedKey, usize, ahash::RandomState>)>);

impl KeyPlans {
    pub(crate) fn insert(&mut self, key: KeyRef<'_>, plan: usize) {
        let (hasher, plans) = self
            .0
            .get_or_insert_with(|| (KeyHasher::new(), HashMap::default()));
        plans.insert(hasher.hash(&key), plan);
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: &impl Key) -> Option<usize> {
        let (hasher, plans) = self.0.as_ref()?;
        plans.get(&hasher.hash(&key.as_key())).copied()
    }
}

/// Why a key has the plan that it has. The first of these that applies decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It was set through [`Gate::resource`](crate::http::Gate::resource).
    Operator,
    /// The rule has an override for the client's network.
    Network,
    /// The rule has an override for the key.
    Key,
    /// The request names the tier, by a header or a closure.
    Tier,
    /// Nothing else applies, so it has the rule's own limits.
    Default,
}

/// A rule that applies to a request, and what it is to charge.
pub(crate) struct Match<'a> {
    pub(crate) rule: &'a Rule,
    /// Never an exemption, as an exempt request has no match.
    pub(crate) plan: PlanRef<'a>,
    pub(crate) key: RequestKey<'a>,
    pub(crate) cost: u32,
    /// A preflight is only counted: it takes no permit, is never held and is not settled.
    pub(crate) is_preflight: bool,
}

pub(crate) type Matches<'a> = SmallVec<[Match<'a>; FEW]>;

impl Match<'_> {
    /// The rule's main limiter. Held requests queue there, and refusals under `in_flight` count there.
    #[inline]
    pub(crate) fn main(&self) -> &Engine {
        (self.rule.meters.as_ref())
            .map_or_else(|| &self.plan.limits[0].reported_as, |meters| &meters.main)
    }

    #[inline(always)]
    pub(crate) fn delay(&self) -> Duration {
        if self.is_preflight {
            Duration::ZERO
        } else {
            self.rule.delay
        }
    }

    #[inline(always)]
    pub(crate) fn in_flight(&self) -> Option<u32> {
        self.plan.in_flight.filter(|_| !self.is_preflight)
    }

    #[inline(always)]
    pub(crate) fn settlement(&self) -> Option<&Arc<Settlement>> {
        self.rule.settlement.as_ref().filter(|_| !self.is_preflight)
    }
}

impl Rule {
    /// What a request within the rule's scope is to be charged, if anything.
    #[inline(always)]
    pub(crate) fn apply<'a>(
        &'a self,
        request: &'a impl RequestHead,
        client: Option<Ip>,
        addresses: &Addresses,
    ) -> Result<Option<Match<'a>>, Fault<'a>> {
        let cost = self.cost_of(request);
        if cost == 0 {
            return Ok(None);
        }
        let network = client.and_then(|client| addresses.find_in(client, &self.networks));
        let address = || Ok(self.address_key(client.ok_or(Fault::NoPeer)?, network, addresses));
        let key = match self.key.find(request, &self.description.scope, address) {
            Ok(key) => key,
            Err(_) if network.is_some_and(|&(_, plan)| plan == EXEMPTION) => return Ok(None),
            // A shadow rule must refuse nothing, so it does not reject conflicting values either.
            Err(Fault::Conflict(_)) if self.is_shadow() => RequestKey::Address(address()?),
            Err(fault) => return Err(fault),
        };
        let (mut plan, _) = self.plan_for(&key, network, || self.tier_of(request));
        if let Some((choose, parts)) = self.choose_limiters.as_ref().zip(request.parts())
            && matches!(plan, PlanRef::OfRule(own) if std::ptr::eq(own, &self.plans[BASE]))
        {
            let limits = SmallVec::from_iter(choose(parts).into_iter().map(Into::into));
            let in_flight = plan.in_flight.filter(|_| !limits.is_empty());
            plan = PlanRef::Made(Arc::new(GatePlan {
                name: DEFAULT.into(),
                limits,
                in_flight,
            }));
        }
        Ok((!plan.is_exemption()).then_some(Match {
            rule: self,
            plan,
            key,
            cost,
            is_preflight: false,
        }))
    }

    /// What a client is counted under.
    #[inline(always)]
    pub(crate) fn address_key(
        &self,
        client: Ip,
        network: Option<&(IpNet, usize)>,
        addresses: &Addresses,
    ) -> Ip {
        let has_override = |address| {
            let mut meters = self.meters.iter().flat_map(|meters| &meters.all);
            meters.any(|meter| meter.engine.override_of(KeyRef::Ip(address)).is_some())
        };
        addresses.key(client, network.map(|(range, _)| range), has_override)
    }

    /// `tier` gives the place of the plan that the request names, if it names one.
    #[inline(always)]
    pub(crate) fn plan_for(
        &self,
        key: &impl Key,
        network: Option<&(IpNet, usize)>,
        tier: impl FnOnce() -> Option<usize>,
    ) -> (PlanRef<'_>, Reason) {
        if let Some(meters) = &self.meters
            && meters.overrides.may_have_any()
            && let Some(plan) = self.operators_plan(meters, key.as_key())
        {
            return (plan, Reason::Operator);
        }
        let (place, reason) = (network.map(|&(_, plan)| (plan, Reason::Network)))
            .or_else(|| Some((self.keys.get(key)?, Reason::Key)))
            .or_else(|| Some((tier()?, Reason::Tier)))
            .unwrap_or((BASE, Reason::Default));
        (PlanRef::OfRule(&self.plans[place]), reason)
    }

    /// Whether it is known to deny nothing.
    pub(crate) fn is_shadow(&self) -> bool {
        let limits = &self.plans[BASE].limits;
        !limits.is_empty()
            && limits
                .iter()
                .all(|limit| limit.limiter.policy().is_shadow())
    }

    pub(crate) fn has_closure(&self) -> bool {
        self.key.has_closure()
            || self.find_cost.is_some()
            || self.choose_limiters.is_some()
            || self.choose_tier.is_some()
    }

    /// The place of a tier's plan.
    #[inline]
    pub(crate) fn tier(&self, name: &[u8]) -> Option<usize> {
        let found = self
            .tiers
            .binary_search_by(|(own, _)| own.as_bytes().cmp(name));
        Some(self.tiers[found.ok()?].1)
    }

    #[inline(always)]
    fn tier_of(&self, request: &impl RequestHead) -> Option<usize> {
        let by_header = self.tier_header.as_ref().and_then(|header| {
            match header
                .find(request, &self.description.scope, || Err(Fault::NoPeer))
                .ok()?
                .as_key()
            {
                KeyRef::Bytes(name) => self.tier(name),
                _ => None,
            }
        });
        by_header.or_else(|| self.tier(self.choose_tier.as_ref()?(request.parts()?)?.as_bytes()))
    }

    /// `None` also if what was set names a tier or only windows that the rule no longer has.
    #[inline(never)]
    fn operators_plan(&self, meters: &Meters, key: KeyRef<'_>) -> Option<PlanRef<'_>> {
        let text = meters.overrides.get(key)?;
        match text.strip_prefix(TIER_IS) {
            Some(name) => Some(PlanRef::OfRule(&self.plans[self.tier(name.as_bytes())?])),
            None if *text == *EXEMPT => Some(PlanRef::OfRule(&self.plans[EXEMPTION])),
            None => meters
                .plan_of_limits(&self.description, &text)
                .map(PlanRef::Made),
        }
    }
}
