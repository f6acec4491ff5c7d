//! Runs a scenario under every schedule, and holds each outcome to the serial ones.

use std::sync::{Arc, Mutex};

use loom::model::Builder;
use loom::thread::JoinHandle;

use crate::common::atomics::ALLOCATIONS;
use crate::common::driver::Driver;
use crate::common::scenario::{Kind, Op, Outcome, Scenario};
use crate::common::serial;
use crate::sync::racing_as;

/// A run with more steps than this fails, so a thread that spins is a failure.
const MAX_STEPS: usize = 4_000;

/// Loom's default is too small for a build without optimisation, and for a backtrace.
const STACK_WORDS: usize = 1 << 17;

#[must_use = "nothing runs until `admits`"]
pub(crate) struct Model {
    scenario: Scenario,
    preemptions: Option<usize>,
    rewrites: Option<bool>,
    excused: Option<Scenario>,
}

impl Scenario {
    /// With no bound unless [`Model::preemptions`] gives one.
    pub(crate) fn model(self) -> Model {
        Model {
            scenario: self,
            preemptions: None,
            rewrites: None,
            excused: None,
        }
    }
}

impl Model {
    /// Leaves out schedules that interrupt a running thread more often than this.
    pub(crate) fn preemptions(mut self, bound: usize) -> Self {
        self.preemptions = Some(bound);
        self
    }

    /// As [`preemptions`](Self::preemptions), if the scenario starts with this strategy.
    pub(crate) fn preemptions_for(self, kind: Kind, bound: usize) -> Self {
        if kind.limit(1).strategy() == self.scenario.policy.strategy() {
            return self.preemptions(bound);
        }
        self
    }

    /// Fails if no run makes a node or a segment, since the model then misses what it is there for.
    pub(crate) fn rewriting(mut self) -> Self {
        self.rewrites = Some(true);
        self
    }

    /// Fails if any run makes a node or a segment.
    pub(crate) fn in_place(mut self) -> Self {
        self.rewrites = Some(false);
        self
    }

    /// Lets the last group of a thread be denied by a charge that is then rolled back.
    pub(crate) fn excusing_denial_of(mut self, thread: usize) -> Self {
        let mut excused = self.scenario.clone();
        *excused.threads[thread].last_mut().unwrap() = Op::DeniedGroup;
        self.excused = Some(excused);
        self
    }

    /// Requires that the runs give exactly the outcomes that serial orders give: no other, and
    /// none missing. `totals` lists how many of the racing requests those admit.
    pub(crate) fn admits(self, totals: &[usize]) {
        let scenario = Arc::new(self.scenario);
        let mut allowed = serial_outcomes(&scenario);
        serial::assert_totals(&scenario, &allowed, totals);
        let required = allowed.len();
        if let Some(excused) = self.excused {
            allowed.extend(serial_outcomes(&Arc::new(excused)));
        }

        let allowed = Arc::new(allowed);
        let (racing, expected) = (Arc::clone(&scenario), Arc::clone(&allowed));
        let runs = each_run(self.preemptions, move || {
            let (outcome, rewrites) = race(&racing);
            (serial::position(&racing, &expected, &outcome), rewrites)
        });
        println!("{} runs under {}", runs.len(), scenario.policy);

        for outcome in &allowed[..required] {
            let is_seen = runs.iter().any(|&(seen, _)| allowed[seen] == *outcome);
            assert!(is_seen, "no run gave {outcome:?}\nin {scenario:?}");
        }
        if let Some(wanted) = self.rewrites {
            let rewrites = runs.iter().any(|&(_, rewrites)| rewrites);
            assert_eq!(rewrites, wanted, "rewrites in {scenario:?}");
        }
    }
}

fn serial_outcomes(scenario: &Arc<Scenario>) -> Vec<Outcome> {
    let run = |order: Vec<usize>| {
        let scenario = Arc::clone(scenario);
        each_run(None, move || serial::run_in_order(&scenario, &order))
    };
    serial::orders(scenario).into_iter().flat_map(run).collect()
}

/// The outcome, and whether the threads made a node or a segment.
fn race(scenario: &Arc<Scenario>) -> (Outcome, bool) {
    let driver = Arc::new(Driver::new(scenario));
    ALLOCATIONS.set(0);
    let start = |thread| {
        let (driver, scenario) = (Arc::clone(&driver), Arc::clone(scenario));
        spawn(move || racing_as(thread, || driver.run(&scenario.threads[thread])))
    };
    let others: Vec<_> = (1..scenario.threads.len()).map(start).collect();
    let mut replies = vec![racing_as(0, || driver.run(&scenario.threads[0]))];
    replies.extend(others.into_iter().map(|other| other.join().unwrap()));
    let rewrites = ALLOCATIONS.get() != 0;
    (Arc::into_inner(driver).unwrap().finish(replies), rewrites)
}

/// What `body` gives under each schedule.
pub(crate) fn each_run<T: Send + 'static>(
    preemptions: Option<usize>,
    body: impl Fn() -> T + Send + Sync + 'static,
) -> Vec<T> {
    // Loom passes when it reaches a cap, and reads its caps from the environment.
    let mut builder = Builder::new();
    builder.max_duration = None;
    builder.max_permutations = None;
    builder.checkpoint_file = None;
    builder.preemption_bound = preemptions;
    builder.max_branches = MAX_STEPS;

    let results = Arc::new(Mutex::new(Vec::new()));
    let (body, collected) = (Arc::new(body), Arc::clone(&results));
    builder.check(move || {
        let (body, collected) = (Arc::clone(&body), Arc::clone(&collected));
        // Loom runs it to its end. A join would only multiply the schedules.
        spawn(move || {
            let result = body();
            collected.lock().unwrap().push(result);
        });
    });
    Arc::into_inner(results).unwrap().into_inner().unwrap()
}

pub(crate) fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let builder = loom::thread::Builder::new().stack_size(STACK_WORDS);
    builder.spawn(body).unwrap()
}
