//! Loom models of the store. The source files that ship are compiled here, unchanged, against a
//! `crate::sync` built on loom.
//!
//! A model races a few operations and then inspects the store. Every decision, with its remaining
//! units and waits, and the state left behind must be those of some serial order. A model tries
//! every schedule unless it states a bound on preemptions. `scripts/mutate` breaks each protocol
//! in turn to show that a model then fails.
//!
//! The serial orders run on the store itself, so the strategies' arithmetic is left to other
//! tests. So are the live clock, papaya and arc-swap, which have stand-ins here. The store has one
//! for the collector too, which has models of its own.
//! Loom does not model load buffering.

#[path = "../../../src/model/mod.rs"]
#[allow(dead_code, unexpected_cfgs)]
mod model;
#[path = "../../../src/store/mod.rs"]
#[allow(dead_code, unexpected_cfgs)]
mod store;
#[path = "../../../src/strategies/mod.rs"]
#[allow(dead_code, unexpected_cfgs)]
mod strategies;

#[path = "../common/mod.rs"]
mod common;
mod explore;
mod sync;

mod admits;
mod groups;
mod keys;
mod operations;
mod plans;
mod policies;
mod reclamation;
mod refunds;
mod ring;
mod table;

use common::clock;
