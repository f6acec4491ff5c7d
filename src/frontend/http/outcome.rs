//! What one limit said about one request.

use crate::{Decision, KeyRef};

/// One limit's decision on a request, as [`GateBuilder::on_denial`](super::GateBuilder::on_denial)
/// sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// The name of the limiter.
    pub limit: &'a str,
    /// The key that the request was counted under.
    pub key: KeyRef<'a>,
    /// The limiter's decision.
    pub decision: Decision,
}
