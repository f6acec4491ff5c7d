//! A replay under a gate's own rules.
//!
//! Limits on different keys are charged together here, so requests cannot be decided user by user.
//! `reading` matches each request to the rules, and `decide` takes them all in time order.

mod decide;
mod needs;
mod reading;

pub use self::decide::{Counts, RulesOutcome, decide};
pub use self::reading::RulesReading;
