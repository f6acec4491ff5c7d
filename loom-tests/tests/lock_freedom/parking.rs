//! Parks a scenario's first thread before each of its steps in turn, while the others run.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use crate::common::atomics::ALLOCATIONS;
use crate::common::driver::Driver;
use crate::common::scenario::{Outcome, Reply, Scenario};
use crate::common::serial;
use crate::sync::{Step, before_each_step};

/// A thread that needs more steps than this is waiting for the parked one.
const MAX_STEPS: usize = 1_000;

/// Reached only by a wait that bypasses `crate::sync`, which would otherwise hang the test.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the parked thread does when nothing disturbs it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Work {
    InPlace,
    Rewrite,
}

impl Scenario {
    /// Requires that wherever the first thread is parked, the others finish without it and take
    /// no lock, and that some serial order gives the outcome once it has finished too. `totals`
    /// lists how many requests the serial orders admit.
    pub(crate) fn never_waits(self, work: Work, totals: &[usize]) {
        let run = |order: &Vec<usize>| serial::run_in_order(&self, order);
        let allowed: Vec<Outcome> = serial::orders(&self).iter().map(run).collect();
        serial::assert_totals(&self, &allowed, totals);

        for step in 0.. {
            let (outcome, undisturbed) = self.park_before(step);
            serial::position(&self, &allowed, &outcome);
            if let Some(done) = undisturbed {
                assert_ne!(step, 0, "no step reached the hook");
                assert_eq!(done, work, "in {self:?}");
                return;
            }
        }
    }

    /// Also gives the first thread's work, if it finished without coming to `step`.
    fn park_before(&self, step: usize) -> (Outcome, Option<Work>) {
        let driver = Arc::new(Driver::new(self));
        let (report_parked, parked) = mpsc::channel();
        let (resume, resumed) = mpsc::channel::<()>();
        let (own_driver, ops) = (Arc::clone(&driver), self.threads[0].clone());
        let first = thread::spawn(move || {
            let mut steps = 0..;
            before_each_step(move |_| {
                if steps.next() == Some(step) {
                    report_parked.send(()).unwrap();
                    // Returns when `resume` is dropped.
                    let _ = resumed.recv();
                }
            });
            let replies = own_driver.run(&ops);
            before_each_step(drop);
            (replies, ALLOCATIONS.get())
        });

        let is_parked = parked.recv().is_ok();
        let others = (1..self.threads.len()).map(|thread| self.run_alone(&driver, thread, step));
        let mut replies: Vec<_> = others.collect();
        drop(resume);
        let (own_replies, rewrites) = first.join().unwrap();
        replies.insert(0, own_replies);

        let work = match rewrites {
            0 => Work::InPlace,
            _ => Work::Rewrite,
        };
        let outcome = Arc::into_inner(driver).unwrap().finish(replies);
        (outcome, (!is_parked).then_some(work))
    }

    fn run_alone(&self, driver: &Arc<Driver>, thread: usize, parked_at: usize) -> Vec<Reply> {
        let (report, replies) = mpsc::channel();
        let (driver, ops) = (Arc::clone(driver), self.threads[thread].clone());
        thread::spawn(move || {
            let mut steps = 0;
            before_each_step(move |step| {
                steps += 1;
                assert_ne!(step, Step::Lock, "a request on a known key took a lock");
                assert!(steps <= MAX_STEPS, "a request waits for the parked thread");
            });
            let replies = driver.run(&ops);
            drop(driver);
            report.send(replies).unwrap();
        });
        let replies = replies.recv_timeout(PATIENCE);
        replies.unwrap_or_else(|_| panic!("stuck behind step {parked_at} in {self:?}"))
    }
}
