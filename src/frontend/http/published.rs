//! The rules that a gate's requests find.

use std::sync::Arc;

#[cfg(feature = "config")]
use arc_swap::{ArcSwap, Guard};

use super::rules::Rules;

pub(super) enum Published {
    Fixed(Arc<Rules>),
    #[cfg(feature = "config")]
    Reloadable(ArcSwap<InUse>),
}

/// The `Arc` around this counts the requests that may still read a limiter's policy on behalf of
/// these rules. One that waits for Redis holds only the rules.
#[cfg(feature = "config")]
pub(super) struct InUse(pub(super) Arc<Rules>);

pub(super) enum Loaded<'a> {
    Fixed(&'a Arc<Rules>),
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

    /// Returns once no request is being decided by the old rules. None of those waits for anything,
    /// unless a closure of the user's blocks, so after a second it stops waiting.
    #[cfg(feature = "config")]
    pub(super) fn replace(&self, rules: Rules) {
        use std::time::{Duration, Instant};

        if let Self::Reloadable(published) = self {
            let (old, started) = (
                published.swap(Arc::new(InUse(Arc::new(rules)))),
                Instant::now(),
            );
            while Arc::strong_count(&old) > 1 && started.elapsed() < Duration::from_secs(1) {
                std::thread::sleep(Duration::from_micros(50));
            }
            // With the release by which a request lets go: its decisions come before what follows.
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        }
    }
}

impl Loaded<'_> {
    /// Lets a reload go on.
    pub(super) fn release(self) {}

    #[inline(always)]
    pub(super) fn rules(&self) -> &Arc<Rules> {
        match self {
            Self::Fixed(rules) => rules,
            #[cfg(feature = "config")]
            Self::Reloadable(rules) => &rules.0,
        }
    }
}
