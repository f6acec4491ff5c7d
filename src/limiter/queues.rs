//! A queue of waiters for each key, in order of arrival. Only the first in a queue is ever woken.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use once_cell::race::OnceBox;

use crate::store::tables::key::HashedKey;

/// The most waiters on one key.
const MAX_WAITERS: usize = 65_536;

/// The queues are allocated by the first wait that has to sleep.
#[derive(Default)]
pub(crate) struct Queues(OnceBox<QueueTable>);

#[derive(Default)]
struct QueueTable {
    /// While this is 0, nobody takes the lock.
    waiters: AtomicUsize,
    by_key: Mutex<ByKey>,
}

/// No queue is empty.
type ByKey = HashMap<HashedKey, BTreeMap<u64, Waker>, ahash::RandomState>;

/// A waiter's place in a queue, which it leaves when this is dropped.
pub(crate) struct QueuePlace<'a> {
    queues: &'a QueueTable,
    key: HashedKey,
    number: u64,
}

impl Queues {
    pub(crate) fn has_waiter(&self, key: impl FnOnce() -> HashedKey) -> bool {
        (self.occupied()).is_some_and(|queues| queues.lock().contains_key(&key()))
    }

    /// `None` if the key's queue is full.
    pub(crate) fn join(&self, key: HashedKey) -> Option<QueuePlace<'_>> {
        let queues = self.0.get_or_init(Box::default);
        let mut by_key = queues.lock();
        let queue = by_key.entry(key).or_default();
        if queue.len() >= MAX_WAITERS {
            return None;
        }
        let number = queue.last_key_value().map_or(0, |(last, _)| last + 1);
        queue.insert(number, Waker::noop().clone());
        queues.waiters.fetch_add(1, Relaxed);
        // This pairs with the fence in `after_change`. If quota is freed at the same moment, either
        // this waiter sees the quota, or the thread that freed it sees the waiter and wakes it.
        fence(SeqCst);
        Some(QueuePlace {
            queues,
            key,
            number,
        })
    }

    /// Wakes a key's first waiter. Call it after any change that may have given that key quota.
    #[inline]
    pub(crate) fn wake(&self, key: &HashedKey) {
        let first = self
            .after_change()
            .and_then(|queues| first_of(queues.lock().get(key)?));
        first.into_iter().for_each(Waker::wake);
    }

    /// Wakes the first waiter of every key. Call it after a change of policy.
    pub(crate) fn wake_all(&self) {
        if let Some(queues) = self.after_change() {
            let firsts: Vec<_> = queues.lock().values().filter_map(first_of).collect();
            firsts.into_iter().for_each(Waker::wake);
        }
    }

    #[inline]
    fn after_change(&self) -> Option<&QueueTable> {
        fence(SeqCst);
        self.occupied()
    }

    #[inline]
    fn occupied(&self) -> Option<&QueueTable> {
        let queues = self.0.get()?;
        (queues.waiters.load(Relaxed) != 0).then_some(queues)
    }
}

impl QueueTable {
    fn lock(&self) -> MutexGuard<'_, ByKey> {
        self.by_key.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl QueuePlace<'_> {
    /// Whether this waiter is the first in its queue. It also registers `waker`, which is woken
    /// when the waiter becomes first or its key may have more quota.
    pub(crate) fn is_first(&self, waker: &Waker) -> bool {
        let mut by_key = self.queues.lock();
        by_key.get_mut(&self.key).is_some_and(|queue| {
            (queue.entry(self.number)).and_modify(|own| own.clone_from(waker));
            queue.keys().next() == Some(&self.number)
        })
    }
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        let mut by_key = self.queues.lock();
        let Some(queue) = by_key.get_mut(&self.key) else {
            return;
        };
        let was_first = queue.keys().next() == Some(&self.number);
        let own = queue.remove(&self.number);
        let next = was_first.then(|| first_of(queue)).flatten();
        if queue.is_empty() {
            by_key.remove(&self.key);
            if let Some(capacity) = super::shrink::shrunk_capacity(by_key.len(), by_key.capacity())
            {
                by_key.shrink_to(capacity);
            }
        }
        self.queues.waiters.fetch_sub(1, Relaxed);
        // Waking or dropping a waker may run other code, so the lock is released first.
        drop((by_key, own));
        next.into_iter().for_each(Waker::wake);
    }
}

fn first_of(queue: &BTreeMap<u64, Waker>) -> Option<Waker> {
    queue.values().next().cloned()
}
