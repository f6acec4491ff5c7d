//! Usage under a longer window, and two windows under one name, on the live clock.

use futures_util::future::join_all;

use crate::server::Server;
use crate::support::{
    BUCKET, LOG, STRATEGIES, admitted, connect, eventually, lasting, policy, stored_keys,
};

/// Waits until the server drops a key with a window of a second that is written now.
async fn past_expiry(strategy: &str) {
    let server = Server::start();
    let control = connect(&server)
        .await
        .limiter("control", policy(strategy, "5/1s"));
    assert!(control.unwrap().check_n("a", 5).await.is_allowed());
    eventually("the key expires", async || stored_keys(&server).is_empty()).await;
}

#[tokio::test]
async fn a_longer_window_keeps_the_usage_of_an_idle_key() {
    let server = Server::start();
    let store = connect(&server).await;
    let run = async |strategy| {
        let limiter = store.limiter("api", policy(strategy, "5/1s")).unwrap();
        assert!(limiter.check_n("a", 5).await.is_allowed());
        limiter.update(policy(strategy, "5/1h")).unwrap();
        past_expiry(strategy).await;
        // A bucket refills a little before the update, and much more on a busy machine.
        let most = if strategy == BUCKET { 2 } else { 0 };
        assert!(admitted(&limiter, "a", 9).await <= most, "{strategy}");
    };
    join_all([LOG, BUCKET].map(run)).await;
}

#[tokio::test]
async fn a_shorter_window_of_the_same_name_takes_no_usage_from_a_longer() {
    let server = Server::start();
    let (old, new) = (connect(&server).await, connect(&server).await);
    let run = async |strategy, key| {
        let long = old.limiter("api", lasting(strategy, 5)).unwrap();
        let short = new.limiter("api", policy(strategy, "5/1s")).unwrap();
        let (mut by_long, mut by_short) = (admitted(&long, key, 9).await, 0);
        for _ in 0..2 {
            by_short += admitted(&short, key, 3).await;
            past_expiry(strategy).await;
            by_short += admitted(&short, key, 1).await;
            by_long += admitted(&long, key, 9).await;
        }
        assert_eq!(by_long, 5, "{strategy}");
        assert!(
            by_short >= 2,
            "{strategy}: the shorter window frees its own quota"
        );
    };
    join_all(STRATEGIES.map(|strategy| run(strategy, "a"))).await;
}

#[cfg(feature = "calendar")]
#[tokio::test]
async fn calendar_windows_decide_as_in_process() {
    use std::time::Duration;

    use crate::support::{FIXED, at};

    let server = Server::start();
    let (store, mut rng) = (connect(&server).await, fastrand::Rng::with_seed(5));
    for (limits, zone, stride) in [
        ("3/day", "America/New_York", 9),
        ("3/week", "Asia/Tokyo", 60),
        ("3/month", "UTC", 250),
    ] {
        let policy = policy(FIXED, limits).in_time_zone(zone).unwrap();
        let (local, shared) = (
            ringlimit::RateLimiter::with_policy(policy.clone()),
            store.limiter(limits, policy).unwrap(),
        );
        let (mut clock, mut held) = (1_772_500_000_000, None);
        for _ in 0..400 {
            clock += rng.u64(..stride * 3_600_000);
            // Some are late.
            let now = clock - rng.u64(..stride * 3_600_000);
            let (here, there) = (local.at(Duration::from_millis(now)), at(&shared, now));
            match (rng.u8(..4), held.take()) {
                (0, None) => {
                    held = here
                        .reserve("a", 1)
                        .ok()
                        .zip(there.reserve("a", 1).await.ok())
                }
                (_, Some((own, other))) => {
                    assert_eq!(there.refund(other, 1).await.ok(), here.refund(own, 1).ok())
                }
                _ => assert_eq!(there.check("a").await, here.check("a"), "{limits} at {now}"),
            }
        }
        let [here, there] =
            [local.check("live"), shared.check("live").await].map(|d| d.reset_after());
        assert!(
            here.abs_diff(there) < Duration::from_secs(20),
            "{here:?}, {there:?}"
        );
    }
}

#[cfg(feature = "calendar")]
#[tokio::test]
async fn a_day_takes_no_usage_from_a_month_of_the_same_name() {
    use crate::support::{FIXED, at};

    const MARCH: u64 = 1_772_323_200_000;
    let noon_of = |day: u64| MARCH + (2 * day - 1) * 43_200_000;
    let server = Server::start();
    for days in [[1, 1, 2], [1, 2, 3], [29, 31, 31]] {
        let limiter = async |limits| {
            let policy = policy(FIXED, limits).in_time_zone("UTC").unwrap();
            let store = connect(&server).await;
            store.limiter("api", policy).unwrap()
        };
        let (month, day) = (limiter("5/month").await, limiter("9/day").await);
        let (key, [first, second, third]) = (format!("{days:?}"), days.map(noon_of));
        assert_eq!(admitted(&at(&month, first), &key, 9).await, 5);
        for time in [second, third] {
            assert_eq!(admitted(&at(&day, time), &key, 1).await, 1, "{key}");
        }
        assert_eq!(admitted(&at(&month, third), &key, 9).await, 0, "{key}");

        // Here the day writes first, and the two then take turns.
        let key = format!("turns {key}");
        for (limiter, time) in [(&day, first), (&month, first), (&day, second)] {
            assert_eq!(admitted(&at(limiter, time), &key, 1).await, 1, "{key}");
        }
        assert_ne!(admitted(&at(&month, second), &key, 9).await, 0, "{key}");
        assert_eq!(admitted(&at(&day, third), &key, 1).await, 1, "{key}");
        assert_eq!(admitted(&at(&month, third), &key, 9).await, 0, "{key}");
    }
}
