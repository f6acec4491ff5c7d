//! Holding requests, on a manual clock and with no runtime.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use ringlimit::http::{Gate, Limit};
use ringlimit::{ManualClock, RateLimiter};

use super::{call, client, cost_header, costing, pass, secs};
use crate::policy;

pub fn on(clock: &ManualClock, limits: &str) -> RateLimiter {
    RateLimiter::builder(policy(limits))
        .clock(clock.clone())
        .build()
        .unwrap()
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// A future that is polled only when it has been woken, as in a runtime.
pub struct Task<'a, T>(Pin<Box<dyn Future<Output = T> + 'a>>, Arc<Flag>, Option<T>);

impl<'a, T: Copy> Task<'a, T> {
    pub fn start(future: impl Future<Output = T> + 'a) -> Self {
        let mut task = Self(Box::pin(future), Arc::new(Flag(true.into())), None);
        task.result();
        task
    }

    pub fn result(&mut self) -> Option<T> {
        if self.2.is_none() && self.1.0.swap(false, SeqCst) {
            let waker = Waker::from(Arc::clone(&self.1));
            if let Poll::Ready(result) = self.0.as_mut().poll(&mut Context::from_waker(&waker)) {
                self.2 = Some(result);
            }
        }
        self.2
    }
}

fn send(gate: &Gate, request: http::request::Builder) -> Task<'_, u16> {
    Task::start(async { pass(gate, request).await.status })
}

#[test]
fn held_requests_pass_in_order_and_count_once() {
    let clock = ManualClock::new();
    let api = on(&clock, "2/1s");
    let gate = Gate::builder().limit(Limit::new(api.clone()).cost(cost_header).delay(secs(2)));
    let gate = gate.build().unwrap();
    let mut tasks = [1, 2, 1, 2].map(|cost| send(&gate, costing(cost)));
    let mut results = || tasks.each_mut().map(Task::result);
    // The third would fit now, but it came after the second.
    assert_eq!(results(), [Some(200), None, None, None]);
    clock.advance(secs(1));
    assert_eq!(results(), [Some(200), Some(200), None, None]);
    clock.advance(secs(1));
    assert_eq!(results(), [Some(200), Some(200), Some(200), Some(429)]);
    assert_eq!((api.stats().allowed, api.stats().denied), (3, 1));
}

#[test]
fn a_request_that_cannot_pass_in_time_is_refused_at_once() {
    let clock = ManualClock::new();
    let held = |limits| Limit::new(on(&clock, limits)).delay(secs(2));
    let beside_another = Gate::builder()
        .limit(held("1/1s"))
        .limit(on(&clock, "1/1s"));
    for gate in [Gate::builder().limit(held("1/3s")), beside_another] {
        let gate = gate.build().unwrap();
        assert_eq!(
            [(); 2].map(|()| send(&gate, client()).result()),
            [Some(200), Some(429)]
        );
    }
}

#[test]
fn a_client_that_leaves_holds_nobody_up_and_a_raised_limit_wakes_the_first() {
    let clock = ManualClock::new();
    let api = on(&clock, "1/5s");
    let gate = Gate::builder()
        .limit(Limit::new(api.clone()).delay(secs(9)))
        .build()
        .unwrap();
    let [_, left, mut last] = [(); 3].map(|()| send(&gate, client()));
    drop(left);
    assert_eq!(last.result(), None);
    api.update(policy("2/5s"));
    assert_eq!(last.result(), Some(200));
}

#[test]
fn a_request_waits_for_a_permit() {
    let clock = ManualClock::new();
    let limit = Limit::new(on(&clock, "2/1s")).in_flight(1).delay(secs(5));
    let gate = Gate::builder().limit(limit).build().unwrap();
    let running = futures_util::FutureExt::now_or_never(call(&gate, client()));
    let mut tasks = [(); 2].map(|()| send(&gate, client()));
    assert_eq!(tasks.each_mut().map(Task::result), [None, None]);
    drop(running);
    assert_eq!(tasks.each_mut().map(Task::result), [Some(200), None]);
    clock.advance(secs(1));
    assert_eq!(tasks[1].result(), Some(200));
}
