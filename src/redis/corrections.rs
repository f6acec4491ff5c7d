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
use tokio::task::JoinHandle;

use super::error::Error;
use super::keys::{UserBytes, UserKey};
use super::link::{CallResult, Link};
use super::local::LocalLimiter;
use super::policies::{OwnRules, Policies};
use super::rules::RedisRules;
use super::script::{Instruction, Item, ScriptAction};
use super::terms::Time;
use crate::limiter::{Plan, Reservation};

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
    /// would on the server. It is the only list of those keys, so its caps bound an outage's memory.
    pub(super) unwritten: LocalLimiter,
    backlog: Mutex<Backlog>,
    /// Whether anything is left to correct. It lets a request skip the lock when nothing is.
    is_open: AtomicBool,
}

#[derive(Default)]
struct Backlog {
    /// The keys that have refunds due, or corrections on their way. Both are few.
    entries: HashMap<UserBytes, KeyBacklog, ahash::RandomState>,
    /// The caller's time of the latest correction, if it had one.
    at: Option<u64>,
    task: Option<JoinHandle<()>>,
}

struct KeyBacklog {
    key: UserKey,
    refunds: Vec<(Arc<RedisRules>, Instruction)>,
    is_in_flight: bool,
}

impl Backlog {
    fn entry(&mut self, key: &UserKey) -> &mut KeyBacklog {
        (self.entries.entry(key.bytes.clone())).or_insert_with(|| KeyBacklog {
            key: key.clone(),
            refunds: Vec::new(),
            is_in_flight: false,
        })
    }
}

fn plan_of(rules: &RedisRules) -> Option<&Plan> {
    Some(&rules.in_process.as_ref()?.unwritten)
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
            backlog: Mutex::default(),
            is_open: AtomicBool::new(false),
        })
    }

    pub(super) fn update(&self, rules: &Arc<RedisRules>, time: Time) {
        let _backlog = self.backlog();
        self.unwritten.update(rules.counting_policy(), time);
        self.policies.default.store(Arc::clone(rules));
    }

    pub(super) fn set_override(&self, key: &UserKey, wanted: Option<OwnRules>, time: Time) {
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
        rules: &RedisRules,
        at: Option<u64>,
        cost: u32,
        keep: Option<&mut Option<Reservation>>,
    ) {
        let mut backlog = self.backlog();
        let time = Time::given_or_now(at);
        if cost != 0
            && !self
                .unwritten
                .spend(plan_of(rules), key, time, cost, keep)
                .would_deny()
        {
            self.open(&mut backlog, at);
        }
    }

    /// Notes an excess that the server has not recorded.
    pub(super) fn overdrawn(
        self: &Arc<Self>,
        key: &UserKey,
        rules: &RedisRules,
        at: Option<u64>,
        units: u32,
    ) {
        let mut backlog = self.backlog();
        self.unwritten
            .at(plan_of(rules), Time::given_or_now(at))
            .overdraw(key, units);
        self.open(&mut backlog, at);
    }

    /// Notes a charge that the server made for a request that was decided here.
    pub(super) fn overcharged(
        self: &Arc<Self>,
        key: &UserKey,
        at: Option<u64>,
        rules: Arc<RedisRules>,
        refund: Instruction,
    ) {
        let mut backlog = self.backlog();
        backlog.entry(key).refunds.push((rules, refund));
        self.open(&mut backlog, at);
    }

    /// Drops the corrections of a key that has been reset.
    pub(super) fn forget(&self, key: &UserKey) {
        let mut backlog = self.backlog();
        backlog.entries.remove(&key.bytes);
        self.unwritten.reset(key);
    }

    /// Sends a key's corrections, if it has any, so that they precede its next call.
    #[inline]
    pub(super) fn correct_first(self: &Arc<Self>, key: &UserKey) {
        if self.is_open.load(Relaxed) && !self.link.is_down(key.shard) {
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
        let backlog = &mut *self.backlog();
        let (rules, at) = (self.policies.rules(key), backlog.at);
        let (units, age) = self.unwritten_usage(key, at);
        if units == 0 && !backlog.entries.contains_key(&key.bytes) {
            self.unwritten.reset(key);
            return None;
        }
        let entry = backlog.entry(key);
        if mem::replace(&mut entry.is_in_flight, true) {
            return None;
        }
        let send = |action, rules: &Arc<RedisRules>, instruction| {
            let mut item = Item::new(key, action, at, Arc::clone(rules), instruction);
            item.introduction = self.link.introduction(&item);
            self.link.send_one(item)
        };
        let refunds: Vec<_> = (entry.refunds.drain(..))
            .map(|refund| (send(ScriptAction::Refund, &refund.0, refund.1), refund))
            .collect();
        let instruction = Instruction {
            amount: units.into(),
            age: if rules.counter().is_none() {
                age.as_millis() as u64
            } else {
                0
            },
            ..Instruction::default()
        };
        let write_back = (units != 0).then(|| send(ScriptAction::Charge, &rules, instruction));

        let key = key.clone();
        let corrections = Arc::clone(self);
        Some(async move {
            // A refund that may have run is not sent again, since a second refund would create quota. A
            // charge is sent again, since a second charge can only deny too much.
            let mut unsent = Vec::new();
            for (pending, refund) in refunds {
                unsent.extend(matches!(pending.await, CallResult::DidNotRun).then_some(refund));
            }
            let is_written = match write_back {
                Some(pending) => matches!(pending.await, CallResult::Ran(_)),
                None => true,
            };
            let all_ran = is_written && unsent.is_empty();
            corrections.settle(&key, if is_written { units } else { 0 }, unsent);
            all_ran
        })
    }

    /// Takes `written` units off a key, and keeps its entry if it has refunds left.
    fn settle(&self, key: &UserKey, written: u32, unsent: Vec<(Arc<RedisRules>, Instruction)>) {
        let Backlog { entries, at, .. } = &mut *self.backlog();
        let Some(entry) = entries.get_mut(&key.bytes) else {
            return;
        };
        if written != 0 {
            let left = (self.unwritten_usage(key, *at).0).saturating_sub(written);
            self.unwritten.reset(key);
            if left != 0 {
                self.unwritten
                    .at(None, Time::given_or_now(*at))
                    .overdraw(key, left);
            }
        }
        entry.is_in_flight = false;
        entry.refunds.extend(unsent);
        if entry.refunds.is_empty() {
            entries.remove(&key.bytes);
        }
    }

    /// The units that still count and, for a log, how long ago the newest was admitted.
    fn unwritten_usage(&self, key: &UserKey, at: Option<u64>) -> (u32, Duration) {
        let time = Time::given_or_now(at);
        let (units, standing) = (
            self.unwritten.at(None, time).used(key),
            self.unwritten.peek(None, key, time),
        );
        (
            units.try_into().unwrap_or(u32::MAX),
            standing.window().saturating_sub(standing.reset_after()),
        )
    }

    fn open(self: &Arc<Self>, backlog: &mut Backlog, at: Option<u64>) {
        backlog.at = at;
        self.is_open.store(true, Relaxed);
        self.keep_task_running(backlog);
    }

    /// The keys that have an entry. `None` if nothing is left to correct, which ends the task.
    fn with_entries(&self) -> Option<Vec<UserKey>> {
        let mut backlog = self.backlog();
        if backlog.entries.is_empty() && self.unwritten.0.is_empty() {
            *backlog = Backlog::default();
            self.is_open.store(false, Relaxed);
            return None;
        }
        Some(
            backlog
                .entries
                .values()
                .map(|entry| entry.key.clone())
                .collect(),
        )
    }

    /// Goes through all keys once, and says whether any was corrected. It stops if the server refuses.
    async fn correct_each(self: &Arc<Self>, with_entries: Vec<UserKey>) -> bool {
        let (mut listed, mut keys, mut has_corrected) =
            (self.unwritten.0.keys(), with_entries, false);
        loop {
            for keys in keys.chunks(KEYS_AT_ONCE) {
                let all_ran = join_all(keys.iter().filter_map(|key| self.correct(key))).await;
                has_corrected |= all_ran.contains(&true);
                // A single key may fail for its own value, which must not hold up the rest.
                if all_ran.len() >= KEYS_AT_ONCE / 8 && !all_ran.contains(&true) {
                    return false;
                }
            }
            tokio::task::yield_now().await;
            match listed.next().filter(|_| !self.link.is_all_down()) {
                Some(next) => {
                    keys = next
                        .iter()
                        .filter_map(|key| key.to_owned_key())
                        .map(UserKey::from)
                        .collect()
                }
                None => return has_corrected,
            }
        }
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
            .and_then(|corrections| Some((corrections.with_entries()?, corrections)))
        else {
            return;
        };
        // If nothing can be sent, wait longer before looking through it all again.
        pause = match corrections.link.is_all_down() || corrections.correct_each(keys).await {
            true => MIN_PAUSE,
            false => MAX_PAUSE.min(2 * pause),
        };
    }
}
