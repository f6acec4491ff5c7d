//! Reading state of version 1, which had a key for each limiter and more for lockouts and second
//! windows. docs/redis-format.md has the parts of that format which are read here.
//!
//! When a user has no value yet, the script looks whether any old name exists. If one does, the
//! client reads them all and sends their usage as *seeds*, from which the script starts the value.
//! Old keys are left to expire, so processes of an older release can go on using them.

use std::cmp::Reverse;
use std::sync::Arc;

use super::keys::Namespace;
use super::terms::{STRATEGIES, Terms, Time, meter_id};
use crate::model::calendar::DAY_MILLIS;
use crate::model::policy::Policy;
use crate::model::rate::Span;

/// A longer log is merged to about this many entries, so that its seed does not hold up the server.
const MAX_ENTRIES: usize = 4_096;

/// A log of this many bytes or more kept its middle entries past them.
const FIRST_PAGE: usize = 192;

/// The names that version 1 may have given a resource's state.
pub(super) struct OldNames {
    pub(super) names: Vec<OldName>,
    /// For each meter, the `span` and `per_milli` of its plans. A bucket stored those and no window.
    rates: Vec<Vec<[u64; 2]>>,
    /// How long such state can outlast the last process that wrote it, with a wide margin.
    pub(super) lifetime_millis: u64,
}

pub(super) struct OldName {
    pub(super) namespace: Namespace,
    pub(super) strategy: u64,
    /// The meter that it is named after, as `api/1s` is. `None` if it has the resource's own name.
    pub(super) slot: Option<usize>,
    is_lock: bool,
}

/// One meter's usage, as the script takes it.
struct Seed {
    id: u64,
    ends_at: u64,
    locked_until: u64,
    section: Vec<u8>,
}

impl OldNames {
    pub(super) fn new(prefix: &str, resource: &str, meters: &[(Arc<Terms>, &[Policy])]) -> Self {
        let (mut names, mut lifetime) = (Vec::<OldName>::new(), 0);
        for (slot, (terms, plans)) in meters.iter().enumerate() {
            let (policy, strategy) = (&terms.policy, terms.strategy());
            let by_window = format!("{resource}/{}", Span(policy.window()));
            let is_first = !names.iter().any(|name| name.strategy == strategy);
            let wanted = [
                (resource, None, is_first),
                (&by_window, Some(slot), meters.len() > 1),
            ];
            for (name, slot, _) in wanted.into_iter().filter(|wanted| wanted.2) {
                for kind in ["", "side:"]
                    .into_iter()
                    .chain(policy.lockout().map(|_| "lock:"))
                {
                    let between = format!("{kind}{}:", STRATEGIES[strategy as usize]);
                    names.push(OldName {
                        namespace: Namespace::of(prefix, "v1", &between, name),
                        strategy,
                        slot,
                        is_lock: kind == "lock:",
                    });
                }
            }
            for policy in plans.iter().chain([policy]) {
                let windows = u64::from(policy.burst().div_ceil(policy.limit().max(1)).max(1));
                lifetime = lifetime
                    .max(policy.lockout_millis())
                    .max(policy.window_millis().saturating_mul(windows));
            }
        }
        let rates = |(own, plans): &(Arc<Terms>, &[Policy])| {
            let terms =
                |policy: &Policy| Terms::new(policy.clone(), Time::given_or_now(Some(0))).ok();
            let plans = plans.iter().filter_map(terms).map(|terms| terms.measures);
            Vec::from_iter(
                plans
                    .chain([own.measures])
                    .map(|[_, span, per_milli, _]| [span, per_milli]),
            )
        };
        Self {
            names,
            rates: meters.iter().map(rates).collect(),
            lifetime_millis: lifetime.saturating_mul(2).saturating_add(DAY_MILLIS),
        }
    }

    /// Encodes the count of seeds and then the seeds, given the value of each old name. `None` if a
    /// value cannot be read.
    pub(super) fn seeds(
        &self,
        meters: &[Arc<Terms>],
        values: &[Option<Vec<u8>>],
    ) -> Option<Vec<u8>> {
        let found = self.names.iter().zip(values);
        let mut found =
            Vec::from_iter(found.filter_map(|(name, value)| Some((name, value.as_deref()?))));
        // A key that is named after a meter surely is that meter's, so it comes first.
        found.sort_by_key(|(name, _)| (name.is_lock, Reverse(name.slot.is_some())));
        let mut seeds = Vec::<Seed>::new();
        for (name, value) in found {
            let candidates = (meters.iter().zip(&self.rates).enumerate())
                .filter(|(slot, (terms, _))| {
                    terms.strategy() == name.strategy && name.slot.is_none_or(|own| own == *slot)
                })
                .map(|(_, meter)| meter);
            if name.is_lock {
                let locked_until = str::from_utf8(value).ok()?.parse().ok()?;
                let lock = |id| Seed {
                    id,
                    ends_at: 0,
                    locked_until,
                    section: Vec::new(),
                };
                seeds.extend(candidates.map(|(terms, _)| lock(terms.meter)));
                continue;
            }
            let (seed, mut ids) = match name.strategy {
                0 => (read_log(value)?, Vec::new()),
                _ => read_tally(name.strategy, value, candidates)?,
            };
            // Usage that fits no meter keeps an id of its own, and the script pairs it with one.
            if ids.is_empty() {
                ids.push(seed.id);
            }
            ids.retain(|&id| !seeds.iter().any(|known| known.id == id));
            seeds.extend(ids.into_iter().map(|id| Seed {
                id,
                section: seed.section.clone(),
                ..seed
            }));
        }
        let mut packed = vec![u8::try_from(seeds.len()).ok()?];
        for Seed {
            id,
            ends_at,
            locked_until,
            section,
        } in seeds
        {
            put(
                &mut packed,
                &[
                    (id, 7),
                    (ends_at, 6),
                    (locked_until, 6),
                    (section.len() as u64, 2),
                ],
            );
            packed.extend(section);
        }
        Some(packed)
    }
}

/// Reads a counter's value, and also gives the meters that could have written it. On the last day of a
/// month, that may be both the day and the month, which shared one count then. Buckets of one rate
/// cannot be told apart either.
fn read_tally<'a>(
    strategy: u64,
    value: &[u8],
    candidates: impl Iterator<Item = (&'a Arc<Terms>, &'a Vec<[u64; 2]>)>,
) -> Option<(Seed, Vec<u64>)> {
    let [at, used, span, per_milli, _] =
        take(&mut &*value, [6, 7, 7, 7, 4]).filter(|_| value.len() == 31)?;
    let ends_at = match (strategy, span, per_milli) {
        (1, 1.., 0) => at - at % span + span,
        (2, 1.., 1..) => at + used.div_ceil(per_milli),
        _ => return None,
    };
    let could_write = |(terms, rates): &(&Arc<Terms>, &Vec<[u64; 2]>)| match terms.policy.calendar()
    {
        Some(calendar) => calendar.window_of(at).end == span,
        None => rates.contains(&[span, per_milli]),
    };
    let seed = Seed {
        id: meter_id(strategy, if strategy == 1 { span } else { 0 }, 0),
        ends_at: ends_at.min((1 << 48) - 1),
        locked_until: 0,
        section: [&33_u16.to_le_bytes(), value].concat(),
    };
    Some((
        seed,
        candidates
            .filter(could_write)
            .map(|(terms, _)| terms.meter)
            .collect(),
    ))
}

fn read_log(value: &[u8]) -> Option<Seed> {
    let mut rest = value;
    let [shape, latest, lineage, mut total] = take(&mut rest, [6, 6, 4, 4])?;
    let (window, time_bytes, total_bytes) =
        (shape / 64, shape as usize / 8 % 8, shape as usize % 8);
    if !(1..=5).contains(&time_bytes) || !(1..=4).contains(&total_bytes) || window == 0 {
        return None;
    }
    let width = time_bytes + total_bytes;
    let stored = if value.len() < FIRST_PAGE {
        rest.to_vec()
    } else {
        let [on_page, in_head, from, to] =
            take(&mut rest, [1, 1, 4, 4])?.map(|number| number as usize);
        let (head, tail) = rest
            .get(..on_page * width)?
            .split_at_checked(in_head * width)?;
        [head, value.get(from..to)?, tail].concat()
    };

    let low = |number: u64, bytes: usize| number & ((1 << (8 * bytes)) - 1);
    let step = if stored.len() / width > MAX_ENTRIES {
        window.div_ceil(MAX_ENTRIES as u64)
    } else {
        1
    };
    let mut entries = Vec::<(u64, u64)>::new();
    for mut entry in stored.chunks(width) {
        let [time, through] = take(&mut entry, [time_bytes, total_bytes])?;
        let time = latest.checked_sub(low(latest.wrapping_sub(time), time_bytes))?;
        let mut cost = low(
            through.wrapping_sub(std::mem::replace(&mut total, through)),
            total_bytes,
        );
        // Merged entries expire with the newest of them.
        cost += entries
            .pop_if(|(last, _)| *last / step == time / step)
            .map_or(0, |(_, cost)| cost);
        entries.push((time, cost));
    }
    entries.retain(|&(_, cost)| cost != 0);
    let used = u32::try_from(entries.iter().map(|(_, cost)| cost).sum::<u64>()).ok()?;
    let length = u16::try_from(23 + entries.len() * width).ok()?;

    let mut section = Vec::new();
    put(
        &mut section,
        &[
            (length.into(), 2),
            (shape, 6),
            (latest, 6),
            (used.into(), 4),
            (lineage, 4),
            (0, 1),
        ],
    );
    for (time, cost) in entries {
        put(&mut section, &[(time, time_bytes), (cost, total_bytes)]);
    }
    Some(Seed {
        id: meter_id(0, window, 0),
        ends_at: (latest + window).min((1 << 48) - 1),
        locked_until: 0,
        section,
    })
}

/// Takes little-endian numbers of these widths off the start of `bytes`.
fn take<const N: usize>(bytes: &mut &[u8], widths: [usize; N]) -> Option<[u64; N]> {
    let mut fields = bytes.split_off(..widths.iter().sum())?;
    Some(widths.map(|width| {
        let digits = fields.split_off(..width).unwrap_or_default().iter().rev();
        digits.fold(0, |number, &digit| number << 8 | u64::from(digit))
    }))
}

/// Appends the low bytes of each number.
fn put(bytes: &mut Vec<u8>, fields: &[(u64, usize)]) {
    for (number, width) in fields {
        bytes.extend_from_slice(&number.to_le_bytes()[..*width]);
    }
}
