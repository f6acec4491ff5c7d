//! The core through its public interface alone.

mod bad_input;
mod byte_cap;
mod clock;
mod custom;
mod decisions;
mod eviction;
mod forms;
mod groups;
mod in_flight;
mod keys;
mod listing;
mod lockouts;
mod overrides;
mod panics;
mod plans;
mod refunds;
mod registry;
mod simulation;
mod soak_audit;
mod solution;
mod statistics;
mod support;
mod threads;
mod timelines;
mod updates;
mod waiting;
#[path = "../../examples/weighted_window.rs"]
mod weighted_window;
