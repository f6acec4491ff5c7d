//! State that a build of 4b97ead really wrote, in a snapshot or on the server that this build uses too.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use ringlimit::Policy;
use ringlimit::redis::RedisStore;

use super::site::{Site, api, by};
use crate::waiting::eventually;

/// `tests/released/driver.rs`, which has the commands.
pub struct Release(Child);

impl Release {
    pub fn start(site: &Site) -> Self {
        static PROGRAM: LazyLock<String> = LazyLock::new(|| {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/released");
            let built = Command::new(script).arg("4b97ead").output().unwrap();
            assert!(
                built.status.success(),
                "{}",
                String::from_utf8_lossy(&built.stderr)
            );
            String::from_utf8(built.stdout).unwrap().trim().to_owned()
        });
        let mut release = Self(
            Command::new(&*PROGRAM)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        site.url().map(|url| release.ask(&format!("redis {url}")));
        release
    }

    fn with_gate(site: &Site, file: &str) -> Self {
        let mut release = Self::start(site);
        std::fs::write(site.file(), file).unwrap();
        release.ask(&format!("gate {}", site.file().display()));
        release
    }

    fn ask(&mut self, command: &str) -> u32 {
        self.answer(command).parse().unwrap()
    }

    pub fn answer(&mut self, command: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut answer = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .read_line(&mut answer)
            .unwrap();
        answer.trim().to_owned()
    }

    fn some(&mut self, key: &str, plan: &str, requests: usize) -> usize {
        (0..requests)
            .filter(|_| self.ask(&format!("request {key} {plan}")) == 200)
            .count()
    }

    fn stop(mut self, site: &Site) {
        if site.server.is_none() {
            self.ask(&format!("save {}", site.snapshot().display()));
        }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

on_both_backends! {
    several_windows_tiers_and_lockouts_land_in_their_meters,
    a_tiers_month_lands_in_the_month,
    a_window_that_the_same_deploy_adds_takes_nothing_from_the_others,
}

async fn several_windows_tiers_and_lockouts_land_in_their_meters(site: &mut Site) {
    for strategy in ["sliding-window-log", "fixed-window-counter", "token-bucket"] {
        let plans = "limits = ['5/7d', '10/30d']\nlockout = '400d'\ntiers = { pro = ['70/7d', '100/301d'], plus = '20/30d' }";
        let file = api(&format!("strategy = '{strategy}'\n{plans}"));
        let mut old = Release::with_gate(site, &file);
        let key = |name| format!("{name}-{strategy}");
        let passed = [
            ("free", "free", 3),
            ("pro", "pro", 60),
            ("plus", "plus", 15),
            ("locked", "free", 6),
        ];
        assert_eq!(
            passed.map(|(name, plan, requests)| old.some(&key(name), plan, requests)),
            [3, 60, 15, 5]
        );
        old.stop(site);

        site.gate = None;
        site.deploy(&file).await;
        for (name, plan, used) in [
            ("free", None, [3, 3, 0]),
            ("pro", Some("pro"), [60, 0, 60]),
            ("plus", Some("plus"), [0, 15, 0]),
        ] {
            let found = site.api().inspect(key(name), plan).await.unwrap();
            assert_eq!(
                Vec::from_iter(found.windows.iter().map(|own| own.used)),
                used,
                "{name}, {strategy}"
            );
        }
        assert_eq!(
            [
                site.passes(&key("free"), "").await,
                site.passes(&key("pro"), "pro").await
            ],
            [2, 10],
            "{strategy}"
        );
        assert!(
            site.send(by(&key("locked"), ""))
                .await
                .number("retry-after")
                > Some(399 * 86_400),
            "{strategy}"
        );
        site.api().reset(key("locked")).await.unwrap();
        assert_eq!(site.passes(&key("locked"), "").await, 5, "{strategy}");
    }
}

async fn a_tiers_month_lands_in_the_month(site: &mut Site) {
    let file = api("limits = '10/day'\ntiers = { pro = '100/month' }");
    let mut old = Release::with_gate(site, &file);
    assert_eq!(
        [old.some("pro", "pro", 60), old.some("free", "free", 4)],
        [60, 4]
    );
    old.stop(site);
    site.deploy(&file).await;
    assert_eq!(
        [
            site.passes("pro", "pro").await,
            site.passes("free", "free").await
        ],
        [40, 6]
    );
}

async fn a_window_that_the_same_deploy_adds_takes_nothing_from_the_others(site: &mut Site) {
    let mut old = Release::with_gate(site, &api("limits = '10/day'"));
    assert_eq!(old.some("k", "free", 7), 7);
    old.stop(site);
    site.deploy(&api("limits = ['10/day', '100/7d']")).await;
    let states = site.send(by("k", "")).await.states();
    assert_eq!((states[0].1, states[1].1), (2, 99));
}

#[tokio::test]
async fn side_keys_tuples_and_long_logs_go_on_counting() {
    let site = Site::on_redis();
    let mut old = Release::start(&site);
    let store = RedisStore::builder(&site.url().unwrap())
        .timeout(std::time::Duration::from_secs(20))
        .connect()
        .await
        .unwrap();
    let limiter = |name, strategy, limits| {
        store
            .limiter(name, Policy::parse(strategy, limits).unwrap())
            .unwrap()
    };
    for strategy in ["sliding-window-log", "fixed-window-counter", "token-bucket"] {
        let mut check = |limits: &str, key: &str, cost: u32| {
            old.ask(&format!("check api {strategy} {limits} {key} {cost}"))
        };
        assert_eq!(
            [
                check("50/300d", "k", 10),
                check("50/30d", "k", 5),
                check("50/30d", "a,b", 7)
            ],
            [40, 35, 43]
        );
        let short = limiter("api", strategy, "50/30d");
        assert_eq!(
            [
                short.check("k").await.remaining(),
                short.check(("a", "b")).await.remaining()
            ],
            [34, 42],
            "{strategy}"
        );
    }
    let names: Vec<Vec<u8>> = site.server.as_ref().unwrap().query(&["KEYS", "*:side:*"]);
    assert_eq!(names.len(), 3);

    // Each of these is an entry of its own, or nearly, as a call takes about a millisecond.
    let left = (0..6_000)
        .map(|_| old.ask("check long sliding-window-log 100000/1h k 3"))
        .last();
    assert_eq!(
        Some(
            limiter("long", "sliding-window-log", "100000/1h")
                .check("k")
                .await
                .remaining()
                + 1
        ),
        left
    );
}

#[tokio::test]
async fn in_a_mixed_fleet_each_version_admits_what_was_left_and_old_keys_are_never_written() {
    let (mut site, file) = (Site::on_redis(), api("limits = '10/day'"));
    let mut old = Release::with_gate(&site, &file);
    assert_eq!(old.some("k", "free", 4), 4);
    site.deploy(&file).await;
    let watch = site.server.as_ref().unwrap().watch();
    assert_eq!(site.passes("k", "").await, 6);
    let is_write = |line: &&String| {
        line.contains("lua]")
            && ["\"SET", "\"DEL", "\"PEXPIRE"]
                .iter()
                .any(|name| line.contains(name))
    };
    let commands = watch.commands(site.server.as_ref().unwrap());
    assert!(
        commands
            .iter()
            .filter(is_write)
            .any(|line| line.contains(":v2:"))
    );
    assert!(
        commands
            .iter()
            .filter(is_write)
            .all(|line| !line.contains(":v1:") || line.contains(":fleet"))
    );
    assert_eq!(
        [old.some("k", "free", 20), site.passes("k", "").await],
        [6, 0]
    );

    let store = RedisStore::connect(&site.url().unwrap()).await.unwrap();
    eventually("the old process is counted too", async || {
        store.stats().replicas >= 3
    })
    .await;
}
