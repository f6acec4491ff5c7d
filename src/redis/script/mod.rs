//! The server's script, and the bytes that go to it and come back.

use std::sync::{Arc, LazyLock};

use redis::Cmd;
use smallvec::SmallVec;

use super::rules::{Report, Rules, ServerTime, local_millis};

const SOURCE: &str = concat!(
    include_str!("common.lua"),
    include_str!("counter.lua"),
    include_str!("log.lua"),
    include_str!("batch.lua"),
);

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

/// The most limits in one call.
pub(super) const MAX_JOINED: usize = 64;

/// Up to this limit, reading a whole log costs less than a command of its own for the first page.
const MAX_SHORT_LOG: u32 = 128;

const REPORT_BYTES: usize = 40;

/// What to do with a key. The numbers are those of common.lua.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Action {
    #[default]
    Peek = 0,
    Charge = 2,
    Refund = 3,
    Reset = 4,
}

/// An action with its arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Order {
    pub(super) action: Action,
    /// The units to charge, or the most to refund in the strategy's measure.
    pub(super) amount: u64,
    /// The units that must be free, or what counted of a refunded request at `charged_at`.
    pub(super) bound: u64,
    /// The lineage to give the usage if it has none, or the one that a refund must find.
    pub(super) lineage: u32,
    /// For a refund. `None` stands for the moment when the rules took over.
    pub(super) charged_at: Option<u64>,
}

/// An order for one key.
pub(super) struct Item {
    pub(super) key: Vec<u8>,
    pub(super) rules: Arc<Rules>,
    /// The caller's time, if the server's is not to be used.
    pub(super) at: Option<u64>,
    pub(super) order: Order,
}

impl Item {
    fn has_rules_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rules, &other.rules) && self.at == other.at
    }
}

/// The items of one call. All are charged or none.
pub(super) type Items = SmallVec<[Item; 1]>;

/// The server's time, and a report for each item of a call.
pub(super) struct Reply {
    pub(super) now: ServerTime,
    pub(super) reports: SmallVec<[Report; 1]>,
}

/// A run of the script that does nothing, and leaves the script in the server's cache.
pub(super) fn probe() -> Cmd {
    command::<Items>(&[], true)
}

/// One run of the script for several calls.
pub(super) fn command<C: AsRef<[Item]>>(calls: &[C], with_source: bool) -> Cmd {
    let keys = || calls.iter().flat_map(C::as_ref).map(|item| &item.key[..]);
    let (key_count, key_bytes) = (keys().count(), keys().map(<[u8]>::len).sum::<usize>());
    let mut command = Cmd::with_capacity(key_count + 8, key_bytes + 256);
    if with_source {
        command.arg("EVAL").arg(SOURCE);
    } else {
        command.arg("EVALSHA").arg(&*HASH);
    }
    command.arg(key_count);
    for key in keys() {
        command.arg(key);
    }

    // Calls that differ only in their keys share an item, which the script then reads once.
    let are_alike = |a: &C, b: &C| match (a.as_ref(), b.as_ref()) {
        ([a], [b]) => a.has_rules_of(b) && a.order == b.order,
        _ => false,
    };
    let mut rulebook = SmallVec::<[&Item; 4]>::new();
    let mut packed = Vec::with_capacity(64);
    for run in calls.chunk_by(are_alike) {
        let items = run[0].as_ref();
        for item in items {
            let known = rulebook.iter().position(|other| other.has_rules_of(item));
            let chosen = known.unwrap_or_else(|| {
                rulebook.push(item);
                rulebook.len() - 1
            });
            let order = item.order;
            packed.extend([order.action as u8, items.len() as u8]);
            packed.extend((run.len() as u16).to_le_bytes());
            packed.push(may_prefetch(run).into());
            packed.extend((chosen as u16 + 1).to_le_bytes());
            packed.extend(order.lineage.to_le_bytes());
            let (amount, bound) = (order.amount as f64, order.bound as f64);
            pack_numbers(&mut packed, [amount, bound, or_negative(order.charged_at)]);
        }
    }
    command.arg(&packed[..]);
    for item in rulebook {
        packed.clear();
        pack_rules(&mut packed, &item.rules, item.at);
        command.arg(&packed[..]);
    }
    command
}

/// Whether a run's values can all be read first: they are short, and no key comes twice.
fn may_prefetch<C: AsRef<[Item]>>(run: &[C]) -> bool {
    let rules = &run[0].as_ref()[0].rules;
    if run.len() == 1 || (rules.counter().is_none() && rules.policy.limit() > MAX_SHORT_LOG) {
        return false;
    }
    let mut keys: Vec<_> = run.iter().map(|call| &call.as_ref()[0].key).collect();
    keys.sort_unstable();
    keys.is_sorted_by(|a, b| a != b)
}

fn pack_rules(packed: &mut Vec<u8>, rules: &Rules, at: Option<u64>) {
    let bytes_for = |most: u64| u64::from(most.max(1).ilog2() / 8 + 1);
    let (limit, window) = (rules.policy.limit().into(), rules.policy.window_millis());
    let shape = match rules.counter() {
        None => window * 64 + bytes_for(window - 1) * 8 + bytes_for(limit),
        Some(_) => 0,
    };
    packed.push(rules.policy.is_shadow().into());
    let since = match (rules.since.is_live, at) {
        (false, _) => rules.since.millis as f64,
        (true, None) => -1.0 - local_millis().saturating_sub(rules.since.millis) as f64,
        // On the caller's time line the moment is unknown: each key changes at its newest charge.
        (true, Some(_)) => 0.0,
    };
    pack_numbers(packed, [shape as f64, or_negative(at), since]);
    pack_numbers(packed, rules.measures.map(|measure| measure as f64));
}

fn or_negative(time: Option<u64>) -> f64 {
    time.map_or(-1.0, |time| time as f64)
}

fn pack_numbers<const N: usize>(packed: &mut Vec<u8>, numbers: [f64; N]) {
    packed.extend_from_slice(numbers.map(f64::to_le_bytes).as_flattened());
}

/// The script's reply to a batch, read one call at a time.
pub(super) struct Replies<'a> {
    now: ServerTime,
    rest: &'a [u8],
}

impl<'a> Replies<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Option<Self> {
        let (time, rest) = bytes.split_at_checked(16)?;
        let [millis, nanos] = unpack_numbers(time);
        let nanos = nanos as u32;
        let now = ServerTime { millis, nanos };
        Some(Self { now, rest })
    }

    /// The reply to the next call, or `None` if that failed.
    pub(super) fn next(&mut self, items: usize) -> Option<Reply> {
        let (reports, _) = (self.rest.split_off(..items * REPORT_BYTES)?).as_chunks();
        let read = |report: &[u8; REPORT_BYTES]| {
            let [status, lineage, used, at, frees_at] = unpack_numbers(report);
            (status <= 1).then_some(Report {
                fits: status == 1,
                lineage: lineage as u32,
                used,
                at,
                frees_at,
            })
        };
        Some(Reply {
            now: self.now,
            reports: reports.iter().map(read).collect::<Option<_>>()?,
        })
    }

    /// Once every call is read: why the last one that failed did.
    pub(super) fn trouble(self) -> Option<String> {
        (!self.rest.is_empty()).then(|| String::from_utf8_lossy(self.rest).into_owned())
    }
}

fn unpack_numbers<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (numbers, _) = bytes.as_chunks();
    std::array::from_fn(|index| f64::from_le_bytes(numbers[index]) as u64)
}
