//! Which of a resource's counts each limit of a tier is checked against.

use crate::Policy;

/// The position of the policy with the longest window. There is at least one.
pub(crate) fn longest(policies: &[Policy]) -> usize {
    (0..policies.len())
        .max_by_key(|&index| policies[index].window())
        .unwrap_or(0)
}

/// For each policy of `tier`, the position of the one in `base` whose usage it continues.
///
/// That is the one with the same window. The tier's longest also takes over from the longest of
/// `base`, if neither has such a partner: 1,000 a day can become 100,000 a month.
pub(crate) fn partners(base: &[Policy], tier: &[Policy]) -> Vec<Option<usize>> {
    let same_window = |policy: &Policy| base.iter().position(|own| own.window() == policy.window());
    let mut partners = Vec::from_iter(tier.iter().map(same_window));
    if !partners.contains(&Some(longest(base)))
        && let Some(partner) = partners.get_mut(longest(tier))
    {
        partner.get_or_insert(longest(base));
    }
    partners
}

/// Of two limits with one window, the larger would never refuse anything.
pub(crate) fn check_windows(policies: &[Policy]) -> Result<(), String> {
    let mut sorted = Vec::from_iter(policies);
    sorted.sort_by_key(|policy| policy.window());
    match sorted
        .windows(2)
        .find(|pair| pair[0].window() == pair[1].window())
    {
        Some([one, other]) => Err(format!(
            r#""{one}" and "{other}" have the same window: keep one"#
        )),
        _ => Ok(()),
    }
}
