//! Several limits on one key.

use std::sync::Arc;

use smallvec::SmallVec;

use super::claim::{Intent, RedisClaim};
use super::denials::Decisions;
use super::error::Error;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::request::decide;
use super::script::MAX_JOINED;
use crate::limiter::GroupDecision;
use crate::model::key::Key;

/// Decides one request of one key against several limits, each with a cost, atomically and in one
/// round trip: all are charged, or none.
///
/// A shadow limit never denies the group. Costs for the same limiter add up.
///
/// It is an error if the limiters come from different connections, if two have the same name, or
/// if there are more than 64.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use ringlimit::Policy;
/// use ringlimit::redis::{RedisStore, check_all};
///
/// let store = RedisStore::connect("redis://127.0.0.1").await?;
/// let calls = store.limiter("calls", Policy::parse("sliding-window-log", "60/1m")?)?;
/// let tokens = store.limiter("tokens", Policy::parse("token-bucket", "90000/1h")?)?;
///
/// let group = check_all("alice", &[(&calls, 1), (&tokens, 1_200)]).await?;
/// for broken in group.violations() {
///     println!("over the limit on {}", broken.name);
/// }
/// # Ok(())
/// # }
/// ```
pub async fn check_all<'a>(
    key: impl Key,
    charges: &[(&'a RedisLimiter, u32)],
) -> Result<GroupDecision<'a>, Error> {
    if charges.len() > MAX_JOINED {
        return Err(Error::InvalidGroup("there are more than 64"));
    }
    let mut distinct = SmallVec::<[RedisClaim<'_>; 4]>::new();
    let mut positions = SmallVec::<[usize; 4]>::new();
    for &(limiter, cost) in charges {
        if !Arc::ptr_eq(&limiter.shared.store, &charges[0].0.shared.store) {
            return Err(Error::InvalidGroup("they use different connections"));
        }
        let known = (distinct.iter()).position(|other| *other.limiter.name == *limiter.name());
        let position = known.unwrap_or_else(|| {
            distinct.push(limiter.claim(0));
            distinct.len() - 1
        });
        let RedisClaim {
            limiter: first,
            cost: sum,
            ..
        } = &mut distinct[position];
        if first.id != limiter.shared.id {
            return Err(Error::InvalidGroup("two of them have the same name"));
        }
        *sum = (sum.checked_add(cost)).ok_or(Error::InvalidGroup("the costs overflow 32 bits"))?;
        positions.push(position);
    }

    let key = UserKey::new(key.as_key());
    let decisions = if distinct.is_empty() {
        Decisions::new()
    } else {
        decide(&key, &distinct, Intent::Charge(&mut [])).await
    };
    let named = |(&(limiter, _), position): (&(&'a RedisLimiter, u32), usize)| {
        (limiter.name(), decisions[position])
    };
    Ok(GroupDecision::of(charges.iter().zip(positions).map(named)))
}
