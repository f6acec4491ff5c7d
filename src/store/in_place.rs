//! Deciding a request on a key's state where it lies, with at most one compare-and-swap.

use super::entry::View;
use super::frame::{RetryReason, require};
use super::lockout::Lockout;
use super::node::{Node, Own};
use super::receipt::{Charged, Decided, Receipt};
use super::rules::{Algorithm, Rules};
use super::slot::Form;
use super::swap::{Commit, Swap};
use super::{deadline, path};
use crate::model::time::Now;
use crate::strategies::sliding_log::{MILLI, SlidingLog, TICK_BITS, ticks};
use crate::strategies::{Assessment, Demand};

impl<'g> View<'g> {
    /// Tries once to decide a request, whatever form the state has.
    #[inline(always)]
    pub(super) fn attempt<R: Receipt>(
        self,
        demand: Demand,
        now: Now,
    ) -> Result<Decided<R>, RetryReason> {
        match self.node().zip(self.own()) {
            Some((node, own)) => self.attempt_own(node, own, demand, now),
            None => {
                let rules = self.entry.segment.rules();
                require(
                    !rules.is_outdated() && !R::NEEDS_LINEAGE,
                    RetryReason::NeedsRewrite,
                )?;
                Ok(Decided::new(
                    rules,
                    None,
                    self.attempt_plain::<{ path::GENERAL }>(rules, demand, now, Swap::make)?,
                    demand,
                ))
            }
        }
    }

    /// Tries once to refund in place. That needs a node of the key's own, which a reservation gives
    /// it.
    #[inline(always)]
    pub(super) fn attempt_refund(
        self,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Result<u32, RetryReason> {
        let (node, own) = (self.node().zip(self.own())).ok_or(RetryReason::NeedsRewrite)?;
        let lineage = own.lineage.as_ref();
        let is_current = !own.rules.is_outdated() && charged.belongs_to(&own.rules, lineage);
        require(is_current, RetryReason::NeedsRewrite)?;
        match (&own.rules.algorithm, &own.refunds) {
            (Algorithm::FixedWindow(c), _) => (self.counter_word())
                .attempt_refund(c, |tally| charged.refund(c, tally, lineage, units, now)),
            (Algorithm::TokenBucket(c), _) => (self.counter_word())
                .attempt_refund(c, |tally| charged.refund(c, tally, lineage, units, now)),
            (Algorithm::Calendar(c), _) => (self.counter_word()).attempt_refund(&**c, |tally| {
                charged.refund(&**c, tally, lineage, units, now)
            }),
            (Algorithm::SlidingLog(log), Some(refunds)) => {
                let log = log.padded_if(node.is_rounded());
                refunds.refund(node.ring(), &log, charged, units, now)
            }
            _ => Err(RetryReason::NeedsRewrite),
        }
    }

    /// Tries once to decide on a plain state in a segment with these rules. Only the code for
    /// `PATH` is compiled.
    #[inline(always)]
    pub(super) fn attempt_plain<const PATH: usize>(
        self,
        rules: &Rules,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let (base, is_inline) = (self.entry.tag.base(), self.form() == Form::Inline);
        let takes = |path| PATH == path || PATH == path::GENERAL;
        match &rules.algorithm {
            Algorithm::FixedWindow(counter) if takes(path::FIXED_WINDOW) && is_inline => {
                (self.inline_word(base, rules)).attempt_counter(counter, now, demand, commit)
            }
            Algorithm::TokenBucket(counter) if takes(path::TOKEN_BUCKET) && is_inline => {
                (self.inline_word(base, rules)).attempt_counter(counter, now, demand, commit)
            }
            Algorithm::Calendar(counter) if PATH == path::GENERAL && is_inline => {
                (self.inline_word(base, rules)).attempt_counter(&**counter, now, demand, commit)
            }
            Algorithm::SlidingLog(log) if takes(path::SLIDING_LOG) && is_inline => {
                (self.inline_word(base << TICK_BITS, rules)).attempt_log(log, now, demand, commit)
            }
            Algorithm::SlidingLog(log) if takes(path::SLIDING_LOG) && self.form() == Form::Ring => {
                self.attempt_plain_ring(log, rules.window_bits, demand, now, commit)
            }
            _ => Err(RetryReason::NeedsRewrite),
        }
    }

    #[inline(always)]
    fn attempt_plain_ring(
        self,
        log: &SlidingLog,
        window_bits: u32,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let (entry, uses_deadline) = (self.entry, now.is_live && demand.cost == 1);
        if uses_deadline && let Some(denial) = deadline::denial(entry, log, window_bits, now) {
            return Ok(denial);
        }
        let node = self.node().ok_or(RetryReason::NeedsRewrite)?;
        node.ring().attempt(
            log,
            now,
            demand,
            commit,
            #[inline(always)]
            move |oldest_at, newest_at| {
                if uses_deadline {
                    deadline::note(
                        entry,
                        window_bits,
                        oldest_at + log.window,
                        newest_at - oldest_at,
                    );
                }
            },
        )
    }

    #[inline(always)]
    fn attempt_own<R: Receipt>(
        self,
        node: Node<'_>,
        own: &Own,
        demand: Demand,
        now: Now,
    ) -> Result<Decided<R>, RetryReason> {
        let lacks_lineage = R::NEEDS_LINEAGE && own.lineage.is_none();
        require(
            !own.rules.is_outdated() && !lacks_lineage,
            RetryReason::NeedsRewrite,
        )?;
        let assessment = if own.lockout == Lockout::NONE {
            self.attempt_by_usage::<R>(node, own, demand, now)?
        } else {
            self.attempt_after_lockout(node, own, demand, now)?
        };
        Ok(Decided::new(
            &own.rules,
            own.lineage.as_ref(),
            assessment,
            demand,
        ))
    }

    #[cold]
    #[inline(never)]
    fn attempt_after_lockout(
        self,
        node: Node<'_>,
        own: &Own,
        demand: Demand,
        now: Now,
    ) -> Result<Assessment, RetryReason> {
        let left = own.lockout.left(&own.rules, now);
        let by_usage = self.attempt_by_usage::<()>(node, own, left.restrict(demand), now)?;
        Ok(left.overrule(by_usage, demand.cost))
    }

    #[inline(always)]
    fn attempt_by_usage<R: Receipt>(
        self,
        node: Node<'_>,
        own: &Own,
        demand: Demand,
        now: Now,
    ) -> Result<Assessment, RetryReason> {
        Ok(match &own.rules.algorithm {
            Algorithm::FixedWindow(counter) => {
                self.counter_word()
                    .attempt_counter(counter, now, demand, Swap::make)?
            }
            Algorithm::TokenBucket(counter) => {
                self.counter_word()
                    .attempt_counter(counter, now, demand, Swap::make)?
            }
            Algorithm::Calendar(counter) => {
                self.counter_word()
                    .attempt_counter(&**counter, now, demand, Swap::make)?
            }
            Algorithm::SlidingLog(log) => {
                // A ring must be marked as rounded before it drops part of a request's time.
                let would_round =
                    node.frame().dropped_bits != 0 && !ticks(now.steady).is_multiple_of(MILLI);
                let is_marked = node.is_rounded() || !(would_round && demand.spends);
                require(is_marked, RetryReason::NeedsRewrite)?;
                let log = if R::OVERDRAWS { log.largest() } else { *log };
                let log = log.padded_if(node.is_rounded());
                match &own.refunds {
                    Some(refunds) => refunds.attempt(node.ring(), &log, now, demand)?,
                    None => (node.ring()).attempt(&log, now, demand, Swap::make, |_, _| ())?,
                }
            }
            Algorithm::Exempt => Assessment::EXEMPT,
            Algorithm::Custom(_) => return Err(RetryReason::NeedsRewrite),
        })
    }
}
