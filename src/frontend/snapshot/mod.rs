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

use std::path::Path;

pub use self::error::{Cause, Error};
use self::file::{Contents, Version, Writer};
use self::record::{Record, SavedPolicy};
use crate::store::calls::saved::{Export, SavedRules};
use crate::{Policy, RateLimiter, Registry};

/// What a save or a restore did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The keys that it saved or applied.
    pub keys: usize,
    /// The keys that it could not: under a custom strategy or a changed one, past the key cap, or
    /// of a resource that is gone.
    pub skipped: usize,
}

impl RateLimiter {
    /// Writes every key's usage to a file, which it replaces atomically. Requests go on meanwhile.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| save(path, std::slice::from_ref(self)))
    }

    /// Gives each key at least the usage that a limiter of this name saved, less what has expired
    /// since. The present policy applies to it as after an [`update`](Self::update).
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| {
            let contents = Contents::read(path)?;
            if !check(&contents)?.contains(&self.name()) {
                return Err(Cause::OtherLimiter(self.name().to_owned()));
            }
            apply(&contents, |name| {
                (name == self.name()).then(|| self.clone())
            })
        })
    }
}

impl Registry {
    /// As [`RateLimiter::save`], for all resources.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        let ids = self.resources();
        let limiters: Vec<_> = ids.iter().filter_map(|id| self.resource(id).ok()).collect();
        on_file(path.as_ref(), |path| save(path, &limiters))
    }

    /// As [`RateLimiter::restore`], for each resource that both the file and the registry have.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        on_file(path.as_ref(), |path| {
            let contents = Contents::read(path)?;
            check(&contents)?;
            apply(&contents, |id| self.resource(id).ok())
        })
    }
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

fn save(path: &Path, limiters: &[RateLimiter]) -> Result<Report, Cause> {
    let version = match (limiters.iter()).any(|limiter| limiter.store().is_a_bucket_with_plans()) {
        true => Version::WithPlans,
        false => Version::Plain,
    };
    let (mut file, mut report) = (Writer::create(path, version)?, Report::default());
    for limiter in limiters {
        file.push(&Record::Limiter(limiter.name()))?;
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

/// Reads the whole file before anything is changed, and gives its limiters' names.
fn check(contents: &Contents) -> Result<Vec<&str>, Cause> {
    let (mut names, mut rules) = (Vec::new(), None);
    for record in contents.records() {
        match record? {
            Record::Limiter(name) => names.push(name),
            Record::Policy(terms) | Record::SlowestPlan(terms) => {
                rules = Some(SavedRules::new(terms.policy()?))
            }
            Record::Key(key, usage) => {
                record::read_key(key)?;
                if names.is_empty() || !rules.as_ref().is_some_and(|rules| rules.admits(&usage)) {
                    return Err(Cause::Damaged("a key has usage that no limiter could hold"));
                }
            }
        }
    }
    Ok(names)
}

fn apply(contents: &Contents, find: impl Fn(&str) -> Option<RateLimiter>) -> Result<Report, Cause> {
    let (mut limiter, mut rules, mut report) = (None, None, Report::default());
    for record in contents.records() {
        match record? {
            Record::Limiter(name) => limiter = find(name),
            Record::Policy(terms) => rules = Some(SavedRules::new(terms.policy()?)),
            Record::SlowestPlan(terms) => {
                let slowest = terms.policy()?;
                // The limiter's own plans may not be made yet. With this one it does not evict the
                // keys by its own rate. It fails only if the window has changed.
                let _ = limiter
                    .as_ref()
                    .map(|limiter| limiter.plan(slowest.clone()));
                rules = Some(SavedRules::of_plan(slowest));
            }
            Record::Key(key, usage) => {
                let key = record::read_key(key)?;
                let is_applied =
                    (limiter.as_ref().zip(rules.as_ref())).is_some_and(|(limiter, rules)| {
                        let (store, hasher) = (limiter.store(), &limiter.store().hasher);
                        let key = key.map_or_else(
                            || hasher.whole(),
                            |key| hasher.hash(&crate::Key::as_key(&key)),
                        );
                        store.pinned(|store| store.import(&key, rules, &usage, contents.saved_at))
                    });
                *if is_applied {
                    &mut report.keys
                } else {
                    &mut report.skipped
                } += 1;
            }
        }
    }
    Ok(report)
}
