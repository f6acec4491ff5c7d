//! A custom strategy that panics fails its own key's call, and nothing else.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ringlimit::{CustomStrategy, Policy, RateLimiter, Strategy, StrategyKind, Verdict, check_all};

use crate::support::*;

/// A request of this cost leaves a state that the strategy chokes on, once it is armed.
const POISON: u32 = 13;

#[derive(Clone, Default)]
struct Fragile {
    in_expires_at: Arc<AtomicBool>,
    in_carry_over: Arc<AtomicBool>,
    /// `decide` panics when this counts down to 1.
    decisions_left: Arc<AtomicU32>,
}

/// Without the panic hook, so that the test's output stays readable.
fn fail_if(condition: bool) {
    if condition {
        resume_unwind(Box::new("the strategy failed"));
    }
}

impl Strategy for Fragile {
    /// The last request's cost and time.
    type State = (u32, u64);

    fn decide(
        &self,
        _: &Policy,
        _: Option<&(u32, u64)>,
        now: u64,
        cost: u32,
    ) -> Verdict<(u32, u64)> {
        let count_down = |left: u32| left.checked_sub(1);
        fail_if(
            self.decisions_left
                .fetch_update(Relaxed, Relaxed, count_down)
                == Ok(1),
        );
        let (remaining, state) = (0, (cost, now));
        Verdict::Allow { remaining, state }
    }

    fn expires_at(&self, policy: &Policy, &(cost, at): &(u32, u64)) -> u64 {
        fail_if(cost == POISON && self.in_expires_at.load(Relaxed));
        at + policy.window_millis()
    }

    fn carry_over(&self, _: &Policy, _: &Policy, state: &(u32, u64), _: u64) -> Option<(u32, u64)> {
        fail_if(state.0 == POISON && self.in_carry_over.load(Relaxed));
        Some(*state)
    }
}

fn fragile() -> (Fragile, RateLimiter) {
    let strategy = Fragile::default();
    let kind = StrategyKind::Custom(CustomStrategy::new("fragile", strategy.clone()).unwrap());
    let policy = Policy::new(kind, "20/10s".parse().unwrap()).unwrap();
    (strategy, RateLimiter::with_policy(policy))
}

/// A limiter with 100 keys that its strategy chokes on, in one way or the other.
fn poisoned() -> [RateLimiter; 2] {
    [false, true].map(|in_carry_over| {
        let (strategy, limiter) = fragile();
        assert!((0..100).all(|key| limiter.at(secs(0)).check_n(key, POISON).is_allowed()));
        if in_carry_over {
            strategy.in_carry_over.store(true, Relaxed);
            limiter.update(limiter.policy().with_shadow(true));
        } else {
            strategy.in_expires_at.store(true, Relaxed);
        }
        limiter
    })
}

fn panics<T>(call: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}

#[test]
fn other_keys_go_on_while_tables_grow_and_room_is_sought() {
    for limiter in poisoned() {
        limiter.set_max_keys(5_000, Default::default()).unwrap();
        assert!((100..5_000).all(|key| limiter.allow(key, 1)));
        assert!(limiter.at(secs(1)).check("one too many").would_deny());
        assert!(panics(|| limiter.at(secs(1)).peek(7)));
        assert!((5_000..10_000).all(|key| !limiter.at(secs(60)).check(key).would_deny()));
    }
}

#[test]
fn its_keys_still_go_by_a_sweep_or_a_replacement() {
    for limiter in poisoned() {
        assert_eq!(limiter.at(secs(5)).sweep(), 0);
        assert_eq!(limiter.at(secs(11)).sweep(), 100);
    }
    for limiter in poisoned() {
        limiter.replace(limiter.policy());
        assert_eq!((limiter.len(), limiter.stats().live_bytes), (0, 0));
    }
}

#[test]
fn a_new_key_whose_first_request_panics_is_not_counted() {
    let (strategy, limiter) = fragile();
    strategy.in_expires_at.store(true, Relaxed);
    assert!(panics(|| limiter.check_n("a", POISON)));
    assert!(limiter.is_empty() && limiter.check("a").is_allowed());
}

#[test]
fn a_group_in_which_it_panics_leaves_nothing_charged() {
    let mut panicked = 0;
    for (built_in, nth_call) in STRATEGIES
        .into_iter()
        .flat_map(|s| (1..6).map(move |n| (s, n)))
    {
        let ((strategy, custom), other) = (fragile(), limiter(built_in, "5/1h"));
        let at = other.at(secs(0));
        assert!(at.check("known").is_allowed());
        strategy.decisions_left.store(nth_call, Relaxed);
        let charges = [
            at.charge("known", 2),
            custom.charge("a", 1),
            at.charge("new", 2),
        ];
        if panics(|| check_all(&charges)) {
            panicked += 1;
            assert_eq!(["known", "new"].map(|key| at.peek(key).remaining()), [4, 5]);
        }
    }
    // Twice to look and once to charge, under each strategy.
    assert_eq!(panicked, 9);
}

/// A count of requests, whose states panic when they are dropped on the thread that is named.
struct Spiteful;

const REBUILDER: &str = "rebuilder";

#[derive(Clone)]
struct Count(u32);

impl Drop for Count {
    fn drop(&mut self) {
        let thread = std::thread::current();
        fail_if(self.0 >= POISON && thread.name() == Some(REBUILDER) && !std::thread::panicking());
    }
}

/// Called in `carry_over` on the rebuilding thread, so between a rebuild's copy and its swap.
static DURING_A_MOVE: std::sync::Mutex<Option<RateLimiter>> = std::sync::Mutex::new(None);

impl Strategy for Spiteful {
    type State = Count;

    fn decide(&self, _: &Policy, count: Option<&Count>, _: u64, cost: u32) -> Verdict<Count> {
        let used = count.map_or(0, |count| count.0) + cost;
        let (remaining, state) = (1_000 - used, Count(used));
        Verdict::Allow { remaining, state }
    }

    fn expires_at(&self, _: &Policy, _: &Count) -> u64 {
        u64::MAX
    }

    fn carry_over(&self, _: &Policy, _: &Policy, count: &Count, _: u64) -> Option<Count> {
        let racer = (count.0 == POISON).then(|| DURING_A_MOVE.lock().unwrap().take());
        if let Some(limiter) = racer.flatten() {
            // A request on another thread replaces the state, so the rebuild loses its swap.
            let request = std::thread::spawn(move || limiter.allow(0, 0));
            assert!(request.join().unwrap());
        }
        Some(count.clone())
    }
}

#[test]
fn a_state_that_panics_when_a_rebuild_drops_it_costs_no_key_its_usage() {
    let kind = StrategyKind::Custom(CustomStrategy::new("spiteful", Spiteful).unwrap());
    let policy = Policy::new(kind, "1000/10s".parse().unwrap()).unwrap();
    // Each update rebuilds one shard's segment, so one of these moves the poisoned key.
    let limiter = RateLimiter::with_policy(policy.clone());
    assert!(limiter.at(secs(0)).check_n(0, POISON).is_allowed());
    assert!((1..100).all(|key| limiter.allow(key, 0)));
    *DURING_A_MOVE.lock().unwrap() = Some(limiter.clone());
    let own = limiter.clone();
    let rebuilder = std::thread::Builder::new()
        .name(REBUILDER.into())
        .spawn(move || {
            (0..64).for_each(|update| own.update(policy.clone().with_shadow(update % 2 == 0)));
        });
    assert!(rebuilder.unwrap().join().is_ok(), "an update panicked");
    assert!(
        DURING_A_MOVE.lock().unwrap().is_none(),
        "the key was never moved"
    );

    assert!((100..3_000).all(|key| limiter.allow(key, 0)));
    let remaining = |key| limiter.at(secs(0)).check(key).remaining();
    assert_eq!(remaining(0), 1_000 - POISON - 2);
    assert!((1..3_000).all(|key| remaining(key) == 998));
}
