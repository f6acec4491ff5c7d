//! The closures that code gives a gate or one of its limits.

use std::collections::HashMap;
use std::sync::Arc;

use http::request::Parts;
use smallvec::SmallVec;

use crate::backend::Engine;
use crate::{Key, OwnedKey};

type FromRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

pub(crate) type FindKey = FromRequest<Option<OwnedKey>>;
pub(crate) type FindCost = FromRequest<u32>;
pub(crate) type ChooseLimiters = FromRequest<SmallVec<[Engine; 2]>>;
pub(crate) type ChooseTier = Arc<dyn Fn(&Parts) -> Option<&str> + Send + Sync>;
pub(crate) type FindTrueCost = Arc<dyn Fn(&http::response::Parts) -> Option<u32> + Send + Sync>;

/// A limit's own key and cost have the empty name.
#[derive(Clone, Default)]
pub(crate) struct Closures {
    pub(crate) keys: HashMap<String, FindKey>,
    pub(crate) costs: HashMap<String, FindCost>,
    pub(crate) tier: Option<ChooseTier>,
    pub(crate) limiters: Option<ChooseLimiters>,
    pub(crate) true_cost: Option<FindTrueCost>,
}

impl Closures {
    pub(crate) fn add_key<K: Key>(
        &mut self,
        name: &str,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) {
        self.keys.insert(
            name.to_owned(),
            Arc::new(move |request| key(request).map(OwnedKey::new)),
        );
    }

    /// A limit's closures, with the gate's filling any gaps.
    pub(crate) fn over(mut self, of_gate: &Self) -> Self {
        self.keys = of_gate.keys.clone().into_iter().chain(self.keys).collect();
        self.costs = of_gate
            .costs
            .clone()
            .into_iter()
            .chain(self.costs)
            .collect();
        self.tier = self.tier.or_else(|| of_gate.tier.clone());
        self
    }

    /// Whether any of them takes a request.
    pub(crate) fn has_any(&self) -> bool {
        !self.keys.is_empty() || !self.costs.is_empty() || self.tier.is_some()
    }
}
