//! The server's script, and the bytes that go to it and come back.

use std::sync::{Arc, LazyLock};

use redis::Cmd;
use smallvec::SmallVec;

use super::rules::{Report, Rules, local_millis};
use crate::model::time::Moment;

const SOURCE: &str = concat!(
    include_str!("common.lua"),
    include_str!("counter.lua"),
    include_str!("log.lua"),
    include_str!("batch.lua"),
);

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

/// The most limits in one call.
pub(super) const MAX_JOINED: usize = 64;

const ITEM_BYTES: usize = 32;
const REPORT_BYTES: usize = 29;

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
#[derive(Clone, Copy, Default)]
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

/// The items of one call. All are charged or none.
pub(super) type Items = SmallVec<[Item; 1]>;

/// The server's time, and a report for each item of a call.
pub(super) struct Reply {
    pub(super) now: Moment,
    pub(super) reports: SmallVec<[Report; 1]>,
}

/// A run of the script that does nothing, and leaves the script in the server's cache.
pub(super) fn probe() -> Cmd {
    command(std::iter::empty(), true)
}

/// One run of the script for several calls.
pub(super) fn command<'a>(
    calls: impl Iterator<Item = &'a Items> + Clone,
    with_source: bool,
) -> Cmd {
    let (key_count, key_bytes) = (calls.clone().flatten()).fold((0, 0), |(count, bytes), item| {
        (count + 1, bytes + item.key.len())
    });
    let mut command = Cmd::with_capacity(key_count + 8, key_bytes + key_count * ITEM_BYTES + 256);
    if with_source {
        command.arg("EVAL").arg(SOURCE);
    } else {
        command.arg("EVALSHA").arg(&*HASH);
    }
    command.arg(key_count);

    let mut rulebook = SmallVec::<[(&Rules, Option<u64>); 4]>::new();
    let mut packed = Vec::with_capacity(key_count * ITEM_BYTES);
    for items in calls {
        for item in items {
            let known = (rulebook.iter())
                .position(|&(rules, at)| rules.id == item.rules.id && at == item.at);
            let chosen = known.unwrap_or_else(|| {
                rulebook.push((&item.rules, item.at));
                rulebook.len() - 1
            });
            let order = item.order;
            packed.extend([order.action as u8, (items.len() - 1) as u8]);
            packed.extend((chosen as u16 + 1).to_le_bytes());
            packed.extend(order.lineage.to_le_bytes());
            let (amount, bound) = (order.amount as f64, order.bound as f64);
            pack_numbers(&mut packed, [amount, bound, or_negative(order.charged_at)]);
            command.arg(&item.key[..]);
        }
    }
    command.arg(&packed[..]);
    for (rules, at) in rulebook {
        packed.clear();
        pack_rules(&mut packed, rules, at);
        command.arg(&packed[..]);
    }
    command
}

fn pack_rules(packed: &mut Vec<u8>, rules: &Rules, at: Option<u64>) {
    let bytes_for = |most: u64| (most.max(1).ilog2() / 8 + 1) as u8;
    let policy = &rules.policy;
    packed.extend([
        rules.counter().is_none().into(),
        policy.is_shadow().into(),
        bytes_for(policy.window_millis() - 1),
        bytes_for(policy.limit().into()),
    ]);
    let since = match (rules.since.is_live, at) {
        (false, _) => rules.since.millis as f64,
        (true, None) => -1.0 - local_millis().saturating_sub(rules.since.millis) as f64,
        // On the caller's time line the moment is unknown: each key changes at its newest charge.
        (true, Some(_)) => 0.0,
    };
    pack_numbers(packed, [or_negative(at), since]);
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
    now: Moment,
    rest: &'a [u8],
}

impl<'a> Replies<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Option<Self> {
        let (time, rest) = bytes.split_at_checked(16)?;
        let [millis, nanos] = unpack_numbers(time);
        let nanos = nanos as u32;
        let now = Moment { millis, nanos };
        Some(Self { now, rest })
    }

    /// The reply to the next call, or `None` if that failed.
    pub(super) fn next(&mut self, items: usize) -> Option<Reply> {
        let (reports, _) = (self.rest.split_off(..items * REPORT_BYTES)?).as_chunks();
        let read = |&[status, a, b, c, d, ref numbers @ ..]: &[u8; REPORT_BYTES]| {
            let [used, at, frees_at] = unpack_numbers(numbers);
            (status <= 1).then_some(Report {
                fits: status == 1,
                lineage: u32::from_le_bytes([a, b, c, d]),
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
