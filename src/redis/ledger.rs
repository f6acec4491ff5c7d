//! What the server has wrong about this process's requests, until it has been told.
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
use super::link::{Fate, Link};
use super::local::Local;
use super::policies::{Override, Policies};
use super::rules::{Rules, Time};
use super::script::{Action, Item, Order};
use crate::limiter::Reservation;

/// The task pauses this long, and twice as long each time that the server refuses.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The keys that the task corrects at once, which leaves the queue to requests.
const KEYS_AT_ONCE: usize = 256;

pub(super) struct Ledger {
    link: Arc<Link>,
    /// They change under the book's lock, together with those of `unwritten`.
    policies: Arc<Policies>,
    /// What has been admitted and not written back, for as long as it counts.
    pub(super) unwritten: Local,
    book: Mutex<Book>,
    /// Whether the book has entries.
    is_open: AtomicBool,
}

struct Book {
    entries: HashMap<Box<[u8]>, Entry, ahash::RandomState>,
    /// How many entries were left when those that had expired were last dropped.
    kept: usize,
    task: Option<JoinHandle<()>>,
}

struct Entry {
    key: UserKey,
    /// The caller's time, if the key's requests have had one.
    at: Option<u64>,
    refunds: Vec<(Arc<Rules>, Order)>,
    is_on_its_way: bool,
}

impl Ledger {
    pub(super) fn new(
        link: Arc<Link>,
        policies: Arc<Policies>,
        max_keys: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            link,
            unwritten: Local::new(policies.default.load().counting_policy(), max_keys)?,
            policies,
            book: Mutex::new(Book {
                entries: HashMap::default(),
                kept: 0,
                task: None,
            }),
            is_open: AtomicBool::new(false),
        })
    }

    pub(super) fn update(&self, rules: &Arc<Rules>, time: Time) {
        let _book = self.book();
        self.unwritten.update(rules.counting_policy(), time);
        self.policies.default.store(Arc::clone(rules));
    }

    pub(super) fn set_override(&self, key: &UserKey, wanted: Option<Override>, time: Time) {
        let _book = self.book();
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
        let mut book = self.book();
        let time = Time::given_or_now(at);
        if cost != 0 && !self.unwritten.spend(key, time, cost, keep).would_deny() {
            self.entry(&mut book, key, at);
        }
    }

    /// Notes an excess that the server has not recorded.
    pub(super) fn overdrawn(self: &Arc<Self>, key: &UserKey, at: Option<u64>, units: u32) {
        let mut book = self.book();
        self.unwritten.overdraw(key, Time::given_or_now(at), units);
        self.entry(&mut book, key, at);
    }

    /// Notes a charge that the server made for a request that was decided here.
    pub(super) fn overcharged(
        self: &Arc<Self>,
        key: &UserKey,
        at: Option<u64>,
        rules: Arc<Rules>,
        refund: Order,
    ) {
        (self.entry(&mut self.book(), key, at).refunds).push((rules, refund));
    }

    /// Drops the corrections of a key that has been reset.
    pub(super) fn forget(&self, key: &UserKey) {
        let mut book = self.book();
        book.entries.remove(&key.bytes[..]);
        self.unwritten.reset(key);
    }

    /// Sends a key's corrections, if it has any, so that they precede its next call.
    #[inline]
    pub(super) fn correct_first(self: &Arc<Self>, key: &UserKey) {
        if self.is_open.load(Relaxed) {
            self.keep_task_running(&mut self.book());
            if let Some(correction) = self.correct(key) {
                self.link.spawn(async { _ = correction.await });
            }
        }
    }

    /// A task ends with its runtime, and so do the corrections that were on their way.
    fn keep_task_running(self: &Arc<Self>, book: &mut Book) {
        if book.task.take_if(|task| task.is_finished()).is_some() {
            (book.entries.values_mut()).for_each(|entry| entry.is_on_its_way = false);
        }
        if book.task.is_none() {
            book.task = self.link.spawn(correct_all(Arc::downgrade(self)));
        }
    }

    /// Sends a key's corrections now. The future notes what became of them, and says whether they
    /// all ran.
    fn correct(self: &Arc<Self>, key: &UserKey) -> Option<impl Future<Output = bool> + use<>> {
        if self.link.is_down(key.shard) {
            return None;
        }
        let Book { entries, .. } = &mut *self.book();
        let rules = &self.policies.rules(key);
        let entry = entries.get_mut(&key.bytes[..])?;
        if mem::replace(&mut entry.is_on_its_way, true) {
            return None;
        }
        let (key, at) = (key.clone(), entry.at);
        let send = |rules: &Arc<Rules>, order| {
            let item = Item::new(&key, Arc::clone(rules), at, order);
            self.link.send(key.shard, smallvec![item])
        };
        let refunds: Vec<_> = (entry.refunds.drain(..))
            .map(|refund| (send(&refund.0, refund.1), refund))
            .collect();
        let (units, age) = self.unwritten_usage(&key, at);
        let order = Order {
            action: Action::Charge,
            amount: units.into(),
            charged_at: Some(age.as_millis() as u64).filter(|_| rules.counter().is_none()),
            ..Order::default()
        };
        let write_back = (units != 0).then(|| send(rules, order));

        let ledger = Arc::clone(self);
        Some(async move {
            // Sent twice, a refund would create quota. A charge can only refuse too much.
            let mut unsent = Vec::new();
            for (pending, refund) in refunds {
                unsent.extend(matches!(pending.fate().await, Fate::DidNotRun).then_some(refund));
            }
            let is_written = match write_back {
                Some(pending) => matches!(pending.fate().await, Fate::Ran(_)),
                None => true,
            };
            let all_ran = is_written && unsent.is_empty();
            ledger.settle(&key, if is_written { units } else { 0 }, unsent);
            all_ran
        })
    }

    /// Takes `written` units off a key, and keeps its entry if anything is left to correct.
    fn settle(&self, key: &UserKey, written: u32, unsent: Vec<(Arc<Rules>, Order)>) {
        let Book { entries, .. } = &mut *self.book();
        let Some(entry) = entries.get_mut(&key.bytes[..]) else {
            return;
        };
        let left = (self.unwritten_usage(key, entry.at).0).saturating_sub(written);
        if written != 0 {
            self.unwritten.reset(key);
            let _ = (self.unwritten).spend(key, Time::given_or_now(entry.at), left, None);
        }
        entry.is_on_its_way = false;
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
        book: &'b mut Book,
        key: &UserKey,
        at: Option<u64>,
    ) -> &'b mut Entry {
        // Each time that the book has doubled, so that a long outage keeps only what still counts.
        if book.entries.len() > 2 * book.kept + KEYS_AT_ONCE {
            book.entries.retain(|_, entry| {
                let (units, _) = self.unwritten_usage(&entry.key, entry.at);
                units != 0 || entry.is_on_its_way || !entry.refunds.is_empty()
            });
            book.kept = book.entries.len();
        }
        self.is_open.store(true, Relaxed);
        self.keep_task_running(book);
        let entry = book
            .entries
            .entry(key.bytes[..].into())
            .or_insert_with(|| Entry {
                key: key.clone(),
                at,
                refunds: Vec::new(),
                is_on_its_way: false,
            });
        entry.at = at;
        entry
    }

    /// The keys that can be corrected now. `None` if the book is empty, which ends the task.
    fn due(&self) -> Option<Vec<UserKey>> {
        let mut book = self.book();
        if book.entries.is_empty() {
            (book.entries, book.kept, book.task) = (HashMap::default(), 0, None);
            self.is_open.store(false, Relaxed);
            return None;
        }
        if self.link.is_all_down() {
            return Some(Vec::new());
        }
        let is_due = |entry: &&Entry| !entry.is_on_its_way && !self.link.is_down(entry.key.shard);
        Some(
            book.entries
                .values()
                .filter(is_due)
                .map(|entry| entry.key.clone())
                .collect(),
        )
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs until the book is empty or the limiter is gone.
async fn correct_all(ledger: Weak<Ledger>) {
    let mut pause = MIN_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let Some((keys, ledger)) = ledger
            .upgrade()
            .and_then(|ledger| Some((ledger.due()?, ledger)))
        else {
            return;
        };
        // A look through the book that finds nothing due is not worth making often.
        let mut is_stuck = keys.is_empty() && !ledger.link.is_all_down();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let all_ran = join_all(keys.iter().filter_map(|key| ledger.correct(key))).await;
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
