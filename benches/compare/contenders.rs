//! Each limiter behind one interface. Every loop is compiled for its own limiter.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clock_lib::{Monotonic, Wall};
use dashmap::DashMap;
use governor::nanos::Nanos;
use ringlimit::{Policy, Rate, RateLimiter};

use crate::keys::Subject;
use crate::system::CycleClock;

/// More than any machine asks of one key, so that every request passes.
pub const GENEROUS: Rate = Rate {
    limit: 200_000_000,
    window: Duration::from_secs(1),
};

/// Once spent, it stays spent for as long as a workload runs.
pub const STRICT: Rate = Rate {
    limit: 10,
    window: Duration::from_secs(3_600),
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    FixedWindow,
    TokenBucket,
    SlidingLog,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::FixedWindow, Self::TokenBucket, Self::SlidingLog];

    pub fn name(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed window",
            Self::TokenBucket => "token bucket",
            Self::SlidingLog => "sliding log",
        }
    }

    pub fn policy(self, Rate { limit, window }: Rate) -> Policy {
        match self {
            Self::FixedWindow => Policy::fixed_window(limit, window),
            Self::TokenBucket => Policy::token_bucket(limit, window),
            Self::SlidingLog => Policy::sliding_window(limit, window),
        }
        .expect("the benchmark's policies are in range")
    }

    pub fn limiter(self, rate: Rate) -> RateLimiter {
        RateLimiter::with_policy(self.policy(rate))
    }
}

/// Decides a run of requests, and says how many passed.
pub type Contender<'a, K> = Box<dyn Fn(&[K]) -> usize + Sync + 'a>;

pub fn each<'a, K>(allows: impl Fn(&K) -> bool + Sync + 'a) -> Contender<'a, K> {
    Box::new(move |keys| keys.iter().filter(|key| allows(key)).count())
}

/// The whole decision is computed, though only one bit of it is read.
#[inline(always)]
pub fn passes(decision: ringlimit::Decision) -> bool {
    black_box(&decision).is_allowed()
}

pub fn ours<K: Subject>(limiter: RateLimiter) -> Contender<'static, K> {
    each(move |key| passes(limiter.check(key)))
}

/// How a peer is set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    AsShipped,
    /// With ringlimit's hasher and clock.
    LikeForLike,
}

pub fn quota(rate: Rate) -> governor::Quota {
    let quota = governor::Quota::with_period(rate.window / rate.limit).expect("at most 1 a ns");
    quota.allow_burst(NonZeroU32::new(rate.limit).expect("the limit is not 0"))
}

pub fn governor<K: Subject>(rate: Rate, setup: Setup) -> Contender<'static, K> {
    if setup == Setup::AsShipped {
        let limiter = governor::RateLimiter::keyed(quota(rate));
        return each(move |key| black_box(&limiter.check_key(key)).is_ok());
    }
    let hasher = ahash::RandomState::new();
    let limiter =
        governor::RateLimiter::dashmap_with_clock_and_hasher(quota(rate), OurClock::new(), hasher);
    each(move |key| black_box(&limiter.check_key(key)).is_ok())
}

/// rate-net hashes with ahash as shipped. Its key cap is raised to ours, so that it stays exact.
pub fn rate_net<K: Subject>(
    algorithm: Algorithm,
    rate: Rate,
    setup: Setup,
) -> Contender<'static, K> {
    let builder = rate_net::RateLimiter::builder()
        .quota(rate.limit, rate.window)
        .eviction(rate_net::Eviction::capacity(
            ringlimit::Builder::DEFAULT_MAX_KEYS,
        ))
        .algorithm(match algorithm {
            Algorithm::FixedWindow => rate_net::Algorithm::FixedWindow,
            Algorithm::TokenBucket => rate_net::Algorithm::TokenBucket,
            Algorithm::SlidingLog => rate_net::Algorithm::SlidingWindowLog,
        });
    if setup == Setup::AsShipped {
        let limiter = builder.build();
        return each(move |key: &K| black_box(&key.ask_rate_net(&limiter)).is_allow());
    }
    let limiter = builder.clock(OurClock::new()).build();
    each(move |key: &K| black_box(&key.ask_rate_net(&limiter)).is_allow())
}

/// The exact log that people write themselves.
pub fn deques<K: Subject>(rate: Rate, setup: Setup) -> Contender<'static, K> {
    if setup == Setup::AsShipped {
        let is_expired = move |then: Instant, now| then + rate.window <= now;
        return deques_on(
            rate,
            std::hash::RandomState::new(),
            Instant::now,
            is_expired,
        );
    }
    let (window, clock) = (rate.window.as_nanos() as u64, CycleClock::new());
    deques_on(
        rate,
        ahash::RandomState::new(),
        move || clock.nanos(),
        move |then, now| then + window <= now,
    )
}

fn deques_on<K: Subject, T: Copy + Send + Sync + 'static>(
    rate: Rate,
    hasher: impl BuildHasher + Clone + Send + Sync + 'static,
    clock: impl Fn() -> T + Sync + 'static,
    is_expired: impl Fn(T, T) -> bool + Sync + 'static,
) -> Contender<'static, K> {
    let logs = DashMap::<K, VecDeque<T>, _>::with_hasher(hasher);
    each(move |key: &K| {
        let now = clock();
        let mut log = logs
            .get_mut(key)
            .unwrap_or_else(|| logs.entry(key.clone()).or_default());
        admit(&mut log, now, rate.limit, |then| is_expired(then, now))
    })
}

#[inline]
pub fn admit<T: Copy>(
    log: &mut VecDeque<T>,
    now: T,
    limit: u32,
    is_expired: impl Fn(T) -> bool,
) -> bool {
    while log.pop_front_if(|then| is_expired(*then)).is_some() {}
    let fits = log.len() < limit as usize;
    if fits {
        log.push_back(now);
    }
    fits
}

/// Approximate: all keys share one count-min sketch. By default each of its four rows has 1,024
/// counters. Here it has two for each key, as someone who expected that many would set it.
pub fn pingora<K: Subject>(rate: Rate, keys: usize) -> Contender<'static, K> {
    let counters = (2 * keys).max(1_024);
    let sketch = pingora_limits::rate::Rate::new_with_estimator_config(rate.window, 4, counters);
    each(move |key| sketch.observe(key, 1) <= rate.limit as isize)
}

/// The least that an exact limiter can do: one reading of the clock, one load from a plain array and,
/// if it `admits`, one swap. It is given each key's index, so it neither hashes nor compares keys.
pub fn floor(keys: usize, admits: bool) -> Contender<'static, usize> {
    let (states, clock) = (
        Vec::from_iter((0..keys).map(|_| AtomicU64::new(1))),
        CycleClock::new(),
    );
    each(move |&index: &usize| {
        let (now, state) = (black_box(clock.nanos()), &states[index]);
        let swap = |_| admits.then_some(now);
        black_box(state.fetch_update(Relaxed, Relaxed, swap)).is_ok()
    })
}

/// ringlimit's clock, in the form that each peer takes.
#[derive(Clone)]
struct OurClock {
    start: Monotonic,
    cycles: CycleClock,
}

impl OurClock {
    fn new() -> Self {
        Self {
            start: Monotonic::now(),
            cycles: CycleClock::new(),
        }
    }
}

impl governor::clock::Clock for OurClock {
    type Instant = Nanos;

    #[inline]
    fn now(&self) -> Nanos {
        Nanos::new(self.cycles.nanos())
    }
}

impl clock_lib::Clock for OurClock {
    #[inline]
    fn now(&self) -> Monotonic {
        (self.start).saturating_add(Duration::from_nanos(self.cycles.nanos()))
    }

    fn wall(&self) -> Wall {
        Wall::now()
    }
}
