//! Bytes a key, busy logs, and ten million keys.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ringlimit::{Rate, RateLimiter};

use crate::contenders::{self as limiters, Algorithm, Contender, STRICT, Setup, passes};
use crate::keys::{Spread, short_id};
use crate::system::heap_bytes;
use crate::table::{self, Target};
use crate::timing::{self, Mostly};

pub fn report() {
    bytes_a_key();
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

fn bytes_a_key() {
    table::begin(
        "Bytes a key: 1M keys of 13 bytes, one request each",
        "Limiter | Limit 10 | Limit 10,000",
    );
    let row = |name: &str, target: Target, make: &dyn Fn(Rate) -> Contender<'static, String>| {
        let bytes = |limit| filled(1_000_000, || make(Rate { limit, ..STRICT })).1;
        let [small, large] = [10, 10_000].map(|limit| target.judge(bytes(limit), ""));
        println!("| {name} | {small} | {large} |");
    };
    for algorithm in Algorithm::ALL {
        let name = format!("ringlimit {}", algorithm.name());
        row(&name, Target::AtMost(100.0), &|rate| {
            limiters::ours(algorithm.limiter(rate))
        });
    }
    row("governor", Target::None, &|rate| {
        limiters::governor(rate, Setup::AsShipped)
    });
    row("rate-net sliding log", Target::None, &|rate| {
        limiters::rate_net(Algorithm::SlidingLog, rate, Setup::AsShipped)
    });
    row("deques", Target::None, &|rate| {
        limiters::deques(rate, Setup::AsShipped)
    });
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
    let times = timing::race(&field, &[0; 1_024], 1, Mostly::Allowed);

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
        ..STRICT
    };
    for algorithm in Algorithm::ALL {
        let field = spreads.map(|s| filled(s.keys(), || limiters::ours(algorithm.limiter(rate))));
        let mut rng = fastrand::Rng::with_seed(5);
        let times = timing::alternate(2, 7, |size| {
            timing::turn(
                &field[size].0,
                &requests[size],
                1,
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
            Target::AtMost(1.5).judge(times[1] / times[0], "x"),
        );
    }
}
