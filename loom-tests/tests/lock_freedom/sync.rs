//! The store's `crate::sync`, on real atomics, with a hook before each step.

use std::cell::RefCell;
pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic as inner;
use std::sync::{LockResult, TryLockResult};
pub(crate) use std::thread_local;

pub(crate) use crate::common::atomics::{AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use crate::common::stand_ins::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Atomic,
    Lock,
}

type Hook = Box<dyn FnMut(Step)>;

thread_local! {
    static HOOK: RefCell<Hook> = RefCell::new(Box::new(drop));
}

/// Has `hook` called before each further step of this thread.
pub(crate) fn before_each_step(hook: impl FnMut(Step) + 'static) {
    HOOK.set(Box::new(hook));
}

fn take<T>(step: Step, action: impl FnOnce() -> T) -> T {
    HOOK.with_borrow_mut(|hook| hook(step));
    action()
}

#[derive(Default)]
pub(crate) struct Observer(());

impl Observer {
    pub(crate) fn load<T>(&self, action: impl FnOnce() -> T) -> T {
        take(Step::Atomic, action)
    }

    pub(crate) fn write<T>(&self, action: impl FnOnce() -> T) -> T {
        take(Step::Atomic, action)
    }
}

pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        take(Step::Lock, || self.0.lock())
    }

    pub(crate) fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        take(Step::Atomic, || self.0.try_lock())
    }
}
