//! Requests for keys that are not in the table: the first insert, and the search for room at the cap.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::eviction::{Action, Cutoff, steady_expiry};
use super::shard::Locked;
use crate::clock;
use crate::model::decision::Denial;
use crate::model::time::When;
use crate::store::Pinned;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Decided, Receipt};
use crate::store::state::timeline::Timeline;
use crate::store::state::usage::Usage;
use crate::store::tables::directory::Position;
use crate::store::tables::entry::Entry;
use crate::store::tables::key::{HashedKey, Width};
use crate::strategies::Demand;
use crate::sync::SHARDS;

/// How many segments one search for room may scan without finding an expired key. This bounds the
/// pause of a request. Each scan records the segment's earliest expiry, so the next search can skip
/// that segment.
const MAX_FRUITLESS_SCANS: usize = 3 * SHARDS;

/// The most keys that one request on the live clock evicts, when the store is far over its cap.
const MAX_EVICTIONS: usize = 64;

impl<'g> Pinned<'g> {
    /// Decides a request for a key that a lookup did not find, and inserts the key if the request
    /// is charged. Also returns the key's entry, if it has one afterwards.
    #[inline(always)]
    pub(crate) fn decide_absent<R: Receipt>(
        self,
        key: &HashedKey,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        when: When,
    ) -> (Decided<R>, Option<Entry<'g>>) {
        let budget = &self.store.budget;
        // Whether the last search for room found any. `None` before the first search.
        let (mut found_room, mut searches) = (None, 0);
        loop {
            let mut locked = self.lock(key.shard());
            // The clock is read under the lock. An earlier reading could be from before this key
            // was evicted, when its usage still counted.
            let now = clock::read(when);
            if let Some(entry) = self.find(key) {
                drop(locked);
                match self.decide_known(entry, plan, demand, now) {
                    Some(decided) => return (decided, Some(entry)),
                    None => continue,
                }
            }

            let (own_rules, first_rules) = (self.store.overrides.get(key), &mut None);
            let rules = match (
                own_rules.as_ref(),
                locked.segment(key.width, Position::of(key.hash)),
            ) {
                (Some(rules), _) => rules,
                (None, Some(segment)) => segment.rules().latest(self.guard),
                (None, None) => first_rules.insert(self.store.rules()) as &Arc<_>,
            };
            let mut usage = Usage::fresh(rules, Timeline::of(now));
            let decided = usage.decide::<R>(plan, demand, now);
            if demand.cost == 0 || decided.decision.would_deny() {
                return (decided, None);
            }

            let is_capped = own_rules.is_none() && !key.is_whole();
            if demand.spends {
                // A custom strategy may panic here, so this comes before the key is added to the
                // budget.
                let expires_at = steady_expiry(usage.expires_at(), rules, usage.timeline, now);
                if own_rules.is_some() {
                    budget.add_key();
                }
                if !is_capped || budget.try_add_key() {
                    // An exempt key gets a slot too, so that its later requests take no lock.
                    return (decided, Some(locked.insert(key, &usage, expires_at)));
                }
            } else if !is_capped || found_room == Some(true) || budget.has_room() {
                return (decided, None);
            }

            // A wrong timestamp could make every key look expired. So a request at a caller's time
            // evicts only one key, and tries again only if another request took that room.
            let has_tried_enough = match when {
                When::Live => searches >= MAX_EVICTIONS,
                When::At(_) => searches != 0,
            };
            if found_room == Some(false) || (has_tried_enough && budget.is_overdrawn()) {
                locked.state.refusals += u64::from(demand.spends);
                let decision = if budget.allows_untracked() {
                    decided.decision.degraded()
                } else {
                    rules.info.refusal(Denial::KeyCapReached)
                };
                return (decision.into(), None);
            }
            // Even if this finds no room, another thread may add the key meanwhile.
            drop(locked);
            let action = if demand.spends {
                Action::Evict
            } else {
                Action::Count
            };
            found_room = Some(self.find_room(key.shard(), Cutoff::expired(now), action));
            searches += 1;
        }
    }

    /// Looks for one expired key, starting in the shard `first`.
    #[cold]
    #[inline(never)]
    fn find_room(self, first: usize, cutoff: Cutoff, action: Action) -> bool {
        let mut scans_left = MAX_FRUITLESS_SCANS;
        (first..first + SHARDS)
            .map(|shard| shard % SHARDS)
            .filter(|&shard| cutoff.reaches(self.store.shards.0[shard].earliest_expiry()))
            .any(|shard| self.lock(shard).find_room(cutoff, action, &mut scans_left))
    }
}

impl Locked<'_> {
    fn find_room(&mut self, cutoff: Cutoff, action: Action, scans_left: &mut usize) -> bool {
        let mut earliest_in_shard = u64::MAX;
        for width in Width::ALL {
            let mut next = Some(Position::default());
            while let Some(position) = next
                && let Some(segment) = self.segment(width, position)
            {
                next = position.after(segment.depth());
                let earliest_expiry = &segment.counts().earliest_expiry;
                let is_outdated = segment.rules().is_outdated();
                if is_outdated || cutoff.reaches(earliest_expiry.load(Relaxed)) {
                    if *scans_left == 0 {
                        return false;
                    }
                    if (self.scan(segment, cutoff, action, |seen| seen.expired != 0)).expired != 0 {
                        return true;
                    }
                    *scans_left -= 1;
                }
                earliest_in_shard = earliest_in_shard.min(earliest_expiry.load(Relaxed));
                if is_outdated {
                    // Convert the segment to the new policy, or every later search would scan it
                    // again.
                    self.compact(width, position);
                }
            }
        }
        self.set_earliest_expiry(earliest_in_shard);
        false
    }
}
