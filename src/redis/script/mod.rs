//! The server's script, and the bytes that go to it and come back.

use std::sync::{Arc, LazyLock};

use redis::Cmd;
use smallvec::SmallVec;

use super::keys::{COMPANIONS, UserKey, companion};
use super::rules::{Rules, ServerTime, UsageReport, local_millis};

const SOURCE: &str = concat!(
    include_str!("common.lua"),
    include_str!("counter.lua"),
    include_str!("log.lua"),
    include_str!("windows.lua"),
    include_str!("fleet.lua"),
    include_str!("batch.lua"),
);

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

/// The most limits in one call.
pub(super) const MAX_JOINED: usize = 64;

/// Up to this limit, reading a whole log costs less than a command of its own for the first page.
const MAX_SHORT_LOG: u32 = 128;

const REPORT_BYTES: usize = 40;

/// A report's status is a count of admitted calls, or one of these. They match `batch.lua`.
const FAILED: f64 = -1.0;
const MET_ANOTHER_WINDOW: f64 = -2.0;

/// What to do with a key. The numbers are those of common.lua.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Action {
    #[default]
    Peek = 0,
    /// A peek that also converts the stored state to the present policy.
    Convert = 1,
    Charge = 2,
    Refund = 3,
    Reset = 4,
    Announce = 5,
}

/// An action with its arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Instruction {
    pub(super) action: Action,
    /// The units to charge, or the most to refund in the strategy's measure.
    pub(super) amount: u64,
    /// How many units must be free for the charge to be made. With 0 it is made whatever the limit.
    pub(super) bound: u64,
    /// The lineage to give the usage if it has none, or the one that a refund must find.
    pub(super) lineage: u32,
    /// For a refund, the time of its charge. For a charge, how many milliseconds ago it was made.
    pub(super) charged_at: Option<u64>,
}

/// An instruction for one key.
pub(super) struct Item {
    pub(super) key: Vec<u8>,
    pub(super) rules: Option<Arc<Rules>>,
    /// The caller's time, if the server's is not to be used.
    pub(super) at: Option<u64>,
    pub(super) instruction: Instruction,
}

impl Item {
    pub(super) fn new(
        key: &UserKey,
        rules: Arc<Rules>,
        at: Option<u64>,
        instruction: Instruction,
    ) -> Self {
        Self {
            key: rules.namespace.key(key),
            rules: Some(rules),
            at,
            instruction,
        }
    }

    pub(super) fn without_rules(key: Vec<u8>, instruction: Instruction) -> Self {
        let (rules, at) = (None, None);
        Self {
            key,
            rules,
            at,
            instruction,
        }
    }

    fn has_lockout(&self) -> bool {
        (self.rules.as_ref()).is_some_and(|rules| rules.policy.lockout().is_some())
    }

    fn is_like(&self, other: &Self) -> bool {
        self.has_rules_of(other) && self.instruction == other.instruction
    }

    fn has_rules_of(&self, other: &Self) -> bool {
        let address = |item: &Self| item.rules.as_ref().map(Arc::as_ptr);
        address(self) == address(other) && self.at == other.at
    }
}

/// The items of one call. All are charged or none.
pub(super) type Items = SmallVec<[Item; 1]>;

/// The server's time, and a report for each item of a call.
pub(super) struct Reply {
    pub(super) now: ServerTime,
    pub(super) reports: SmallVec<[UsageReport; 1]>,
}

impl Reply {
    /// The reply for the `nth` of the [repeated](is_repeat) calls that this answers, counting from
    /// 0.
    pub(super) fn for_repeat(&self, nth: u32) -> Self {
        let own = |report: &UsageReport| UsageReport {
            passed: u32::from(nth < report.passed),
            earlier: nth.min(report.passed),
            ..*report
        };
        Self {
            now: self.now,
            reports: self.reports.iter().map(own).collect(),
        }
    }
}

/// Leaves the script in the cache of the server that holds `key`. Some refuse a script with no key.
pub(super) fn load(key: &[u8]) -> Cmd {
    redis::cmd("EVAL").arg((SOURCE, 1, key)).take()
}

/// Runs every command that the script needs on `key`, and leaves nothing.
pub(super) fn probe(key: &[u8]) -> Cmd {
    redis::cmd("EVAL")
        .arg((include_str!("probe.lua"), 1, key))
        .take()
}

/// Whether two calls charge one unit to the same key in the same way. The script then decides
/// them in one step, so a busy key costs the server no more than any other.
pub(super) fn is_repeat<C: AsRef<[Item]>>(first: &C, second: &C) -> bool {
    const ONE_UNIT: Instruction = Instruction {
        action: Action::Charge,
        amount: 1,
        bound: 1,
        lineage: 0,
        charged_at: None,
    };
    match (first.as_ref(), second.as_ref()) {
        ([a], [b]) => {
            a.key == b.key && a.instruction == ONE_UNIT && a.is_like(b) && !a.has_lockout()
        }
        _ => false,
    }
}

/// One run of the script for several calls.
pub(super) fn command<C: AsRef<[Item]>>(
    calls: &[C],
    with_source: bool,
    with_side_keys: bool,
) -> Cmd {
    let steps: SmallVec<[(&[Item], usize); 4]> = (calls.chunk_by(is_repeat))
        .map(|repeats| (repeats[0].as_ref(), repeats.len()))
        .collect();
    let items = || steps.iter().flat_map(|&(items, _)| items);
    let with_locks =
        items().any(|item| item.instruction.action == Action::Reset || item.has_lockout());
    let companions = &COMPANIONS[..if with_locks { 2 } else { with_side_keys.into() }];
    let (key_count, key_bytes) = (
        items().count(),
        items().map(|item| item.key.len()).sum::<usize>(),
    );
    let mut command = Cmd::with_capacity(key_count + 8, key_bytes + 256);
    if with_source {
        command.arg("EVAL").arg(SOURCE);
    } else {
        command.arg("EVALSHA").arg(&*HASH);
    }
    command.arg(key_count * (1 + companions.len()));
    for item in items() {
        command.arg(&item.key[..]);
    }
    for kind in companions {
        items().for_each(|item| _ = command.arg(companion(&item.key, kind)));
    }

    // Steps that differ only in their keys share an item, which the script then reads once.
    let are_alike = |a: &(&[Item], usize), b: &(&[Item], usize)| match (a.0, b.0) {
        ([first], [second]) => a.1 == b.1 && first.is_like(second),
        _ => false,
    };
    let mut rule_sets = SmallVec::<[(&Item, &Rules); 4]>::new();
    let mut packed = Vec::with_capacity(64);
    packed.push(companions.len() as u8);
    for run in steps.chunk_by(are_alike) {
        let (items, repeats) = run[0];
        for item in items {
            let known = rule_sets
                .iter()
                .position(|(other, _)| other.has_rules_of(item));
            let chosen = known.unwrap_or(rule_sets.len());
            rule_sets.extend(
                item.rules
                    .as_deref()
                    .filter(|_| known.is_none())
                    .map(|rules| (item, rules)),
            );
            let instruction = item.instruction;
            packed.extend([instruction.action as u8, items.len() as u8]);
            packed.extend((run.len() as u16).to_le_bytes());
            packed.push((companions.is_empty() && may_prefetch(run)).into());
            packed.extend((chosen as u16 + 1).to_le_bytes());
            packed.extend((repeats as u16).to_le_bytes());
            packed.extend(instruction.lineage.to_le_bytes());
            let (amount, bound) = (instruction.amount as f64, instruction.bound as f64);
            pack_numbers(
                &mut packed,
                [amount, bound, or_negative(instruction.charged_at)],
            );
        }
    }
    command.arg(&packed[..]);
    for (item, rules) in rule_sets {
        packed.clear();
        pack_rules(&mut packed, rules, item.at);
        command.arg(&packed[..]);
    }
    command
}

/// Whether one `MGET` can read all the keys of a run first. Their values must be short, and no key
/// may come twice.
fn may_prefetch(run: &[(&[Item], usize)]) -> bool {
    let is_short =
        |rules: &Arc<Rules>| rules.counter().is_some() || rules.policy.limit() <= MAX_SHORT_LOG;
    if run.len() == 1 || !run[0].0[0].rules.as_ref().is_some_and(is_short) {
        return false;
    }
    let mut keys: Vec<_> = run.iter().map(|(items, _)| &items[0].key).collect();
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
        // The update was made on the live clock, which says nothing about the caller's time. So
        // each key converts as of its newest charge.
        (true, Some(_)) => 0.0,
    };
    pack_numbers(packed, [shape as f64, or_negative(at), since]);
    pack_numbers(packed, rules.measures.map(|measure| measure as f64));
    pack_numbers(packed, rules.paces);
    pack_numbers(packed, [rules.policy.lockout_millis() as f64]);
    // The server's clock chooses among the window that this process is in and its two neighbours.
    if let Some(calendar) = rules.policy.calendar() {
        let window = calendar.window_of(at.unwrap_or_else(local_millis));
        let [before, after] =
            [window.start.saturating_sub(1), window.end].map(|time| calendar.window_of(time));
        pack_numbers(
            packed,
            [before.start, window.start, window.end, after.end].map(|time| time as f64),
        );
    }
}

fn or_negative(time: Option<u64>) -> f64 {
    time.map_or(-1.0, |time| time as f64)
}

fn pack_numbers<const N: usize>(packed: &mut Vec<u8>, numbers: [f64; N]) {
    packed.extend_from_slice(numbers.map(f64::to_le_bytes).as_flattened());
}

/// What became of a call and its repeats.
pub(super) enum StepResult {
    Ran(Reply),
    Failed,
    /// It must be sent again, with side keys.
    MetAnotherWindow,
}

/// The script's reply to a batch, read one step at a time.
pub(super) struct BatchReply<'a> {
    now: ServerTime,
    rest: &'a [u8],
}

impl<'a> BatchReply<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Option<Self> {
        let (time, rest) = bytes.split_at_checked(16)?;
        let [millis, nanos] = unpack_numbers(time).map(|number| number as u64);
        let nanos = nanos as u32;
        let now = ServerTime { millis, nanos };
        Some(Self { now, rest })
    }

    pub(super) fn next(&mut self, items: usize) -> StepResult {
        let Some(bytes) = self.rest.split_off(..items * REPORT_BYTES) else {
            return StepResult::Failed;
        };
        let mut reports = SmallVec::new();
        for report in bytes.chunks(REPORT_BYTES) {
            let [status, lineage, used, at, frees_at] = unpack_numbers(report);
            match status {
                FAILED => return StepResult::Failed,
                MET_ANOTHER_WINDOW => return StepResult::MetAnotherWindow,
                passed => reports.push(UsageReport {
                    passed: passed as u32,
                    lineage: lineage as u32,
                    earlier: 0,
                    used: used as u64,
                    at: at as u64,
                    frees_at: frees_at as u64,
                    locked_for: -lineage as u64,
                }),
            }
        }
        let now = self.now;
        StepResult::Ran(Reply { now, reports })
    }

    /// The error of the last step that failed. Call it after reading all the steps.
    pub(super) fn last_error(self) -> String {
        String::from_utf8_lossy(self.rest).into_owned()
    }
}

fn unpack_numbers<const N: usize>(bytes: &[u8]) -> [f64; N] {
    let (numbers, _) = bytes.as_chunks();
    std::array::from_fn(|index| f64::from_le_bytes(numbers[index]))
}
