//! Several replicas on one server.

use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use ringlimit::redis::{RedisStore, check_all};

use crate::server::{Server, wait_until};
use crate::support::{
    BUCKET, FIXED, LOG, PATIENT, STRATEGIES, admitted, at, calls, connect, lasting, patient, policy,
};

const RACE: &str = "fleet::four_processes_racing_on_one_key_admit_exactly_the_limit";

/// Set for the processes that the race starts, to the server's URL.
const RACER: &str = "RINGLIMIT_TEST_RACER";

#[tokio::test]
async fn four_processes_racing_on_one_key_admit_exactly_the_limit() {
    if let Ok(url) = std::env::var(RACER) {
        return race(&url).await;
    }
    let server = Server::start();
    let racers = [(); 4].map(|()| {
        let mut racer = Command::new(std::env::current_exe().unwrap());
        racer.args(["--exact", RACE]).env(RACER, server.url());
        racer.stdout(Stdio::piped()).spawn().unwrap()
    });
    wait_until("all are ready", || server.info("blocked_clients") == "4");
    server.run(&["LPUSH", "start", "1", "2", "3", "4"]);
    for racer in racers {
        let output = racer.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    for name in STRATEGIES.into_iter().chain(["group"]) {
        assert_eq!(server.query::<u32>(&["GET", name]), 500, "{name}");
    }
    let wide = connect(&server).await.limiter("wide", lasting(FIXED, 900));
    assert_eq!(wide.unwrap().peek("key").await.remaining(), 400);
}

/// One process's part: 400 requests for each limit, whose admissions it adds up on the server.
async fn race(url: &str) {
    let store = RedisStore::builder(url)
        .timeout(PATIENT)
        .connect()
        .await
        .unwrap();
    let mut tally = redis::Client::open(url).unwrap().get_connection().unwrap();
    redis::cmd("BLPOP")
        .arg(("start", 30))
        .exec(&mut tally)
        .unwrap();
    let mut report = |name, passed: Vec<usize>| {
        let passed: usize = passed.iter().sum();
        redis::cmd("INCRBY")
            .arg((name, passed))
            .exec(&mut tally)
            .unwrap();
    };
    for strategy in STRATEGIES {
        let limiter = store.limiter("api", lasting(strategy, 500)).unwrap();
        report(
            strategy,
            join_all((0..4).map(|_| admitted(&limiter, "key", 100))).await,
        );
    }
    let wide = store.limiter("wide", lasting(FIXED, 900)).unwrap();
    let narrow = store.limiter("narrow", lasting(LOG, 500)).unwrap();
    let mut passed = Vec::new();
    for _ in 0..400 {
        let group = check_all("key", &[(&wide, 1), (&narrow, 1)]).await.unwrap();
        passed.push(group.is_allowed().into());
    }
    report("group", passed);
}

#[tokio::test]
async fn a_new_replica_with_another_limit_keeps_usage() {
    let server = Server::start();
    for strategy in STRATEGIES {
        let start = async |limit| {
            let store = connect(&server).await;
            store.limiter("api", lasting(strategy, limit)).unwrap()
        };
        assert_eq!(admitted(&start(10).await, "a", 50).await, 10);
        assert_eq!(admitted(&start(10).await, "a", 50).await, 0);
        assert_eq!(admitted(&start(5).await, "a", 50).await, 0);
        assert_eq!(
            admitted(&start(300).await, "a", 400).await,
            290,
            "{strategy}"
        );
    }
}

#[tokio::test]
async fn replicas_that_alternate_between_policies_stay_within_the_looser() {
    let server = Server::start();
    let store = patient(&server).denial_cache(0).connect().await.unwrap();
    for strategy in STRATEGIES {
        let [old, new] =
            ["200/1m", "300/1d"].map(|limits| store.limiter("api", policy(strategy, limits)));
        let (old, new, mut passed) = (old.unwrap(), new.unwrap(), 0);
        for now in 0..250 {
            passed += admitted(&at(&old, now), "a", 1).await;
            passed += admitted(&at(&new, now), "a", 1).await;
        }
        assert_eq!(passed, 300, "{strategy}");
    }
}

#[tokio::test]
async fn a_change_of_strategy_starts_afresh_and_leaves_the_old_usage_alone() {
    let server = Server::start();
    let store = patient(&server).denial_cache(0).connect().await.unwrap();
    let [old, new] = [(); 2].map(|()| store.limiter("api", lasting(LOG, 3)).unwrap());
    let reservation = new.reserve("a", 3).await.unwrap();
    for strategy in [FIXED, BUCKET] {
        new.update(lasting(strategy, 3)).unwrap();
        assert_eq!(admitted(&new, "a", 9).await, 3);
        assert_eq!(admitted(&old, "a", 9).await, 0);
    }
    assert_eq!(new.refund(reservation, 3).await, Ok(0));
}

#[tokio::test]
async fn a_longer_window_keeps_a_denied_key_alive() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in [LOG, BUCKET] {
        server.run(&["FLUSHALL"]);
        let limiter = store.limiter("api", policy(strategy, "1/1m")).unwrap();
        assert_eq!(admitted(&limiter, "a", 2).await, 1);
        limiter.update(policy(strategy, "1/1d")).unwrap();
        let wait = limiter.check("a").await.retry_after().unwrap();
        assert!(wait > Duration::from_secs(43_200), "{wait:?}");
        let key = &crate::support::stored_keys(&server)[0];
        assert!(server.query::<u64>(&["TTL", key]) > 43_200);
    }
}

#[tokio::test]
async fn a_caller_who_sleeps_for_retry_after_succeeds() {
    let server = Server::start();
    let store = connect(&server).await;
    let obey = async |strategy, limits| {
        let limiter = store.limiter(limits, policy(strategy, limits)).unwrap();
        for _ in 0..5 {
            let wait = loop {
                // The second answer to a spent key comes from the cache.
                let _ = limiter.check("a").await;
                if let Some(wait) = limiter.check("a").await.retry_after() {
                    break wait;
                }
            };
            tokio::time::sleep(wait).await;
            assert!(limiter.check("a").await.is_allowed(), "{strategy} {limits}");
        }
    };
    let runs = STRATEGIES
        .iter()
        .flat_map(|s| ["2/60ms", "2/150ms"].map(|limits| obey(s, limits)));
    join_all(runs).await;
}

#[tokio::test]
async fn concurrent_decisions_share_a_run_of_the_script_and_a_lone_one_takes_one() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiters = STRATEGIES.map(|strategy| store.limiter("api", lasting(strategy, 9)).unwrap());
    server.run(&["CONFIG", "RESETSTAT"]);
    assert_eq!(admitted(&limiters[0], "a", 9).await, 9);
    // The store's announcements run the script too, and only they read a key with GET here.
    assert!((9..=9 + calls(&server, "get")).contains(&calls(&server, "evalsha")));

    let decisions = join_all((0..600).map(|key| limiters[key % 3].check(key))).await;
    assert!(decisions.iter().all(|decision| decision.remaining() == 8));
    assert!(calls(&server, "evalsha") < 40);
}

#[tokio::test]
async fn the_work_of_a_decision_does_not_grow_with_the_log() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", policy(LOG, "3000/3s")).unwrap();
    let run = async |from: u64| {
        let handles: Vec<_> = (from..from + 3_000).map(|now| at(&limiter, now)).collect();
        for some in handles.chunks(25) {
            let decisions = join_all(some.iter().map(|limiter| limiter.check("a"))).await;
            assert!(decisions.iter().all(|decision| decision.is_allowed()));
        }
    };
    run(0).await;
    server.run(&["CONFIG", "RESETSTAT"]);
    run(3_000).await;
    assert!(calls(&server, "getrange") < 4_500 && calls(&server, "mget") < 100);
    assert!(calls(&server, "setrange") < 4_500 && calls(&server, "set") < 100);
    // Pages are used again, so the value has not grown with the second window.
    let key = &crate::support::stored_keys(&server)[0];
    assert!(server.query::<u32>(&["STRLEN", key]) <= 3_000 * 5);
}

/// Time on the server would be noisy, so this counts the bytes that the script reads and writes.
#[tokio::test]
async fn settling_on_a_long_log_touches_a_few_pages() {
    const ENTRIES: u64 = 40_000;
    let server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", policy(LOG, "1000000/1h"))
        .unwrap();
    let mut held = Vec::new();
    for start in (0..ENTRIES).step_by(500) {
        held.push(at(&limiter, start).reserve("a", 9).await.unwrap());
        let handles = Vec::from_iter((start + 1..start + 500).map(|now| at(&limiter, now)));
        assert!(
            join_all(handles.iter().map(|limiter| limiter.check("a")))
                .await
                .iter()
                .all(|decision| decision.is_allowed())
        );
    }
    let (settlements, before) = (
        held.len() as u64,
        at(&limiter, ENTRIES).peek("a").await.remaining(),
    );
    let watch = server.watch();
    for reservation in held {
        assert_eq!(at(&limiter, ENTRIES).refund(reservation, 4).await, Ok(4));
    }
    let commands = watch.commands(&server);
    let of_users = || {
        commands
            .iter()
            .filter(|line| line.contains("lua]") && line.contains(":api:"))
    };
    assert!(of_users().all(|line| line.contains("ETRANGE") && line.len() < 3_000));
    assert!((3 * settlements..=10 * settlements).contains(&(of_users().count() as u64)));
    assert_eq!(
        u64::from(at(&limiter, ENTRIES).peek("a").await.remaining() - before),
        4 * settlements
    );
}

#[tokio::test]
async fn two_windows_of_one_name_each_hold_on_a_long_log() {
    let server = Server::start();
    let limiter = async |limits| {
        connect(&server)
            .await
            .limiter("api", policy(LOG, limits))
            .unwrap()
    };
    let (long, short) = (limiter("1000/1h").await, limiter("700/10s").await);
    for now in 0..600 {
        assert!(at(&long, 10 * now).check("a").await.is_allowed());
    }
    assert_eq!(at(&short, 6_000).check("a").await.remaining(), 99);
    assert_eq!(at(&long, 6_001).check("a").await.remaining(), 398);
    // Each sees the other's log through a summary, whose entries may count a little too long.
    assert!((360..=398).contains(&at(&short, 13_000).check("a").await.remaining()));
    assert_eq!(at(&long, 3_000_000).check("a").await.remaining(), 397);
    assert_eq!(at(&long, 3_700_000).check("a").await.remaining(), 998);
}

#[tokio::test]
async fn a_fast_bucket_refills_within_a_millisecond() {
    let server = Server::start();
    let one_at_a_time = policy(BUCKET, "1000000/1s").with_burst(1).unwrap();
    let limiter = connect(&server).await.limiter("api", one_at_a_time);
    assert_eq!(admitted(&limiter.unwrap(), "a", 300).await, 300);
}

#[tokio::test]
async fn a_refund_survives_an_update_on_the_live_clock() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in STRATEGIES {
        let limiter = store.limiter("api", lasting(strategy, 10)).unwrap();
        let reservation = limiter.reserve("a", 8).await.unwrap();
        limiter.update(lasting(strategy, 700)).unwrap();
        assert_eq!(limiter.refund(reservation, 5).await, Ok(5));
        assert_eq!(limiter.peek("a").await.remaining(), 697, "{strategy}");
    }
}

#[tokio::test]
async fn keys_that_repeat_within_a_batch_see_each_others_charges() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in STRATEGIES {
        let limiter = store.limiter("api", lasting(strategy, 9)).unwrap();
        let decisions = join_all((0..200).map(|request| limiter.check(request % 7))).await;
        assert_eq!(decisions.iter().filter(|d| d.is_allowed()).count(), 63);
    }
}
