//! *Upkeep* evicts idle keys and compacts tables without a background thread. Now and then a
//! request takes a *turn*, in which it does a step of that work on one segment.
//!
//! Nothing here waits for a lock: if a shard is busy, its turn is skipped.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::clock;
use crate::store::Pinned;
use crate::store::shards::eviction::{Action, Cutoff, Scanned};
use crate::store::shards::rebuild::Compacted;
use crate::store::shards::shard::Locked;
use crate::store::tables::directory::Position;
use crate::store::tables::entry::Entry;
use crate::store::tables::key::{HashedKey, Width};
use crate::store::tables::segment::Segment;
use crate::strategies::sliding_log::{MILLI, ticks};
use crate::sync::SHARDS;

/// A turn comes every few milliseconds while there is work, and ever less often when there is none.
const MAX_INTERVAL_MILLIS: u64 = 256;

/// After a turn with work, the next waits this many times as long as it took. Evicting logs with
/// no such pause made requests twice as slow meanwhile.
const PAUSE_FACTOR: u64 = 24;

/// The keys that a turn examines to see whether a segment is mostly idle.
const SAMPLE: usize = 32;

/// The most keys that a turn evicts, which bounds its pause. Memory on the heap takes longer to reach
/// and to free, so every `BYTES_PER_KEY` bytes of it count as one more key.
const KEYS_PER_TURN: usize = 512;
const BYTES_PER_KEY: usize = 24;

/// A segment is rebuilt once its temporary nodes have been used `keys / KEYS_PER_TEMPORARY_USE` times,
/// plus `MIN_TEMPORARY_USES`. By then they have cost about as much as the rebuild will.
const KEYS_PER_TEMPORARY_USE: usize = 8;
const MIN_TEMPORARY_USES: usize = 4;

/// When the next turn is due. These fields publish no other memory, and a lost write only shifts a
/// turn.
pub(crate) struct Schedule {
    due_millis: AtomicU64,
    interval_millis: AtomicU64,
    turns: AtomicU64,
}

impl Schedule {
    pub(crate) fn new() -> Self {
        Self {
            due_millis: AtomicU64::new(clock::now().steady.millis + 1),
            interval_millis: AtomicU64::new(1),
            turns: AtomicU64::new(0),
        }
    }
}

impl<'g> Pinned<'g> {
    /// Whether a turn was due when this thread last read the clock.
    #[inline(always)]
    pub(crate) fn is_upkeep_due(self) -> bool {
        clock::last_read_millis() >= self.store.schedule.due_millis.load(Relaxed)
    }

    /// Takes the turn that is due, unless another thread has.
    #[cold]
    #[inline(never)]
    pub(crate) fn take_turn(self) {
        let (schedule, now) = (&self.store.schedule, clock::now());
        let interval = (2 * schedule.interval_millis.load(Relaxed)).clamp(1, MAX_INTERVAL_MILLIS);
        let claim = |due| (now.steady.millis >= due).then_some(now.steady.millis + interval);
        if schedule
            .due_millis
            .fetch_update(Relaxed, Relaxed, claim)
            .is_err()
        {
            return;
        }
        let locked = self.next_shard().and_then(|shard| self.try_lock(shard));
        let is_busy = locked.is_some_and(|mut locked| locked.maintain_next(Cutoff::idle(now)));
        if is_busy {
            let took = ticks(clock::now().steady).saturating_sub(ticks(now.steady));
            let rest = (took * PAUSE_FACTOR / MILLI).clamp(1, MAX_INTERVAL_MILLIS);
            schedule.due_millis.store(now.steady.millis + rest, Relaxed);
        }
        (schedule.interval_millis).store(if is_busy { 1 } else { interval }, Relaxed);
        self.guard.flush_on_leaving();
    }

    /// Brings the next segment under the newest rules, and says how many keys it has.
    pub(crate) fn convert_next(self) -> usize {
        let Some(mut locked) = self.next_shard().map(|shard| self.lock(shard)) else {
            return 0;
        };
        locked.next_segment().map_or(0, |(segment, position)| {
            locked.compact(segment.width(), position);
            segment.keys()
        })
    }

    /// The shard whose turn it is, of those that have keys.
    fn next_shard(self) -> Option<usize> {
        let is_used = |&shard: &usize| {
            let mut tables = self.store.tables.iter().map(|tables| &tables[shard]);
            tables.any(|table| table.segment(Position::default(), self.guard).is_some())
        };
        let next_shard = |_| self.store.schedule.turns.fetch_add(1, Relaxed) as usize % SHARDS;
        (0..SHARDS).map(next_shard).find(is_used)
    }

    /// Counts a request that used a temporary node, and rebuilds its segment if that now pays.
    #[inline]
    pub(crate) fn count_temporary_use(self, key: &HashedKey, entry: Entry<'g>) {
        let Some(view) = entry
            .view()
            .filter(|view| view.node().is_some_and(|node| node.is_temporary))
        else {
            return;
        };
        let segment = view.entry.segment;
        let temporary_uses = segment.counts().temporary_uses.fetch_add(1, Relaxed) as usize;
        if temporary_uses >= segment.keys() / KEYS_PER_TEMPORARY_USE + MIN_TEMPORARY_USES
            && let Some(mut locked) = self.try_lock(key.shard())
        {
            locked.compact(key.width, Position::of(key.hash));
        }
    }
}

impl<'g> Locked<'g> {
    /// Takes one step of the next segment's upkeep: it evicts some keys, or rebuilds once. False if
    /// there was nothing to do.
    fn maintain_next(&mut self, cutoff: Cutoff) -> bool {
        let turn = self.state.turn;
        let Some((segment, position)) = self.next_segment() else {
            return false;
        };
        let is_mostly_idle = |seen: Scanned| 2 * seen.expired > seen.examined;
        let scanned = self.scan(segment, cutoff, Action::Evict, |seen| {
            let work = seen.examined + seen.freed_bytes / BYTES_PER_KEY;
            seen.examined >= SAMPLE && (!is_mostly_idle(seen) || work >= KEYS_PER_TURN)
        });
        let has_evicted = is_mostly_idle(scanned) && scanned.examined >= SAMPLE;
        let compacted = (!has_evicted).then(|| self.compact_once(segment.width(), position));
        if matches!(compacted, None | Some(Compacted::Merged)) {
            // This segment gets the shard's next turn too.
            self.state.turn = turn;
        }
        // A segment that has been emptied waits for its neighbours, so there is more to do.
        compacted != Some(Compacted::Nothing) || (segment.depth() != 0 && segment.keys() < SAMPLE)
    }

    /// The segment whose turn it is.
    fn next_segment(&mut self) -> Option<(Segment<'g>, Position)> {
        Width::ALL.iter().find_map(|_| {
            let (index, position) = self.state.turn;
            let segment = self.segment(Width::ALL[usize::from(index)], position);
            self.state.turn = match segment.and_then(|segment| position.after(segment.depth())) {
                Some(next) => (index, next),
                None => ((index + 1) % Width::ALL.len() as u8, Position::default()),
            };
            Some((segment?, position))
        })
    }
}
