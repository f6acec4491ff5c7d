//! What a request gets when a shared store does not decide it.

/// What a request gets during an outage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "config",
    derive(serde::Deserialize),
    serde(rename_all = "kebab-case")
)]
pub enum WhenDown {
    /// This process enforces its share of the policy, starting from the usage that it has seen.
    #[default]
    Share,
    /// It passes, unless its cost never fits. So does any request that the server is too slow for.
    Allow,
    /// It is denied with [`Denial::Unavailable`](crate::Denial::Unavailable).
    Deny,
}
