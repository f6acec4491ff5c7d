//! Lays a [`Usage`] out as state words, ready to be shared.

use std::sync::Arc;

use smallvec::SmallVec;

use super::frame::{Frame, RANK_BITS};
use super::receipt::Lineage;
use super::ring;
use super::rules::{Engine, Rules};
use super::usage::{State, Usage};
use crate::model::custom::AnyState;
use crate::strategies::bit_width;

/// The parts of a state that most keys do not have.
pub(super) struct Extra {
    pub(super) lineage: Option<Lineage>,
    pub(super) custom: Option<AnyState>,
}

pub(super) struct Image {
    pub(super) rules: Arc<Rules>,
    pub(super) frame: Frame,
    pub(super) floor: u64,
    /// The first words. The rest are 0.
    pub(super) words: SmallVec<[u64; 8]>,
    /// How many words a state on the heap gets.
    pub(super) len: usize,
    pub(super) extra: Option<Box<Extra>>,
}

impl Image {
    #[inline]
    pub(super) fn of(usage: &Usage<'_>) -> Self {
        let floor = usage.floor();
        let mut frame = Frame {
            base: floor,
            value_bits: usage.rules.value_bits,
        };
        let (mut words, mut len, mut custom) = (SmallVec::new(), 0, None);
        match (&usage.state, &usage.rules.engine) {
            (State::Tally(tally), _) => {
                frame.value_bits = frame.value_bits.max(bit_width(tally.used));
                words.push(frame.pack_fitting(tally.at, tally.used));
                len = 1;
            }
            (State::Log(entries), Engine::SlidingLog(log)) => {
                let ends = entries.entries().next().zip(entries.entries().next_back());
                let mut used = 0;
                if let Some((oldest, newest)) = ends {
                    // Entries from an earlier policy may need the bits split another way.
                    // They fit, since they all counted at once under a valid policy.
                    let time_bits = bit_width(newest.at - oldest.at);
                    (used, frame.base) = (newest.total, oldest.at);
                    frame.value_bits = frame
                        .value_bits
                        .min(RANK_BITS - time_bits)
                        .max(bit_width(used));
                }
                words.extend(entries.entries().map(|e| frame.pack_fitting(e.at, e.total)));
                len = ring::slots_for(log, words.len(), used);
            }
            (State::Opaque(opaque), _) => custom = opaque.state.as_deref().cloned(),
            _ => {}
        }
        let lineage = usage.lineage;
        let has_extra = lineage.is_some() || custom.is_some();
        Self {
            rules: Arc::clone(usage.rules),
            frame,
            floor,
            words,
            len,
            extra: has_extra.then(|| Box::new(Extra { lineage, custom })),
        }
    }

    #[inline]
    pub(super) fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }
}
