//! What both test crates share. Only `driver` calls the store.

pub(crate) mod atomics;
pub(crate) mod clock;
pub(crate) mod driver;
#[path = "../../../src/sync/published.rs"]
mod published;
mod quota;
pub(crate) mod scenario;
pub(crate) mod serial;
pub(crate) mod stand_ins;
