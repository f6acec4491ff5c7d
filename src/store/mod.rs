//! The shard store: each key's state, shared between threads.
//!
//! From the bottom up:
//!
//! | Files | Job |
//! |---|---|
//! | `frame`, `word`, `ring` | State words, and deciding on them in place |
//! | `rules`, `usage`, `image`, `receipt` | A state as a plain value, and what changes it |
//! | `cell`, `rewrite` | Where a state lives, and how it is replaced |
//! | `probe`, `shard`, `expiry`, `horizon` | Finding, adding and evicting keys |
//! | `admission`, `upkeep`, `joint` | Operations on new keys, on all keys and on several stores |

mod admission;
mod cell;
mod expiry;
mod frame;
mod horizon;
mod image;
pub(crate) mod joint;
pub(crate) mod probe;
pub(crate) mod receipt;
mod rewrite;
mod ring;
pub(crate) mod rules;
mod shard;
pub(crate) mod upkeep;
mod usage;
mod word;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

pub use self::admission::WhenFull;
use self::cell::RulesGuess;
use self::horizon::LeapJudge;
use self::probe::{KeyHasher, Probe, StoredKey};
use self::receipt::{Answer, Receipt, Ticket};
use self::rules::{Rules, route};
pub(crate) use self::shard::Keys;
use self::shard::{Locked, Shard};
use crate::model::error::Error;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::strategies::Demand;
use crate::sync::{ArcSwap, AtomicBool, AtomicUsize, Held, Mutex, SHARDS, Table};

/// A key's cell, if the key was present when it was looked up.
pub(crate) type Found<'g> = Option<Held<'g, cell::Cell>>;

pub(crate) struct Store {
    pub(crate) hasher: KeyHasher,
    shards: [Shard; SHARDS],
    /// The end of the chain of rules, or close to it.
    rules: ArcSwap<Rules>,
    /// See [`Rules::routes`].
    routes: AtomicUsize,
    /// The address of the latest rules. See [`RulesGuess`].
    guess: AtomicUsize,
    population: CachePadded<AtomicUsize>,
    max_keys: AtomicUsize,
    /// Whether [`WhenFull::AllowUntracked`] is chosen.
    allows_untracked: AtomicBool,
    leaps: LeapJudge,
    /// Serialises changes of policy and of overrides. No request takes it.
    changing: Mutex<()>,
    /// The keys in the ledgers' overrides, for readers that take no lock.
    overridden: Table<StoredKey, ()>,
    /// Whether a key has come in on the live clock, so that the time line is Unix time.
    is_live: AtomicBool,
}

impl Store {
    pub(crate) fn new(policy: Policy, max_keys: usize, when_full: WhenFull) -> Self {
        let rules = Arc::new(Rules::new(Some(policy)));
        Self {
            hasher: KeyHasher::new(),
            shards: std::array::from_fn(|_| Shard::new(Arc::clone(&rules))),
            guess: AtomicUsize::new(Arc::as_ptr(&rules).addr()),
            routes: AtomicUsize::new(rules.routes()),
            rules: ArcSwap::new(rules),
            population: CachePadded::new(AtomicUsize::new(0)),
            max_keys: AtomicUsize::new(max_keys),
            allows_untracked: AtomicBool::new(when_full == WhenFull::AllowUntracked),
            leaps: LeapJudge::new(),
            changing: Mutex::new(()),
            overridden: Table::new(),
            is_live: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn decide<R: Receipt>(
        &self,
        probe: &Probe<'_>,
        demand: Demand,
        when: When,
    ) -> Answer<R> {
        let keys = self.pin(Self::shard_of(probe));
        self.decide_fully(&keys, probe, &mut keys.cell(probe), demand, when)
    }

    /// Decides after a lookup in the key's own shard, and leaves the cell it used in `found`.
    ///
    /// The answer goes to `then`, which lets the common case keep it in registers.
    #[inline(always)]
    pub(crate) fn decide_found<'g, R: Receipt, T>(
        &self,
        (keys, probe, found): (&'g Keys<'_>, &Probe<'_>, &mut Found<'g>),
        demand: Demand,
        when: When,
        then: impl FnOnce(Answer<R>) -> T,
    ) -> T {
        if let Some(cell) = *found
            && let Some(answer) =
                cell.decide_quickly::<{ route::ANY }, R>(self.guess(), demand, when)
        {
            return then(answer);
        }
        std::hint::cold_path();
        then(self.decide_fully(keys, probe, found, demand, when))
    }

    #[inline(never)]
    fn decide_fully<'g, R: Receipt>(
        &self,
        keys: &'g Keys<'_>,
        probe: &Probe<'_>,
        found: &mut Found<'g>,
        demand: Demand,
        when: When,
    ) -> Answer<R> {
        if let Some(answer) = found.and_then(|cell| cell.decide(demand, when)) {
            return answer;
        }
        let (answer, cell) = self.decide_absent(keys, *probe, demand, when);
        *found = cell;
        answer
    }

    #[inline(always)]
    pub(crate) fn shard_of(probe: &Probe<'_>) -> usize {
        probe.part(SHARDS)
    }

    #[inline(always)]
    pub(crate) fn pin(&self, shard: usize) -> Keys<'_> {
        self.shards[shard].table.pin()
    }

    pub(crate) fn refund(
        &self,
        probe: &Probe<'_>,
        ticket: &Ticket,
        units: u32,
        when: When,
    ) -> Result<u32, Error> {
        let keys = self.pin(Self::shard_of(probe));
        let refund = keys
            .cell(probe)
            .and_then(|cell| cell.refund(ticket, units, when));
        refund.unwrap_or(Ok(0))
    }

    /// Forgets a key's usage. False if it had none.
    pub(crate) fn reset(&self, probe: &Probe<'_>) -> bool {
        let shard = Self::shard_of(probe);
        let keys = self.pin(shard);
        self.lock(shard).discard(&keys, probe)
    }

    /// The rules for keys with no override.
    pub(crate) fn rules(&self) -> Arc<Rules> {
        Arc::clone(self.rules.load().latest())
    }

    pub(crate) fn policy(&self) -> Policy {
        (self.rules().policy.clone()).expect("only an override is an exemption")
    }

    pub(crate) fn len(&self) -> usize {
        self.population.load(Relaxed)
    }

    /// How many keys have been evicted, and how many requests have met the key cap.
    pub(crate) fn evictions_and_refusals(&self) -> (u64, u64) {
        (0..SHARDS).fold((0, 0), |(evictions, refusals), shard| {
            let ledger = &self.lock(shard).ledger;
            (evictions + ledger.evictions, refusals + ledger.refusals)
        })
    }

    /// Which [`route`] most requests take. Only a hint: each key checks it.
    #[inline(always)]
    pub(crate) fn route(&self, when: When) -> u8 {
        let routes = self.routes.load(Relaxed).to_le_bytes();
        routes[usize::from(matches!(when, When::At(_)))]
    }

    #[inline(always)]
    pub(crate) fn guess(&self) -> RulesGuess {
        RulesGuess(self.guess.load(Relaxed))
    }

    #[inline]
    fn lock(&self, shard: usize) -> Locked<'_> {
        self.shards[shard].lock(&self.population)
    }
}
