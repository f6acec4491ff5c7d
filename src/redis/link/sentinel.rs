//! What the Sentinels say about the primary.

use std::sync::{Mutex, PoisonError};

use super::url::Address;

/// One Sentinel's last answer.
#[derive(Clone, PartialEq)]
pub(super) struct SentinelView {
    pub(super) primary: Address,
    /// Grows with each failover. 0 if the Sentinel does not tell this user.
    pub(super) epoch: u64,
    /// It has begun a failover, and has promoted no replica yet.
    pub(super) is_changing: bool,
}

pub(super) enum Primaries {
    /// The primaries that the best-informed Sentinels name: one, unless they disagree or are silent.
    Named(Vec<Address>),
    Changing,
}

/// `None` for a Sentinel that has not answered its last question.
pub(super) struct Sentinels(pub(super) Mutex<Vec<Option<SentinelView>>>);

impl Sentinels {
    pub(super) fn new(count: usize) -> Self {
        Self(Mutex::new(vec![None; count]))
    }

    pub(super) fn primaries(&self) -> Primaries {
        let views = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = views.iter().flatten().map(|view| view.epoch).max();
        let best = views
            .iter()
            .flatten()
            .filter(|view| Some(view.epoch) == latest);
        match best.clone().any(|view| view.is_changing) {
            true => Primaries::Changing,
            false => Primaries::Named(best.map(|view| view.primary.clone()).collect()),
        }
    }
}
