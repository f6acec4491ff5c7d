//! Saving usage and restoring it.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringlimit::snapshot::Cause;
use ringlimit::{OwnedKey, Policy, RateLimiter, Registry};
use tempfile::TempDir;

const STRATEGIES: [&str; 3] = ["sliding-window-log", "fixed-window-counter", "token-bucket"];

/// Written from [`registry`] after [`spend`], in format version 1.
const VERSION_1: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/operations/snapshot-v1.bin"
);

fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("usage");
    (directory, path)
}

fn limiter(strategy: &str, limits: &str) -> RateLimiter {
    RateLimiter::with_policy(Policy::parse(strategy, limits).unwrap())
}

/// Nothing expires or refills under it while a test runs.
fn lasting(strategy: &str, limit: u32) -> RateLimiter {
    limiter(strategy, &format!("{limit},1000000000"))
}

fn keys() -> [OwnedKey; 7] {
    let (address, long) = (Ipv4Addr::new(192, 0, 2, 1), "x".repeat(500));
    [
        OwnedKey::new(""),
        OwnedKey::new("y".repeat(64)),
        OwnedKey::new(-7),
        OwnedKey::new(address),
        OwnedKey::new((address, "z".repeat(58))),
        OwnedKey::new(&long),
        OwnedKey::new((1, &long)),
    ]
}

fn registry() -> Registry {
    let registry = Registry::new();
    for strategy in STRATEGIES {
        let policy = Policy::parse(strategy, "7/1h").unwrap();
        registry
            .add_policy(
                strategy,
                policy.with_lockout(Duration::from_secs(7_200)).unwrap(),
            )
            .unwrap();
        registry
            .resource(strategy)
            .unwrap()
            .set_override("partner", Policy::parse(strategy, "90/1m").unwrap());
    }
    registry
}

fn spend(registry: &Registry) {
    for id in STRATEGIES {
        let limiter = registry.resource(id).unwrap();
        for time in 0..40 {
            let at = limiter.at(Duration::from_millis(1_000 + 37 * time));
            let _ = at.check_many(&keys()[time as usize % 9 % 7..]);
            assert!(at.check_n("partner", 2).is_allowed());
        }
        assert!(limiter.allow("light", 2) && registry.is_allowed(id, 2));
    }
}

fn assert_alike(restored: &Registry, original: &Registry) {
    for id in STRATEGIES {
        for seconds in [3, 30, 61, 600, 3_601, 7_000, 7_300] {
            let [restored, original] = [restored, original].map(|registry| {
                let mut usage = Vec::from_iter(
                    registry
                        .resource(id)
                        .unwrap()
                        .at(Duration::from_secs(seconds))
                        .usage(),
                );
                usage.sort_by(|a, b| a.0.cmp(&b.0));
                usage
            });
            assert_eq!(restored, original, "{id} at {seconds}");
        }
        assert_eq!((0..9).filter(|_| restored.is_allowed(id, 3)).count(), 6);
    }
}

#[test]
fn a_restored_registry_decides_as_the_saved_one() {
    let (original, (_directory, path)) = (registry(), place());
    spend(&original);
    assert_eq!(original.save(&path).unwrap().keys, 30);
    for path in [&path, Path::new(VERSION_1)] {
        let restored = registry();
        assert_eq!(restored.restore(path).unwrap().keys, 30);
        assert_alike(&restored, &original);
    }
}

#[test]
fn a_second_run_gets_no_fresh_quota_and_todays_policy_applies() {
    let (_directory, path) = place();
    for strategy in STRATEGIES {
        let run = |limit| {
            let limiter = lasting(strategy, limit);
            assert!(limiter.restore(&path).is_ok() || !path.exists());
            let passed =
                keys().map(|key| (0..5).filter(|_| limiter.check(&key).is_allowed()).count());
            limiter.save(&path).unwrap();
            passed
        };
        assert_eq!(
            [3, 3, 5, 2].map(run),
            [[3; 7], [0; 7], [2; 7], [0; 7]],
            "{strategy}"
        );
    }
}

#[test]
fn the_downtime_counts_and_a_lockout_goes_on() {
    let (_directory, path) = place();
    for strategy in STRATEGIES {
        let policy = Policy::parse(strategy, "2/100ms")
            .unwrap()
            .with_lockout(Duration::from_secs(3_600));
        let [before, after] = [(); 2].map(|()| RateLimiter::with_policy(policy.clone().unwrap()));
        while before.check("locked").is_allowed() {}
        assert!(before.check_n("spent", 2).is_allowed());
        before.save(&path).unwrap();
        std::thread::sleep(Duration::from_millis(110));
        after.restore(&path).unwrap();
        assert_eq!(
            (after.len(), after.peek("spent").remaining()),
            (1, 2),
            "{strategy}"
        );
        let wait = after.check("locked").retry_after().unwrap().as_millis();
        assert!((3_500_000..=3_599_892).contains(&wait), "{wait}");
    }
}

#[test]
fn usage_that_is_there_is_raised_and_never_lowered_or_doubled() {
    let (_directory, path) = place();
    for strategy in STRATEGIES {
        let [before, after] = [[2, 6], [5, 1]].map(|costs| {
            let limiter = lasting(strategy, 10);
            assert!(
                (0..)
                    .zip(costs)
                    .all(|(key, cost)| limiter.check_n(key, cost).is_allowed())
            );
            limiter
        });
        before.save(&path).unwrap();
        for _ in 0..2 {
            after.restore(&path).unwrap();
            assert_eq!(
                [0, 1].map(|key| after.peek(key).remaining()),
                [5, 4],
                "{strategy}"
            );
        }
    }
}

#[test]
fn what_cannot_be_applied_is_reported() {
    let changed = Registry::new();
    changed
        .add_resource(STRATEGIES[0], STRATEGIES[1], "7/1h")
        .unwrap();
    let capped = RateLimiter::builder(Policy::parse(STRATEGIES[1], "7/1h").unwrap()).max_keys(2);
    changed.add_limiter(STRATEGIES[1], capped).unwrap();
    let report = changed.restore(VERSION_1).unwrap();
    assert_eq!((report.keys, report.skipped), (3, 27));

    let error = lasting(STRATEGIES[0], 1).restore(VERSION_1).unwrap_err();
    assert!(
        error.to_string().contains(r#"no limiter named "default""#),
        "{error}"
    );
    assert!(changed.restore(place().1).unwrap_err().is_not_found());
}

#[test]
fn a_save_holds_every_key_while_requests_go_on_and_readers_see_whole_files() {
    let ((directory, path), limiter, is_done) =
        (place(), lasting(STRATEGIES[0], 10), AtomicBool::new(false));
    assert!((0..5_000).all(|key| limiter.check(key).is_allowed()));
    limiter.save(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (5_000..50_000)
                .take_while(|_| !is_done.load(Relaxed))
                .for_each(|key| _ = limiter.check(key))
        });
        scope.spawn(|| (0..5).for_each(|_| _ = limiter.save(&path).unwrap()));
        for _ in 0..5 {
            let restored = lasting(STRATEGIES[0], 10);
            restored.restore(&path).unwrap();
            assert!((0..5_000).all(|key| restored.peek(key).remaining() == 9));
        }
        is_done.store(true, Relaxed);
    });
    assert!(limiter.save(directory.path()).is_err());
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

fn with_checksum(body: &[u8]) -> Vec<u8> {
    [body, &crc32fast::hash(body).to_le_bytes()].concat()
}

fn is_untouched(registry: &Registry) -> bool {
    STRATEGIES
        .iter()
        .all(|id| registry.resource(id).unwrap().is_empty())
}

#[test]
fn a_damaged_file_is_an_error_that_changes_nothing() {
    let ((_directory, path), good, target) = (place(), fs::read(VERSION_1).unwrap(), registry());
    let refusal = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        target.restore(&path).unwrap_err().cause
    };
    for at in 0..good.len() {
        let mut altered = good.clone();
        altered[at] ^= 1 << (at % 8);
        for cause in [refusal(&good[..at]), refusal(&altered)] {
            assert!(at < 16 || matches!(cause, Cause::Damaged(_)), "{cause}");
        }
    }
    assert!(matches!(refusal(b"[resources]\n"), Cause::NotASnapshot));
    assert!(matches!(
        refusal(&[&good[..12], &[4], &good[13..]].concat()),
        Cause::UnknownVersion(4)
    ));

    // After good records: a name, a key and a log that each claim a length of 2^56.
    let (body, huge) = (
        &good[..good.len() - 4],
        [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1],
    );
    for start in [&[0][..], &[2], &[2, 0, 0, 0, 0, 1, 0]] {
        assert!(matches!(
            refusal(&with_checksum(&[body, start, &huge].concat())),
            Cause::Damaged(_)
        ));
    }
    assert!(is_untouched(&target));
}

#[test]
fn any_file_with_a_right_checksum_is_refused_whole_or_leaves_a_working_limiter() {
    let ((_directory, path), good) = (place(), fs::read(VERSION_1).unwrap());
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(13), 0);
    let rounds = 3_000;
    for _ in 0..rounds {
        let mut body = good[..good.len() - 4].to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(16..body.len());
            match rng.u8(..3) {
                0 => body[at] = rng.u8(..),
                1 => body[at] = rng.u8(..4),
                // Lengthens a number.
                _ => drop(body.splice(at..at, vec![0xff; rng.usize(1..9)])),
            }
        }
        fs::write(&path, with_checksum(&body)).unwrap();
        let target = registry();
        if target
            .restore(&path)
            .and_then(|_| target.restore(&path))
            .is_err()
        {
            assert!(is_untouched(&target));
            continue;
        }
        accepted += 1;
        for limiter in STRATEGIES.map(|id| target.resource(id).unwrap()) {
            for (key, _) in Vec::from_iter(limiter.at(Duration::ZERO).usage()) {
                assert!(limiter.allow(&key, 5) as u32 + limiter.check(&key).remaining() <= 90);
            }
        }
        target.save(&path).unwrap();
        target.restore(&path).unwrap();
    }
    assert!((rounds / 10..rounds).contains(&accepted), "{accepted}");
}

#[test]
fn usage_under_a_plan_outlives_a_restart_whether_the_plan_is_made_before_or_after() {
    let (_directory, path) = place();
    for (strategy, plans_first) in STRATEGIES.into_iter().flat_map(|s| [(s, true), (s, false)]) {
        let pro = |limiter: &RateLimiter| limiter.plan(lasting(strategy, 100).policy()).unwrap();
        let before = lasting(strategy, 10);
        assert!(pro(&before).check_n("acme", 60).is_allowed());
        before.save(&path).unwrap();

        let after = lasting(strategy, 10);
        let early = plans_first.then(|| pro(&after));
        assert_eq!(after.restore(&path).unwrap().keys, 1);
        let plan = early.unwrap_or_else(|| pro(&after));
        assert_eq!(plan.peek("acme").remaining(), 40, "{strategy}");
    }
}

#[test]
fn a_restart_refills_each_bucket_at_the_rate_of_its_own_plan() {
    let (_directory, path) = place();
    // The limiter's own rate refills these tokens within 20 ms, and the slow plan's within days.
    let new = || limiter("token-bucket", "432000000/10d");
    let slow =
        |limiter: &RateLimiter| limiter.plan(Policy::parse("token-bucket", "10/10d").unwrap());
    let before = new();
    assert!(slow(&before).unwrap().check_n("slow", 10).is_allowed());
    assert!(before.check_n("fast", 10).is_allowed());
    std::thread::sleep(Duration::from_millis(30));
    assert_eq!(before.save(&path).unwrap().keys, 2);
    assert_eq!(fs::read(&path).unwrap()[12], 2, "the version");

    let after = new();
    after.restore(&path).unwrap();
    assert_eq!(slow(&after).unwrap().peek("slow").remaining(), 0);
    assert_eq!(after.peek("fast").remaining(), 432_000_000);
}
