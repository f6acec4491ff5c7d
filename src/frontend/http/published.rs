//! How a gate's present rules reach its requests, and how a reload replaces them.

use std::sync::Arc;

#[cfg(feature = "config")]
use arc_swap::{ArcSwap, Guard};

use super::rules::RuleSet;

pub(super) enum Published {
    Fixed(Arc<RuleSet>),
    #[cfg(feature = "config")]
    Reloadable(ArcSwap<InUse>),
}

/// A request holds the `Arc` around this for as long as it may read a limiter's policy, so that a
/// reload can wait for it. While it waits for Redis, it holds only the inner `Arc`.
#[cfg(feature = "config")]
pub(super) struct InUse(pub(super) Arc<RuleSet>);

pub(super) enum Loaded<'a> {
    Fixed(&'a Arc<RuleSet>),
    #[cfg(feature = "config")]
    Reloadable(Guard<Arc<InUse>>),
}

impl Published {
    #[inline(always)]
    pub(super) fn load(&self) -> Loaded<'_> {
        match self {
            Self::Fixed(rules) => Loaded::Fixed(rules),
            #[cfg(feature = "config")]
            Self::Reloadable(rules) => Loaded::Reloadable(rules.load()),
        }
    }

    /// Publishes new rules, and returns once no request is being decided by the old ones. Such a
    /// request never waits, unless a user's closure blocks. For that case, this stops waiting after
    /// a second.
    #[cfg(feature = "config")]
    pub(super) fn replace(&self, rules: RuleSet) {
        use std::time::{Duration, Instant};

        if let Self::Reloadable(published) = self {
            let (old, started) = (
                published.swap(Arc::new(InUse(Arc::new(rules)))),
                Instant::now(),
            );
            while Arc::strong_count(&old) > 1 && started.elapsed() < Duration::from_secs(1) {
                std::thread::sleep(Duration::from_micros(50));
            }
            // This pairs with the `Release` by which a request drops its `Arc`, so its decisions
            // come before the reload's next step.
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        }
    }
}

impl Loaded<'_> {
    /// Lets a reload go on.
    pub(super) fn release(self) {}

    #[inline(always)]
    pub(super) fn rules(&self) -> &Arc<RuleSet> {
        match self {
            Self::Fixed(rules) => rules,
            #[cfg(feature = "config")]
            Self::Reloadable(rules) => &rules.0,
        }
    }
}
