//! The same requests go to both engines, and every answer must be the same.

use std::time::Duration;

use fastrand::Rng;
use ringlimit::redis::{self, RedisLimiter, RedisStore};
use ringlimit::{Decision, Policy, RateLimiter, Reservation};

use crate::server::Server;
use crate::support::{BUCKET, FIXED, LOG, STRATEGIES, at, patient, policy};

const KEYS: [&str; 2] = ["a", "b"];

/// One limit on both engines.
struct Twin {
    local: RateLimiter,
    shared: RedisLimiter,
    reservations: Vec<(Reservation, redis::Reservation)>,
}

impl Twin {
    fn new(store: &RedisStore, name: &str, policy: Policy) -> Self {
        Self {
            local: RateLimiter::with_policy(policy.clone()),
            shared: store.limiter(name, policy).unwrap(),
            reservations: Vec::new(),
        }
    }

    fn context(&self, now: u64) -> String {
        format!("{} ({}) at {now}", self.shared.name(), self.local.policy())
    }

    async fn check(&self, now: u64, key: &str, cost: u32) -> Decision {
        let expected = self.local.at(millis(now)).check_n(key, cost);
        let decision = at(&self.shared, now).check_n(key, cost).await;
        assert_eq!(decision, expected, "cost {cost}, {}", self.context(now));
        decision
    }

    async fn peek(&self, now: u64, key: &str) {
        let expected = self.local.at(millis(now)).peek(key);
        let decision = at(&self.shared, now).peek(key).await;
        assert_eq!(decision, expected, "peek, {}", self.context(now));
    }

    async fn reserve(&mut self, now: u64, key: &str, cost: u32) {
        let expected = self.local.at(millis(now)).reserve(key, cost);
        match (expected, at(&self.shared, now).reserve(key, cost).await) {
            (Ok(local), Ok(shared)) => {
                assert_eq!(shared.decision(), local.decision(), "{}", self.context(now));
                self.reservations.push((local, shared));
            }
            (local, shared) => assert_eq!(shared.err(), local.err(), "{}", self.context(now)),
        }
    }

    /// Settles or refunds a reservation, mostly a recent one, and says how much came back.
    async fn refund(&mut self, now: u64, rng: &mut Rng) -> u32 {
        let held = self.reservations.len();
        if held == 0 {
            return 0;
        }
        let back = rng.usize(..held).min(rng.usize(..held));
        let (local, shared) = self.reservations.remove(held - 1 - back);
        if rng.u8(..4) == 0 {
            let cost = rng.u32(..=local.cost().saturating_mul(3).saturating_add(300));
            self.local.at(millis(now)).settle(local, cost).unwrap();
            at(&self.shared, now).settle(shared, cost).await.unwrap();
            return 0;
        }
        let units = rng.u32(..=local.cost()).max(rng.u32(..=local.cost()));
        let expected = self.local.at(millis(now)).refund(local, units).unwrap();
        let returned = at(&self.shared, now).refund(shared, units).await.unwrap();
        assert_eq!(returned, expected, "refund {units}, {}", self.context(now));
        returned
    }

    async fn reset(&self, key: &str) {
        assert_eq!(self.shared.reset(key).await, Ok(self.local.reset(key)));
    }

    async fn update(&self, now: u64, policy: Policy) {
        // The server carries usage over at a key's next request, so it must see each policy.
        for key in KEYS {
            assert!(self.check(now, key, u32::MAX).await.would_deny());
        }
        self.local.at(millis(now)).update(policy.clone()).unwrap();
        at(&self.shared, now).update(policy).unwrap();
    }
}

fn millis(time: u64) -> Duration {
    Duration::from_millis(time)
}

async fn uncached(server: &Server) -> RedisStore {
    patient(server).denial_cache(0).connect().await.unwrap()
}

/// A random run. Its policies take turns, and it says how much of each outcome it saw.
async fn wander(store: &RedisStore, seed: u64, policies: &[Policy], steps: usize) -> Seen {
    let rng = &mut Rng::with_seed(seed);
    let mut twin = Twin::new(store, &format!("seed {seed}"), policies[0].clone());
    let mut clock = [0, 1_798_761_600_000, 1 << 47][rng.usize(..3)];
    let (mut updated_at, mut seen) = (0, Seen::default());
    for _ in 0..steps {
        let policy = twin.local.policy();
        let (window, units) = (policy.window_millis(), policy.burst().max(1));
        clock += match rng.u8(..40) {
            0 => rng.u64(..=window),
            1 if rng.bool() => window,
            2..16 => 0,
            _ => rng.u64(..=window / u64::from(units.min(30)) + 1),
        };
        let lateness = if rng.u8(..10) == 0 { window / 4 } else { 0 };
        let now = clock.saturating_sub(rng.u64(..=lateness)).max(updated_at);
        let key = KEYS[usize::from(rng.u8(..4) == 0)];
        let cost = match rng.u8(..12) {
            0 => [0, units, units.saturating_add(1), u32::MAX][rng.usize(..4)],
            1..4 => rng.u32(..=units),
            4..8 => rng.u32(..=units / 8 + 1),
            _ => 1,
        };
        match rng.u8(..100) {
            0 => twin.reset(key).await,
            1..5 if policies.len() > 1 => {
                twin.update(clock, rng.choice(policies).unwrap().clone())
                    .await;
                updated_at = clock;
            }
            5..15 => twin.peek(now, key).await,
            15..30 => twin.reserve(now, key, cost).await,
            30..42 => seen.refunds += usize::from(twin.refund(now, rng).await != 0),
            _ => seen.count(twin.check(now, key, cost).await),
        }
    }
    seen
}

#[derive(Default)]
struct Seen {
    allowed: usize,
    denied: usize,
    refunds: usize,
}

impl Seen {
    fn count(&mut self, decision: Decision) {
        self.allowed += usize::from(!decision.would_deny());
        self.denied += usize::from(decision.would_deny());
    }
}

/// Runs each list of policies at once, so that their calls also share batches.
async fn wander_all(runs: Vec<Vec<Policy>>, steps: usize) {
    let server = Server::start();
    let store = uncached(&server).await;
    let runs = (runs.iter().zip(0..)).map(|(policies, seed)| wander(&store, seed, policies, steps));
    let seen = futures_util::future::join_all(runs).await;
    let total = |of: fn(&Seen) -> usize| seen.iter().map(of).sum::<usize>();
    let totals = [
        total(|s| s.allowed),
        total(|s| s.denied),
        total(|s| s.refunds),
    ];
    assert!(totals.iter().all(|&total| total > 50), "{totals:?}");
}

#[tokio::test]
async fn every_strategy_decides_as_in_process() {
    let limits = [
        "0/1s",
        "1/1ms",
        "3/7ms",
        "5/10s",
        "255/256ms",
        "256/257ms",
        "97/1h",
        "70000/1d",
    ];
    let mut policies: Vec<_> = (STRATEGIES.iter())
        .flat_map(|strategy| limits.map(|limits| policy(strategy, limits)))
        .collect();
    policies.extend([
        policy(LOG, "4294967295/3d"),
        policy(LOG, "1000,1000000000"),
        policy(FIXED, "4294967295,1000000000"),
        // Its debt runs to just under 2^53.
        policy(BUCKET, "4294967291/2097151ms"),
        policy(BUCKET, "7/3s").with_burst(50).unwrap(),
        policy(BUCKET, "100003/1s").with_burst(2).unwrap(),
        policy(LOG, "4/1s").with_shadow(true),
    ]);
    wander_all(
        policies.into_iter().map(|policy| vec![policy]).collect(),
        700,
    )
    .await;
}

#[tokio::test]
async fn updates_carry_usage_over_as_in_process() {
    let windows = ["0/1s", "3/1s", "20/200ms", "20/1s", "300/70s", "70000/5h"];
    // Tokens refill in binary fractions here, so a refund across an update needs no rounding.
    let buckets = [
        "4/1024ms",
        "16/1024ms",
        "24/4096ms",
        "64/64ms",
        "1000/65536ms",
    ];
    let of = |strategy, limits: &[&str]| limits.iter().map(|l| policy(strategy, l)).collect();
    let lists: [Vec<_>; 3] = [of(LOG, &windows), of(FIXED, &windows), of(BUCKET, &buckets)];
    wander_all(lists.iter().cycle().take(18).cloned().collect(), 700).await;
}

#[tokio::test]
async fn a_bucket_carries_its_debt_exactly_when_the_product_passes_53_bits() {
    let server = Server::start();
    let limits = [
        "1000003/999999937ms",
        "7/3s",
        "99991/86400007ms",
        "0/1s",
        "500009/7919ms",
    ];
    let twin = Twin::new(&uncached(&server).await, "debt", policy(BUCKET, limits[0]));
    let (rng, mut now) = (&mut Rng::with_seed(1), 0);
    for _ in 0..200 {
        now += rng.u64(..5_000);
        let remaining = twin.check(now, "a", 0).await.remaining();
        assert!(
            twin.check(now, "a", rng.u32(..=remaining))
                .await
                .is_allowed()
        );
        now += rng.u64(..5_000);
        twin.update(now, policy(BUCKET, limits[rng.usize(..limits.len())]))
            .await;
    }
}

#[tokio::test]
async fn logs_longer_than_a_page_decide_as_in_process() {
    let server = Server::start();
    let store = &uncached(&server).await;
    let run = async |seed: u64| {
        let rng = &mut Rng::with_seed(seed);
        let limits = [
            "60/250ms",
            "200/1s",
            "900/3s",
            "600/70s",
            "80000/2s",
            "90000/25s",
        ];
        let first = policy(LOG, limits[seed as usize % limits.len()]);
        let (mut twin, mut now, mut pace) = (Twin::new(store, &seed.to_string(), first), 0, 4);
        // A log of the last limit comes to have a tree of two levels.
        for _ in 0..if seed % 6 == 5 { 9_000 } else { 2_500 } {
            now += rng.u64(..pace);
            let limit = twin.local.policy().limit();
            match rng.u16(..1_000) {
                0 => {
                    twin.update(now, policy(LOG, rng.choice(limits).unwrap()))
                        .await
                }
                1..3 => now += rng.u64(..1_000),
                3..7 => pace = rng.u64(2..16),
                7..50 => twin.reserve(now, "a", rng.u32(1..4)).await,
                50..70 => drop(twin.refund(now, rng).await),
                70..100 => drop(twin.check(now, "a", limit - rng.u32(..limit / 2)).await),
                _ => drop(twin.check(now, "a", 1).await),
            }
        }
    };
    futures_util::future::join_all((0..12).map(run)).await;
    assert!(crate::support::calls(&server, "setrange") > 5_000);
}

#[tokio::test]
async fn several_limits_decide_as_in_process() {
    let server = Server::start();
    let store = uncached(&server).await;
    let twins = [
        Twin::new(&store, "log", policy(LOG, "8/1s")),
        Twin::new(&store, "fixed", policy(FIXED, "20/3s")),
        Twin::new(&store, "bucket", policy(BUCKET, "7/1s")),
        Twin::new(&store, "shadow", policy(LOG, "2/1s").with_shadow(true)),
    ];
    let (rng, mut now, mut allowed) = (&mut Rng::with_seed(1), 0, 0);
    for _ in 0..1_000 {
        now += rng.u64(..200);
        let parts: Vec<_> = (0..rng.usize(..5))
            .map(|_| (&twins[rng.usize(..4)], rng.u32(..4)))
            .collect();
        let local: Vec<_> = (parts.iter())
            .map(|(twin, cost)| twin.local.at(millis(now)).charge("a", *cost))
            .collect();
        let handles: Vec<_> = parts.iter().map(|part| at(&part.0.shared, now)).collect();
        let shared: Vec<_> = handles
            .iter()
            .zip(parts.iter().map(|part| part.1))
            .collect();

        let group = redis::check_all("a", &shared).await.unwrap();
        assert_eq!(group.decisions(), ringlimit::check_all(&local).decisions());
        allowed += usize::from(group.is_allowed());
    }
    assert!((200..900).contains(&allowed), "{allowed}");
}
