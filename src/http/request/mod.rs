//! From a request to what it is to be charged: the rules that it matches, its keys, costs and plans.

pub(crate) mod address;
mod cost;
pub(crate) mod forwarded;
pub(crate) mod head;
pub(crate) mod key;
mod method;
#[cfg(feature = "actix-web")]
mod needed;
pub(crate) mod plan;
pub(crate) mod rule;
pub(crate) mod rule_set;
