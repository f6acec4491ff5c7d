//! The bytes that go to the script. batch.lua reads them.

use std::ptr;
use std::sync::{Arc, LazyLock};

use redis::Cmd;
use smallvec::SmallVec;

use super::{Introduction, Item, Part, SOURCE, ScriptAction};
use crate::redis::keys::label_of;
use crate::redis::rules::Layout;
use crate::redis::terms::{Terms, local_millis};

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

/// A call, and how many like it follow one another.
type Repeated<'a> = (&'a [Item], usize);

/// Whether two calls charge one unit to the same meter in the same way. The script then decides
/// them in one step, so a busy key costs the server no more than any other.
pub(in crate::redis) fn is_repeat<C: AsRef<[Item]>>(first: &C, second: &C) -> bool {
    let ([a], [b]) = (first.as_ref(), second.as_ref()) else {
        return false;
    };
    let is_one_unit = |part: &Part| {
        let instruction = part.instruction;
        (instruction.amount, instruction.bound, instruction.lineage) == (1, 1, 0)
            && part.rules.policy.lockout().is_none()
    };
    a.user == b.user
        && a.action == ScriptAction::Charge
        && matches!(&*a.parts, [part] if is_one_unit(part))
        && a.introduction == b.introduction
        && are_alike(a, b)
}

/// Whether two items differ only in their users.
fn are_alike(a: &Item, b: &Item) -> bool {
    let is_same =
        |(a, b): (&Part, &Part)| Arc::ptr_eq(&a.rules, &b.rules) && a.instruction == b.instruction;
    (a.action, a.at, a.parts.len()) == (b.action, b.at, b.parts.len())
        && a.parts.iter().zip(&b.parts).all(is_same)
}

/// One run of the script for several calls.
pub(in crate::redis) fn command<C: AsRef<[Item]>>(
    calls: &[C],
    with_source: bool,
    may_prefetch: bool,
) -> Cmd {
    let steps: SmallVec<[Repeated<'_>; 4]> = (calls.chunk_by(is_repeat))
        .map(|repeats| (repeats[0].as_ref(), repeats.len()))
        .collect();
    let items: SmallVec<[&Item; 4]> = steps.iter().flat_map(|&(items, _)| items).collect();
    let old_names = |item: &&'_ Item| match item.introduction {
        Introduction::OldNames => item.layout().old.names.len(),
        _ => 0,
    };
    let key_count = items.len() + items.iter().map(old_names).sum::<usize>();
    let mut command = Cmd::with_capacity(key_count + 10, 64 * key_count + 384);
    if with_source {
        command.arg("EVAL").arg(SOURCE);
    } else {
        command.arg("EVALSHA").arg(&*HASH);
    }
    command.arg(key_count);

    let mut name = Vec::with_capacity(64);
    for item in &items {
        (item.layout().namespace).write_key(&mut name, item.shard, &item.user);
        command.arg(&name[..]);
    }
    // Where each key's introduction starts, or 0; the introductions; and the place of the first old name.
    let (mut introductions, mut next_key) = (vec![0; 4 * items.len()], items.len() + 1);
    for (index, item) in items.iter().enumerate() {
        let seeds = match &item.introduction {
            Introduction::None => continue,
            Introduction::Seeds(seeds) => seeds,
            _ => &[0][..],
        };
        let (layout, names, start) = (
            item.layout(),
            old_names(item),
            introductions.len() as u32 + 1,
        );
        for old in &layout.old.names[..names] {
            old.namespace
                .write_plainly(&mut name, item.shard, &item.user);
            command.arg(&name[..]);
        }
        let label = label_of(&item.user, layout.secrets);
        let label = &label.as_bytes()[..label.floor_char_boundary(u8::MAX.into())];
        introductions[4 * index..][..4].copy_from_slice(&start.to_le_bytes());
        introductions.extend(
            [next_key as u16, names as u16]
                .map(u16::to_le_bytes)
                .as_flattened(),
        );
        introductions.push(label.len() as u8);
        introductions.extend(label.iter().chain(seeds));
        next_key += names;
    }

    introductions.extend((items.len() as u16 + 1).to_le_bytes());

    // Steps that differ only in their keys share a run, which the script then reads once.
    let share_a_run = |a: &Repeated<'_>, b: &Repeated<'_>| {
        a.1 == b.1 && a.0.len() == b.0.len() && a.0.iter().zip(b.0).all(|(a, b)| are_alike(a, b))
    };
    let (mut packed, mut arguments) = (Vec::with_capacity(64), Arguments::default());
    for run in steps.chunk_by(share_a_run) {
        let (items, repeats) = run[0];
        packed.push(items.len() as u8);
        packed.extend((run.len() as u16).to_le_bytes());
        packed.push((may_prefetch && is_worth_prefetching(run)).into());
        packed.extend((repeats as u16).to_le_bytes());
        items
            .iter()
            .for_each(|item| pack_item(&mut packed, item, &mut arguments));
    }
    command.arg(&packed[..]).arg(&introductions[..]);
    for (_, _, bytes) in &arguments.0 {
        command.arg(&bytes[..]);
    }
    command
}

/// Whether one `MGET` can read all the keys of a run first. Their values must be short, and no key
/// may come twice.
fn is_worth_prefetching(run: &[Repeated<'_>]) -> bool {
    if run.len() == 1 || !run[0].0.iter().all(|item| item.layout().is_short) {
        return false;
    }
    let mut users: Vec<_> = run.iter().map(|(items, _)| &items[0].user[..]).collect();
    users.sort_unstable();
    users.is_sorted_by(|a, b| a != b)
}

fn pack_item(packed: &mut Vec<u8>, item: &Item, arguments: &mut Arguments) {
    packed.push(item.action as u8);
    packed.extend(arguments.place_of_layout(item.layout(), item.at));
    packed.push(item.parts.len() as u8);
    for Part { rules, instruction } in &item.parts {
        packed.push(rules.slot as u8 + 1);
        packed.extend(arguments.place_of_terms(rules, item.at));
        packed.push(u8::from(instruction.may_lock) | u8::from(instruction.opens) << 1);
        packed.extend(instruction.lineage.to_le_bytes());
        pack_numbers(
            packed,
            [instruction.amount, instruction.bound, instruction.age].map(|number| number as f64),
        );
        packed.extend(instruction.closes.to_le_bytes());
    }
}

/// The rules and layouts of a batch, each with its address and the caller's time. Each is sent once.
#[derive(Default)]
struct Arguments(SmallVec<[Argument; 4]>);

type Argument = (*const (), Option<u64>, Vec<u8>);

impl Arguments {
    fn place_of_layout(&mut self, layout: &Layout, at: Option<u64>) -> [u8; 2] {
        self.place_of(ptr::from_ref(layout).cast(), at, |all| {
            let mut packed = Vec::from(layout.signature.to_le_bytes());
            packed.push(layout.meters.len() as u8);
            packed.extend(
                layout
                    .meters
                    .iter()
                    .flat_map(|terms| all.place_of_terms(terms, at)),
            );
            packed
        })
    }

    fn place_of_terms(&mut self, terms: &Terms, at: Option<u64>) -> [u8; 2] {
        self.place_of(ptr::from_ref(terms).cast(), at, |_| pack_terms(terms, at))
    }

    fn place_of(
        &mut self,
        address: *const (),
        at: Option<u64>,
        pack: impl FnOnce(&mut Self) -> Vec<u8>,
    ) -> [u8; 2] {
        let known = self
            .0
            .iter()
            .position(|known| (known.0, known.1) == (address, at));
        let index = known.unwrap_or_else(|| {
            let packed = pack(self);
            self.0.push((address, at, packed));
            self.0.len() - 1
        });
        // Lua counts from 1, and the calls and the introductions come first.
        (index as u16 + 3).to_le_bytes()
    }
}

fn pack_terms(terms: &Terms, at: Option<u64>) -> Vec<u8> {
    let (policy, mut packed) = (&terms.policy, Vec::with_capacity(128));
    packed.push(
        u8::from(policy.is_shadow())
            | u8::from(terms.is_update) << 1
            | u8::from(terms.lowest_limit.is_some()) << 2,
    );
    let since = match (terms.since.is_live, at) {
        (false, _) => terms.since.millis as f64,
        (true, None) => -1.0 - local_millis().saturating_sub(terms.since.millis) as f64,
        // The update was made on the live clock, which says nothing about the caller's time. So
        // each key converts as of its newest charge.
        (true, Some(_)) => 0.0,
    };
    pack_numbers(
        &mut packed,
        [terms.meter as f64, at.map_or(-1.0, |at| at as f64), since],
    );
    pack_numbers(&mut packed, terms.measures.map(|measure| measure as f64));
    pack_numbers(
        &mut packed,
        [terms.slowest_refill(), policy.lockout_millis() as f64],
    );
    // The server's clock chooses among the window that this process is in and its two neighbours.
    if let Some(calendar) = policy.calendar() {
        let window = calendar.window_of(at.unwrap_or_else(local_millis));
        let [before, after] =
            [window.start.saturating_sub(1), window.end].map(|time| calendar.window_of(time));
        pack_numbers(
            &mut packed,
            [before.start, window.start, window.end, after.end].map(|time| time as f64),
        );
    }
    packed
}

fn pack_numbers<const N: usize>(packed: &mut Vec<u8>, numbers: [f64; N]) {
    packed.extend_from_slice(numbers.map(f64::to_le_bytes).as_flattened());
}
