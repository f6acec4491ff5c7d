//! What one limit said about one request.

use crate::{Decision, Denial, KeyRef};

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

impl Outcome<'_> {
    /// Whether the limit could not judge the request, which is no fault of the client.
    #[inline]
    pub(super) fn is_server_fault(&self) -> bool {
        is_server_fault(&self.decision)
    }

    #[inline]
    pub(super) fn is_advertised(&self) -> bool {
        Self::advertises(&self.decision)
    }

    /// Whether the client is told of a limit: it binds the client, and its figures are real.
    #[inline(always)]
    pub(super) fn advertises(decision: &Decision) -> bool {
        !(decision.is_shadow() || decision.is_exempt() || is_server_fault(decision))
    }
}

#[inline(always)]
fn is_server_fault(decision: &Decision) -> bool {
    !matches!(
        decision.denial(),
        None | Some(Denial::OverLimit | Denial::NeverFits)
    )
}
