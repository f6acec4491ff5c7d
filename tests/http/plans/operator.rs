//! What an operator sees and does, and what reaches the server of it.

use std::net::IpAddr;
use std::time::Duration;

use ringlimit::http::{Reason, ResourceError};
use ringlimit::redis::Cause;

use super::site::{Site, api, begin, by, from};
use crate::waiting::eventually;

const PLANS: &str =
    "limits = ['5/1h', '10/day']\nlockout = '2h'\nin_flight = 3\ntiers = { pro = '100/month' }";
const TOKEN: &str = "sk-live-0123456789-f00d";

on_both_backends! {
    one_call_lets_a_key_back_in,
    an_ipv6_address_stands_for_its_prefix,
    an_inspection_says_why_a_key_is_refused,
    what_is_set_outlives_a_reload_and_a_restart_and_comes_first,
    a_mistake_is_named_and_changes_nothing,
    the_heaviest_keys_of_each_window_are_listed_with_secrets_masked,
    a_credential_stands_for_all_its_spellings,
}

async fn one_call_lets_a_key_back_in(site: &mut Site) {
    site.deploy(&api(PLANS)).await;
    let api = site.api();
    for (plan, limit) in [("free", 5), ("pro", 100)] {
        assert_eq!(site.passes("k", plan).await, limit);
        assert_eq!(
            [api.reset("k").await, api.reset("other").await],
            [Ok(true), Ok(false)]
        );
        assert_eq!(site.passes("k", plan).await, limit);
        api.exempt("k").await.unwrap();
        assert_eq!(site.passes("k", plan).await, 150);
        api.clear("k").await.unwrap();
        assert_eq!(site.passes("k", plan).await, 0);
    }
}

async fn an_ipv6_address_stands_for_its_prefix(site: &mut Site) {
    site.deploy("[resources.api]\nlimits = '1/day'").await;
    let statuses = async || {
        [
            site.send(from("2001:db8::1")).await.status,
            site.send(from("2001:db8::2")).await.status,
        ]
    };
    assert_eq!(statuses().await, [200, 429]);
    site.api()
        .reset("2001:db8::9".parse::<IpAddr>().unwrap())
        .await
        .unwrap();
    assert_eq!(statuses().await, [200, 429]);
    site.api().exempt("2001:db8:0:ff::9").await.unwrap();
    assert_eq!(statuses().await, [200, 200]);
}

async fn an_inspection_says_why_a_key_is_refused(site: &mut Site) {
    site.deploy(&api(PLANS)).await;
    assert_eq!(site.some(TOKEN, "pro", 59).await, 59);
    let _running = site.begin(by(TOKEN, "pro")).await.ok().unwrap();
    let found = site.api().inspect(TOKEN, Some("pro")).await.unwrap();
    assert_eq!(
        (&*found.key, &*found.plan, found.reason, found.is_refused()),
        ("…f00d", "pro", Reason::Tier, false)
    );
    assert_eq!(
        (found.in_flight, found.max_in_flight, found.lockout),
        (1, Some(3), None)
    );
    let windows = Vec::from_iter(
        found
            .windows
            .iter()
            .map(|own| (&*own.name, own.used, own.limit, own.remaining)),
    );
    assert_eq!(
        windows,
        [
            ("api/1h", 0, None, None),
            ("api", 0, None, None),
            ("api/30d", 60, Some(100), Some(40))
        ]
    );

    assert_eq!(site.passes(TOKEN, "free").await, 5);
    let found = site.api().inspect(TOKEN, None).await.unwrap();
    assert_eq!(
        (&*found.plan, found.reason, found.is_refused()),
        ("default", Reason::Default, true)
    );
    assert_eq!(
        Vec::from_iter(found.windows.iter().map(|own| (own.used, own.refuses))),
        [(5, true), (5, false), (60, false)]
    );
    assert!(
        found.lockout > Some(Duration::from_secs(7_000)),
        "{found:?}"
    );
}

async fn what_is_set_outlives_a_reload_and_a_restart_and_comes_first(site: &mut Site) {
    let file = api(
        "limits = '10/day'\ntiers = { pro = '100/day' }\noverrides = [{ ip = '192.0.2.0/24', limits = '3/day' }]",
    );
    site.deploy(&file).await;
    site.api().set_tier("upgraded", "pro").await.unwrap();
    site.api()
        .set_limits("raised", ["50 per day"])
        .await
        .unwrap();
    site.api().exempt("probe").await.unwrap();
    assert_eq!(site.some("raised", "pro", 20).await, 20);
    site.reload(&file.replace("10/day", "12/day"));
    site.restart().await;
    for (key, passes) in [
        ("upgraded", 100),
        ("raised", 30),
        ("probe", 150),
        ("other", 3),
    ] {
        assert_eq!(site.passes(key, "pro").await, passes, "{key}");
    }
    assert_eq!(
        site.api().inspect("raised", None).await.unwrap().reason,
        Reason::Operator
    );
}

async fn a_mistake_is_named_and_changes_nothing(site: &mut Site) {
    site.deploy(&api(PLANS)).await;
    let api = site.api();
    for (error, cause) in [
        (
            site.gate().resource("apy").map(drop),
            r#"its resources: ["api"]"#,
        ),
        (api.set_tier("k", "gold").await, r#"tiers: ["pro"]"#),
        (
            api.inspect("k", Some("gold")).await.map(drop),
            "unknown tier",
        ),
        (
            api.set_limits("k", ["9/1m"]).await,
            r#"its windows: ["1h", "1d", "1"#,
        ),
        (api.set_limits("k", ["9/day", "8/24h"]).await, "same window"),
        (api.set_limits("k", ["many"]).await, "many"),
        (api.set_limits("k", [""; 0]).await, "at least one"),
        (api.exempt(7).await, "in quotes"),
    ] {
        let error = error.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(site.passes("k", "").await, 5);
}

async fn the_heaviest_keys_of_each_window_are_listed_with_secrets_masked(site: &mut Site) {
    let by_name = "[resources.names]\nby = 'header:key'\nauthenticated = true\nsecret = false\nlimits = '1000/day'";
    site.deploy(&format!("{}\n{by_name}", api(PLANS))).await;
    site.allow_scan();
    for user in 0..600 {
        assert_eq!(site.some(&format!("user-{user}"), "", 1).await, 1);
    }
    assert_eq!(
        [
            site.some(TOKEN, "pro", 9).await,
            site.some("short", "", 4).await
        ],
        [9, 4]
    );
    assert_eq!(
        [
            site.send(from("198.51.100.7")).await.status,
            site.send(from("198.51.100.7")).await.status
        ],
        [200; 2]
    );
    let top = async |name, count| {
        let lists = site
            .gate()
            .resource(name)
            .unwrap()
            .top(count)
            .await
            .unwrap();
        Vec::from_iter(
            lists
                .into_iter()
                .map(|list| format!("{} {:?}", list.name, list.keys)),
        )
    };
    let free = r#"[("…", 4), ("198.51.100.7", 2)]"#;
    assert_eq!(
        top("api", 2).await,
        [
            format!("api/1h {free}"),
            format!("api {free}"),
            r#"api/30d [("…f00d", 9)]"#.into()
        ]
    );
    assert_eq!(
        top("names", 2).await,
        [format!(r#"names [("{TOKEN}", 9), ("short", 4)]"#)]
    );
}

async fn a_credential_stands_for_all_its_spellings(site: &mut Site) {
    site.deploy("[resources.api]\nby_authenticated_header = 'authorization'\nlimits = '1/day'")
        .await;
    let status = async || {
        site.send(http::Request::builder().header("authorization", "BEARER  abc"))
            .await
            .status
    };
    assert_eq!([status().await, status().await], [200, 429]);
    assert_eq!(site.api().reset("bearer abc").await, Ok(true));
    assert_eq!(status().await, 200);
}

#[tokio::test]
async fn no_credential_is_stored_and_a_user_has_one_key() {
    let mut site = Site::on_redis();
    site.deploy(&api(PLANS).replace("'key'", "'authorization'"))
        .await;
    let bearer = format!("Bearer {TOKEN}");
    for plan in ["pro", "", "", "", "", "", ""] {
        site.send(by("", plan).header("authorization", &bearer))
            .await;
    }
    site.api().set_tier(&bearer, "pro").await.unwrap();
    let server = site.server.as_ref().unwrap();
    let names: Vec<String> = server.query(&["KEYS", "*"]);
    assert_eq!(
        names.iter().filter(|name| name.contains(":api:")).count(),
        1,
        "{names:?}"
    );
    for name in names {
        let value = String::from_utf8_lossy(&server.query::<Vec<u8>>(&["GET", &name])).into_owned();
        assert!(
            ["Bearer", "sk-", "6789"]
                .iter()
                .all(|part| !name.contains(part) && !value.contains(part)),
            "{name}"
        );
    }
}

#[tokio::test]
async fn an_override_reaches_every_process_and_holds_through_an_outage_that_loses_the_data() {
    let mut site = Site::on_redis();
    site.deploy(&api("limits = '2/day'\ntiers = { pro = '100/day' }"))
        .await;
    let other = site.build().await.unwrap();
    let plan_there = async || {
        other
            .resource("api")
            .unwrap()
            .inspect("k", None)
            .await
            .map(|found| found.plan)
    };
    assert_eq!(plan_there().await.unwrap(), "default");
    site.api().set_tier("k", "pro").await.unwrap();
    eventually("the other process knows", async || {
        plan_there().await.unwrap() == "pro"
    })
    .await;

    site.server.as_mut().unwrap().kill();
    let answer = begin(&other, by("k", "")).await.ok().unwrap().end();
    assert_eq!(answer.policies()[0].1, 50, "one of two processes' share");
    assert_eq!(
        site.api().exempt("k").await,
        Err(ResourceError::Unavailable)
    );
    assert_eq!(plan_there().await, Err(ResourceError::Unavailable));

    site.server.as_mut().unwrap().restart();
    let has_journal = async || {
        site.server
            .as_ref()
            .unwrap()
            .query::<bool>(&["EXISTS", "ringlimit:v2:{00}:overrides"])
    };
    eventually("a process has written the overrides back", has_journal).await;
    site.restart().await;
    assert_eq!(site.send(by("k", "")).await.policies()[0].1, 100);
}

#[tokio::test]
async fn overrides_from_two_processes_at_once_are_all_kept_and_the_journal_stays_short() {
    let mut site = Site::on_redis();
    site.deploy(&api("limits = '2/day'\ntiers = { pro = '100/day' }"))
        .await;
    let apis = [
        site.api(),
        site.build().await.unwrap().resource("api").unwrap(),
    ];
    let set_many = async |side: usize| {
        for round in 0..1_200 {
            apis[side]
                .set_tier(format!("{side}-{}", round % 20), "pro")
                .await
                .unwrap();
        }
        apis[side].clear(format!("{side}-0")).await.unwrap();
    };
    tokio::join!(set_many(0), set_many(1));
    site.restart().await;
    for (side, user) in (0..2).flat_map(|side| (0..20).map(move |user| (side, user))) {
        let found = site
            .api()
            .inspect(format!("{side}-{user}"), None)
            .await
            .unwrap();
        assert_eq!(found.plan, if user == 0 { "default" } else { "pro" });
    }
    assert!(
        site.server
            .as_ref()
            .unwrap()
            .query::<usize>(&["STRLEN", "ringlimit:v2:{00}:overrides"])
            < 1_200 * 26
    );
}

#[tokio::test]
async fn there_is_a_cap_on_overrides() {
    const CAP: u32 = 100_000;
    let mut site = Site::in_process();
    site.deploy("[resources.api]\nby = 'code:org'\nlimits = '2/day'")
        .await;
    let api = site.api();
    for key in 0..CAP {
        api.exempt(key).await.unwrap();
    }
    assert_eq!(
        [api.exempt(CAP).await, api.exempt(0).await],
        [Err(ResourceError::TooManyOverrides), Ok(())]
    );
    assert_eq!(
        [api.clear(0).await, api.exempt(CAP).await],
        [Ok(()), Ok(())]
    );

    // The same on Redis, where a journal is made that is one short of the cap.
    let mut site = Site::on_redis();
    let records = Vec::from_iter(
        (1..CAP).flat_map(|id| [&u128::from(id).to_le_bytes()[..], &[6, 0], b"exempt"].concat()),
    );
    let sum = records
        .chunks(24)
        .map(crc32fast::hash)
        .fold(0, u32::wrapping_add);
    let header = [1, 0, 16 + records.len() as u32, sum].map(u32::to_le_bytes);
    let mut client = redis::Client::open(site.server.as_ref().unwrap().url()).unwrap();
    redis::cmd("SET")
        .arg((
            "ringlimit:v2:{00}:overrides",
            [header.as_flattened(), &records].concat(),
        ))
        .exec(&mut client)
        .unwrap();
    site.deploy("[resources.api]\nby = 'code:org'\nlimits = '2/day'")
        .await;
    assert_eq!(
        [site.api().exempt(1).await, site.api().exempt(2).await],
        [Ok(()), Err(ResourceError::TooManyOverrides)]
    );
}

#[tokio::test]
async fn a_tiers_calls_in_an_outage_are_the_resources_own() {
    let mut site = Site::on_redis();
    site.deploy(&api(
        "limits = '2/day'\ntiers = { pro = '20/day', monthly = '30/month' }\nmax_keys = 2",
    ))
    .await;
    assert_eq!(site.some("k", "pro", 5).await, 5);
    site.server.as_mut().unwrap().kill();
    assert_eq!(
        [
            site.passes("k", "pro").await,
            site.passes("k", "monthly").await
        ],
        [15, 30]
    );
    let limiter = site
        .redis_registry
        .as_ref()
        .unwrap()
        .resource("api")
        .unwrap();
    assert_eq!(limiter.degraded(Cause::Down), 300);
    assert_eq!(
        [
            site.send(by("second", "pro")).await.status,
            site.send(by("third", "pro")).await.status
        ],
        [200, 503]
    );

    site.server.as_mut().unwrap().restart();
    let used = async || {
        site.api()
            .inspect("k", None)
            .await
            .map(|found| Vec::from_iter(found.windows.iter().map(|own| own.used)))
    };
    eventually("both plans are written back in full", async || {
        used().await == Ok(vec![15, 30])
    })
    .await;
    assert_eq!(site.api().reset("k").await, Ok(true));
    site.server.as_mut().unwrap().kill();
    assert_eq!(site.passes("k", "pro").await, 20);
}

#[tokio::test]
async fn a_file_says_what_each_resource_does_in_an_outage() {
    let mut site = Site::on_redis();
    let file = |choice| api(&format!("limits = '2/day'\n{choice}"));
    site.deploy(&file("when_down = 'deny'")).await;
    site.server.as_mut().unwrap().kill();
    assert_eq!(site.send(by("k", "")).await.status, 503);
    site.reload(&file("when_down = 'allow'"));
    assert_eq!(site.passes("k", "").await, 150);
    site.reload(&file(""));
    assert_eq!(site.passes("k", "").await, 2);
}
