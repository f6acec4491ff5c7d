//! What a client may be told of a decision.

use crate::{Decision, Denial};

/// A limit's decision, as far as the client is told of it.
pub(crate) trait Told {
    fn name(&self) -> &str;

    /// A number that identifies the limit and its name within this process.
    fn id(&self) -> u64;

    fn decision(&self) -> &Decision;

    /// Whether the limit could not judge the request, which is no fault of the client.
    #[inline(always)]
    fn is_server_fault(&self) -> bool {
        !matches!(
            self.decision().denial(),
            None | Some(Denial::OverLimit | Denial::NeverFits)
        )
    }

    /// Whether the headers name this limit: it binds the client, and its figures are real.
    #[inline(always)]
    fn is_advertised(&self) -> bool {
        !(self.decision().is_shadow() || self.decision().is_exempt() || self.is_server_fault())
    }
}
