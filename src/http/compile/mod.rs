//! The one compiler: from a rule's description and its meters to the rule that requests meet.

pub(crate) mod error;
#[cfg(feature = "config")]
pub(crate) mod file;
#[cfg(feature = "config")]
mod listing;

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::{Engine, Meter};
use crate::http::closures::Closures;
use crate::http::request::address::Addresses;
use crate::http::request::key::{KeySource, PartSource};
use crate::http::request::plan::{DEFAULT, EXEMPT, GatePlan, Meters, OVERRIDE};
use crate::http::request::rule::{EXEMPTION, KeyPlans, Rule};
use crate::http::settlement::Settlement;
use crate::model::pairing::share_a_meter;
use crate::rules::description::{Cost, Description, Grant, Settling, Target, TargetedGrant};
use crate::rules::key_part::KeyPart;
use crate::{InFlight, Key, Policy};

/// A limiter as a meter of a rule, which is to have `policy`.
pub(crate) fn meter(rule: &Description, engine: Engine, policy: Policy) -> Meter {
    let of_plans = rule.plans().skip(1).flat_map(|limits| &limits.policies);
    let mut plans = Vec::from_iter(
        of_plans
            .filter(|plan| share_a_meter(plan, &policy))
            .cloned(),
    );
    plans.sort_by_key(|plan| (plan.limit(), plan.burst()));
    plans.dedup();
    Meter {
        engine,
        policy,
        plans,
    }
}

/// The rule has been checked. Nothing changes for requests until its meters are committed.
pub(crate) fn compile(
    description: Arc<Description>,
    meters: Option<Meters>,
    closures: &Closures,
    addresses: &Addresses,
    permits: (InFlight, String),
) -> Result<Rule, String> {
    let rule = &*description;
    let own = meters
        .iter()
        .flat_map(|meters| &meters.all)
        .take(rule.base.policies.len());
    let mut plans = vec![
        GatePlan {
            name: DEFAULT.into(),
            // They go by the limiters' own policies, so that an update in code takes effect.
            limits: own.map(|meter| meter.engine.clone().into()).collect(),
            in_flight: rule.base.in_flight,
        },
        GatePlan {
            name: EXEMPT.into(),
            limits: Default::default(),
            in_flight: None,
        },
    ];
    let mut add = |name: &str, policies: &[Policy], in_flight| {
        let meters = meters
            .as_ref()
            .ok_or("a limit that chooses its limiters has no tiers")?;
        plans.push(meters.plan(rule, name, policies, in_flight)?);
        Ok::<_, String>(plans.len() - 1)
    };
    let tiers = (rule.tiers.iter())
        .map(|(name, limits)| Ok((name.clone(), add(name, &limits.policies, limits.in_flight)?)));
    let tiers: Vec<_> = tiers.collect::<Result<_, String>>()?;

    // Many overrides have the same limits, and share a plan.
    let mut known = HashMap::<String, usize>::new();
    let (mut keys, mut networks) = (KeyPlans::default(), Vec::new());
    for TargetedGrant { target, grant, .. } in &rule.overrides {
        let plan = match grant {
            Grant::Exempt => EXEMPTION,
            Grant::Tier(name) => tiers[tiers.partition_point(|(own, _)| own < name)].1,
            Grant::Limits(limits) => {
                let text = Vec::from_iter(limits.policies.iter().map(Policy::to_string)).join("\n");
                match known.get(&text) {
                    Some(&plan) => plan,
                    None => *known.entry(text).or_insert(add(
                        OVERRIDE,
                        &limits.policies,
                        limits.in_flight,
                    )?),
                }
            }
        };
        match target {
            Target::Key(key) => keys.insert(key.as_key(), plan),
            Target::Network(range) => networks.push((*range, plan)),
        }
    }

    let source = |part: &KeyPart, is_authenticated| PartSource {
        closure: match part {
            KeyPart::Code(name) => closures.keys.get(name).cloned(),
            _ => None,
        },
        positions: match part {
            KeyPart::Path(name) => rule.scope.positions_of(name),
            _ => Vec::new(),
        },
        part: part.clone(),
        is_authenticated,
    };
    let (cost, find_cost) = match &rule.cost {
        Some(Cost::Code(name)) => (1, closures.costs.get(name).cloned()),
        Some(Cost::Fixed(cost)) => (*cost, None),
        None => (1, None),
    };
    let settlement = (rule.settling != Settling::default()).then(|| Settlement {
        by: rule.settling.clone(),
        closure: closures.true_cost.clone(),
    });
    Ok(Rule {
        key: KeySource(
            rule.key
                .iter()
                .map(|part| source(part, rule.is_authenticated))
                .collect(),
        ),
        cost,
        find_cost,
        plans,
        tier_header: (rule.tier_header.clone())
            .map(|name| KeySource(vec![source(&KeyPart::Header(name), true)])),
        choose_tier: closures.tier.clone().filter(|_| !tiers.is_empty()),
        tiers,
        keys,
        networks: addresses.networks(networks),
        meters,
        choose_limiters: closures.limiters.clone(),
        permits,
        delay: rule.delay.unwrap_or_default(),
        settlement: settlement.map(Arc::new),
        description,
    })
}

impl Meters {
    /// Gives each limiter its policy.
    pub(crate) fn commit(&self) {
        self.all.iter().for_each(|meter| meter.commit());
    }
}
