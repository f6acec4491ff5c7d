//! A plain model of one resource: a list of charges for each meter and key, and the plan's limits.
//! Times and windows are milliseconds.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Log,
    Fixed,
    Bucket,
}

/// Each limit, with its window.
pub type Plan = Vec<(u32, u64)>;

#[derive(Clone, Debug)]
pub enum Set {
    Tier(&'static str),
    Limits(Plan),
    Exempt,
}

#[derive(Clone, Debug, Default)]
pub struct File {
    pub base: Plan,
    pub tiers: BTreeMap<&'static str, Plan>,
    pub overrides: BTreeMap<&'static str, Set>,
}

impl File {
    /// Longest first.
    pub fn windows(&self) -> Vec<u64> {
        let plans = [&self.base].into_iter().chain(self.tiers.values());
        let mut windows = Vec::from_iter(plans.flatten().map(|&(_, window)| window));
        windows.sort_by(|one, other| other.cmp(one));
        windows.dedup();
        windows
    }
}

#[derive(Clone, Copy)]
struct Charge {
    id: usize,
    at: u64,
    units: u32,
    is_open: bool,
}

#[derive(Default)]
struct Usage {
    charges: Vec<Charge>,
    /// A bucket's tokens owed as of its newest charge.
    debt: f64,
    locked_until: u64,
}

struct Meter {
    window: u64,
    keys: BTreeMap<&'static str, Usage>,
    /// The requests that it has been charged for, by their ids.
    requests: Vec<usize>,
}

/// What one limit says of a request.
#[derive(Debug)]
pub struct Verdict {
    pub limit: u32,
    pub window: u64,
    pub passes: bool,
    pub can_fit: bool,
    pub remaining: u32,
    pub wait: u64,
}

pub struct Model {
    pub strategy: Strategy,
    pub lockout: u64,
    pub now: u64,
    pub file: File,
    pub set: BTreeMap<&'static str, Set>,
    meters: Vec<Meter>,
}

impl Model {
    pub fn new(strategy: Strategy, lockout: u64, now: u64) -> Self {
        let (file, set, meters) = Default::default();
        Self {
            strategy,
            lockout,
            now,
            file,
            set,
            meters,
        }
    }

    /// Windows that go and windows that come are paired from the longest down.
    pub fn load(&mut self, file: File) {
        let (windows, now, strategy) = (file.windows(), self.now, self.strategy);
        let (mut kept, mut going): (Vec<_>, Vec<_>) = self
            .meters
            .drain(..)
            .partition(|meter| windows.contains(&meter.window));
        going.sort_by_key(|meter| meter.window);
        for window in windows {
            if kept.iter().all(|meter| meter.window != window) {
                let mut meter = going.pop().unwrap_or(Meter {
                    window,
                    keys: BTreeMap::new(),
                    requests: Vec::new(),
                });
                for usage in meter.keys.values_mut() {
                    usage
                        .charges
                        .retain(|charge| strategy.counts(charge, meter.window, now));
                    if strategy == Strategy::Fixed {
                        usage.charges.iter_mut().for_each(|charge| charge.at = now);
                    }
                }
                kept.push(Meter { window, ..meter });
            }
        }
        (self.meters, self.file) = (kept, file);
    }

    /// A key's plan and its name. An exemption has no limits.
    pub fn plan(&self, key: &str, tier: &str) -> (Plan, &'static str) {
        let resolve = |set: &Set| match set {
            Set::Exempt => Some((Plan::new(), "exempt")),
            Set::Tier(name) => Some((self.file.tiers.get(name)?.clone(), *name)),
            Set::Limits(limits) => {
                let kept = Vec::from_iter(
                    limits
                        .iter()
                        .copied()
                        .filter(|(_, window)| self.file.windows().contains(window)),
                );
                (!kept.is_empty()).then_some((kept, "override"))
            }
        };
        (self.set.get(key).and_then(resolve))
            .or_else(|| resolve(self.file.overrides.get(key)?))
            .or_else(|| {
                self.file
                    .tiers
                    .get_key_value(tier)
                    .map(|(name, plan)| (plan.clone(), *name))
            })
            .unwrap_or((self.file.base.clone(), "default"))
    }

    /// Decides a request, and charges it as open if it passes.
    pub fn request(
        &mut self,
        id: usize,
        key: &'static str,
        plan: &Plan,
        cost: u32,
    ) -> Vec<Verdict> {
        let passes = plan
            .iter()
            .all(|&limit| self.judge(key, limit, cost, false).passes);
        for &(limit, window) in plan {
            let (now, strategy, lockout) = (self.now, self.strategy, self.lockout);
            let verdict = self.judge(key, (limit, window), cost, false);
            let meter = self
                .meters
                .iter_mut()
                .find(|meter| meter.window == window)
                .unwrap();
            let usage = meter.keys.entry(key).or_default();
            let open: u32 = usage
                .charges
                .iter()
                .filter(|charge| charge.is_open)
                .map(|charge| charge.units)
                .sum();
            if passes {
                usage.debt = strategy.used(usage, (limit, window), now) + f64::from(cost);
                usage.charges.push(Charge {
                    id,
                    at: now,
                    units: cost,
                    is_open: true,
                });
                meter.requests.push(id);
            } else if !verdict.passes
                && verdict.can_fit
                && usage.locked_until <= now
                && cost - verdict.remaining > open
            {
                usage.locked_until = now + lockout;
            }
        }
        plan.iter()
            .map(|&limit| self.judge(key, limit, cost, passes))
            .collect()
    }

    /// Changes a request's charge from `reserved` to `cost`. No time has passed since.
    pub fn settle(&mut self, id: usize, key: &'static str, reserved: u32, cost: u32) {
        for meter in self
            .meters
            .iter_mut()
            .filter(|meter| meter.requests.contains(&id))
        {
            let usage = meter.keys.entry(key).or_default();
            // A reset has taken the charge away, but an excess is still owed.
            if let Some(charge) = usage.charges.iter_mut().find(|charge| charge.id == id) {
                (charge.units, charge.is_open) = (reserved.min(cost), false);
                usage.debt = (usage.debt - f64::from(reserved.saturating_sub(cost))).max(0.0);
            }
            if cost > reserved {
                usage.debt += f64::from(cost - reserved);
                usage.charges.push(Charge {
                    id,
                    at: self.now,
                    units: cost - reserved,
                    is_open: false,
                });
            }
        }
    }

    pub fn reset(&mut self, key: &str) {
        self.meters
            .iter_mut()
            .for_each(|meter| _ = meter.keys.remove(key));
    }

    /// The units that count under a limit, rounded up.
    pub fn used(&self, key: &str, limit: (u32, u64)) -> u64 {
        self.usage(key, limit.1)
            .map_or(0.0, |usage| self.strategy.used(usage, limit, self.now))
            .ceil() as u64
    }

    /// With `is_charged`, the request is in the usage already, and the wait is for one more unit.
    pub fn judge(
        &self,
        key: &str,
        (limit, window): (u32, u64),
        cost: u32,
        is_charged: bool,
    ) -> Verdict {
        let (nothing, now) = (Usage::default(), self.now);
        let usage = self.usage(key, window).unwrap_or(&nothing);
        let used = self.strategy.used(usage, (limit, window), now);
        let remaining = (f64::from(limit) - used).max(0.0) as u32;
        let (fits, can_fit) = (is_charged || cost <= remaining, cost <= limit);
        let wanted = if fits || !can_fit {
            (remaining + 1).min(limit)
        } else {
            cost
        };
        let to_free = used + f64::from(wanted) - f64::from(limit);
        let wait = match self.strategy {
            _ if used == 0.0 => 0,
            Strategy::Fixed => window - now % window,
            Strategy::Bucket => (to_free * window as f64 / f64::from(limit) - 1e-6).ceil() as u64,
            Strategy::Log => {
                let (mut freed, mut live) = (
                    0.0,
                    usage
                        .charges
                        .iter()
                        .filter(|charge| charge.at + window > now),
                );
                let frees_enough = |charge: &&Charge| {
                    freed += f64::from(charge.units);
                    freed >= to_free.max(1.0)
                };
                live.find(frees_enough).unwrap().at + window - now
            }
        };
        match usage.locked_until.saturating_sub(now) {
            0 => Verdict {
                limit,
                window,
                passes: fits,
                can_fit,
                remaining,
                wait,
            },
            left => {
                let wait = left.max(if (!fits && can_fit) || remaining == 0 {
                    wait
                } else {
                    0
                });
                Verdict {
                    limit,
                    window,
                    passes: false,
                    can_fit,
                    remaining: 0,
                    wait,
                }
            }
        }
    }

    fn usage(&self, key: &str, window: u64) -> Option<&Usage> {
        self.meters
            .iter()
            .find(|meter| meter.window == window)?
            .keys
            .get(key)
    }
}

impl Strategy {
    fn counts(self, charge: &Charge, window: u64, now: u64) -> bool {
        match self {
            Self::Log => charge.at + window > now,
            Self::Fixed => charge.at / window == now / window,
            Self::Bucket => true,
        }
    }

    /// A bucket refills at the rate of the request's plan, for the whole time since its newest charge.
    fn used(self, usage: &Usage, (limit, window): (u32, u64), now: u64) -> f64 {
        if self == Self::Bucket {
            let idle = usage.charges.last().map_or(0, |charge| now - charge.at);
            return (usage.debt - idle as f64 * f64::from(limit) / window as f64).max(0.0);
        }
        let live = usage
            .charges
            .iter()
            .filter(|charge| self.counts(charge, window, now));
        live.map(|charge| f64::from(charge.units)).sum()
    }
}
