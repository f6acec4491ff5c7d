//! What one limit said about one request.

use std::fmt;

use crate::model::key::label::{Secrets, label};
use crate::{Decision, KeyRef};

/// One limit's decision on a request, as [`GateBuilder::on_denial`](crate::http::GateBuilder::on_denial)
/// sees it. It is safe to print: a key that is a secret shows at most its last four characters.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// The name of the limit.
    pub limit: &'a str,
    /// The key that the request was counted under, with nothing masked.
    pub key: KeyRef<'a>,
    /// The request's plan: the name of a tier, `"override"` or `"default"`.
    pub plan: &'a str,
    /// The limit's decision. It says whether the key is [locked out](Decision::is_lockout).
    pub decision: Decision,
    pub(crate) secrets: Secrets,
}

impl Outcome<'_> {
    /// The key as text, masked if it is a secret.
    pub fn key_text(&self) -> String {
        label(self.key, self.secrets)
    }
}

/// One line, such as `api denies …f00d under plan pro`.
impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match (self.decision.would_deny(), self.decision.is_shadow()) {
            (false, _) => "allows",
            (true, false) => "denies",
            (true, true) => "would deny",
        };
        let (limit, plan) = (self.limit.escape_debug(), self.plan.escape_debug());
        let lockout = if self.decision.is_lockout() {
            ", locked out"
        } else {
            ""
        };
        write!(
            f,
            "{limit} {verb} {} under plan {plan}{lockout}",
            self.key_text()
        )
    }
}

impl fmt::Debug for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("limit", &self.limit)
            .field("key", &self.key_text())
            .field("plan", &self.plan)
            .field("decision", &self.decision)
            .finish()
    }
}
