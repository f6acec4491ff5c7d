//! One suite with stated results, which runs in process and on Redis.

use std::time::Duration;

use ringlimit::redis::{self, RedisLimiter};
use ringlimit::{Decision, Denial, Error, Key, Policy, RateLimiter, Reservation};

use crate::server::Server;
use crate::support::{BUCKET, LOG, STRATEGIES, connect, policy};

/// Times are seconds.
trait Limiter {
    type Reservation;

    async fn check(&self, at: u64, key: impl Key, cost: u32) -> Decision;
    async fn reserve(&self, at: u64, cost: u32) -> Option<Self::Reservation>;
    async fn settle(&self, at: u64, held: Self::Reservation, cost: u32) -> Result<(), Error>;
    async fn wait(&self, cost: u32, timeout: Duration) -> Decision;
    async fn reset(&self);
    fn set_override(&self, at: u64, policy: Option<Policy>);
    fn exempt(&self);

    async fn passes(&self, at: u64) -> bool {
        self.check(at, KEY, 1).await.is_allowed()
    }

    async fn left(&self, at: u64) -> u32 {
        self.check(at, KEY, 0).await.remaining()
    }
}

const KEY: &str = "alice";

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Limiter for RateLimiter {
    type Reservation = Reservation;

    async fn check(&self, at: u64, key: impl Key, cost: u32) -> Decision {
        self.at(secs(at)).check_n(key, cost)
    }

    async fn reserve(&self, at: u64, cost: u32) -> Option<Reservation> {
        self.at(secs(at)).reserve(KEY, cost).ok()
    }

    async fn settle(&self, at: u64, held: Reservation, cost: u32) -> Result<(), Error> {
        self.at(secs(at)).settle(held, cost)
    }

    async fn wait(&self, cost: u32, timeout: Duration) -> Decision {
        self.wait(KEY, cost, timeout).await
    }

    async fn reset(&self) {
        self.reset(KEY);
    }

    fn set_override(&self, at: u64, policy: Option<Policy>) {
        match policy {
            Some(policy) => self.at(secs(at)).set_override(KEY, policy).unwrap(),
            None => self.at(secs(at)).clear_override(KEY).unwrap(),
        }
    }

    fn exempt(&self) {
        self.exempt(KEY);
    }
}

impl Limiter for RedisLimiter {
    type Reservation = redis::Reservation;

    async fn check(&self, at: u64, key: impl Key, cost: u32) -> Decision {
        self.at(secs(at)).unwrap().check_n(key, cost).await
    }

    async fn reserve(&self, at: u64, cost: u32) -> Option<redis::Reservation> {
        self.at(secs(at)).unwrap().reserve(KEY, cost).await.ok()
    }

    async fn settle(&self, at: u64, held: redis::Reservation, cost: u32) -> Result<(), Error> {
        let settled = self.at(secs(at)).unwrap().settle(held, cost).await;
        settled.map_err(|error| match error {
            redis::Error::Limiter(error) => error,
            other => panic!("{other}"),
        })
    }

    async fn wait(&self, cost: u32, timeout: Duration) -> Decision {
        self.wait(KEY, cost, timeout).await
    }

    async fn reset(&self) {
        self.reset(KEY).await.unwrap();
    }

    fn set_override(&self, at: u64, policy: Option<Policy>) {
        let limiter = self.at(secs(at)).unwrap();
        match policy {
            Some(policy) => limiter.set_override(KEY, policy).unwrap(),
            None => limiter.clear_override(KEY),
        }
    }

    fn exempt(&self) {
        self.exempt(KEY);
    }
}

macro_rules! on_both_backends {
    ($($(#[$gate:meta])* $test:ident,)+) => {$(
        $(#[$gate])*
        mod $test {
            #[tokio::test]
            async fn in_process() {
                super::$test(super::RateLimiter::with_policy).await;
            }

            #[tokio::test]
            async fn on_redis() {
                let server = super::Server::start();
                let store = super::connect(&server).await;
                let names = std::cell::Cell::new(0);
                let name = || names.replace(names.get() + 1).to_string();
                super::$test(|policy| store.limiter(&name(), policy).unwrap()).await;
            }
        }
    )+};
}

on_both_backends! {
    a_settled_excess_denies_until_it_has_expired,
    a_refund_frees_its_units_and_the_rest_expire_with_the_charge,
    a_busy_user_of_a_bucket_gets_the_whole_rate,
    another_limiters_reservation_is_an_error,
    a_lockout_runs_from_the_first_denial_and_a_reset_ends_it,
    usage_follows_a_key_through_an_override_and_an_exemption_passes_all,
    a_tuple_equals_only_a_tuple_of_equal_parts,
    waiters_pass_in_order_whatever_their_cost,
    #[cfg(feature = "calendar")]
    months_and_days_follow_the_calendar,
}

async fn a_settled_excess_denies_until_it_has_expired<L: Limiter>(new: impl Fn(Policy) -> L) {
    for strategy in STRATEGIES {
        let limiter = new(policy(strategy, "1000/1m"));
        let held = limiter.reserve(0, 50).await.unwrap();
        limiter.settle(0, held, 1_200).await.unwrap();
        assert!(limiter.reserve(1, 50).await.is_none(), "{strategy}");
        assert!(limiter.reserve(60, 50).await.is_some(), "{strategy}");
    }
}

async fn a_refund_frees_its_units_and_the_rest_expire_with_the_charge<L: Limiter>(
    new: impl Fn(Policy) -> L,
) {
    let limiter = new(policy(LOG, "100/1m"));
    let mut held = Vec::new();
    for at in [0, 10, 20] {
        held.push(limiter.reserve(at, 30).await.unwrap());
    }
    for cost in [3, 0, 1] {
        limiter.settle(30, held.pop().unwrap(), cost).await.unwrap();
    }
    for (at, left) in [(59, 96), (60, 97), (79, 97), (80, 100)] {
        assert_eq!(limiter.left(at).await, left, "at {at}");
    }
}

async fn a_busy_user_of_a_bucket_gets_the_whole_rate<L: Limiter>(new: impl Fn(Policy) -> L) {
    let limiter = new(policy(BUCKET, "60000/1m"));
    let (mut running, mut served) = (std::collections::VecDeque::new(), 0);
    for now in 0..600 {
        while let Some((_, held)) = running.pop_front_if(|(end, _)| *end <= now) {
            limiter.settle(now, held, 500).await.unwrap();
            served += 500;
        }
        while let Some(held) = limiter.reserve(now, 4_000).await {
            running.push_back((now + 10, held));
        }
    }
    assert!((540_000..=660_000).contains(&served), "{served}");
}

async fn another_limiters_reservation_is_an_error<L: Limiter>(new: impl Fn(Policy) -> L) {
    let [own, other] = [(); 2].map(|()| new(policy(LOG, "5/1m")));
    let held = own.reserve(0, 3).await.unwrap();
    assert_eq!(
        other.settle(0, held, 4).await,
        Err(Error::ForeignReservation)
    );
    assert_eq!([own.left(0).await, other.left(0).await], [2, 5]);
}

async fn a_lockout_runs_from_the_first_denial_and_a_reset_ends_it<L: Limiter>(
    new: impl Fn(Policy) -> L,
) {
    let limiter = new(policy(LOG, "5/15m").with_lockout(secs(900)).unwrap());
    for at in [0, 200, 400, 600, 889] {
        assert!(limiter.passes(at).await);
    }
    for (at, wait) in [(890, 900), (1_000, 790), (1_789, 1)] {
        assert_eq!(
            limiter.check(at, KEY, 1).await.retry_after(),
            Some(secs(wait))
        );
    }
    assert!(limiter.check(1_790, KEY, 5).await.is_allowed() && !limiter.passes(1_790).await);
    limiter.reset().await;
    assert!(limiter.passes(1_790).await);
}

async fn usage_follows_a_key_through_an_override_and_an_exemption_passes_all<L: Limiter>(
    new: impl Fn(Policy) -> L,
) {
    for strategy in STRATEGIES {
        let limiter = new(policy(strategy, "5/1h"));
        assert!(limiter.check(0, KEY, 3).await.is_allowed());
        limiter.set_override(0, Some(policy(strategy, "10/1h")));
        assert_eq!(limiter.check(0, KEY, 1).await.remaining(), 6, "{strategy}");
        limiter.set_override(0, None);
        assert_eq!(limiter.left(0).await, 1, "{strategy}");
        limiter.exempt();
        assert!(limiter.check(0, KEY, 99).await.is_exempt());
    }
}

async fn a_tuple_equals_only_a_tuple_of_equal_parts<L: Limiter>(new: impl Fn(Policy) -> L) {
    let limiter = new(policy(LOG, "1/1h"));
    for (key, passes) in [
        (("a", "bc"), true),
        (("ab", "c"), true),
        (("a", "bc"), false),
    ] {
        assert_eq!(limiter.check(0, key, 1).await.is_allowed(), passes);
    }
    assert!(limiter.check(0, "abc", 1).await.is_allowed());
}

async fn waiters_pass_in_order_whatever_their_cost<L: Limiter>(new: impl Fn(Policy) -> L) {
    let limiter = new(policy(LOG, "5/500ms"));
    assert!(limiter.wait(5, secs(0)).await.is_allowed());
    assert_eq!(
        limiter.wait(6, secs(30)).await.denial(),
        Some(Denial::NeverFits)
    );
    let order = std::cell::RefCell::new(Vec::new());
    let waiter = async |(place, cost): (usize, u32)| {
        assert!(limiter.wait(cost, secs(30)).await.is_allowed());
        order.borrow_mut().push(place);
    };
    futures_util::future::join_all([1, 5, 1, 1].into_iter().enumerate().map(waiter)).await;
    assert_eq!(order.into_inner(), [0, 1, 2, 3]);
}

#[cfg(feature = "calendar")]
async fn months_and_days_follow_the_calendar<L: Limiter>(new: impl Fn(Policy) -> L) {
    const MARCH_2027: u64 = 1_803_859_200;
    let fixed = |limits| policy(crate::support::FIXED, limits);
    let tokyo = fixed("2/day").in_time_zone("Asia/Tokyo").unwrap();
    for (policy, boundary) in [
        (fixed("2/month"), MARCH_2027),
        (tokyo, MARCH_2027 - 9 * 3_600),
    ] {
        let limiter = new(policy);
        assert!(limiter.check(boundary - 3_600, KEY, 2).await.is_allowed());
        assert!(!limiter.passes(boundary - 1).await && limiter.passes(boundary).await);
    }
}
