//! Workloads that change the set of keys or the policy.

use std::fmt::Write;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use ringlimit::{Rate, RateLimiter};

use crate::contenders::{
    self as limiters, Algorithm, Contender, GENEROUS, STRICT, Setup, each, passes, quota,
};
use crate::keys::{Spread, short_id};
use crate::system::{heap_bytes, trim_heap};
use crate::table::{self, Target};
use crate::timing::{self, Calls, Mostly};

pub fn report() {
    table::begin_ratios("New keys, churn and policy swaps");
    new_keys();
    policy_swaps();
    updates_in_a_row();
    churn();
}

/// Our three strategies, then governor.
fn contender(index: usize, rate: Rate) -> Contender<'static, String> {
    trim_heap();
    match Algorithm::ALL.get(index) {
        Some(algorithm) => limiters::ours(algorithm.limiter(rate)),
        None => limiters::governor(rate, Setup::AsShipped),
    }
}

fn new_keys() {
    let keys: Vec<String> = (0..1_000_000).map(short_id).collect();
    let mean = timing::alternate(4, 3, |index| {
        let limiter = contender(index, STRICT);
        timing::once(|| Mostly::Allowed.assert(limiter(&keys), keys.len())) / keys.len() as f64
    });
    let worst = timing::alternate(4, 3, |index| {
        timing::quantile(
            &mut timing::each_call(&contender(index, STRICT), &keys),
            1.0,
        )
    });
    for (index, name) in Algorithm::ALL.map(Algorithm::name).into_iter().enumerate() {
        let what = format!("Growing to 1M keys, {name}");
        table::speedup(
            &what,
            mean[index],
            ("governor", mean[3]),
            Target::AtLeast(2.0),
        );
        table::cost(
            "Its slowest call",
            worst[index],
            ("governor", worst[3]),
            Target::AtMost(0.02),
        );
    }
}

/// Checks on 10k keys while another thread changes the policy every millisecond.
fn policy_swaps() {
    let requests = Spread::Uniform(10_000).requests(short_id);
    let rate = |swap: u32| Rate {
        limit: GENEROUS.limit + swap % 2,
        ..GENEROUS
    };
    let limiter = Algorithm::TokenBucket.limiter(GENEROUS);
    let policy = |swap| Algorithm::TokenBucket.policy(rate(swap));
    let ours = limiters::ours(limiter.clone());
    // governor cannot change its quota, so its users swap in a new limiter.
    let new_governor = |swap| Arc::new(governor::RateLimiter::keyed(quota(rate(swap))));
    let governor = ArcSwap::new(new_governor(0));
    let theirs = each(|key: &String| black_box(&governor.load().check_key(key)).is_ok());

    let swappers: [(_, &(dyn Fn(u32) + Sync)); 3] = [
        (&ours, &|swap| limiter.replace(policy(swap))),
        (&ours, &|swap| limiter.update(policy(swap))),
        (&theirs, &|swap| governor.store(new_governor(swap))),
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    let mut swaps_a_second = [const { Vec::new() }; 3];
    let times = timing::alternate(3, 9, |index| {
        let ((contender, swap), is_done) = (swappers[index], AtomicBool::new(false));
        thread::scope(|scope| {
            let swapper = scope.spawn(|| {
                let (start, mut swaps) = (Instant::now(), 0);
                while !is_done.load(Relaxed) {
                    swap(swaps);
                    swaps += 1;
                    thread::sleep(
                        Duration::from_millis(swaps.into()).saturating_sub(start.elapsed()),
                    );
                }
                f64::from(swaps) / start.elapsed().as_secs_f64()
            });
            let time = timing::turn(
                contender,
                &requests,
                Calls::Threads(1),
                Mostly::Allowed,
                &mut rng,
            );
            is_done.store(true, Relaxed);
            swaps_a_second[index].push(swapper.join().expect("the swapper panicked"));
            time
        })
    });
    let [replaces, updates, theirs] =
        swaps_a_second.map(|mut rates| timing::quantile(&mut rates, 0.5));
    let reference = (
        &*format!("governor, swapped {theirs:.0} times a second"),
        times[2],
    );
    let what = |verb, rate: f64| format!("10k keys, bucket, {verb} {rate:.0} times a second");
    table::speedup(
        &what("replaced", replaces),
        times[0],
        reference,
        Target::AtLeast(1.0),
    );
    table::speedup(
        &what("updated", updates),
        times[1],
        reference,
        Target::AtLeast(1.0),
    );
}

/// 1,000 updates that change the window, with no request between them.
fn updates_in_a_row() {
    let rates = ["100/2h", "90/1h"].map(|text| text.parse().expect("a valid rate"));
    for algorithm in Algorithm::ALL {
        let times = timing::alternate(2, 3, |index| {
            let limiter = algorithm.limiter(rates[1]);
            assert!((0..[1_000_000, 10_000][index]).all(|key: u32| passes(limiter.check(key))));
            let policies = rates.map(|rate| algorithm.policy(rate));
            timing::once(|| (0..1_000).for_each(|n| limiter.update(policies[n % 2].clone()))) / 1e3
        });
        let what = format!("An update of 1,000 in a row, 1M keys, {}", algorithm.name());
        table::cost(
            &what,
            times[0],
            ("on 10k keys", times[1]),
            Target::AtMost(1.5),
        );
    }
}

/// One-off keys as fast as they are taken. governor evicts only when asked, so it is asked every
/// two seconds, which is how long ringlimit keeps such a key.
fn churn() {
    const SECONDS: u64 = 6;
    let rate = "1/1s".parse().expect("a valid rate");
    let stream = |allows: &dyn Fn(&String) -> bool, each_second: &dyn Fn(u64)| {
        let (start, mut key, mut count) = (Instant::now(), String::new(), 0);
        for second in 1..=SECONDS {
            while start.elapsed().as_secs() < second {
                for _ in 0..1_024 {
                    key.clear();
                    write!(key, "user:{count:08}").expect("strings take any text");
                    assert!(allows(&key), "a new key was denied");
                    count += 1;
                }
            }
            each_second(second);
        }
        start.elapsed().as_nanos() as f64 / f64::from(count)
    };

    trim_heap();
    let governor = governor::RateLimiter::keyed(quota(rate));
    let evict = |second: u64| {
        if second.is_multiple_of(2) {
            governor.retain_recent();
        }
    };
    let theirs = stream(&|key| black_box(&governor.check_key(key)).is_ok(), &evict);
    drop(governor);

    trim_heap();
    let limiter: RateLimiter = Algorithm::TokenBucket.limiter(rate);
    let (before, megabytes) = (heap_bytes(), std::cell::RefCell::new(Vec::new()));
    let note = |_| {
        megabytes
            .borrow_mut()
            .push(format!("{:.0}", (heap_bytes() - before) / 1e6))
    };
    let ours = stream(&|key| passes(limiter.check(key)), &note);
    table::speedup(
        "One-off keys with eviction, bucket",
        ours,
        ("governor", theirs),
        Target::AtLeast(2.0),
    );
    println!(
        "\nOur heap after each second of one-off keys, in MB: {}.",
        megabytes.borrow().join(", ")
    );
}
