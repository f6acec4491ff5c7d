//! Deciding a request on a key's state where it lies, with at most one compare-and-swap.

use crate::model::time::Now;
use crate::store::path;
use crate::store::state::judge::{Judge, with_counter};
use crate::store::state::lockout::Lockout;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Charged, Decided, Receipt};
use crate::store::state::rules::Algorithm;
use crate::store::tables::entry::View;
use crate::store::tables::node::Node;
use crate::store::tables::slot::Form;
use crate::store::words::deadline::is_deadline;
use crate::store::words::frame::{Effort, RetryReason, require};
use crate::store::words::swap::{Commit, Swap};
use crate::strategies::sliding_log::{MILLI, SlidingLog, TICK_BITS, ticks};
use crate::strategies::{Assessment, Demand};

impl<'g> View<'g> {
    /// Tries once to decide a request, whatever form the state has.
    #[inline(always)]
    pub(crate) fn attempt<R: Receipt>(
        self,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
    ) -> Result<Decided<R>, RetryReason> {
        let judge = Judge::new(self.rules(), plan);
        let lacks_lineage = R::NEEDS_LINEAGE && self.lineage().is_none();
        require(
            !judge.rules.is_outdated() && !lacks_lineage,
            RetryReason::NeedsRewrite,
        )?;
        match self.node() {
            Some(node) => node.attempt(judge, demand, now),
            None => {
                let assessment = self.attempt_plain::<{ path::GENERAL }>(
                    Effort::Full,
                    judge,
                    demand,
                    now,
                    Swap::make,
                )?;
                Ok(Decided::new(judge, None, assessment, demand))
            }
        }
    }

    /// Tries once to refund in place. That needs a node, which a reservation gives its key.
    #[inline(always)]
    pub(crate) fn attempt_refund(
        self,
        plan: Option<&PreparedPlan>,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Result<u32, RetryReason> {
        let node = self.node().ok_or(RetryReason::NeedsRewrite)?;
        let lineage = node.lineage.as_ref();
        let is_current = !node.rules.is_outdated() && charged.belongs_to(&node.rules, lineage);
        require(is_current, RetryReason::NeedsRewrite)?;
        with_counter!(
            Judge::new(&node.rules, plan),
            counter => (node.word())
                .attempt_refund(counter, |tally| charged.refund(counter, tally, lineage, units, now)),
            _ => match (&node.rules.algorithm, &node.refunds) {
                (Algorithm::SlidingLog(log), Some(refunds)) => {
                    let (log, is_in_full) = (log.padded_if(node.is_rounded), units == charged.cost);
                    refunds.refund(node.ring(), &log, charged.part(units), is_in_full, now)
                }
                _ => Err(RetryReason::NeedsRewrite),
            }
        )
    }

    /// Tries once to decide on a plain state in a segment with the judge's rules. Only the code for
    /// `PATH` is compiled.
    #[inline(always)]
    pub(crate) fn attempt_plain<const PATH: usize>(
        self,
        effort: Effort,
        judge: Judge<'_>,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let (rules, plan) = (judge.rules, judge.allowance());
        let (base, is_inline) = (self.entry.tag.base(), self.form() == Form::Inline);
        let takes = |path| PATH == path || PATH == path::GENERAL;
        let word = self.inline_word(base, rules);
        match &rules.algorithm {
            Algorithm::FixedWindow(counter) if takes(path::FIXED_WINDOW) && is_inline => {
                word.attempt_counter(&counter.under(plan), now, demand, commit)
            }
            Algorithm::TokenBucket(counter) if takes(path::TOKEN_BUCKET) && is_inline => {
                // With no plan, the bucket's many fields are read where they lie and not copied.
                match plan {
                    None => word.attempt_counter(counter, now, demand, commit),
                    _ => word.attempt_counter(&counter.under(plan), now, demand, commit),
                }
            }
            Algorithm::Calendar(counter) if takes(path::CALENDAR) && is_inline => {
                word.attempt_counter(&counter.under(plan), now, demand, commit)
            }
            Algorithm::SlidingLog(log) if takes(path::SLIDING_LOG) && is_inline => {
                let word = self.inline_word(base << TICK_BITS, rules);
                word.attempt_log(&log.under(plan), now, demand, commit)
            }
            Algorithm::SlidingLog(log) if takes(path::SLIDING_LOG) => {
                self.attempt_plain_ring(effort, judge, &log.under(plan), demand, now, commit)
            }
            _ => Err(RetryReason::NeedsRewrite),
        }
    }

    #[inline(always)]
    fn attempt_plain_ring(
        self,
        effort: Effort,
        judge: Judge<'_>,
        log: &SlidingLog,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let (entry, deadlines) = (self.entry, &judge.rules.deadlines);
        let uses_deadline = now.is_live && demand.cost == 1 && judge.allowance().is_none();
        require(self.form() == Form::Ring, RetryReason::NeedsRewrite)?;
        if uses_deadline
            && is_deadline(entry.tag.0)
            && let Some(denial) = deadlines.denial(entry.tag.0, entry.segment.made_at(), log, now)
        {
            return Ok(denial);
        }
        let ring = || (self.plain_ring(judge.rules)).ok_or(RetryReason::NeedsRewrite);
        if effort == Effort::Quick {
            // A deadline keeps only a part of the hints.
            require(!is_deadline(entry.tag.0), RetryReason::NeedsEffort)?;
            let (at, cost) = (ticks(now.steady), demand.cost.into());
            let (used, oldest_at) = ring()?.admit_quickly(log, at, cost)?;
            return Ok(log.admit(used + cost, oldest_at, at, at));
        }
        let ring = ring()?;
        ring.attempt(
            log,
            now,
            demand,
            commit,
            #[inline(always)]
            move |head, oldest_at, newest_at| {
                if uses_deadline {
                    let at = (oldest_at + log.window).wrapping_sub(entry.segment.made_at() * MILLI);
                    deadlines.note(ring.hints, head, at, newest_at - oldest_at);
                }
            },
        )
    }
}

impl<'g> Node<'g> {
    /// Whether the key could do without its lineage, and then perhaps without this node.
    #[inline(always)]
    pub(crate) fn can_drop_lineage<R: Receipt>(self, demand: Demand, now: Now) -> bool {
        let is_idle = || {
            let lineage = self.lineage.as_ref();
            lineage.is_some_and(|lineage| lineage.is_idle(&self.rules, self.len as usize, now))
        };
        !R::NEEDS_LINEAGE && demand.spends && self.rules.allows_plain && is_idle()
    }

    #[inline(always)]
    fn attempt<R: Receipt>(
        self,
        judge: Judge<'_>,
        demand: Demand,
        now: Now,
    ) -> Result<Decided<R>, RetryReason> {
        require(
            !self.can_drop_lineage::<R>(demand, now),
            RetryReason::NeedsRewrite,
        )?;
        let mut prepared = None;
        let assessment = if self.lockout == Lockout::NONE || R::OVERDRAWS {
            self.attempt_by_usage::<R>(judge, demand, now, |swap| prepared.replace(swap).is_none())?
        } else {
            self.attempt_after_lockout(judge, demand, now)?
        };
        // The receipt is issued first, because its hold must exist before the charge takes effect.
        let decided = Decided::new(judge, self.lineage.as_ref(), assessment, demand);
        if let Some(swap) = prepared {
            require(
                assessment.charged_at < Some(self.may_fit_at),
                RetryReason::NeedsRewrite,
            )?;
            require(swap.make(), RetryReason::LostRace)?;
        }
        Ok(decided.during(self.lockout.left(judge.rules, now)))
    }

    /// Tries once on a key that has had a lockout, and never charges. The first charge after a lockout
    /// is left to a rewrite, which forgets the lockout.
    #[cold]
    #[inline(never)]
    fn attempt_after_lockout(
        self,
        judge: Judge<'_>,
        demand: Demand,
        now: Now,
    ) -> Result<Assessment, RetryReason> {
        let left = self.lockout.left(judge.rules, now);
        let by_usage = self.attempt_by_usage::<()>(judge, left.restrict(demand), now, |_| true)?;
        require(by_usage.charged_at.is_none(), RetryReason::NeedsRewrite)?;
        Ok(left.overrule(by_usage, demand.cost))
    }

    #[inline(always)]
    fn attempt_by_usage<R: Receipt>(
        self,
        judge: Judge<'_>,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        with_counter!(
            judge,
            counter => self.word().attempt_counter(counter, now, demand, commit),
            _ => match &judge.rules.algorithm {
                Algorithm::SlidingLog(log) => {
                    let log = if R::OVERDRAWS { log.largest() } else { log.under(judge.allowance()) };
                    self.attempt_log(log, demand, now, commit)
                }
                Algorithm::Exempt => Ok(Assessment::EXEMPT),
                _ => Err(RetryReason::NeedsRewrite),
            }
        )
    }

    #[inline(always)]
    fn attempt_log(
        self,
        log: SlidingLog,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        // A ring must be marked as rounded before it drops part of a request's time.
        let would_round = self.dropped_bits != 0 && !ticks(now.steady).is_multiple_of(MILLI);
        let is_marked = self.is_rounded || !(would_round && demand.spends);
        require(is_marked, RetryReason::NeedsRewrite)?;
        let log = log.padded_if(self.is_rounded);
        match &self.refunds {
            Some(refunds) => refunds.attempt(self.ring(), &log, now, demand, commit),
            None => (self.ring()).attempt(&log, now, demand, commit, |_, _, _| ()),
        }
    }
}
