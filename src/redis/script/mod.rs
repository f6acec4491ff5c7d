//! The server's script, and what a call asks of it.

mod command;
mod reply;

use std::sync::Arc;

use redis::Cmd;
use smallvec::{SmallVec, smallvec};

pub(super) use self::command::{command, is_repeat};
pub(super) use self::reply::{BatchReply, Lack, Reply, StepResult};
use super::keys::{UserBytes, UserKey};
use super::rules::{Layout, RedisRules};

const SOURCE: &str = concat!(
    include_str!("common.lua"),
    include_str!("counter.lua"),
    include_str!("format.lua"),
    include_str!("quick.lua"),
    // Lua makes each function anew at each run, which for these takes longer than a decision.
    "local function set_up_general_path()\n",
    include_str!("pages.lua"),
    include_str!("tree.lua"),
    include_str!("log.lua"),
    include_str!("notes.lua"),
    include_str!("pairing.lua"),
    include_str!("general.lua"),
    "end\n",
    include_str!("batch.lua"),
);

/// The most limits in one call, and the most meters of one resource.
pub(super) const MAX_JOINED: usize = 64;

/// What to do with a key. The numbers are those of common.lua.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScriptAction {
    Peek = 0,
    /// A peek that also converts the stored state to the present policy.
    Convert = 1,
    Charge = 2,
    Refund = 3,
    Reset = 4,
}

/// An action's arguments for one meter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Instruction {
    /// The units to charge, or the most to refund in the strategy's measure.
    pub(super) amount: u64,
    /// How many units must be free for a charge to be made; with 0 it is made whatever the limit.
    /// For a refund, the time of its charge.
    pub(super) bound: u64,
    /// How many milliseconds ago a charge was made.
    pub(super) age: u64,
    /// The lineage to give the usage if it has none, or the one that a refund must find.
    pub(super) lineage: u32,
    /// The reserved units that a refund settles.
    pub(super) closes: u32,
    /// Whether the charge is a reservation, which starts no lockout while it is open.
    pub(super) opens: bool,
    /// Whether a denial may start a lockout.
    pub(super) may_lock: bool,
}

pub(super) struct Part {
    pub(super) rules: Arc<RedisRules>,
    pub(super) instruction: Instruction,
}

/// What the script needs to start a user's value. Most calls find a value, and go without.
#[derive(PartialEq, Eq)]
pub(super) enum Introduction {
    None,
    Label,
    /// The label, and the names under which version 1 may have left state.
    OldNames,
    /// The label, and what was found under those names.
    Seeds(Box<[u8]>),
}

/// What a call does with one key.
pub(super) struct Item {
    pub(super) shard: usize,
    pub(super) user: UserBytes,
    pub(super) action: ScriptAction,
    /// The caller's time, if the server's is not to be used.
    pub(super) at: Option<u64>,
    /// At least one. They have one layout, and are in the order of their slots.
    pub(super) parts: SmallVec<[Part; 1]>,
    pub(super) introduction: Introduction,
}

/// The items of one call, each on a key of its own. All are charged or none.
pub(super) type Items = SmallVec<[Item; 1]>;

impl Item {
    pub(super) fn new(
        key: &UserKey,
        action: ScriptAction,
        at: Option<u64>,
        rules: Arc<RedisRules>,
        instruction: Instruction,
    ) -> Self {
        Self {
            shard: key.shard,
            user: UserBytes::from_slice(&key.bytes),
            action,
            at,
            parts: smallvec![Part { rules, instruction }],
            introduction: Introduction::None,
        }
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.parts[0].rules.layout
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

/// Starts a run of `fleet.lua`.
pub(super) fn fleet(keys: &[Vec<u8>]) -> Cmd {
    redis::cmd("EVAL")
        .arg((include_str!("fleet.lua"), keys.len(), keys))
        .take()
}

/// Starts a run of `journal.lua`.
#[cfg(feature = "http")]
pub(super) fn journal(key: &[u8]) -> Cmd {
    redis::cmd("EVAL")
        .arg((include_str!("journal.lua"), 1, key))
        .take()
}
