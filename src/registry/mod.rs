//! Named resources, each with a limiter of its own.

mod resource_table;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use arc_swap::ArcSwap;

use self::resource_table::ResourceTable;
use crate::limiter::{Builder, Lease, RateLimiter};
use crate::model::decision::Decision;
use crate::model::error::Error;
use crate::model::key::Key;
use crate::model::manual_clock::ManualClock;
use crate::model::policy::custom::{CustomStrategy, Strategy};
use crate::model::policy::{Policy, StrategyKind};

/// Named resources, each with its own policy.
///
/// All methods take `&self`; share a registry in an `Arc`. Requests find their resource without
/// a lock. [`resource`](Self::resource) gives the resource's [`RateLimiter`], which has every
/// operation and skips the lookup by name.
///
/// ```
/// let registry = ringlimit::Registry::new();
/// registry.add_resource("login-api", "fixed-window-counter", "2,5")?;
/// assert_eq!([1, 2, 4].map(|t| registry.is_allowed("login-api", t)), [true, true, false]);
///
/// registry.add_resource("search", "token-bucket", "100/1m")?;
/// assert_eq!(registry.check("search", "alice")?.remaining(), 99);
/// # Ok::<(), ringlimit::Error>(())
/// ```
pub struct Registry {
    published: ArcSwap<ResourceTable>,
    /// Serialises changes. No request takes it.
    contents: Mutex<Registered>,
    clock: Option<ManualClock>,
}

#[derive(Default)]
struct Registered {
    resources: BTreeMap<String, Arc<Lease>>,
    /// Removed resources that may still have handles, which follow the id if it is added again.
    removed: BTreeMap<String, Weak<Lease>>,
    /// How many of those had handles when they were last counted.
    removed_in_use: usize,
    strategies: Vec<CustomStrategy>,
}

impl Registered {
    fn remove(&mut self, id: &str) -> Option<Arc<Lease>> {
        let (id, lease) = self.resources.remove_entry(id)?;
        // Prune the list only when it has doubled, so that a removal takes constant time on
        // average.
        if self.removed.len() > 2 * self.removed_in_use {
            self.removed.retain(|_, lease| lease.strong_count() != 0);
            self.removed_in_use = self.removed.len();
        }
        self.removed.insert(id, Arc::downgrade(&lease));
        Some(lease)
    }

    /// The limiter that this id has, or had and is still in use.
    fn lease(&self, id: &str) -> Option<Arc<Lease>> {
        (self.resources.get(id).cloned()).or_else(|| self.removed.get(id)?.upgrade())
    }
}

impl Registry {
    /// A registry with no resources.
    pub fn new() -> Self {
        Self {
            published: ArcSwap::from_pointee(ResourceTable::new()),
            contents: Mutex::default(),
            clock: None,
        }
    }

    /// An empty registry whose resources all follow `clock`, those from a config file too.
    pub fn with_clock(clock: ManualClock) -> Self {
        let clock = Some(clock);
        Self {
            clock,
            ..Self::new()
        }
    }

    /// Makes a strategy of your own available by name. A name that is taken is an error.
    pub fn register_strategy(&self, name: &str, strategy: impl Strategy) -> Result<(), Error> {
        let strategy = CustomStrategy::new(name, strategy)?;
        let mut contents = self.contents();
        if StrategyKind::find(name, &contents.strategies).is_ok() {
            return Err(Error::DuplicateStrategy(name.to_owned()));
        }
        contents.strategies.push(strategy);
        Ok(())
    }

    /// The built-in or registered strategy of this name.
    pub fn strategy(&self, name: &str) -> Result<StrategyKind, Error> {
        StrategyKind::find(name, &self.contents().strategies)
    }

    /// Adds a resource, with `limits` as a [`Rate`](crate::Rate) in text. If the id exists, its
    /// policy is [replaced](RateLimiter::replace): usage starts afresh, and handles see the change.
    ///
    /// A blank id, an unknown strategy or bad limits are errors, and leave the old policy in force.
    pub fn add_resource(&self, id: &str, strategy: &str, limits: &str) -> Result<(), Error> {
        self.add_policy(id, Policy::read(self.strategy(strategy)?, limits)?)
    }

    /// As [`add_resource`](Self::add_resource), with a [`Policy`].
    pub fn add_policy(&self, id: &str, policy: Policy) -> Result<(), Error> {
        let mut contents = self.contents();
        match contents.resources.get(id) {
            Some(lease) => lease.limiter().replace(policy),
            None => self.list(&mut contents, id, RateLimiter::builder(policy), |_| ())?,
        }
        Ok(())
    }

    /// Adds a resource with settings such as a key cap. If the id exists, it starts afresh with
    /// these settings and with no usage, overrides or statistics. Its handles see the change.
    pub fn add_limiter(&self, id: &str, settings: Builder) -> Result<(), Error> {
        self.add_prepared(id, settings, |_| ())
    }

    /// As [`add_limiter`](Self::add_limiter), and runs `prepare` before the policy is in force.
    pub(crate) fn add_prepared(
        &self,
        id: &str,
        settings: Builder,
        prepare: impl FnOnce(&RateLimiter),
    ) -> Result<(), Error> {
        self.list(&mut self.contents(), id, settings, prepare)
    }

    /// Removes a resource, and says whether it existed. Handles to it go on working under its
    /// last policy, and follow the id if it is added again. Its keys are freed when the last
    /// handle is dropped.
    pub fn remove_resource(&self, id: &str) -> bool {
        let mut contents = self.contents();
        let lease = contents.remove(id);
        if lease.is_some() {
            self.publish(|table| table.remove(id));
        }
        lease.is_some()
    }

    /// Lists limiters of this registry under other ids, all at once.
    #[cfg(all(feature = "config", feature = "http"))]
    pub(crate) fn rename(&self, moves: &[(&RateLimiter, &str)]) {
        let mut contents = self.contents();
        self.publish(|table| {
            for (limiter, _) in moves {
                let is_own = |lease: &Arc<Lease>| lease.limiter().id() == limiter.id();
                if contents.resources.get(limiter.name()).is_some_and(is_own) {
                    contents.resources.remove(limiter.name());
                    table.remove(limiter.name());
                }
            }
            for (lease, id) in moves
                .iter()
                .filter_map(|(limiter, id)| Some((limiter.rename(id)?, *id)))
            {
                table.remove(id);
                table.insert(id, &lease);
                contents.removed.remove(id);
                contents.resources.insert(id.to_owned(), lease);
            }
        });
    }

    /// The ids of all resources, sorted.
    pub fn resources(&self) -> Vec<String> {
        self.contents().resources.keys().cloned().collect()
    }

    /// A handle to a resource's limiter. It follows the id through every later change.
    pub fn resource(&self, id: &str) -> Result<RateLimiter, Error> {
        self.resource_if_any(id).ok_or_else(|| unknown(id))
    }

    pub(crate) fn resource_if_any(&self, id: &str) -> Option<RateLimiter> {
        loop {
            // If the lease has ended, a newer table without it has been published. The next round
            // looks there.
            if let Some(lease) = self.published.load().lease(id)?.upgrade() {
                return Some(lease.into_handle());
            }
        }
    }

    /// Decides one request against the resource as a whole, at the caller's time in seconds.
    /// That count is apart from every user's. False for an unknown resource.
    pub fn is_allowed(&self, id: &str, timestamp_seconds: u64) -> bool {
        self.with_limiter(id, |limiter| {
            limiter.is_some_and(|limiter| limiter.allow_whole(timestamp_seconds))
        })
    }

    /// [`RateLimiter::check`] on a resource. An unknown resource is an error.
    #[inline]
    pub fn check(&self, id: &str, key: impl Key) -> Result<Decision, Error> {
        self.with_limiter(id, |limiter| {
            Ok(limiter.ok_or_else(|| unknown(id))?.check(key))
        })
    }

    /// [`RateLimiter::check_n`] on a resource. An unknown resource is an error.
    #[inline]
    pub fn check_n(&self, id: &str, key: impl Key, cost: u32) -> Result<Decision, Error> {
        self.with_limiter(id, |limiter| {
            Ok(limiter.ok_or_else(|| unknown(id))?.check_n(key, cost))
        })
    }

    /// [`RateLimiter::peek`] on a resource. An unknown resource is an error.
    #[inline]
    pub fn peek(&self, id: &str, key: impl Key) -> Result<Decision, Error> {
        self.with_limiter(id, |limiter| {
            Ok(limiter.ok_or_else(|| unknown(id))?.peek(key))
        })
    }

    /// [`RateLimiter::reset`] on a resource. An unknown resource is an error.
    pub fn reset(&self, id: &str, key: impl Key) -> Result<bool, Error> {
        Ok(self.resource(id)?.reset(key))
    }

    /// [`RateLimiter::update`] on a resource. An unknown resource is an error.
    pub fn update(&self, id: &str, policy: Policy) -> Result<(), Error> {
        self.resource(id).map(|limiter| limiter.update(policy))
    }

    #[inline(always)]
    fn with_limiter<T>(&self, id: &str, ask: impl FnOnce(Option<&RateLimiter>) -> T) -> T {
        ask(self.published.load().find(id))
    }

    fn list(
        &self,
        contents: &mut Registered,
        id: &str,
        settings: Builder,
        prepare: impl FnOnce(&RateLimiter),
    ) -> Result<(), Error> {
        if id.trim().is_empty() {
            return Err(Error::BlankResourceId);
        }
        let settings = self.clock.iter().cloned().fold(settings, Builder::clock);
        let lease = match contents.lease(id) {
            Some(lease) => settings.rebuild(lease.limiter(), prepare).map(|()| lease)?,
            None => Lease::new(settings.name(id).build().inspect(prepare)?),
        };
        if !contents.resources.contains_key(id) {
            self.publish(|table| table.insert(id, &lease));
            contents.removed.remove(id);
            contents.resources.insert(id.to_owned(), lease);
        }
        Ok(())
    }

    /// The caller must hold the lock on the resources.
    fn publish(&self, change: impl FnOnce(&mut ResourceTable)) {
        let mut table = ResourceTable::clone(&self.published.load());
        change(&mut table);
        self.published.store(Arc::new(table));
    }

    fn contents(&self) -> MutexGuard<'_, Registered> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cold]
fn unknown(id: &str) -> Error {
    Error::UnknownResource(id.to_owned())
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("resources", &self.resources())
            .finish()
    }
}
