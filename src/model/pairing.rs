//! Which meter takes over from which, when a resource's windows change.

use super::policy::{Policy, StrategyKind};

/// Whether two policies judge the same meter. A custom strategy's state is its own, so there each
/// policy has a meter to itself.
pub(crate) fn share_a_meter(one: &Policy, other: &Policy) -> bool {
    match one.strategy() {
        StrategyKind::Custom(_) => one == other,
        _ => one.counts_like(other),
    }
}

/// For each new meter, the position of the old meter whose usage it takes over. A meter that is in both
/// lists keeps its own. The rest are paired from the longest window down, within each strategy.
#[cfg(all(feature = "http", any(feature = "config", feature = "snapshot")))]
pub(crate) fn pair(old: &[Policy], new: &[Policy]) -> Vec<Option<usize>> {
    let longest_first = |policies: &[Policy]| {
        let mut order = Vec::from_iter(0..policies.len());
        order.sort_by_key(|&place| std::cmp::Reverse(policies[place].window()));
        order
    };
    let (mut going, coming, mut partners) = (
        longest_first(old),
        longest_first(new),
        vec![None; new.len()],
    );
    let has_one_strategy = |one: &Policy, other: &Policy| one.strategy() == other.strategy();
    for suits in [share_a_meter, has_one_strategy] {
        for &place in &coming {
            if partners[place].is_none() {
                let found = going
                    .iter()
                    .position(|&gone| suits(&old[gone], &new[place]));
                partners[place] = found.map(|found| going.remove(found));
            }
        }
    }
    partners
}
