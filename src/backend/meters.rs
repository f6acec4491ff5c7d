//! Makes limiters the meters of one resource, and prepares plans on them.

use super::{Engine, EngineKind};
use crate::model::key::label::Secrets;
#[cfg(feature = "redis")]
use crate::redis::{RedisLimiter, RedisPlan};
use crate::{Plan, Policy, RateLimiter, StrategyKind};

/// A limiter, with the policy that it is to have and those of its plans.
pub(crate) struct Meter {
    pub(crate) engine: Engine,
    pub(crate) policy: Policy,
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "only Redis lays meters out")
    )]
    pub(crate) plans: Vec<Policy>,
}

/// A limiter under a plan, or under its own policy.
#[derive(Clone)]
pub(crate) enum Limiter {
    Local(RateLimiter, Option<Plan>),
    #[cfg(feature = "redis")]
    Redis(RedisLimiter, Option<RedisPlan>),
}

/// A meter on which plans can be made, although its limiter does not have its policy yet.
pub(crate) struct Prepared {
    pub(crate) engine: Engine,
    pub(crate) policy: Policy,
    #[cfg(feature = "redis")]
    own: Option<RedisPlan>,
}

impl Prepared {
    /// On Redis the meters will share one value for each user. Nothing changes until each is
    /// [committed](Self::commit).
    pub(crate) fn all(
        _resource: &str,
        meters: &[Meter],
        _secrets: Secrets,
    ) -> Result<Vec<Self>, String> {
        #[cfg(feature = "redis")]
        let mut laid_out = {
            let on_redis = meters.iter().filter_map(
                |Meter {
                     engine,
                     policy,
                     plans,
                 }| match &engine.0 {
                    EngineKind::Redis(limiter) => Some((limiter, policy, &plans[..])),
                    EngineKind::Local(_) => None,
                },
            );
            let laid_out = RedisLimiter::lay_out(_resource, &Vec::from_iter(on_redis), _secrets);
            laid_out.map_err(|error| error.to_string())?.into_iter()
        };
        let prepared = |meter: &Meter| Self {
            #[cfg(feature = "redis")]
            own: laid_out.next(),
            ..Self::as_it_is(meter.engine.clone(), meter.policy.clone())
        };
        Ok(meters.iter().map(prepared).collect())
    }

    /// Wraps a limiter without laying it out anew, so it stays in whatever resource it is part of.
    pub(crate) fn as_it_is(engine: Engine, policy: Policy) -> Self {
        Self {
            engine,
            policy,
            #[cfg(feature = "redis")]
            own: None,
        }
    }

    /// The meter under a policy of its strategy and window. A custom strategy takes only its own.
    pub(crate) fn under(&self, policy: Policy) -> Result<Limiter, String> {
        Ok(match &self.engine.0 {
            _ if matches!(policy.strategy(), StrategyKind::Custom(_)) => self.engine.clone().into(),
            EngineKind::Local(limiter) => {
                Limiter::Local(limiter.clone(), Some(limiter.plan_ahead(policy)))
            }
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => {
                let plan = limiter
                    .plan(self.own.as_ref(), policy)
                    .map_err(|error| error.to_string())?;
                Limiter::Redis(limiter.clone(), Some(plan))
            }
        })
    }

    /// Gives the limiter its policy. If the window changes, that is an update.
    pub(crate) fn commit(&self) {
        match &self.engine.0 {
            EngineKind::Local(limiter) => limiter.update(self.policy.clone()),
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => match &self.own {
                Some(own) => limiter.take_up(own),
                // Only a lockout is added here, which any server takes.
                None => _ = limiter.update(self.policy.clone()),
            },
        }
    }
}

impl Engine {
    /// A new limiter of the same kind, on the same clock or connection.
    pub(crate) fn sibling(&self, name: &str, policy: Policy) -> Result<Self, String> {
        match &self.0 {
            EngineKind::Local(limiter) => Ok(limiter.sibling(name, policy).into()),
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => {
                (limiter.sibling(name, policy).map(Into::into)).map_err(|error| error.to_string())
            }
        }
    }

    #[cfg(feature = "config")]
    pub(crate) fn drop_from_resource(&self) {
        #[cfg(feature = "redis")]
        if let EngineKind::Redis(limiter) = &self.0 {
            limiter.drop_from_resource();
        }
    }

    /// Whether it is one of several meters that a gate has laid out on Redis.
    pub(crate) fn is_laid_out(&self) -> bool {
        match &self.0 {
            EngineKind::Local(_) => false,
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => limiter.is_laid_out(),
        }
    }
}

impl From<Engine> for Limiter {
    fn from(engine: Engine) -> Self {
        match engine.0 {
            EngineKind::Local(limiter) => Self::Local(limiter, None),
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => Self::Redis(limiter, None),
        }
    }
}

impl Limiter {
    pub(crate) fn engine(&self) -> Engine {
        match self {
            Self::Local(limiter, _) => limiter.clone().into(),
            #[cfg(feature = "redis")]
            Self::Redis(limiter, _) => limiter.clone().into(),
        }
    }

    /// The policy for keys with no override on the limiter.
    pub(crate) fn policy(&self) -> Policy {
        match self {
            Self::Local(_, Some(plan)) => plan.policy().clone(),
            #[cfg(feature = "redis")]
            Self::Redis(_, Some(plan)) => plan.policy().clone(),
            _ => self.engine().policy(),
        }
    }

    /// If the limiter's window changes, `next` judges the requests that still come through this plan.
    /// On Redis this plan goes on judging them.
    #[cfg(feature = "config")]
    pub(crate) fn precede(&self, next: &Self) {
        if let (Self::Local(_, Some(own)), Self::Local(_, Some(next))) = (self, next) {
            own.precede(next);
        }
    }
}
