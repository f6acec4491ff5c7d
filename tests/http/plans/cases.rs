//! Usage under changing plans, through reloads and restarts.

use std::time::Duration;

use ringlimit::http::{Gate, Limit};
use ringlimit::{Policy, RateLimiter};
use tokio::sync::mpsc::error::TrySendError;

use super::site::{Site, api, begin, by, from};
use crate::answer::item;
use crate::waiting::eventually;

const MONTHLY: &str = "limits = '10/day'\ntiers = { pro = '100/month' }";

on_both_backends! {
    a_restart_keeps_a_tiers_month,
    a_restart_keeps_a_tiers_window_under_each_strategy,
    changing_plans_back_and_forth_refills_nothing,
    adding_a_week_does_not_refill_the_day,
    dropping_a_month_does_not_charge_it_to_the_day,
    a_longer_window_keeps_a_tiers_usage,
    an_override_on_one_limiter_changes_that_window_alone,
    dropping_an_override_leaves_a_key_in_its_tier_throughout,
    a_tier_is_judged_by_its_own_limit_while_its_window_changes,
}

async fn a_restart_keeps_a_tiers_month(site: &mut Site) {
    site.deploy(&api(MONTHLY)).await;
    assert_eq!(site.some("k", "pro", 60).await, 60);
    site.restart().await;
    let answer = site.send(by("k", "pro")).await;
    assert_eq!((&*answer.states()[0].0, answer.states()[0].1), ("api", 39));
    assert_eq!(
        (site.passes("k", "pro").await, site.stats("api").allowed),
        (39, 40)
    );
}

async fn a_restart_keeps_a_tiers_window_under_each_strategy(site: &mut Site) {
    for strategy in ["sliding-window-log", "fixed-window-counter", "token-bucket"] {
        let plans = "limits = '10/day'\ntiers = { pro = '100/30d' }\noverrides = [{ ip = '10.0.0.0/8', tier = 'pro' }]";
        site.deploy(&api(&format!("strategy = '{strategy}'\n{plans}")))
            .await;
        let in_network = || from("10.1.2.3").header("key", strategy.to_uppercase());
        for _ in 0..60 {
            assert_eq!(
                [
                    site.send(by(strategy, "pro")).await.status,
                    site.send(in_network()).await.status
                ],
                [200; 2]
            );
        }
        site.restart().await;
        assert_eq!(site.passes(strategy, "pro").await, 40, "{strategy}");
        assert_eq!(
            site.send(in_network()).await.states()[0].1,
            39,
            "{strategy}"
        );
    }
}

async fn changing_plans_back_and_forth_refills_nothing(site: &mut Site) {
    site.deploy(&api(MONTHLY)).await;
    for (plan, passes) in [("free", 10), ("pro", 100), ("free", 0), ("pro", 0)] {
        assert_eq!(site.passes("k", plan).await, passes);
    }
}

async fn adding_a_week_does_not_refill_the_day(site: &mut Site) {
    let (day, both) = (
        api("limits = '10/day'"),
        api("limits = ['10/day', '100/7d']"),
    );
    site.deploy(&day).await;
    assert_eq!(site.passes("reloaded", "").await, 10);
    site.reload(&both);
    assert_eq!(
        site.send(by("reloaded", "")).await.states(),
        [item("api/1d", 0, 86_400)]
    );

    site.deploy(&day).await;
    assert_eq!(site.passes("deployed", "").await, 10);
    site.deploy(&both).await;
    assert_eq!(site.passes("deployed", "").await, 0);
}

async fn dropping_a_month_does_not_charge_it_to_the_day(site: &mut Site) {
    // On Redis a day cannot be skipped, so a second stands for it there.
    const MARCH: Duration = Duration::from_secs(1_803_859_200);
    let is_local = site.server.is_none();
    site.clock = is_local.then(|| super::site::clock_at(MARCH));
    let (day, zone) = if is_local {
        ("8/day", "time_zone = 'UTC'")
    } else {
        ("8/1s", "")
    };
    let next_day = async |site: &Site| match &site.clock {
        Some(clock) => clock.advance(Duration::from_secs(86_400)),
        None => {
            let is_whole = async || {
                let found = site.api().inspect("deployed", None).await.unwrap();
                found.windows.iter().any(|window| window.used == 0)
            };
            eventually("the short window is empty", is_whole).await;
        }
    };
    site.deploy(&api(&format!(
        "limits = ['{day}', '100/{}']\n{zone}",
        if is_local { "month" } else { "30d" }
    )))
    .await;
    for _ in 0..3 {
        assert_eq!(
            [
                site.some("reloaded", "", 8).await,
                site.some("deployed", "", 8).await
            ],
            [8; 2]
        );
        next_day(site).await;
    }
    let (before, only_day) = (site.snapshot(), api(&format!("limits = '{day}'\n{zone}")));
    site.gate().save(&before).unwrap();
    site.reload(&only_day);
    assert_eq!(site.some("reloaded", "", 8).await, 8);
    site.gate = None;
    site.deploy(&only_day).await;
    assert_eq!(site.some("deployed", "", 8).await, 8);
}

async fn a_longer_window_keeps_a_tiers_usage(site: &mut Site) {
    let file = |window| {
        api(&format!(
            "limits = '10/{window}'\ntiers = {{ pro = '100/{window}' }}"
        ))
    };
    site.deploy(&file("1s")).await;
    assert_eq!(
        site.send(by("k", "pro").header("cost", 1)).await.status,
        200
    );
    site.reload(&format!(
        "{}\ncost = 99",
        file("1s").replace("'10/", "'99/")
    ));
    assert_eq!(site.send(by("k", "pro")).await.states()[0].1, 0);
    site.reload(&file("1h"));
    tokio::time::sleep(Duration::from_millis(2_200)).await;
    assert_eq!(site.passes("k", "pro").await, 0);
}

async fn an_override_on_one_limiter_changes_that_window_alone(site: &mut Site) {
    site.deploy(&api(
        "limits = ['20/1m', '30/day']\ntiers = { pro = ['200/1m', '1000/day'] }",
    ))
    .await;
    assert_eq!(site.some("k", "pro", 41).await, 41);
    let raised = crate::policy("5000/day");
    match &site.redis_registry {
        Some(registry) => registry
            .resource("api")
            .unwrap()
            .set_override("k", raised)
            .unwrap(),
        None => site
            .registry
            .resource("api")
            .unwrap()
            .set_override("k", raised),
    }
    assert_eq!(
        site.send(by("k", "pro")).await.states(),
        [item("api/1m", 158, 60), item("api", 4_958, 86_400)]
    );
}

/// Sends requests of a pro key while files take turns. Each must be judged by one of `limits`.
async fn assert_judged_by(site: &mut Site, files: [String; 2], limits: [i64; 2]) {
    site.deploy(&files[0]).await;
    let (gate, (judged, mut limits_seen)) = (site.gate().clone(), tokio::sync::mpsc::channel(1));
    let client = tokio::spawn(async move {
        loop {
            let answer = begin(&gate, by("k", "pro"))
                .await
                .map_or_else(|refusal| refusal, |running| running.end());
            assert_eq!(answer.status, 200, "{answer:?}");
            // It never waits for the reloads, so that it can race with them.
            let limit = answer.policies()[0].1;
            assert!(limits.contains(&limit), "{limit}");
            if let Err(TrySendError::Closed(_)) = judged.try_send(limit) {
                break;
            }
            tokio::task::yield_now().await;
        }
    });
    let mut seen = std::collections::BTreeSet::new();
    for file in files.iter().cycle().take(300) {
        site.reload(file);
        // The first two may have been judged under the old file.
        for _ in 0..3 {
            seen.insert(limits_seen.recv().await.expect("the client goes on"));
        }
    }
    drop(limits_seen);
    client.await.unwrap();
    assert_eq!(Vec::from_iter(seen), limits);
}

async fn dropping_an_override_leaves_a_key_in_its_tier_throughout(site: &mut Site) {
    let plain = api("limits = '1/1h'\nlockout = '1h'\ntiers = { pro = '1000000/1h' }");
    let with_override = format!("{plain}\noverrides = [{{ key = 'k', limits = '2000000/1h' }}]");
    assert_judged_by(site, [with_override, plain], [1_000_000, 2_000_000]).await;
}

async fn a_tier_is_judged_by_its_own_limit_while_its_window_changes(site: &mut Site) {
    let file = |hours| {
        api(&format!(
            "limits = '1/{hours}h'\nlockout = '1h'\ntiers = {{ pro = '{hours}000000/{hours}h' }}"
        ))
    };
    assert_judged_by(site, [file(1), file(2)], [1_000_000, 2_000_000]).await;
}

#[tokio::test]
async fn a_limiters_own_snapshot_has_the_further_windows_of_its_tiers_and_what_was_set() {
    let start = || {
        let limiter = RateLimiter::with_policy(crate::policy("10/day"));
        let month = Policy::parse("fixed-window-counter", "100/month").unwrap();
        let limit = Limit::new(limiter.clone())
            .by_authenticated_header("key")
            .tier("pro", [month]);
        (limiter, Gate::builder().limit(limit).build().unwrap())
    };
    let (mut site, (limiter, gate)) = (Site::in_process(), start());
    gate.resource("default")
        .unwrap()
        .set_tier("k", "pro")
        .await
        .unwrap();
    site.gate = Some(gate);
    assert_eq!(site.some("k", "", 60).await, 60);
    site.gate = None;
    limiter.save(site.snapshot()).unwrap();

    let (limiter, gate) = start();
    assert_eq!(limiter.restore(site.snapshot()).unwrap().skipped, 0);
    site.gate = Some(gate);
    assert_eq!(site.passes("k", "").await, 40);
}

#[tokio::test]
async fn a_reload_lists_each_meter_under_its_new_name() {
    let mut site = Site::in_process();
    site.deploy(&api("limits = '10/day'")).await;
    let day = site.registry.resource("api").unwrap();
    site.reload(&api(
        "limits = ['10/day', '100/7d']\ntiers = { pro = '500/month' }",
    ));
    assert_eq!(
        (site.registry.resources(), day.name()),
        (
            ["api", "api/1d", "api/30d"].map(String::from).to_vec(),
            "api/1d"
        )
    );
    site.reload(&api("limits = '10/day'"));
    assert_eq!(
        (site.registry.resources(), day.name()),
        (vec!["api".to_owned()], "api")
    );
}
