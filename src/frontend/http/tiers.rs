//! Turns the tiers that code has given a `Limit` into those of its rule.

use std::time::Duration;

use super::address::Addresses;
use super::engine::Engine;
use super::key::KeySource;
use super::rule::{OWN, Rule};
use crate::frontend::routing::credential::canonical;
use crate::frontend::routing::network::parse_exact;
use crate::frontend::routing::tiers::{check_windows, partners};
use crate::{Key, KeyRef, OwnedKey, Policy};

/// Keys and networks have the name of their tier, or none if they are exempt.
#[derive(Default)]
pub(super) struct TierSettings {
    pub(super) named: Vec<(String, Vec<Policy>)>,
    pub(super) keys: Vec<(OwnedKey, Option<String>)>,
    pub(super) networks: Vec<(String, Option<String>)>,
    pub(super) lockout: Option<Duration>,
}

impl TierSettings {
    /// Gives the new policy of each limiter that is to get a lockout. Nothing changes until the
    /// whole gate is known to be valid.
    pub(super) fn add_to(
        self,
        rule: &mut Rule,
        addresses: &Addresses,
    ) -> Result<Vec<(Engine, Policy)>, String> {
        let own = rule.tiers[OWN].clone();
        if rule.choose_limiters.is_some()
            && !(own.is_empty() && self.named.is_empty() && self.lockout.is_none())
        {
            return Err("a limit that chooses its limiters for each request takes no `and`, tier or lockout".into());
        }
        let locking = |policy| {
            (self
                .lockout
                .into_iter()
                .try_fold(policy, Policy::with_lockout))
            .map_err(|error| error.to_string())
        };
        let base = Vec::from_iter(own.iter().map(Engine::policy));
        for (name, policies) in &self.named {
            check_windows(policies)?;
            if policies.is_empty() || rule.named_tier(name).is_some() {
                return Err(format!(
                    "tier {name:?} must be given once, with at least one policy"
                ));
            }
            let engines =
                policies
                    .iter()
                    .zip(partners(&base, policies))
                    .map(|(policy, partner)| {
                        let partner = partner.ok_or_else(|| {
                            format!(
                                r#"tier {name:?} has "{policy}", but no limiter has that window"#
                            )
                        })?;
                        own[partner].tier(locking(policy.clone())?)
                    });
            let tier = rule.add_tier(engines.collect::<Result<_, _>>()?);
            rule.named_tiers.push((name.clone(), tier));
        }

        let exempt = rule.add_tier(Vec::new());
        let find = |rule: &Rule, name: &Option<String>| match name {
            Some(name) => rule
                .named_tier(name)
                .ok_or_else(|| format!("unknown tier {name:?}")),
            None => Ok(exempt),
        };
        for (key, name) in &self.keys {
            let tier = find(rule, name)?;
            match (&rule.key, key.as_key()) {
                (KeySource::Header(header), KeyRef::Bytes(text)) => {
                    rule.keys
                        .insert(KeyRef::Bytes(&canonical(&header.name, text)), tier);
                }
                (_, key) => rule.keys.insert(key, tier),
            }
        }
        let networks =
            (self.networks.iter()).map(|(text, name)| Ok((parse_exact(text)?, find(rule, name)?)));
        rule.networks = addresses.networks(networks.collect::<Result<Vec<_>, String>>()?);

        let changed = own.into_iter().zip(base).filter(|_| self.lockout.is_some());
        changed
            .map(|(engine, policy)| Ok((engine, locking(policy)?)))
            .collect()
    }
}
