//! A plan says how much each of some meters allows. A rule's own limits, each tier and each override
//! are plans.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Engine, Limiter, Overrides, Prepared};
use crate::model::pairing::share_a_meter;
use crate::model::rate;
use crate::rules::description::Description;
use crate::rules::meters::{longest, namesakes};
use crate::sync::Map;
use crate::{Policy, StrategyKind};

/// What `Outcome` and `Inspection` call the plans that are not tiers.
pub(crate) const DEFAULT: &str = "default";
pub(crate) const OVERRIDE: &str = "override";
pub(crate) const EXEMPT: &str = "exempt";

/// An operator's override is kept as text: `exempt`, or one of these prefixes and then a tier's name or limits.
pub(crate) const TIER_IS: &str = "tier:";
pub(crate) const LIMITS_ARE: &str = "limits:";

pub(crate) struct GatePlan {
    pub(crate) name: Box<str>,
    pub(crate) limits: SmallVec<[PlanLimit; 1]>,
    pub(crate) in_flight: Option<u32>,
}

pub(crate) struct PlanLimit {
    pub(crate) limiter: Limiter,
    /// The limiter whose name it goes by, and whose statistics it counts in.
    pub(crate) reported_as: Engine,
}

impl GatePlan {
    #[inline(always)]
    pub(crate) fn is_exemption(&self) -> bool {
        self.limits.is_empty() && self.in_flight.is_none()
    }
}

/// A limiter under its own policy and name.
impl From<Engine> for PlanLimit {
    fn from(engine: Engine) -> Self {
        Self {
            limiter: engine.clone().into(),
            reported_as: engine,
        }
    }
}

pub(crate) enum PlanRef<'a> {
    OfRule(&'a GatePlan),
    /// One that was made for this request, or for an operator.
    Made(Arc<GatePlan>),
}

impl Deref for PlanRef<'_> {
    type Target = GatePlan;

    #[inline(always)]
    fn deref(&self) -> &GatePlan {
        match self {
            Self::OfRule(plan) => plan,
            Self::Made(plan) => plan,
        }
    }
}

/// The meters of a rule, and what operators have set for its keys.
pub(crate) struct Meters {
    /// Those of the rule's own limits come first, in their order.
    pub(crate) all: Vec<Prepared>,
    /// The one that has the rule's name.
    pub(crate) main: Engine,
    pub(crate) overrides: Overrides,
    /// The plan for each text of limits that an operator has set, if the rule still has such windows.
    pub(crate) made: Map<Arc<str>, Option<Arc<GatePlan>>>,
}

impl Meters {
    pub(crate) fn new(rule: &Description, all: Vec<Prepared>, overrides: Overrides) -> Self {
        Self {
            main: all[longest(&rule.base.policies)].engine.clone(),
            all,
            overrides,
            made: Map::new(),
        }
    }

    /// Each of the policies has a meter.
    pub(crate) fn plan(
        &self,
        rule: &Description,
        name: &str,
        policies: &[Policy],
        in_flight: Option<u32>,
    ) -> Result<GatePlan, String> {
        let limit = |(policy, namesake): (&Policy, Option<usize>)| {
            let meter = self
                .all
                .iter()
                .find(|meter| share_a_meter(&meter.policy, policy));
            let meter =
                meter.ok_or_else(|| format!(r#"the resource has no window for "{policy}""#))?;
            let by_window = || {
                let name = rule.name_by_window(policy);
                self.all.iter().find(|meter| meter.engine.name() == name)
            };
            Ok(PlanLimit {
                limiter: meter.under(policy.clone())?,
                reported_as: namesake
                    .map(|place| &self.all[place])
                    .or_else(by_window)
                    .unwrap_or(meter)
                    .engine
                    .clone(),
            })
        };
        let limits = policies
            .iter()
            .zip(namesakes(&rule.base.policies, policies))
            .map(limit);
        Ok(GatePlan {
            name: name.into(),
            limits: limits.collect::<Result<_, String>>()?,
            in_flight: in_flight.or(rule.base.in_flight),
        })
    }

    /// Reads an operator's limit, such as `5000/day`, as a policy on the meter that has its window.
    pub(crate) fn read_limit(&self, rule: &Description, text: &str) -> Result<Policy, String> {
        let (wanted, is_in_months) = rate::read(text).map_err(|error| error.to_string())?;
        let takes_plans = |policy: &&Policy| !matches!(policy.strategy(), StrategyKind::Custom(_));
        let meters = self
            .all
            .iter()
            .skip(rule.base.policies.is_empty().into())
            .map(|meter| &meter.policy)
            .filter(takes_plans);
        let Some(own) = meters
            .clone()
            .find(|own| (own.window(), own.months().is_some()) == (wanted.window, is_in_months))
        else {
            let windows = Vec::from_iter(meters.map(Policy::window_text));
            return Err(format!(
                "the resource has no window for {text:?}; its windows: {windows:?}"
            ));
        };
        let policy = own.window_for(own.strategy().clone(), wanted.limit);
        let policy = policy.and_then(|policy| {
            own.lockout()
                .into_iter()
                .try_fold(policy, Policy::with_lockout)
        });
        Ok(policy
            .map_err(|error| error.to_string())?
            .with_shadow(own.is_shadow()))
    }

    /// The plan of an operator's limits. One whose window a reload has dropped is left out.
    pub(crate) fn plan_of_limits(
        &self,
        rule: &Description,
        text: &Arc<str>,
    ) -> Option<Arc<GatePlan>> {
        self.made.get(text).unwrap_or_else(|| {
            let limits = text
                .strip_prefix(LIMITS_ARE)
                .unwrap_or_default()
                .split('\n');
            let policies =
                Vec::from_iter(limits.filter_map(|limit| self.read_limit(rule, limit).ok()));
            let plan = self
                .plan(rule, OVERRIDE, &policies, None)
                .ok()
                .filter(|_| !policies.is_empty())
                .map(Arc::new);
            self.made.set(text, Some(plan.clone()));
            plan
        })
    }
}
