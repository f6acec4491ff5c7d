//! A limiter's rules: its own, and those of keys with an override or an exemption.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;

use super::keys::UserKey;
use super::rules::RedisRules;

/// `None` for an exemption.
pub(super) type OwnRules = Option<Arc<RedisRules>>;

type OwnRulesByKey = papaya::HashMap<Box<[u8]>, (UserKey, OwnRules), ahash::RandomState>;

pub(super) struct Policies {
    pub(super) default: ArcSwap<RedisRules>,
    /// Allocated at the first override.
    overrides: OnceLock<OwnRulesByKey>,
}

impl Policies {
    pub(super) fn new(default: Arc<RedisRules>) -> Self {
        Self {
            default: ArcSwap::new(default),
            overrides: OnceLock::new(),
        }
    }

    /// Gives `read` the key's override, if it has one.
    #[inline]
    pub(super) fn with_override<T>(
        &self,
        key: &UserKey,
        read: impl FnOnce(&OwnRules) -> T,
    ) -> Option<T> {
        self.overrides
            .get()?
            .pin()
            .get(&key.bytes[..])
            .map(|(_, own)| read(own))
    }

    #[inline]
    pub(super) fn is_exempt(&self, key: &UserKey) -> bool {
        self.with_override(key, Option::is_none) == Some(true)
    }

    /// Gives `read` the key's rules, which for an exempt key are the default.
    #[inline]
    pub(super) fn with_rules<T>(&self, key: &UserKey, read: impl Fn(&Arc<RedisRules>) -> T) -> T {
        let own = self.with_override(key, |own| own.as_ref().map(&read));
        own.flatten().unwrap_or_else(|| read(&self.default.load()))
    }

    #[inline]
    pub(super) fn rules(&self, key: &UserKey) -> Arc<RedisRules> {
        self.with_rules(key, Arc::clone)
    }

    pub(super) fn overridden(&self) -> Vec<UserKey> {
        let keys = |all: &OwnRulesByKey| all.pin().values().map(|(key, _)| key.clone()).collect();
        self.overrides.get().map(keys).unwrap_or_default()
    }

    pub(super) fn set(&self, key: &UserKey, wanted: Option<OwnRules>) {
        let overrides = self.overrides.get_or_init(OwnRulesByKey::default).pin();
        match wanted {
            Some(wanted) => _ = overrides.insert(key.bytes[..].into(), (key.clone(), wanted)),
            None => _ = overrides.remove(&key.bytes[..]),
        }
    }
}
