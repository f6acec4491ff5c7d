//! What a request costs.

use super::head::RequestHead;
use super::method::{has_overriding_method, has_own_method};
use super::rule::Rule;
use crate::rules::routing::spelling::{for_each_reading, without_suffix};

impl Rule {
    #[inline(always)]
    pub(crate) fn cost_of(&self, request: &impl RequestHead) -> u32 {
        if self.description.costs.is_empty() {
            self.usual_cost(request)
        } else {
            self.listed_cost(request)
        }
    }

    #[inline(always)]
    fn usual_cost(&self, request: &impl RequestHead) -> u32 {
        (self.find_cost.as_ref().zip(request.parts()))
            .map_or(self.cost, |(find, parts)| find(parts))
    }

    /// A request that a server may read in several ways pays for the dearest.
    #[inline(never)]
    fn listed_cost(&self, request: &impl RequestHead) -> u32 {
        let first = |reading: &[u8], has_method: fn(&_, &_) -> bool| {
            let mut costs = self.description.costs.iter();
            costs
                .find(|(scope, ..)| has_method(scope, request) && scope.has_reading(reading))
                .map(|(_, cost, _)| *cost)
        };
        let (mut dearest, mut is_unlisted) = (0, false);
        for_each_reading(request.uri().path().as_bytes(), |reading| {
            is_unlisted |= first(reading, has_own_method).is_none();
            let mut note = |reading: &[u8]| {
                dearest = dearest.max(
                    first(reading, has_own_method)
                        .max(first(reading, has_overriding_method))
                        .unwrap_or(0),
                );
            };
            note(reading);
            without_suffix(request.method(), reading, note);
        });
        if is_unlisted {
            dearest.max(self.usual_cost(request))
        } else {
            dearest
        }
    }
}
