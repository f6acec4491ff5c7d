//! Usage under a longer window, and two windows under one name, on the live clock.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::server::Server;
use crate::support::{BUCKET, LOG, STRATEGIES, admitted, connect, lasting, policy};

/// Past the window of a second, and past the second for which a key outlives its usage.
const PAST_EXPIRY: Duration = Duration::from_millis(2_300);

#[tokio::test]
async fn a_longer_window_keeps_the_usage_of_an_idle_key() {
    let server = Server::start();
    let store = connect(&server).await;
    let run = async |strategy| {
        let limiter = store.limiter("api", policy(strategy, "5/1s")).unwrap();
        assert!(limiter.check_n("a", 5).await.is_allowed());
        limiter.update(policy(strategy, "5/1h")).unwrap();
        sleep(PAST_EXPIRY).await;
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
            sleep(PAST_EXPIRY).await;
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
