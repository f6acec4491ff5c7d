//! What an operator can do to one key of a resource, over all its windows and on either backend.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::gate::Gate;
use super::inspection::{Inspection, Top, Window};
use super::request::plan::{EXEMPT, LIMITS_ARE, Meters, TIER_IS};
use super::request::rule::Rule;
use super::request::rule_set::RuleSet;
use crate::backend::{Limiter, Unavailable};
use crate::limiter::MAX_OVERRIDES;
use crate::model::key::label::label;
use crate::model::key::owned::Repr;
use crate::model::time::When;
use crate::rules::check::{as_requests_have_it, check_windows};
use crate::rules::key_part::KeyPart;
use crate::{Key, KeyRef, OwnedKey};

/// A range of addresses, with the position of its plan.
type Network = (IpNet, usize);

/// Far longer than any real limit's text.
const MAX_LIMIT_BYTES: usize = 100;

/// Why a call on a [`Resource`] failed. No message holds a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResourceError {
    /// The gate has no resource of this name, or has several.
    #[error("the gate has no one resource named {name:?}; its resources: {known:?}")]
    UnknownResource {
        /// The name that was asked for.
        name: String,
        /// The names that it has.
        known: Vec<String>,
    },

    /// The resource has no tier of this name.
    #[error("unknown tier {name:?}; this resource's tiers: {known:?}")]
    UnknownTier {
        /// The name that was asked for.
        name: String,
        /// The names that it has.
        known: Vec<String>,
    },

    /// No request of the resource can have this key.
    #[error("no request can have this key: {0}")]
    InvalidKey(&'static str),

    /// A limit cannot be read, or the resource has no such window.
    #[error("{0}")]
    InvalidLimits(String),

    /// The cap on overrides is reached.
    #[error(
        "there are {MAX_OVERRIDES} overrides already: clear some, or name tiers by a header or a closure"
    )]
    TooManyOverrides,

    /// Redis gave no answer. A change may or may not have taken effect.
    #[error("the Redis server did not answer, or refused")]
    Unavailable,
}

impl From<Unavailable> for ResourceError {
    fn from(_: Unavailable) -> Self {
        Self::Unavailable
    }
}

/// One resource of a gate, from [`Gate::resource`]. It follows the gate's reloads.
///
/// Its calls take a key as the gate would: an IPv6 address stands for its prefix, and a credential for
/// all its spellings. A key of several parts is a tuple. What they set comes before the file and any
/// closure, and outlives a reload and a restart, in a snapshot or on Redis.
///
/// ```
/// use ringlimit::http::{Gate, Limit};
/// use ringlimit::{Policy, RateLimiter};
///
/// # tokio::runtime::Runtime::new()?.block_on(async {
/// let daily = |limits| Policy::parse("sliding-window-log", limits);
/// let limiter = RateLimiter::builder(daily("10/day")?).name("api").build()?;
/// let limit = Limit::new(limiter).by_authenticated_header("x-api-key").tier("pro", [daily("100/day")?]);
/// let api = Gate::builder().limit(limit).build()?.resource("api")?;
///
/// api.set_tier("acme", "pro").await?;
/// let found = api.inspect("acme", None).await?;
/// assert_eq!((&*found.plan, found.windows[0].limit), ("pro", Some(100)));
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Resource {
    gate: Gate,
    name: Arc<str>,
}

/// A resource under the rules of one moment.
pub(crate) struct Present<'a> {
    rules: &'a RuleSet,
    pub(crate) rule: &'a Rule,
    meters: &'a Meters,
}

impl Gate {
    /// A resource of the file, or a limit in code by the name of its limiter with the longest window.
    pub fn resource(&self, name: &str) -> Result<Resource, ResourceError> {
        Present::new(self.0.rules.load().get(), name)?;
        let (gate, name) = (self.clone(), name.into());
        Ok(Resource { gate, name })
    }
}

impl Resource {
    /// Why a key would be refused: its plan, the usage of each window, its lockout and its requests in
    /// flight. `tier` is the one that its requests name, by a header or a closure. Nothing changes.
    pub async fn inspect(
        &self,
        key: impl Key,
        tier: Option<&str>,
    ) -> Result<Inspection, ResourceError> {
        let (given, rules) = (OwnedKey::new(key), self.rules());
        let present @ Present { rule, meters, .. } = Present::new(&rules, &self.name)?;
        meters.overrides.are_read().await;
        let ((key, network), tier) = (
            present.key(given)?,
            tier.map(|name| present.tier(name)).transpose()?,
        );
        let (plan, reason) = rule.plan_for(&key, network, || tier);

        let mut inspection = Inspection {
            key: label(key.as_key(), rule.description.secrets()),
            plan: plan.name.to_string(),
            reason,
            windows: Vec::new(),
            lockout: None,
            in_flight: rule.permits.0.count(&key),
            max_in_flight: plan.in_flight,
        };
        for meter in present.limiters() {
            let limit = plan
                .limits
                .iter()
                .find(|limit| limit.limiter.engine().id() == meter.id());
            let limiter = limit.map_or_else(
                || Limiter::from(meter.clone()),
                |limit| limit.limiter.clone(),
            );
            let reading = limiter.read(key.as_key(), self.when()).await?;
            let binding = reading
                .map(|(decision, _)| decision)
                .filter(|_| limit.is_some());
            let locked_for = binding
                .filter(crate::Decision::is_lockout)
                .map(|decision| decision.refill_after());
            inspection.lockout = inspection.lockout.max(locked_for);
            inspection.windows.push(Window {
                name: meter.name().to_owned(),
                window: reading.map_or_else(
                    || meter.policy().window(),
                    |(decision, _)| decision.window(),
                ),
                used: reading.map_or(0, |(_, used)| used),
                limit: binding.map(|decision| decision.limit()),
                remaining: binding.map(|decision| decision.remaining()),
                reset_after: reading.map_or(Duration::ZERO, |(decision, _)| decision.reset_after()),
                refuses: binding.is_some_and(|decision| !decision.is_allowed()),
                retry_after: binding.and_then(|decision| decision.retry_after()),
            });
        }
        Ok(inspection)
    }

    /// Forgets a key's usage in all windows, and its lockout. It says whether there was any. What was
    /// set for the key stays.
    pub async fn reset(&self, key: impl Key) -> Result<bool, ResourceError> {
        let (given, rules) = (OwnedKey::new(key), self.rules());
        let present = Present::new(&rules, &self.name)?;
        let ((key, _), mut had_usage) = (present.key(given)?, false);
        for meter in &present.meters.all {
            had_usage |= meter.engine.reset(key.as_key()).await?;
        }
        Ok(had_usage)
    }

    /// Puts a key in one of the resource's tiers.
    pub async fn set_tier(&self, key: impl Key, tier: &str) -> Result<(), ResourceError> {
        self.set(OwnedKey::new(key), |present| {
            present.tier(tier).map(|_| Some(format!("{TIER_IS}{tier}")))
        })
        .await
    }

    /// Gives a key a plan of its own, such as `["20/s", "5000/day"]`. It takes only windows that the
    /// resource has, and one that it leaves out does not limit the key.
    pub async fn set_limits(
        &self,
        key: impl Key,
        limits: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), ResourceError> {
        let limits = Vec::from_iter(
            limits
                .into_iter()
                .map(|limit| limit.as_ref().trim().to_owned()),
        );
        let text = |Present { rule, meters, .. }: &Present<'_>| {
            let read = |limit: &String| match limit.len() > MAX_LIMIT_BYTES || limit.contains('\n')
            {
                true => Err(format!(
                    "a limit is one line of at most {MAX_LIMIT_BYTES} bytes"
                )),
                false => meters.read_limit(&rule.description, limit),
            };
            let policies: Vec<_> = limits.iter().map(read).collect::<Result<_, _>>()?;
            policies.first().ok_or("give at least one limit")?;
            check_windows(&policies)?;
            meters.plan(&rule.description, "", &policies, None)?;
            let text = format!("{LIMITS_ARE}{}", limits.join("\n"));
            meters.plan_of_limits(&rule.description, &text.as_str().into());
            Ok(Some(text))
        };
        self.set(OwnedKey::new(key), |present| {
            text(present).map_err(ResourceError::InvalidLimits)
        })
        .await
    }

    /// Lets a key's requests through uncounted.
    pub async fn exempt(&self, key: impl Key) -> Result<(), ResourceError> {
        self.set(OwnedKey::new(key), |_| Ok(Some(EXEMPT.to_owned())))
            .await
    }

    /// Undoes `set_tier`, `set_limits` or `exempt`. The key keeps its usage.
    pub async fn clear(&self, key: impl Key) -> Result<(), ResourceError> {
        self.set(OwnedKey::new(key), |_| Ok(None)).await
    }

    /// For each window, up to `count` keys that have used the most of it. It looks at every key, a few
    /// at a time. On Redis it needs the permission `+scan`.
    pub async fn top(&self, count: usize) -> Result<Vec<Top>, ResourceError> {
        let rules = self.rules();
        let (present, mut lists) = (Present::new(&rules, &self.name)?, Vec::new());
        for meter in present.limiters() {
            lists.push(Top {
                name: meter.name().to_owned(),
                window: meter.policy().window(),
                keys: meter
                    .heaviest(count, present.rule.description.secrets(), self.when())
                    .await?,
            });
        }
        Ok(lists)
    }

    async fn set(
        &self,
        given: OwnedKey,
        text: impl FnOnce(&Present<'_>) -> Result<Option<String>, ResourceError>,
    ) -> Result<(), ResourceError> {
        let rules = self.rules();
        let present = Present::new(&rules, &self.name)?;
        let ((key, _), text) = (present.key(given)?, text(&present)?);
        if !present
            .meters
            .overrides
            .set(key.as_key(), text.as_deref())
            .await?
        {
            return Err(ResourceError::TooManyOverrides);
        }
        let queue = present.meters.main.queue(key.as_key());
        queue.queues.wake(&queue.key);
        Ok(())
    }

    fn rules(&self) -> Arc<RuleSet> {
        Arc::clone(self.gate.0.rules.load().get())
    }

    fn when(&self) -> When {
        When::given_or_live(self.gate.0.now()).unwrap_or(When::Live)
    }
}

impl<'a> Present<'a> {
    pub(crate) fn new(rules: &'a RuleSet, name: &str) -> Result<Self, ResourceError> {
        match rules
            .named(name)
            .and_then(|rule| Some((rule, rule.meters.as_ref()?)))
        {
            Some((rule, meters)) => Ok(Self {
                rules,
                rule,
                meters,
            }),
            None => Err(ResourceError::UnknownResource {
                name: name.to_owned(),
                known: (rules.rules.iter().filter(|rule| rule.meters.is_some()))
                    .map(|rule| rule.description.name.clone())
                    .collect(),
            }),
        }
    }

    /// A key as requests have it, and the network that an address lies in.
    pub(crate) fn key(
        &self,
        mut key: OwnedKey,
    ) -> Result<(OwnedKey, Option<&'a Network>), ResourceError> {
        let (rule, addresses, mut network) = (self.rule, &self.rules.options.addresses, None);
        let parts = &rule.description.key;
        let mut group = |value: &mut OwnedKey, part: &KeyPart| {
            part.read_address(value);
            if let KeyRef::Ip(address) = value.as_key()
                && !matches!(part, KeyPart::Code(_))
            {
                network = addresses.find_in(address.into(), &rule.networks);
                *value = OwnedKey::new(rule.address_key(address.into(), network, addresses).get());
            }
        };
        match &mut key.0 {
            Repr::Tuple(values) if parts.len() > 1 => values
                .iter_mut()
                .zip(parts)
                .for_each(|(value, part)| group(value, part)),
            _ => group(&mut key, parts.first().unwrap_or(&KeyPart::Address)),
        }
        Ok((
            as_requests_have_it(key.as_key(), parts).map_err(ResourceError::InvalidKey)?,
            network,
        ))
    }

    /// The place of a tier's plan.
    pub(crate) fn tier(&self, name: &str) -> Result<usize, ResourceError> {
        self.rule
            .tier(name.as_bytes())
            .ok_or_else(|| ResourceError::UnknownTier {
                name: name.to_owned(),
                known: self
                    .rule
                    .tiers
                    .iter()
                    .map(|(name, _)| name.clone())
                    .collect(),
            })
    }

    /// The meters that can have usage.
    fn limiters(&self) -> impl Iterator<Item = &'a crate::backend::Engine> + use<'a> {
        let unused = usize::from(self.rule.description.base.policies.is_empty());
        self.meters.all[unused..].iter().map(|meter| &meter.engine)
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resource").field(&self.name).finish()
    }
}
