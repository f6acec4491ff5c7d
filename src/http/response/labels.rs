//! The text about a request's limits that is the same for all requests with those limits.
//!
//! Each thread caches it for the lists of limits that it has met lately, which saves a request 350
//! ns.

use std::cell::RefCell;
use std::fmt::Write;
use std::time::Duration;

use http::HeaderValue;

use super::text::quoted;
use crate::http::decision::told::Told;

const REMEMBERED: usize = 64;

thread_local! {
    static RECENT: RefCell<[Labels; REMEMBERED]> = RefCell::new(std::array::from_fn(|_| Labels::default()));
}

#[derive(Default)]
pub(crate) struct Labels {
    /// The limits that these labels were made for.
    limits: Vec<Signature>,
    /// The value of `RateLimit-Policy`, unless no limit is advertised.
    pub(crate) policy: Option<HeaderValue>,
    /// For each decision, its name in quotes.
    pub(crate) names: Vec<String>,
    /// For each decision, the start of its item in `RateLimit`, after a comma and a space.
    pub(crate) states: Vec<String>,
}

#[derive(PartialEq, Eq)]
struct Signature {
    id: u64,
    limit: u32,
    window: Duration,
    is_advertised: bool,
}

impl Signature {
    #[inline(always)]
    fn of(decided: &impl Told) -> Self {
        Self {
            id: decided.id(),
            limit: decided.decision().limit(),
            window: decided.decision().window(),
            is_advertised: decided.is_advertised(),
        }
    }
}

impl Labels {
    /// `read` must not call this again.
    #[inline(always)]
    pub(crate) fn with<T>(decisions: &[impl Told], read: impl FnOnce(&Self) -> T) -> T {
        let signatures = || decisions.iter().map(Signature::of);
        let hash = signatures().fold(0_u64, |hash, own| {
            (hash ^ own.id ^ u64::from(own.limit) << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        RECENT.with_borrow_mut(
            #[inline(always)]
            |recent| {
                let labels = &mut recent[(hash >> 32) as usize % REMEMBERED];
                if labels.limits.len() != decisions.len()
                    || signatures()
                        .zip(&labels.limits)
                        .any(|(own, known)| own != *known)
                {
                    *labels = Self::new(decisions);
                }
                read(labels)
            },
        )
    }

    #[cold]
    fn new(decisions: &[impl Told]) -> Self {
        let names = quoted(&Vec::from_iter(decisions.iter().map(Told::name)));
        let limits = Vec::from_iter(decisions.iter().map(Signature::of));
        let item = |(name, Signature { limit, window, .. }): (&String, &Signature)| {
            let mut item = format!("{name};q={limit}");
            if window.is_zero() {
                item += r#";qu="concurrent-requests""#;
            } else if window.subsec_nanos() == 0 {
                // The field has no way to say a fraction of a second.
                let _ = write!(item, ";w={}", window.as_secs());
            }
            item
        };
        let items = Vec::from_iter(
            (names.iter().zip(&limits))
                .filter(|(_, own)| own.is_advertised)
                .map(item),
        );
        Self {
            policy: (HeaderValue::try_from(items.join(", ")).ok()).filter(|_| !items.is_empty()),
            states: names.iter().map(|name| format!(", {name};r=")).collect(),
            names,
            limits,
        }
    }
}
