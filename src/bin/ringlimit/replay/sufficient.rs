//! The smallest limit under which one user is never denied.

use ringlimit::StrategyKind;

use super::limits::Window;
use crate::traffic::History;

/// No limit is enough: more was spent at one instant than the bucket holds.
pub const UNREACHABLE: u64 = u64::MAX;

pub struct Question<'a> {
    pub history: History<'a>,
    pub window: &'a Window,
}

/// Units spent over a stretch of time.
#[derive(Clone, Copy, Default)]
struct Stretch {
    units: u128,
    millis: u128,
}

impl Question<'_> {
    pub fn smallest_limit(&self, strategy: &StrategyKind, burst: Option<u32>) -> u64 {
        match strategy {
            StrategyKind::FixedWindow => self.fullest_block(),
            StrategyKind::TokenBucket => self.smallest_refill(burst),
            _ => self.fullest_window(),
        }
    }

    fn fullest_window(&self) -> u64 {
        let (mut oldest, mut units, mut most) = (0, 0, 0);
        for request in self.history.iter() {
            units += u64::from(request.cost);
            while self.history.get(oldest).millis + self.window.millis <= request.millis {
                units -= u64::from(self.history.get(oldest).cost);
                oldest += 1;
            }
            most = most.max(units);
        }
        most
    }

    fn fullest_block(&self) -> u64 {
        let (mut block_end, mut units, mut most) = (0, 0, 0);
        for request in self.history.iter() {
            if request.millis >= block_end {
                (block_end, units) = (self.window.end_after(request.millis), 0);
            }
            units += u64::from(request.cost);
            most = most.max(units);
        }
        most
    }

    /// A bucket denies nothing if no stretch spends more than its size plus what refills
    /// meanwhile. Each round raises the limit to just cover the worst stretch under the last
    /// one. This is Newton's method, and takes a handful of rounds.
    fn smallest_refill(&self, burst: Option<u32>) -> u64 {
        let window = u128::from(self.window.millis);
        // A limit of 0 denies everything, whatever the burst.
        let mut limit = u64::from(self.history.iter().any(|request| request.cost != 0));
        loop {
            let Stretch { units, millis } = self.deepest_stretch(limit);
            let needed = match burst.map(u128::from) {
                None => (units * window).div_ceil(window + millis),
                Some(burst) if units <= burst => 0,
                Some(_) if millis == 0 => return UNREACHABLE,
                Some(burst) => ((units - burst) * window).div_ceil(millis),
            };
            match u64::try_from(needed) {
                Ok(needed) if needed <= limit => return limit,
                Ok(needed) => limit = needed,
                Err(_) => return UNREACHABLE,
            }
        }
    }

    /// The stretch that leaves a bucket deepest in debt, if it refills `limit` per window.
    fn deepest_stretch(&self, limit: u64) -> Stretch {
        // In tokens times the window, so that nothing is rounded.
        let debt = |stretch: Stretch| {
            (stretch.units * u128::from(self.window.millis))
                .saturating_sub(stretch.millis * u128::from(limit))
        };
        let (mut start, mut current, mut deepest) = (0, Stretch::default(), Stretch::default());
        for request in self.history.iter() {
            current.millis = (request.millis - start).into();
            if debt(current) == 0 {
                (start, current) = (request.millis, Stretch::default());
            }
            current.units += u128::from(request.cost);
            if debt(current) > debt(deepest) {
                deepest = current;
            }
        }
        deepest
    }
}
