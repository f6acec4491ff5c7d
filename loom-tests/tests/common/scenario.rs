//! A race as data: a policy, what came before, and each thread's operations.

use std::sync::LazyLock;
use std::time::Duration;

use super::quota::Quota;
use crate::model::decision::Decision;
use crate::model::policy::custom::CustomStrategy;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::rate::Rate;

/// The window of every policy. All times are milliseconds.
pub(crate) const WINDOW: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Fixed,
    Bucket,
    Log,
    Custom,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [Self::Fixed, Self::Bucket, Self::Log, Self::Custom];

    pub(crate) const BUILT_IN: [Self; 3] = [Self::Fixed, Self::Bucket, Self::Log];

    pub(crate) fn limit(self, limit: u32) -> Policy {
        static QUOTA: LazyLock<CustomStrategy> =
            LazyLock::new(|| CustomStrategy::new("quota", Quota).unwrap());
        let strategy = match self {
            Self::Fixed => StrategyKind::FixedWindow,
            Self::Bucket => StrategyKind::TokenBucket,
            Self::Log => StrategyKind::SlidingWindow,
            Self::Custom => StrategyKind::Custom(QUOTA.clone()),
        };
        let window = Duration::from_millis(WINDOW);
        Policy::new(strategy, Rate { limit, window }).unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    A,
    /// In the same shard as `A`, and its search starts at the same slot. A split parts them.
    B,
    /// In the other shard.
    C,
    /// These two fill the shard of `A` and `B`. A split leaves `D` with `A`, and `E` with `B`.
    D,
    E,
    /// The resource as a whole.
    Whole,
    /// In a second store.
    Tenant,
}

/// A `u32` is units of cost and a `u64` is a time. Policies change in the first store.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    Check(Key, u32, u64),
    /// One unit on the live clock, so long after its start. From 1 ms on, upkeep is due.
    Live(Key, u64),
    /// Makes a plan.
    Prepare(Policy),
    /// One unit under the latest plan.
    InPlan(Key, u64),
    Peek(Key, u64),
    Reserve(Key, u32, u64),
    /// Of the latest reservation that has had none.
    Refund(u32, u64),
    /// Drops that reservation, which keeps its charge.
    Settle,
    Reset(Key),
    Update(Policy, u64),
    Replace(Policy),
    Override(Key, Policy, u64),
    Exempt(Key),
    ClearOverride(Key, u64),
    Sweep(u64),
    /// One unit from each key, all or nothing.
    Group(&'static [Key], u64),
    /// Does nothing, and reports a denied group.
    DeniedGroup,
}

/// One unit for [`Key::A`].
pub(crate) fn admit(at: u64) -> Op {
    Op::Check(Key::A, 1, at)
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Checked(Decision),
    Peeked(Decision),
    /// Whether the group passed.
    Group(bool),
    Count(usize),
    Done,
}

/// All that can be seen of one run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outcome {
    /// For each thread.
    pub(crate) replies: Vec<Vec<Reply>>,
    pub(crate) afterwards: Vec<Reply>,
}

impl Outcome {
    pub(crate) fn admitted(&self) -> usize {
        let passed = |reply: &&Reply| match reply {
            Reply::Checked(decision) => decision.is_allowed(),
            other => **other == Reply::Group(true),
        };
        self.replies.iter().flatten().filter(passed).count()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(crate) policy: Policy,
    pub(crate) tenant_policy: Option<Policy>,
    pub(crate) max_keys: usize,
    pub(crate) max_bytes: usize,
    pub(crate) has_wide_keys: bool,
    pub(crate) before: Vec<Op>,
    pub(crate) threads: Vec<Vec<Op>>,
}

impl Scenario {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            tenant_policy: None,
            max_keys: usize::MAX,
            max_bytes: usize::MAX,
            has_wide_keys: false,
            before: Vec::new(),
            threads: Vec::new(),
        }
    }

    pub(crate) fn tenant(mut self, policy: Policy) -> Self {
        self.tenant_policy = Some(policy);
        self
    }

    pub(crate) fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    pub(crate) fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Keys that always have a tag, which is then what publishes their slots.
    pub(crate) fn wide_keys(mut self) -> Self {
        self.has_wide_keys = true;
        self
    }

    /// Operations that end before any thread starts.
    pub(crate) fn given(mut self, ops: impl IntoIterator<Item = Op>) -> Self {
        self.before.extend(ops);
        self
    }

    /// An update that leaves the shard of `A` as it is, for requests to convert. Each update
    /// rebuilds a segment of the next shard in turn, so this takes two, and a key in the other.
    pub(crate) fn given_a_pending_update(self, policy: Policy, at: u64) -> Self {
        let first = Op::Update(self.policy.clone().with_shadow(true), 0);
        self.given([Op::Check(Key::C, 1, 0), first, Op::Update(policy, at)])
    }

    pub(crate) fn thread(mut self, ops: impl IntoIterator<Item = Op>) -> Self {
        self.threads.push(ops.into_iter().collect());
        self
    }

    /// Every key that is asked for quota.
    pub(crate) fn keys(&self) -> Vec<Key> {
        let ops = self.before.iter().chain(self.threads.iter().flatten());
        let mut keys: Vec<Key> = ops
            .flat_map(|op| match op {
                Op::Check(key, ..)
                | Op::Live(key, _)
                | Op::Reserve(key, ..)
                | Op::InPlan(key, _) => std::slice::from_ref(key),
                Op::Group(keys, _) => keys,
                _ => &[],
            })
            .copied()
            .collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
