//! Decides all the requests in time order, and counts what happened to each account.

use std::ops::AddAssign;
use std::time::Duration;

use rayon::prelude::*;
use ringlimit::http::replay::LoggedCharge;
use serde::Serialize;

use super::reading::{Account, RulesReading, UNSETTLED};
use crate::progress::Progress;

/// How many requests are decided between two sweeps of idle keys, or more if there are more keys.
const STRETCH: usize = 1 << 18;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub requests: u32,
    /// Those that passed the whole gate.
    pub allowed: u32,
    /// Those that this resource refused.
    pub denied: u32,
    /// Those that it would have refused, were it not in shadow mode.
    pub shadow_denied: u32,
}

impl Counts {
    /// Both those that were enforced and those that were not.
    pub fn denials(&self) -> u32 {
        self.denied + self.shadow_denied
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.allowed += other.allowed;
        self.denied += other.denied;
        self.shadow_denied += other.shadow_denied;
    }
}

pub struct RulesOutcome {
    pub accounts: Vec<Account>,
    /// For each account.
    pub counts: Vec<Counts>,
    /// For each request in input order.
    pub allowed: Vec<bool>,
    pub span: Option<(u64, u64)>,
}

pub fn decide(reading: RulesReading<'_>, progress: &Progress) -> RulesOutcome {
    let RulesReading {
        replay,
        mut entries,
        accounts,
        requests,
        span,
        ..
    } = reading;
    progress.begin_deciding(entries.len() as u64);
    entries.par_sort_unstable_by_key(|entry| (entry.millis, entry.request));

    let (mut counts, mut allowed) = (
        vec![Counts::default(); accounts.len()],
        vec![true; requests as usize],
    );
    let (mut charges, mut since_sweep) = (Vec::new(), 0);
    for entries in entries.chunk_by(|one, other| one.request == other.request) {
        charges.clear();
        charges.extend(entries.iter().map(|entry| {
            let (route, key) = &accounts[entry.account as usize];
            let settles_at = Some(entry.settles_at).filter(|&cost| cost != UNSETTLED);
            LoggedCharge {
                route: *route,
                key,
                settles_at,
            }
        }));
        let time = Duration::from_millis(entries[0].millis);
        let passes = replay.decide(time, &charges, |position, is_enforced| {
            let own = &mut counts[entries[position].account as usize];
            *if is_enforced {
                &mut own.denied
            } else {
                &mut own.shadow_denied
            } += 1;
        });
        allowed[entries[0].request as usize] = passes;
        for entry in entries {
            let own = &mut counts[entry.account as usize];
            (own.requests, own.allowed) = (own.requests + 1, own.allowed + u32::from(passes));
        }
        since_sweep += entries.len();
        if since_sweep >= STRETCH.max(accounts.len()) {
            replay.sweep(time);
            progress.advance(std::mem::take(&mut since_sweep) as u64);
        }
    }
    RulesOutcome {
        accounts,
        counts,
        allowed,
        span,
    }
}
