//! Which keys have expired, and evicting them from a segment.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::shard::Locked;
use crate::model::time::Now;
use crate::store::state::rules::{Algorithm, Rules};
use crate::store::state::timeline::{NEAR_MILLIS, Timeline};
use crate::store::tables::entry::{Entry, View};
use crate::store::tables::segment::Segment;
use crate::store::words::refunds::Refunds;
use crate::strategies::counter::Counter;
use crate::sync::Guard;

/// An expired key stays this long, so that a key in occasional use is not inserted again at each request.
const IDLE_MILLIS: u64 = 1_000;

/// Which keys may be evicted: those that had expired by a certain time. There is one such time for
/// each timeline.
#[derive(Clone, Copy)]
pub(crate) struct Cutoff {
    now: Now,
    live: u64,
    near: u64,
    far: u64,
}

impl Cutoff {
    /// Only the keys whose usage a change of policy has ended.
    pub(crate) const ENDED: Self = Self::expired(Now::at(0));

    /// The keys that have been idle for a while. On the live clock, that includes no key on the far
    /// timeline. It includes one on the near timeline only once every time that still counts as
    /// near is past its expiry.
    pub(crate) fn idle(now: Now) -> Self {
        let before = |millis| now.steady.millis.saturating_sub(millis);
        let live = before(IDLE_MILLIS);
        let (near, far) = match now.is_live {
            true => (before(2 * NEAR_MILLIS), 0),
            false => (live, live),
        };
        Self {
            now,
            live,
            near,
            far,
        }
    }

    /// All keys that have expired.
    pub(crate) const fn expired(now: Now) -> Self {
        let millis = now.steady.millis;
        Self {
            now,
            live: millis,
            near: millis,
            far: millis,
        }
    }

    /// Whether a scan could find a key to evict, given that none expires before `earliest_expiry`.
    #[inline]
    pub(crate) fn reaches(self, earliest_expiry: u64) -> bool {
        earliest_expiry <= self.live
    }

    #[inline]
    fn takes(self, timeline: Timeline, expires_at: u64) -> bool {
        expires_at
            <= match timeline {
                Timeline::Live => self.live,
                Timeline::Near => self.near,
                Timeline::Far => self.far,
            }
    }
}

/// Converts a key's expiry from the clock that the key follows to the steady clock.
#[inline(always)]
pub(crate) fn steady_expiry(expires_at: u64, rules: &Rules, timeline: Timeline, now: Now) -> u64 {
    let own_time = match (&rules.algorithm, timeline) {
        (Algorithm::FixedWindow(window), Timeline::Live) => window.time(now).millis,
        (Algorithm::Calendar(window), Timeline::Live) => window.time(now).millis,
        (_, Timeline::Live) => return expires_at,
        _ => now.wall_millis,
    };
    // An expiry of 0 lets every cutoff evict the key, so only a key with no usage may get it.
    let shifted = (expires_at.saturating_add(now.steady.millis)).saturating_sub(own_time);
    shifted.max(expires_at.min(1))
}

/// What a scan does with an expired key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Evict,
    Count,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Scanned {
    pub(crate) examined: usize,
    pub(crate) expired: usize,
    pub(crate) freed_bytes: usize,
}

impl<'g> Locked<'g> {
    /// Evicts every key of a segment that may go, and says how many there were.
    pub(crate) fn evict_all(&mut self, segment: Segment<'g>, cutoff: Cutoff) -> usize {
        (self.scan(segment, cutoff, Action::Evict, |_| false)).expired
    }

    /// Examines keys, starting where the last scan stopped, until `is_enough` is true or all have
    /// been seen.
    #[inline]
    pub(crate) fn scan(
        &mut self,
        segment: Segment<'g>,
        cutoff: Cutoff,
        action: Action,
        is_enough: impl Fn(Scanned) -> bool,
    ) -> Scanned {
        let counts = segment.counts();
        let (mut scanned, mut earliest) = (Scanned::default(), Some(u64::MAX));
        for (index, entry) in Entry::all(segment, counts.cursor.load(Relaxed) as usize) {
            if entry.tag.is_whole() {
                continue;
            }
            scanned.examined += 1;
            match self.examine(entry, cutoff, action) {
                Examined::Evicted { bytes } => {
                    scanned.expired += 1;
                    scanned.freed_bytes += bytes;
                }
                Examined::Kept { expires_at, may_go } => {
                    scanned.expired += usize::from(may_go);
                    earliest = earliest.min(Some(expires_at));
                }
            }
            if is_enough(scanned) {
                counts
                    .cursor
                    .store((index % segment.slots()) as u32, Relaxed);
                earliest = None;
                break;
            }
        }
        if action == Action::Evict && scanned.expired != 0 {
            self.pinned
                .store
                .budget
                .remove_keys(scanned.expired, scanned.freed_bytes);
            self.state.evictions += scanned.expired as u64;
        }
        if let Some(earliest) = earliest {
            counts.earliest_expiry.store(earliest, Relaxed);
        }
        scanned
    }

    #[inline(always)]
    fn examine(&mut self, entry: Entry<'g>, cutoff: Cutoff, action: Action) -> Examined {
        let mut sealed = None;
        loop {
            // No other thread moves or removes a key while this one holds the lock.
            let view = entry.load();
            let (timeline, expires_at) = view.expiry(cutoff.now, self.pinned.guard);
            let may_go = cutoff.takes(timeline, expires_at);
            if !may_go || action == Action::Count {
                return Examined::Kept { expires_at, may_go };
            }
            // A request may be admitted just before the seal. So after sealing, the loop checks the
            // expiry again before it removes the key.
            if view.state.len() != 0 && sealed.replace(view.state) != Some(view.state) {
                view.seal();
            } else if let Some(bytes) = self.remove(view) {
                return Examined::Evicted { bytes };
            }
        }
    }
}

enum Examined {
    Evicted { bytes: usize },
    Kept { expires_at: u64, may_go: bool },
}

impl<'g> View<'g> {
    /// The key's timeline, and when it expires on the steady clock. That is 0 if a change of policy
    /// has ended its usage.
    #[inline(always)]
    fn expiry(self, now: Now, guard: &'g Guard) -> (Timeline, u64) {
        let (rules, mut timeline) = (self.rules(), self.timeline());
        let latest = rules.latest(guard);
        if latest.epoch != rules.epoch {
            return (timeline, 0);
        }
        let mut by_copy = || {
            let mut usage = self.read();
            usage.catch_up(latest, guard);
            timeline = usage.timeline;
            usage.expires_at()
        };
        let node = self.node();
        let refunds = node.and_then(|node| node.header().refunds.as_deref());
        let expires_at = match (&rules.algorithm, node) {
            // The newest entry is enough, so the ring is not copied.
            (Algorithm::SlidingLog(log), _)
                if !rules.is_outdated()
                    && !refunds.is_some_and(Refunds::may_empty_an_entry)
                    && let Some(ring) = self.ring() =>
            {
                let log = log.padded_if(node.is_some_and(|node| node.is_rounded));
                ring.expires_at(&log).max(self.lockout().ends_at)
            }
            // If the strategy panics, only this key's own requests should fail. The key is then
            // taken to expire one window after its last request.
            (Algorithm::Custom(_), Some(node)) => catch_unwind(AssertUnwindSafe(by_copy))
                .unwrap_or_else(|_| node.floor + rules.window_millis()),
            _ => by_copy(),
        };
        (timeline, steady_expiry(expires_at, latest, timeline, now))
    }
}
