//! The operations on a known key.
//!
//! Most requests are decided in place, by [`word`](super::word) or [`ring`](super::ring). Every
//! rare change (growth, a new frame, a new policy, a refund, removal) takes the same three steps:
//!
//! 1. Seal the state, so that nothing more is admitted in place.
//! 2. Copy it to a [`Usage`] and make the change there.
//! 3. Swap the cell's home for the result. The change takes effect at this swap.
//!
//! A thread that meets a sealed state does not wait for the one that sealed it. It takes the same
//! steps with its own request. The loser of the swap starts again, so some thread always
//! finishes. A sealed state is still the key's true state until the swap, so it can deny.

use std::borrow::Cow;
use std::iter::successors;
use std::sync::Arc;

use super::cell::{Cell, RulesGuess, View};
use super::frame::Setback;
use super::image::Image;
use super::receipt::{Answer, Lineage, Receipt, Ticket};
use super::ring::Ring;
use super::rules::{Engine, Handover, Rules, route};
use super::usage::{State, Usage, answer};
use super::word::Word;
use crate::model::error::Error;
use crate::model::time::{Moment, When};
use crate::strategies::custom::Opaque;
use crate::strategies::{Demand, Ruling};
use crate::sync::{AtomicU64, Backoff, Held};

/// An idle key is brought up to date when it holds on to more than this many old rules.
const MAX_RULES_BEHIND: usize = 16;

/// What a change did to its copy of the state.
enum Edit {
    None,
    Changed,
    Remove,
}

/// Each operation gives `None` if the key has been removed.
impl Held<'_, Cell> {
    /// The common case alone: one attempt in place, at a time that is known already.
    /// `None` also if that was not enough.
    #[inline(always)]
    pub(crate) fn decide_quickly<const ROUTE: u8, R: Receipt>(
        self,
        guess: RulesGuess,
        demand: Demand,
        when: When,
    ) -> Option<Answer<R>> {
        let view = self.view_guessing(guess)?;
        let now = view.rules().clock.cheaply(when)?;
        match view.attempt::<ROUTE, R>(demand, when, || now) {
            Err(Setback::LostRace) => {
                stand_back();
                None
            }
            outcome => outcome.ok(),
        }
    }

    #[inline]
    pub(crate) fn decide<R: Receipt>(self, demand: Demand, mut when: When) -> Option<Answer<R>> {
        let backoff = Backoff::new();
        loop {
            let view = self.view()?;
            match view.attempt::<{ route::ANY }, R>(demand, when, || view.rules().clock.read(when))
            {
                Ok(answer) => return Some(answer),
                Err(Setback::ClockLags) => when = When::Precise,
                Err(Setback::LostRace) => backoff.spin(),
                Err(Setback::NeedsRewrite) => return self.decide_on_copy(demand, when.precisely()),
            }
        }
    }

    #[inline(never)]
    fn decide_on_copy<R: Receipt>(self, demand: Demand, when: When) -> Option<Answer<R>> {
        let decide =
            |usage: &mut Usage<'_>| usage.decide::<R>(demand, usage.rules.clock.read(when));
        if !demand.spends {
            // A state under old rules is sealed even for a peek: it could still admit by them.
            let view = self.view()?;
            let mut usage = view.read();
            if Arc::ptr_eq(usage.rules, view.rules()) {
                return Some(decide(&mut usage));
            }
        }
        self.rewrite(|usage| {
            let answer = decide(usage);
            let charged = answer.receipt.is_some();
            (if charged { Edit::Changed } else { Edit::None }, answer)
        })
    }

    pub(crate) fn refund(
        self,
        ticket: &Ticket,
        units: u32,
        when: When,
    ) -> Option<Result<u32, Error>> {
        self.rewrite(|usage| {
            let returned = usage.refund(ticket, units, when);
            (
                if returned.is_ok() {
                    Edit::Changed
                } else {
                    Edit::None
                },
                returned,
            )
        })
    }

    /// Puts the key under other rules than its chain leads to.
    pub(super) fn move_to(self, rules: &Arc<Rules>, handover: Handover) -> Option<()> {
        loop {
            let view = self.view()?;
            let mut usage = view.seal();
            // The epoch changes, so a charge that is about to be rolled back needs this link.
            usage.start_lineage();
            usage.hand_over(rules, handover);
            // After a fresh start the key may be back in an earlier epoch, whose charges are void.
            usage.lineage.get_or_insert_with(Lineage::unrelated);
            if self.publish(&view, Image::of(&usage)) {
                return Some(());
            }
        }
    }

    /// Converts the state to the present policy, which lets go of the older rules.
    pub(super) fn catch_up(self) -> Option<()> {
        self.rewrite(|_| (Edit::None, ()))
    }

    /// Ends the cell's life if it has expired by `horizon`. Gives the time at which it expires.
    pub(super) fn expire(self, horizon: u64) -> Option<u64> {
        let view = self.view()?;
        let mut later_rules = successors(view.rules().successor(), |(next, _)| next.successor());
        if later_rules.nth(MAX_RULES_BEHIND).is_none() {
            let expires_at = view.expires_at();
            if expires_at > horizon {
                return Some(expires_at);
            }
        }
        // A request may come in before the seal, so the sealed state has the last word.
        self.rewrite(|usage| match usage.expires_at() {
            expires_at if expires_at <= horizon => (Edit::Remove, expires_at),
            expires_at => (Edit::None, expires_at),
        })
    }

    /// Ends the cell's life.
    pub(super) fn discard(self) -> Option<()> {
        self.rewrite(|_| (Edit::Remove, ()))
    }

    #[inline]
    fn rewrite<T>(self, change: impl Fn(&mut Usage<'_>) -> (Edit, T)) -> Option<T> {
        loop {
            let view = self.view()?;
            let mut usage = view.seal();
            let (edit, result) = change(&mut usage);
            // A state with no words has no seal to clear.
            let is_intact = view.words.is_empty() && Arc::ptr_eq(usage.rules, view.rules());
            let took_effect = match edit {
                Edit::None if is_intact => true,
                Edit::None | Edit::Changed => self.publish(&view, Image::of(&usage)),
                Edit::Remove => self.mark_gone(&view),
            };
            if took_effect {
                return Some(result);
            }
        }
    }
}

/// Leaves a contended key to the winner for a moment. Threads that take turns at its cache line
/// all go at the speed of the line's transfers.
#[cold]
#[inline(never)]
fn stand_back() {
    let backoff = Backoff::new();
    for _ in 0..4 {
        backoff.spin();
    }
}

impl<'g> View<'g> {
    #[inline(always)]
    fn attempt<const ROUTE: u8, R: Receipt>(
        &self,
        demand: Demand,
        when: When,
        clock: impl Fn() -> Moment,
    ) -> Result<Answer<R>, Setback> {
        let rules = self.rules();
        if rules.successor().is_some() || (R::NEEDS_LINEAGE && self.lineage().is_none()) {
            return Err(Setback::NeedsRewrite);
        }
        let takes = |route| ROUTE == route || ROUTE == route::ANY;
        let finish = |ruling: Ruling, now: Moment| {
            if ruling.fits_by(now.millis + rules.clock.lag_millis(when)) {
                return Err(Setback::ClockLags);
            }
            Ok(answer(rules, self.lineage(), ruling, now, demand))
        };
        match &rules.engine {
            Engine::FixedWindow(counter) if takes(route::FIXED_WINDOW) => {
                self.word().attempt(counter, clock, demand, finish)
            }
            Engine::TokenBucket(counter) if takes(route::TOKEN_BUCKET) => {
                self.word().attempt(counter, clock, demand, finish)
            }
            Engine::SlidingLog(log) if takes(route::SLIDING_LOG) => {
                let now = clock();
                // Two copies, of which the one for the smallest ring loses its searches.
                match self.words {
                    slots @ [_, _] => finish(self.ring_of(slots).attempt(log, now, demand)?, now),
                    slots => finish(self.ring_of(slots).attempt(log, now, demand)?, now),
                }
            }
            Engine::Exempt if ROUTE == route::ANY => finish(Ruling::EXEMPT, Moment::at(0)),
            _ => Err(Setback::NeedsRewrite),
        }
    }

    fn expires_at(&self) -> u64 {
        match &self.rules().engine {
            // The newest entry is enough, so the ring is not copied.
            Engine::SlidingLog(log) if self.rules().successor().is_none() => {
                self.ring().expires_at(log)
            }
            _ => self.read().expires_at(),
        }
    }

    /// A copy of the state, under the present policy.
    #[inline]
    fn read(&self) -> Usage<'_> {
        let state = match &self.rules().engine {
            Engine::FixedWindow(_) | Engine::TokenBucket(_) => State::Tally(self.word().read()),
            Engine::SlidingLog(log) => State::Log(self.ring().read(log)),
            Engine::Custom(_) => State::Opaque(Opaque {
                floor: self.floor,
                state: (self.extra).and_then(|extra| extra.custom.as_ref().map(Cow::Borrowed)),
            }),
            Engine::Exempt => State::Exempt,
        };
        let mut usage = Usage {
            rules: self.rules(),
            state,
            lineage: self.lineage().copied(),
        };
        usage.catch_up();
        usage
    }

    /// As [`read`](Self::read), of a state that can no longer change.
    #[inline]
    fn seal(&self) -> Usage<'_> {
        match &self.rules().engine {
            Engine::FixedWindow(_) | Engine::TokenBucket(_) => self.word().seal(),
            Engine::SlidingLog(_) => self.ring().seal(),
            Engine::Custom(_) | Engine::Exempt => {}
        }
        self.read()
    }

    #[inline(always)]
    fn lineage(&self) -> Option<&'g Lineage> {
        self.extra?.lineage.as_ref()
    }

    #[inline(always)]
    fn word(&self) -> Word<'g> {
        Word {
            atomic: &self.words[0],
            frame: self.frame,
        }
    }

    #[inline(always)]
    fn ring(&self) -> Ring<'g> {
        self.ring_of(self.words)
    }

    #[inline(always)]
    fn ring_of(&self, slots: &'g [AtomicU64]) -> Ring<'g> {
        Ring {
            slots,
            hints: self.hints,
            frame: self.frame,
            floor: self.floor,
        }
    }
}
