//! Bytes a key, small limiters, a spike, busy logs, and ten million keys.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringlimit::{Rate, RateLimiter, Registry};

use crate::contenders::{self as limiters, Algorithm, Contender, STRICT, Setup, passes};
use crate::keys::{Spread, Subject, integer, short_id};
use crate::system::{heap_bytes, resident_bytes, trim_heap};
use crate::table::{self, Target};
use crate::timing::{self, Calls, Mostly};

pub fn report() {
    bytes_a_key();
    bytes_an_entry();
    small_resources();
    spike();
    busy_logs();
    ten_million_keys();
}

/// Makes a contender, gives it `keys` keys of 13 bytes, and says how many bytes each took.
fn filled(
    keys: usize,
    make: impl FnOnce() -> Contender<'static, String>,
) -> (Contender<'static, String>, f64) {
    let before = heap_bytes();
    let contender = make();
    let allowed = (0..keys).map(|index| contender(&[short_id(index)])).sum();
    Mostly::Allowed.assert(allowed, keys);
    (contender, (heap_bytes() - before) / keys as f64)
}

/// Averaged over a doubling, as every table's bytes a key rise and fall with its growth.
fn bytes_a_key() {
    table::begin(
        "Resident bytes a key, from 0.7M to 1.4M keys with one request each",
        "Limiter | Integers | Strings of 13 bytes",
    );
    let names = Algorithm::ALL.map(|algorithm| format!("ringlimit {}", algorithm.name()));
    let peers = ["governor", "rate-net sliding log", "deques"].map(String::from);
    for (index, name) in names.into_iter().chain(peers).enumerate() {
        let [for_integers, for_strings] = match Algorithm::ALL.get(index) {
            Some(Algorithm::SlidingLog) => [Target::AtMost(64.0); 2],
            Some(_) => [36.0, 64.0].map(Target::AtMost),
            None => [Target::None; 2],
        };
        println!(
            "| {name} | {} | {} |",
            for_integers.judge(resident_bytes_a_key(index, integer), ""),
            for_strings.judge(resident_bytes_a_key(index, short_id), ""),
        );
    }
}

/// `index` is that of a row of the table.
fn resident_bytes_a_key<K: Subject>(index: usize, key: fn(usize) -> K) -> f64 {
    let contender = match index {
        ..3 => limiters::ours(Algorithm::ALL[index].limiter(STRICT)),
        3 => limiters::governor(STRICT, Setup::AsShipped),
        4 => limiters::rate_net(Algorithm::SlidingLog, STRICT, Setup::AsShipped),
        _ => limiters::deques(STRICT, Setup::AsShipped),
    };
    trim_heap();
    let (before, mut samples) = (resident_bytes(), Vec::new());
    for keys in 1..=1_400_000 {
        assert_eq!(contender(&[key(keys)]), 1, "a new key was denied");
        if keys >= 700_000 && keys % 10_000 == 0 {
            samples.push((resident_bytes() - before) / keys as f64);
        }
    }
    samples.iter().sum::<f64>() / samples.len() as f64
}

/// All logs grow in step, so the worst moment is just after they have doubled.
fn bytes_an_entry() {
    const KEYS: u32 = 100_000;
    let limiter = RateLimiter::new(10_000, 3_600).expect("a valid policy");
    trim_heap();
    let (before, mut worst) = (resident_bytes(), (0.0, 0));
    for entries in 1..=140 {
        assert!((0..KEYS).all(|key| limiter.allow(key, entries)));
        let bytes = (resident_bytes() - before) / f64::from(KEYS) / entries as f64;
        if entries >= 40 && bytes > worst.0 {
            worst = (bytes, entries);
        }
    }
    let (bytes, entries) = (Target::AtMost(18.0).judge(worst.0, ""), worst.1);
    println!(
        "\nResident bytes an entry, in logs of 40 to 140: at worst {bytes}, with {entries} entries."
    );
}

fn small_resources() {
    const RESOURCES: usize = 2_000;
    table::begin(
        "A resource with 5 keys, used by 8 threads",
        "Strategy | KiB",
    );
    for algorithm in Algorithm::ALL {
        let ids: Vec<_> = (0..RESOURCES).map(|n| format!("api-{n}")).collect();
        let (before, registry) = (heap_bytes(), Registry::new());
        for id in &ids {
            (registry.add_policy(id, algorithm.policy(STRICT))).expect("a valid id");
        }
        let all_at_once = std::sync::Barrier::new(8);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for (id, key) in ids.iter().flat_map(|id| (0..5).map(move |key| (id, key))) {
                        assert!(registry.check(id, short_id(key)).is_ok_and(passes));
                    }
                    all_at_once.wait();
                });
            }
        });
        let kib = (heap_bytes() - before) / RESOURCES as f64 / 1_024.0;
        println!(
            "| {} | {} |",
            algorithm.name(),
            Target::AtMost(6.0).judge(kib, "")
        );
    }
}

fn spike() {
    const REQUESTS: u32 = 200_000;
    const LENGTH: Duration = Duration::from_secs(10);
    table::begin(
        "A spike of 1M keys at 100/1s, then 10 s of 20,000 requests a second on 100 known keys",
        "Strategy | Resident after the spike | Of that, resident at the end",
    );
    let known: Vec<_> = (0..100).map(short_id).collect();
    for algorithm in Algorithm::ALL {
        let limiter = algorithm.limiter("100/1s".parse().expect("a valid rate"));
        trim_heap();
        let before = resident_bytes();
        assert!((0..1_000_000).all(|key| passes(limiter.check(short_id(key)))));
        let (peak, start) = (resident_bytes() - before, Instant::now());
        for (request, key) in (0..REQUESTS).zip(known.iter().cycle()) {
            thread::sleep((LENGTH * request / REQUESTS).saturating_sub(start.elapsed()));
            let _ = limiter.check(key);
        }
        let left = Target::AtMost(10.0).judge(100.0 * (resident_bytes() - before) / peak, "%");
        println!("| {} | {:.0} MB | {left} |", algorithm.name(), peak / 1e6);
    }
}

/// Keys whose requests come a second apart at exactly the limit, so that every slot is in use.
fn busy_logs() {
    const KEYS: usize = 512;
    const LIMITS: [u32; 4] = [10, 100, 1_000, 10_000];
    let busy = |limit: u32, keys: usize| -> Contender<'static, usize> {
        let limiter = RateLimiter::new(limit, limit.into()).expect("a valid policy");
        let handle = limiter.clone();
        let at =
            move |second, key: usize| passes(limiter.at(Duration::from_secs(second)).check(key));
        (0..keys).for_each(|key| assert!((0..limit.into()).all(|second| at(second, key))));
        // Evicts nothing, but frees the rings that the keys have outgrown.
        handle.at(Duration::ZERO).sweep();
        let clock = AtomicU64::new(limit.into());
        Box::new(move |requests| {
            let first = clock.fetch_add(requests.len() as u64, Relaxed);
            (first..)
                .zip(requests)
                .filter(|&(second, &key)| at(second, key))
                .count()
        })
    };
    let field = LIMITS.map(|limit| busy(limit, 1));
    let times = timing::race(&field, &[0; 1_024], Calls::Threads(1), Mostly::Allowed);

    table::begin(
        "A full log",
        "Limit | Bytes a key | Bytes a slot, all included | Time a decision",
    );
    for (limit, time) in LIMITS.into_iter().zip(times) {
        let size = |keys| {
            let before = heap_bytes();
            let _limiter = busy(limit, keys);
            heap_bytes() - before
        };
        // The difference leaves out what a limiter takes whatever its keys.
        let bytes = (size(2 * KEYS) - size(KEYS)) / KEYS as f64;
        println!(
            "| {limit} | {bytes:.0} | {:.1} | {} |",
            bytes / f64::from(limit),
            table::time(time)
        );
    }
}

fn ten_million_keys() {
    table::begin(
        "From 1M to 10M keys",
        "Strategy | Bytes a key | Time a decision | Ratio",
    );
    let spreads = [Spread::Uniform(1_000_000), Spread::Uniform(10_000_000)];
    let requests = spreads.map(|spread| spread.requests(short_id));
    // A bucket forgets a key as soon as its one token is back, so it needs a slow rate.
    let rate = Rate {
        limit: 1_000,
        window: Duration::from_secs(7 * 86_400),
    };
    for algorithm in Algorithm::ALL {
        let field = spreads.map(|s| filled(s.keys(), || limiters::ours(algorithm.limiter(rate))));
        let mut rng = fastrand::Rng::with_seed(5);
        let times = timing::alternate(2, 7, |size| {
            timing::turn(
                &field[size].0,
                &requests[size],
                Calls::Threads(1),
                Mostly::Allowed,
                &mut rng,
            )
        });
        println!(
            "| {} | {:.0} to {:.0} | {:.0} to {:.0} ns | {} |",
            algorithm.name(),
            field[0].1,
            field[1].1,
            times[0],
            times[1],
            Target::None.judge(times[1] / times[0], "x"),
        );
    }
}
