//! One limit of a gate, ready for requests: which limiters it asks, under what key and for what cost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use smallvec::SmallVec;

use super::address::Addresses;
use super::engine::Engine;
use super::head::RequestHead;
use super::key::{Conflict, FromRequest, KeySource, RequestKey};
use super::settlement::Settlement;
use crate::frontend::routing::ip::Ip;
use crate::frontend::routing::prefixes::Networks;
use crate::frontend::routing::scope::Scope;
use crate::store::tables::key::{HashedKey, KeyHasher};
use crate::{InFlight, Key, KeyRef};

/// Limits on one request that need no allocation.
pub(super) const FEW: usize = 4;

/// The tier in which each limiter applies its own policy and overrides.
pub(super) const OWN: usize = 0;

pub(super) type ChooseTier = Arc<dyn Fn(&Parts) -> Option<&str> + Send + Sync>;

#[derive(Default)]
pub(super) struct Rule {
    /// If it is from a file, the position of its resource there.
    #[cfg(feature = "cli")]
    pub(super) resource: u32,
    pub(super) scope: Scope,
    pub(super) key: KeySource,
    pub(super) cost: Cost,
    /// The limiters of each tier. An exemption is a tier with none.
    pub(super) tiers: Vec<Vec<Engine>>,
    /// If set, it gives the limiters of [`OWN`] for each request.
    pub(super) choose_limiters: Option<FromRequest<SmallVec<[Engine; 2]>>>,
    /// [`OWN`], except while a reload changes the limiters' policies.
    pub(super) default_tier: usize,
    pub(super) named_tiers: Vec<(String, usize)>,
    pub(super) choose_tier: Option<ChooseTier>,
    pub(super) keys: KeyTiers,
    pub(super) networks: Networks<usize>,
    /// The limit on requests in flight, and the name that a refusal gives it.
    pub(super) in_flight: Option<(InFlight, String)>,
    pub(super) delay: Duration,
    pub(super) settlement: Option<Arc<Settlement>>,
}

pub(super) enum Cost {
    Fixed(u32),
    Computed(FromRequest<u32>),
}

impl Default for Cost {
    fn default() -> Self {
        Self::Fixed(1)
    }
}

/// The tiers of keys that have one.
#[derive(Default)]
pub(super) struct KeyTiers(Option<(KeyHasher, HashMap<HashedKey, usize, ahash::RandomState>)>);

impl KeyTiers {
    pub(super) fn insert(&mut self, key: KeyRef<'_>, tier: usize) {
        let (hasher, tiers) = self
            .0
            .get_or_insert_with(|| (KeyHasher::new(), HashMap::default()));
        tiers.insert(hasher.hash(&key), tier);
    }

    #[inline(always)]
    fn get(&self, key: &RequestKey<'_>) -> Option<usize> {
        let (hasher, tiers) = self.0.as_ref()?;
        tiers.get(&hasher.hash(&key.as_key())).copied()
    }
}

/// A rule that applies to a request, and what it is to charge.
pub(super) struct Match<'a> {
    pub(super) rule: &'a Rule,
    pub(super) tier: usize,
    /// A limiter that a closure has chosen. It is asked in place of the tier's limiters.
    pub(super) chosen: Option<Engine>,
    pub(super) key: RequestKey<'a>,
    pub(super) cost: u32,
    /// A preflight is only counted: it takes no permit, is never held and is not settled.
    pub(super) is_preflight: bool,
}

pub(super) type Matches<'a> = SmallVec<[Match<'a>; FEW]>;

impl Match<'_> {
    /// The limiters to ask. There is at least one.
    #[inline(always)]
    pub(super) fn engines(&self) -> &[Engine] {
        match &self.chosen {
            Some(engine) => std::slice::from_ref(engine),
            None => &self.rule.tiers[self.tier],
        }
    }

    #[inline(always)]
    pub(super) fn delay(&self) -> Duration {
        if self.is_preflight {
            Duration::ZERO
        } else {
            self.rule.delay
        }
    }

    #[inline(always)]
    pub(super) fn settlement(&self) -> Option<&Arc<Settlement>> {
        self.rule.settlement.as_ref().filter(|_| !self.is_preflight)
    }
}

/// Why a request cannot be counted.
pub(super) enum Fault<'a> {
    /// The request is keyed by its client's address, but the server gave none.
    NoPeer,
    Conflict(Conflict<'a>),
}

impl Rule {
    /// What a request within the rule's scope is to be charged, if anything. `chosen` is one of the
    /// limiters that the rule has chosen for it.
    #[inline(always)]
    pub(super) fn apply<'a>(
        &'a self,
        request: &'a impl RequestHead,
        client: Option<Ip>,
        addresses: &Addresses,
        chosen: Option<Engine>,
    ) -> Result<Option<Match<'a>>, Fault<'a>> {
        let cost = match &self.cost {
            Cost::Fixed(cost) => *cost,
            Cost::Computed(cost) => request.parts().map_or(1, cost),
        };
        let network = client.and_then(|client| addresses.find_in(client, &self.networks));
        if cost == 0 || network.is_some_and(|&(_, tier)| self.is_exemption(tier)) {
            return Ok(None);
        }
        let key = match self.key.find(request) {
            Ok(Some(key)) => key,
            // A shadow limit must refuse nothing, so it does not reject conflicting headers either.
            Err(conflict) if !self.is_shadow() => return Err(Fault::Conflict(conflict)),
            _ => {
                let engines = || chosen.iter().chain(&self.tiers[OWN]);
                let has_override =
                    |address| engines().any(|own| own.has_override(KeyRef::Ip(address)));
                let (client, range) = (
                    client.ok_or(Fault::NoPeer)?,
                    network.map(|(range, _)| range),
                );
                RequestKey::Address(addresses.key(client, range, has_override))
            }
        };
        let tier = match (network.map(|&(_, tier)| tier)).or_else(|| self.keys.get(&key)) {
            Some(tier) if self.is_exemption(tier) => return Ok(None),
            Some(tier) => tier,
            None => self.tier_of(request, &key),
        };
        Ok(Some(Match {
            rule: self,
            tier,
            chosen,
            key,
            cost,
            is_preflight: false,
        }))
    }

    /// Whether it is known to deny nothing.
    pub(super) fn is_shadow(&self) -> bool {
        self.choose_limiters.is_none()
            && self.tiers[self.default_tier]
                .iter()
                .all(|own| own.policy().is_shadow())
    }

    pub(super) fn has_closure(&self) -> bool {
        matches!(self.key, KeySource::Computed(_))
            || matches!(self.cost, Cost::Computed(_))
            || self.choose_limiters.is_some()
            || self.choose_tier.is_some()
    }

    /// Adds a tier, and gives its number.
    pub(super) fn add_tier(&mut self, engines: Vec<Engine>) -> usize {
        self.tiers.push(engines);
        self.tiers.len() - 1
    }

    pub(super) fn named_tier(&self, name: &str) -> Option<usize> {
        (self.named_tiers.iter()).find_map(|(own, tier)| (own == name).then_some(*tier))
    }

    #[inline(always)]
    fn is_exemption(&self, tier: usize) -> bool {
        self.tiers[tier].is_empty()
    }

    /// An override that code has set on a limiter comes before the tier that a closure names.
    #[inline(always)]
    fn tier_of(&self, request: &impl RequestHead, key: &RequestKey<'_>) -> usize {
        let named = (self.choose_tier.as_ref())
            .and_then(|choose| self.named_tier(choose(request.parts()?)?));
        match named.unwrap_or(self.default_tier) {
            OWN => OWN,
            _ if self.tiers[OWN]
                .iter()
                .any(|own| own.has_override(key.as_key())) =>
            {
                OWN
            }
            tier => tier,
        }
    }
}
