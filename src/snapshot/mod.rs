//! Usage saved to a file, so that a restart refills nobody's quota.
//!
//! ```
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("usage");
//! use ringlimit::RateLimiter;
//!
//! let before = RateLimiter::new(3, 86_400)?;
//! assert!(before.check_n("alice", 3).is_allowed());
//! before.save(&path)?;
//!
//! let after = RateLimiter::new(3, 86_400)?;
//! after.restore(&path)?;
//! assert!(!after.check("alice").is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod file;
mod record;
mod resources;

use std::path::Path;

pub use self::error::{Cause, Error};
use self::file::{Contents, Version, Writer};
use self::record::{Record, SavedPolicy};
use self::resources::{Sections, Targets, overrides_of, with_their_meters};
use crate::store::calls::saved::{Export, SavedRules};
use crate::{Policy, RateLimiter, Registry};

/// What a save or a restore did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The keys that it saved or applied.
    pub keys: usize,
    /// The keys that it could not save or apply: under a custom strategy or a changed one, past the key
    /// cap, or of a resource that is gone.
    pub skipped: usize,
}

impl RateLimiter {
    /// Writes every key's usage to a file, which it replaces atomically. Requests go on meanwhile.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| save(path, vec![self.clone()]))
    }

    /// Gives each key at least the usage that a limiter of this name saved, less what has expired
    /// since. The present policy applies to it as after an [`update`](Self::update).
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| {
            let contents = Contents::read(path)?;
            let sections = check(&contents)?;
            if !sections.iter().any(|(name, _)| *name == self.name()) {
                return Err(Cause::OtherLimiter(self.name().to_owned()));
            }
            apply(&contents, &Targets::new(vec![self.clone()], &sections))
        })
    }
}

impl Registry {
    /// As [`RateLimiter::save`], for all resources.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| save(path, self.limiters()))
    }

    /// As [`RateLimiter::restore`], for each resource that both the file and the registry have.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        restore(path.as_ref(), self.limiters())
    }

    fn limiters(&self) -> Vec<RateLimiter> {
        (self.resources().iter())
            .filter_map(|id| self.resource(id).ok())
            .collect()
    }
}

#[cfg(feature = "http")]
impl crate::http::Gate {
    /// As [`RateLimiter::save`], for all its limits in this process and what operators have set for them.
    /// It blocks, so in an async program call it in `spawn_blocking`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| save(path, self.local_limiters()))
    }

    /// As [`RateLimiter::restore`]. Usage goes to the meter of the same resource, strategy and window.
    /// Windows that were removed since the save are paired with those that were added, as in a reload.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        restore(path.as_ref(), self.local_limiters())
    }
}

fn restore(path: &Path, limiters: Vec<RateLimiter>) -> Result<Report, Error> {
    on_file(path, |path| {
        let contents = Contents::read(path)?;
        apply(&contents, &Targets::new(limiters, &check(&contents)?))
    })
}

fn on_file(
    path: &Path,
    work: impl FnOnce(&Path) -> Result<Report, Cause>,
) -> Result<Report, Error> {
    work(path).map_err(|cause| Error {
        path: path.to_owned(),
        cause,
    })
}

fn save(path: &Path, limiters: Vec<RateLimiter>) -> Result<Report, Cause> {
    let limiters = with_their_meters(limiters);
    let overrides = Vec::from_iter(limiters.iter().map(|(limiter, _)| overrides_of(limiter)));
    let version = if overrides.iter().any(|own| !own.is_empty()) {
        Version::WithOverrides
    } else if (limiters.iter()).any(|(limiter, _)| limiter.store().is_a_bucket_with_plans()) {
        Version::WithPlans
    } else {
        Version::Plain
    };
    let (mut file, mut report) = (Writer::create(path, version)?, Report::default());
    for ((limiter, is_meter), overrides) in limiters.iter().zip(overrides) {
        file.push(&Record::Limiter(limiter.name()))?;
        for (key, text) in overrides {
            file.push(&Record::Override(&record::key_bytes(key), &text))?;
        }
        let mut last: Option<(Policy, bool)> = None;
        // The record that must come before a key's, unless the last such record still holds.
        let mut heading = |policy: &Policy, is_plan: bool| {
            if (last.as_ref()).is_some_and(|last| (&last.0, last.1) == (policy, is_plan)) {
                return None;
            }
            last = Some((policy.clone(), is_plan));
            SavedPolicy::of(policy).map(if is_plan {
                Record::SlowestPlan
            } else {
                Record::Policy
            })
        };
        // Even with no keys, so that a restore can tell which windows have come and gone.
        if let Some(heading) = is_meter
            .then(|| heading(&limiter.policy(), false))
            .flatten()
        {
            file.push(&heading)?;
        }
        for key in limiter.store().keys().flatten() {
            // Unpin before writing, so that a slow disk does not hold up the freeing of memory.
            let exported = limiter.store().pinned(|store| match store.export(&key) {
                Export::Usage(policy, usage) => Some((heading(policy, false), usage)),
                Export::UnderPlans(slowest, usage) => Some((heading(&slowest, true), usage)),
                Export::Custom => {
                    report.skipped += 1;
                    None
                }
                Export::Nothing => None,
            });
            if let Some((heading, usage)) = exported {
                if let Some(heading) = heading {
                    file.push(&heading)?;
                }
                file.push(&Record::Key(&record::key_bytes(key), usage))?;
                report.keys += 1;
            }
        }
    }
    file.finish()?;
    Ok(report)
}

/// Reads the whole file before anything is changed.
fn check(contents: &Contents) -> Result<Sections<'_>, Cause> {
    let (mut sections, mut rules) = (Sections::new(), None);
    for record in contents.records() {
        match record? {
            Record::Limiter(name) => sections.push((name, Vec::new())),
            Record::Policy(terms) | Record::SlowestPlan(terms) => {
                let policy = terms.policy()?;
                if let Some((_, known)) = sections.last_mut()
                    && !known.iter().any(|known| known.counts_like(&policy))
                {
                    known.push(policy.clone());
                }
                rules = Some(SavedRules::new(policy));
            }
            Record::Key(key, usage) => {
                record::read_key(key)?;
                if sections.is_empty() || !rules.as_ref().is_some_and(|rules| rules.admits(&usage))
                {
                    return Err(Cause::Damaged("a key has usage that no limiter could hold"));
                }
            }
            Record::Override(key, _) => _ = record::read_key(key)?,
        }
    }
    Ok(sections)
}

fn apply(contents: &Contents, targets: &Targets) -> Result<Report, Cause> {
    let (mut name, mut saved, mut report) = ("", None::<(Policy, SavedRules)>, Report::default());
    for record in contents.records() {
        match record? {
            Record::Limiter(own) => name = own,
            Record::Policy(terms) => {
                saved = Some(
                    terms
                        .policy()
                        .map(|policy| (policy.clone(), SavedRules::new(policy)))?,
                )
            }
            Record::SlowestPlan(terms) => {
                let slowest = terms.policy()?;
                // The limiter's own plans may not exist yet. Registering the slowest plan keeps it from
                // evicting these keys at its own, faster rate. That fails only if the window has
                // changed.
                let _ = (targets.find(name, &slowest, None))
                    .map(|limiter| limiter.plan(slowest.clone()));
                saved = Some((slowest.clone(), SavedRules::of_plan(slowest)));
            }
            Record::Key(key, usage) => {
                let key = record::read_key(key)?;
                let is_applied = saved.as_ref().is_some_and(|(policy, rules)| {
                    targets
                        .find(name, policy, key.as_ref())
                        .is_some_and(|limiter| {
                            let (store, hasher) = (limiter.store(), &limiter.store().hasher);
                            let key = (key.as_ref()).map_or_else(
                                || hasher.whole(),
                                |key| hasher.hash(&crate::Key::as_key(key)),
                            );
                            store.pinned(|store| {
                                store.import(&key, rules, &usage, contents.saved_at)
                            })
                        })
                });
                *if is_applied {
                    &mut report.keys
                } else {
                    &mut report.skipped
                } += 1;
            }
            Record::Override(key, text) => {
                let is_set = record::read_key(key)?
                    .is_some_and(|key| targets.set_override(name, &key, text));
                report.skipped += usize::from(!is_set);
            }
        }
    }
    Ok(report)
}
