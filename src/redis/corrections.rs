//! Corrections that this process owes the server, for requests that the server did not decide in
//! time.
//!
//! A request that the server did not decide in time is decided here, and that decision stands. If
//! it was admitted, it is written back. If the server turns out to have charged it too, that is
//! refunded. So it counts once if it passed, and not at all if it did not.
//!
//! A key's corrections go ahead of its next call, and a task sends those of idle keys.

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use smallvec::smallvec;
use tokio::task::JoinHandle;

use super::error::Error;
use super::keys::UserKey;
use super::link::{CallResult, Link};
use super::local::LocalLimiter;
use super::policies::{Override, Policies};
use super::rules::{Rules, Time};
use super::script::{Action, Instruction, Item};
use crate::limiter::Reservation;

/// The task pauses this long, and twice as long each time that the server refuses.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The keys that the task corrects at once, which leaves the queue to requests.
const KEYS_AT_ONCE: usize = 256;

pub(super) struct Corrections {
    link: Arc<Link>,
    /// They change only under the backlog's lock, together with the policies of `unwritten`.
    policies: Arc<Policies>,
    /// Tracks the units that were admitted here and not yet written back. They expire here as they
    /// would on the server.
    pub(super) unwritten: LocalLimiter,
    backlog: Mutex<Backlog>,
    /// Whether the backlog has entries. It lets a request skip the lock when there are none.
    is_open: AtomicBool,
}

struct Backlog {
    entries: HashMap<Box<[u8]>, Entry, ahash::RandomState>,
    /// How many entries were left when those that had expired were last dropped.
    kept: usize,
    task: Option<JoinHandle<()>>,
}

struct Entry {
    key: UserKey,
    /// The caller's time, if the key's requests have had one.
    at: Option<u64>,
    refunds: Vec<(Arc<Rules>, Instruction)>,
    is_in_flight: bool,
}

impl Corrections {
    pub(super) fn new(
        link: Arc<Link>,
        policies: Arc<Policies>,
        max_keys: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            link,
            unwritten: LocalLimiter::new(policies.default.load().counting_policy(), max_keys)?,
            policies,
            backlog: Mutex::new(Backlog {
                entries: HashMap::default(),
                kept: 0,
                task: None,
            }),
            is_open: AtomicBool::new(false),
        })
    }

    pub(super) fn update(&self, rules: &Arc<Rules>, time: Time) {
        let _backlog = self.backlog();
        self.unwritten.update(rules.counting_policy(), time);
        self.policies.default.store(Arc::clone(rules));
    }

    pub(super) fn set_override(&self, key: &UserKey, wanted: Option<Override>, time: Time) {
        let _backlog = self.backlog();
        let policy = wanted
            .iter()
            .flatten()
            .next()
            .map(|rules| rules.counting_policy());
        self.unwritten.set_override(key, policy, time);
        self.policies.set(key, wanted);
    }

    /// Notes a request that was admitted here.
    pub(super) fn admitted(
        self: &Arc<Self>,
        key: &UserKey,
        at: Option<u64>,
        cost: u32,
        keep: Option<&mut Option<Reservation>>,
    ) {
        let mut backlog = self.backlog();
        let time = Time::given_or_now(at);
        if cost != 0 && !self.unwritten.spend(key, time, cost, keep).would_deny() {
            self.entry(&mut backlog, key, at);
        }
    }

    /// Notes an excess that the server has not recorded.
    pub(super) fn overdrawn(self: &Arc<Self>, key: &UserKey, at: Option<u64>, units: u32) {
        let mut backlog = self.backlog();
        self.unwritten.overdraw(key, Time::given_or_now(at), units);
        self.entry(&mut backlog, key, at);
    }

    /// Notes a charge that the server made for a request that was decided here.
    pub(super) fn overcharged(
        self: &Arc<Self>,
        key: &UserKey,
        at: Option<u64>,
        rules: Arc<Rules>,
        refund: Instruction,
    ) {
        (self.entry(&mut self.backlog(), key, at).refunds).push((rules, refund));
    }

    /// Drops the corrections of a key that has been reset.
    pub(super) fn forget(&self, key: &UserKey) {
        let mut backlog = self.backlog();
        backlog.entries.remove(&key.bytes[..]);
        self.unwritten.reset(key);
    }

    /// Sends a key's corrections, if it has any, so that they precede its next call.
    #[inline]
    pub(super) fn correct_first(self: &Arc<Self>, key: &UserKey) {
        if self.is_open.load(Relaxed) {
            self.keep_task_running(&mut self.backlog());
            if let Some(correction) = self.correct(key) {
                self.link.spawn(async { _ = correction.await });
            }
        }
    }

    /// Starts the task if it is not running. A task dies with its runtime, and the corrections that
    /// it had in flight must then be sent again.
    fn keep_task_running(self: &Arc<Self>, backlog: &mut Backlog) {
        if backlog.task.take_if(|task| task.is_finished()).is_some() {
            (backlog.entries.values_mut()).for_each(|entry| entry.is_in_flight = false);
        }
        if backlog.task.is_none() {
            backlog.task = self.link.spawn(correct_all(Arc::downgrade(self)));
        }
    }

    /// Sends a key's corrections now. The future notes what became of them, and says whether they
    /// all ran.
    fn correct(self: &Arc<Self>, key: &UserKey) -> Option<impl Future<Output = bool> + use<>> {
        if self.link.is_down(key.shard) {
            return None;
        }
        let Backlog { entries, .. } = &mut *self.backlog();
        let rules = &self.policies.rules(key);
        let entry = entries.get_mut(&key.bytes[..])?;
        if mem::replace(&mut entry.is_in_flight, true) {
            return None;
        }
        let (key, at) = (key.clone(), entry.at);
        let send = |rules: &Arc<Rules>, instruction| {
            let item = Item::new(&key, Arc::clone(rules), at, instruction);
            self.link.send(key.shard, smallvec![item])
        };
        let refunds: Vec<_> = (entry.refunds.drain(..))
            .map(|refund| (send(&refund.0, refund.1), refund))
            .collect();
        let (units, age) = self.unwritten_usage(&key, at);
        let instruction = Instruction {
            action: Action::Charge,
            amount: units.into(),
            charged_at: Some(age.as_millis() as u64).filter(|_| rules.counter().is_none()),
            ..Instruction::default()
        };
        let write_back = (units != 0).then(|| send(rules, instruction));

        let corrections = Arc::clone(self);
        Some(async move {
            // A refund that may have run is not sent again, since a second one would create quota.
            // A charge is, since a second one can only deny too much.
            let mut unsent = Vec::new();
            for (pending, refund) in refunds {
                unsent.extend(
                    matches!(pending.final_result().await, CallResult::DidNotRun).then_some(refund),
                );
            }
            let is_written = match write_back {
                Some(pending) => matches!(pending.final_result().await, CallResult::Ran(_)),
                None => true,
            };
            let all_ran = is_written && unsent.is_empty();
            corrections.settle(&key, if is_written { units } else { 0 }, unsent);
            all_ran
        })
    }

    /// Takes `written` units off a key, and keeps its entry if anything is left to correct.
    fn settle(&self, key: &UserKey, written: u32, unsent: Vec<(Arc<Rules>, Instruction)>) {
        let Backlog { entries, .. } = &mut *self.backlog();
        let Some(entry) = entries.get_mut(&key.bytes[..]) else {
            return;
        };
        let left = (self.unwritten_usage(key, entry.at).0).saturating_sub(written);
        if written != 0 {
            self.unwritten.reset(key);
            let _ = (self.unwritten).spend(key, Time::given_or_now(entry.at), left, None);
        }
        entry.is_in_flight = false;
        entry.refunds.extend(unsent);
        if left == 0 && entry.refunds.is_empty() {
            entries.remove(&key.bytes[..]);
        }
    }

    /// The units that still count and, for a log, how long ago the newest was admitted.
    fn unwritten_usage(&self, key: &UserKey, at: Option<u64>) -> (u32, Duration) {
        let policy = &self.policies.rules(key).policy;
        let standing = self.unwritten.peek(key, Time::given_or_now(at));
        let age = policy.window().saturating_sub(standing.reset_after());
        (policy.capacity().saturating_sub(standing.remaining()), age)
    }

    fn entry<'b>(
        self: &Arc<Self>,
        backlog: &'b mut Backlog,
        key: &UserKey,
        at: Option<u64>,
    ) -> &'b mut Entry {
        // Drop expired entries whenever the backlog has doubled, so that a long outage keeps only
        // what still counts.
        if backlog.entries.len() > 2 * backlog.kept + KEYS_AT_ONCE {
            backlog.entries.retain(|_, entry| {
                let (units, _) = self.unwritten_usage(&entry.key, entry.at);
                units != 0 || entry.is_in_flight || !entry.refunds.is_empty()
            });
            backlog.kept = backlog.entries.len();
        }
        self.is_open.store(true, Relaxed);
        self.keep_task_running(backlog);
        let entry = backlog
            .entries
            .entry(key.bytes[..].into())
            .or_insert_with(|| Entry {
                key: key.clone(),
                at,
                refunds: Vec::new(),
                is_in_flight: false,
            });
        entry.at = at;
        entry
    }

    /// The keys that can be corrected now. `None` if the backlog is empty, which ends the task.
    fn due(&self) -> Option<Vec<UserKey>> {
        let mut backlog = self.backlog();
        if backlog.entries.is_empty() {
            (backlog.entries, backlog.kept, backlog.task) = (HashMap::default(), 0, None);
            self.is_open.store(false, Relaxed);
            return None;
        }
        if self.link.is_all_down() {
            return Some(Vec::new());
        }
        let is_due = |entry: &&Entry| !entry.is_in_flight && !self.link.is_down(entry.key.shard);
        Some(
            backlog
                .entries
                .values()
                .filter(is_due)
                .map(|entry| entry.key.clone())
                .collect(),
        )
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends corrections until the backlog is empty or the limiter is gone.
async fn correct_all(corrections: Weak<Corrections>) {
    let mut pause = MIN_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let Some((keys, corrections)) = corrections
            .upgrade()
            .and_then(|corrections| Some((corrections.due()?, corrections)))
        else {
            return;
        };
        // If nothing in the backlog can be sent, wait longer before looking through it again.
        let mut is_stuck = keys.is_empty() && !corrections.link.is_all_down();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let all_ran = join_all(keys.iter().filter_map(|key| corrections.correct(key))).await;
            is_stuck = !all_ran.is_empty() && !all_ran.contains(&true);
            if is_stuck {
                break;
            }
        }
        pause = if is_stuck {
            MAX_PAUSE.min(2 * pause)
        } else {
            MIN_PAUSE
        };
    }
}
