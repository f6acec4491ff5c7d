//! What settling, lockouts, waiting, tuples, permits and listing cost beside a plain check.

use std::time::Duration;

use ringlimit::{InFlight, RateLimiter};

use crate::contenders::{self as limiters, Algorithm, GENEROUS, each, passes};
use crate::interfaces::race_allowed;
use crate::keys::Spread;
use crate::operations::lasting;
use crate::table::{self, Target};
use crate::timing;

pub fn report() {
    table::begin(
        "Quotas, in ns",
        "Keys | Strategy | `check` | `reserve`, `settle` for less | For more | With a lockout \
         | Under a plan | `wait_blocking` | A tuple | A permit | Listing a key",
    );
    for spread in [Spread::Uniform(1), Spread::Uniform(1_000_000)] {
        for algorithm in Algorithm::ALL {
            measure(algorithm, spread);
        }
    }
    #[cfg(feature = "snapshot")]
    snapshots();
}

#[cfg(feature = "snapshot")]
fn snapshots() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    table::begin(
        "A snapshot of 1M keys with two requests each",
        "Strategy | MB | Save | Restore | Slowest check during the save",
    );
    let (directory, keys) = (
        tempfile::tempdir().expect("a directory"),
        Vec::from_iter((0..1_000_000).map(crate::keys::short_id)),
    );
    let path = directory.path().join("usage");
    for algorithm in Algorithm::ALL {
        let [saved, restored] =
            [(); 2].map(|()| RateLimiter::with_policy(lasting(algorithm, GENEROUS.limit)));
        (0..2).for_each(|_| drop(saved.check_many(&keys)));
        let is_done = AtomicBool::new(false);
        let (save, slowest) = std::thread::scope(|scope| {
            let requests = scope.spawn(|| {
                let busy = keys[..100]
                    .iter()
                    .cycle()
                    .take_while(|_| !is_done.load(Relaxed));
                busy.map(|key| timing::once(|| _ = saved.check(key)))
                    .fold(0.0, f64::max)
            });
            let save =
                timing::once(|| assert_eq!(saved.save(&path).expect("a save").keys, keys.len()));
            is_done.store(true, Relaxed);
            (save, requests.join().expect("no panic"))
        });
        let restore = timing::once(|| {
            assert_eq!(restored.restore(&path).expect("a restore").keys, keys.len())
        });
        let size = path.metadata().expect("a file").len() as f64;
        let [size, save, restore, slowest] =
            [size, save, restore, slowest].map(|figure| figure / 1e6);
        println!(
            "| {} | {size:.0} | {save:.0} ms | {restore:.0} ms | {slowest:.1} ms |",
            algorithm.name()
        );
    }
}

fn measure(algorithm: Algorithm, spread: Spread) {
    let policy = lasting(algorithm, GENEROUS.limit);
    let new = || RateLimiter::with_policy(policy.clone());
    let settling = |cost| {
        let limiter = new();
        each(move |key: &String| {
            (limiter.reserve(key, 2)).is_ok_and(|held| limiter.settle(held, cost).is_ok())
        })
    };
    let locking = policy.clone().with_lockout(Duration::from_secs(60));
    let (plain, waited, tuples, slots) = (new(), new(), new(), InFlight::new(1));
    let plan = new()
        .plan(lasting(algorithm, 2 * GENEROUS.limit))
        .expect("the same window");
    let field = [
        limiters::ours(plain.clone()),
        settling(1),
        settling(3),
        limiters::ours(RateLimiter::with_policy(locking.expect("in range"))),
        each(|key| passes(plan.check(key))),
        each(|key| passes(waited.wait_blocking(key, 1, Duration::MAX))),
        each(|key: &String| passes(tuples.check(key.split_at(5)))),
        each(|key| slots.try_acquire(key).is_some()),
    ];
    let times = race_allowed(&field, spread);
    let list = |_| timing::once(|| assert_eq!(plain.usage().count(), spread.keys()));
    let listing = timing::alternate(1, 3, list)[0] / spread.keys() as f64;

    let check = times[0];
    let most = [
        Some(3.0),
        Some(3.0),
        Some(1.15),
        Some(1.15),
        None,
        Some(1.3),
        Some(2.0),
    ];
    print!("| {} | {} | {check:.0} ", spread.name(), algorithm.name());
    for (time, most) in times[1..].iter().zip(most) {
        let ratio = most
            .map_or(Target::None, Target::AtMost)
            .judge(time / check, "x");
        print!("| {time:.0}: {ratio} ");
    }
    println!("| {listing:.0} |");
}
