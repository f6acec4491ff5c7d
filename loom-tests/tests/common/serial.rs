//! The outcomes that a race may have: those of its operations run one at a time.

use std::collections::BTreeSet;

use super::driver::Driver;
use super::scenario::{Outcome, Scenario};

/// Every order of the operations that keeps each thread's own, as lists of thread numbers.
pub(crate) fn orders(scenario: &Scenario) -> Vec<Vec<usize>> {
    let mut orders = vec![Vec::new()];
    for _ in scenario.threads.iter().flatten() {
        let longer = |order: Vec<usize>| {
            (scenario.threads.iter().enumerate()).filter_map(move |(thread, ops)| {
                let done = order.iter().filter(|&&other| other == thread).count();
                (done < ops.len()).then(|| [&order[..], &[thread]].concat())
            })
        };
        orders = orders.into_iter().flat_map(longer).collect();
    }
    orders
}

pub(crate) fn run_in_order(scenario: &Scenario, order: &[usize]) -> Outcome {
    let driver = Driver::new(scenario);
    let mut replies = vec![Vec::new(); scenario.threads.len()];
    for &thread in order {
        let op = &scenario.threads[thread][replies[thread].len()];
        replies[thread].push(driver.apply(op));
    }
    driver.finish(replies)
}

/// Holds the serial outcomes, which come from the store itself, to totals that the test states.
pub(crate) fn assert_totals(scenario: &Scenario, serial: &[Outcome], admitted: &[usize]) {
    let totals: BTreeSet<usize> = serial.iter().map(Outcome::admitted).collect();
    assert!(
        totals.iter().eq(admitted),
        "serial orders admit {totals:?}, not {admitted:?}, in {scenario:?}"
    );
}

/// The position of `outcome` among the `allowed` ones.
pub(crate) fn position(scenario: &Scenario, allowed: &[Outcome], outcome: &Outcome) -> usize {
    let position = allowed.iter().position(|serial| serial == outcome);
    position.unwrap_or_else(|| {
        panic!("no serial order gives this outcome:\n{outcome:?}\nin {scenario:?}")
    })
}
