//! What the limiter allocates, seen through a counting allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::Ipv6Addr;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ringlimit::{
    CustomStrategy, Key, Policy, RateLimiter, Registry, Strategy, StrategyKind, Verdict, check_all,
};

const LOG: &str = "sliding-window-log";
const STRATEGIES: [&str; 3] = [LOG, "fixed-window-counter", "token-bucket"];
const KIB: isize = 1 << 10;

static BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.fetch_add(layout.size() as isize, Relaxed);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The heap in use since it was made. The count is the process's, so tests take turns.
/// Declare it first, so that all it measured is freed within its turn.
struct Meter {
    start: isize,
    _turn: MutexGuard<'static, ()>,
}

impl Meter {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let start = BYTES.load(Relaxed);
        Self { start, _turn }
    }

    fn bytes(&self) -> isize {
        BYTES.load(Relaxed) - self.start
    }

    /// Runs `round` 40 times. The last 30 must stay near the peak of the first 10.
    #[track_caller]
    fn assert_levels_off(&self, mut round: impl FnMut(u64)) {
        let mut bytes_after = |index| {
            round(index);
            self.bytes()
        };
        let early = (0..10).map(&mut bytes_after).max().unwrap();
        let late = (10..40).map(&mut bytes_after).max().unwrap();
        // Up to 64 KiB may be waiting to be freed.
        assert!(
            late < early * 3 / 2 + 64 * KIB,
            "{early} bytes grew to {late}"
        );
    }
}

fn policy(strategy: &str, limits: &str) -> Policy {
    Policy::parse(strategy, limits).unwrap()
}

fn limiter(strategy: &str, limits: &str) -> RateLimiter {
    RateLimiter::with_policy(policy(strategy, limits))
}

fn allow_at_milli(limiter: &RateLimiter, key: impl Key, millis: u64) -> bool {
    let at = limiter.at(Duration::from_millis(millis));
    at.check(key).is_allowed()
}

#[test]
fn deciding_on_a_known_key_allocates_nothing() {
    let _meter = Meter::new();
    let (medium, long) = ("m".repeat(40), "l".repeat(4_000));
    let keys: [&dyn Key; 5] = [&"short", &medium, &long, &7, &Ipv6Addr::LOCALHOST];
    for strategy in STRATEGIES {
        let (registry, other) = (Registry::new(), limiter(strategy, "2/1s"));
        registry.add_resource("api", strategy, "2/1s").unwrap();
        let limiter = registry.resource("api").unwrap();
        let round = |second: u64| {
            let at = limiter.at(Duration::from_secs(second));
            for key in &keys {
                let charges = [at.charge(key, 1), other.at(Duration::ZERO).charge(key, 0)];
                assert!(at.peek(key).is_allowed() && at.check(key).is_allowed());
                assert!(check_all(&charges).is_allowed() && !at.check(key).is_allowed());
                assert!(registry.peek("api", key).is_ok());
            }
            assert!(registry.is_allowed("api", second));
        };
        (0..5).for_each(round);
        let before = ALLOCATIONS.get();
        (5..500).for_each(round);
        assert_eq!(ALLOCATIONS.get(), before, "{strategy}");
    }
}

#[test]
fn a_key_with_one_request_costs_the_same_under_any_limit() {
    let meter = Meter::new();
    let [low, high] = ["10/1h", "10000/1h"].map(|limits| {
        let (before, limiter) = (meter.bytes(), limiter(LOG, limits));
        assert!((0..50_000).all(|key| limiter.allow(key, 0)));
        (meter.bytes() - before) / 50_000
    });
    assert!(high <= low + low / 10 && high < 200, "{low}, {high}");
}

#[test]
fn a_ring_grows_with_use_and_shrinks_again() {
    let (meter, limiter) = (Meter::new(), limiter(LOG, "100000/100s"));
    assert!(allow_at_milli(&limiter, "a", 0));
    let small = meter.bytes();
    assert!((1..100_000).all(|time| allow_at_milli(&limiter, "a", time)));
    let full = meter.bytes() - small;
    assert!((700 * KIB..900 * KIB).contains(&full), "{full}");
    assert!((2..6).all(|step| allow_at_milli(&limiter, "a", step * 99_000)));
    assert!(
        meter.bytes() - small < 96 * KIB,
        "{}",
        meter.bytes() - small
    );
}

#[test]
fn a_long_key_is_not_kept() {
    let (meter, limiter) = (Meter::new(), limiter(LOG, "1/1h"));
    assert!((0..200).all(|byte| limiter.allow(vec![byte; 64 << 10], 0)));
    assert!(meter.bytes() < 1_024 * KIB, "{}", meter.bytes());
}

#[test]
fn keys_that_come_once_level_off_at_the_cap() {
    for strategy in STRATEGIES {
        let (meter, limiter) = (Meter::new(), limiter(strategy, "1/1s"));
        limiter.set_max_keys(2_000, Default::default()).unwrap();
        meter.assert_levels_off(|round| {
            let mut keys = round * 4_000..(round + 1) * 4_000;
            assert!(keys.all(|key| limiter.allow(key, key / 1_000)));
        });
    }
}

#[test]
fn keys_turned_away_at_the_cap_leave_nothing() {
    let (meter, limiter) = (Meter::new(), limiter(LOG, "1/1h"));
    limiter.set_max_keys(1_000, Default::default()).unwrap();
    assert!((0..1_000).all(|key| limiter.allow(key, 0)));
    let full = meter.bytes();
    assert!((1_000..100_000).all(|key| !limiter.allow(key, 0)));
    assert!(meter.bytes() - full < 32 * KIB);
}

#[test]
fn endless_updates_do_not_leak_behind_idle_keys() {
    for strategy in STRATEGIES {
        let (meter, registry) = (Meter::new(), Registry::new());
        registry.add_resource("api", strategy, "5/1h").unwrap();
        let limiter = registry.resource("api").unwrap();
        limiter.exempt(0);
        assert!(registry.is_allowed("api", 0) && (0..200).all(|key| limiter.allow(key, 0)));
        let policies = ["5/2h", "6/1h"].map(|limits| policy(strategy, limits));
        meter.assert_levels_off(|_| (0..200).for_each(|n| limiter.update(policies[n % 2].clone())));
    }
}

#[test]
fn endless_updates_do_not_leak_behind_what_an_idle_thread_retired() {
    let (meter, limiter) = (Meter::new(), limiter(LOG, "5/1h"));
    let ((retire, retired), (finish, finished)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        let limiter = &limiter;
        assert!(limiter.allow("present", 0));
        scope.spawn(move || {
            // A ring that grows and a key that is reset each leave a state behind.
            assert!((0..5).all(|second| limiter.allow("grown", second * 60)));
            assert!(limiter.allow("reset", 0) && limiter.reset("reset"));
            retire.send(()).unwrap();
            finished.recv().unwrap_err();
        });
        let _finish = finish;
        retired.recv().unwrap();
        let policies = ["5/2h", "6/1h"].map(|limits| policy(LOG, limits));
        meter.assert_levels_off(|_| (0..200).for_each(|n| limiter.update(policies[n % 2].clone())));
    });
}

#[test]
fn endless_resets_refunds_and_overrides_do_not_leak() {
    let (meter, limiter) = (Meter::new(), limiter(LOG, "5/1h"));
    let at = limiter.at(Duration::ZERO);
    meter.assert_levels_off(|round| {
        for key in round * 1_000..(round + 1) * 1_000 {
            limiter.set_override(key, policy(LOG, "9/1h"));
            assert_eq!(at.refund(at.reserve(key, 2).unwrap(), 1), Ok(1));
            limiter.clear_override(key);
            assert!(limiter.reset(key));
        }
    });
}

#[test]
fn resources_that_come_and_go_leave_nothing() {
    let (meter, registry) = (Meter::new(), Registry::new());
    meter.assert_levels_off(|round| {
        let id = round.to_string();
        registry.add_resource(&id, LOG, "5/1h").unwrap();
        assert!((0..500).all(|key| registry.check(&id, key).is_ok()));
        assert!(registry.remove_resource(&id));
    });
}

#[test]
fn replacing_or_removing_a_resource_frees_its_state_despite_an_idle_thread() {
    const KEYS: isize = 60_000;
    let endings: [fn(&Registry); 2] = [
        |registry| registry.add_resource("api", LOG, "1/s").unwrap(),
        |registry| assert!(registry.remove_resource("api")),
    ];
    for end in endings {
        let (meter, owned) = (Meter::new(), Registry::new());
        let registry = &owned;
        registry.add_resource("api", LOG, "100/1h").unwrap();
        let (filled, idle) = (mpsc::channel(), mpsc::channel::<()>());
        let (full, left) = thread::scope(|scope| {
            scope.spawn(move || {
                filled
                    .0
                    .send((0..KEYS).all(|key| registry.check("api", format!("{key:>64}")).is_ok()))
                    .unwrap();
                idle.1.recv().unwrap_err();
            });
            assert!(filled.1.recv().unwrap());
            let (full, _still_idle) = (meter.bytes(), idle.0);
            end(registry);
            (full, meter.bytes())
        });
        assert!(
            left < 64 * KIB && full > 64 * KEYS,
            "{left} of {full} bytes are left"
        );
    }
}

#[test]
fn dropping_a_limiter_frees_everything() {
    let meter = Meter::new();
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "50/1h");
        assert!((0..20_000).all(|n| allow_at_milli(&limiter, format!("{:>30}", n % 1_000), n)));
        limiter.update(policy(strategy, "60/1h"));
        assert!((0..1_000).all(|key| limiter.reserve(key, 1).is_ok()));
    }
    assert!(meter.bytes() < 32 * KIB, "{}", meter.bytes());
}

#[test]
fn a_resource_with_a_few_keys_is_small_however_many_threads_use_it() {
    let meter = Meter::new();
    for (resources, threads, most) in [(10_000, 1, 6 * KIB), (100, 256, 16 * KIB)] {
        let (before, registry, all_alive) = (meter.bytes(), Registry::new(), Barrier::new(threads));
        let ids: Vec<_> = (0..resources).map(|n| n.to_string()).collect();
        ids.iter()
            .for_each(|id| registry.add_resource(id, LOG, "9/1h").unwrap());
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    assert!(
                        ids.iter()
                            .all(|id| (0..5).all(|key| registry.check(id, key).is_ok()))
                    );
                    all_alive.wait();
                });
            }
        });
        let each = (meter.bytes() - before) / resources;
        assert!(each < most, "{each} bytes with {threads} threads");
    }
}

#[test]
fn requests_on_known_keys_alone_give_a_spike_back() {
    let meter = Meter::new();
    let limiters = STRATEGIES.map(|strategy| limiter(strategy, "1/1ms"));
    for limiter in &limiters {
        assert!((0..60_000).all(|key| limiter.check(key).is_allowed()));
    }
    let (peak, start) = (meter.bytes(), Instant::now());
    while meter.bytes() > peak / 50 {
        assert!(
            start.elapsed().as_secs() < 60,
            "{} of {peak} bytes stay",
            meter.bytes()
        );
        for limiter in &limiters {
            let _ = limiter.check("known");
        }
        thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn a_flood_of_full_logs_is_bounded_by_bytes() {
    const BUDGET: isize = 2_048 * KIB;
    let (meter, limiter) = (Meter::new(), limiter(LOG, "100/1h"));
    limiter.set_max_bytes(BUDGET as usize).unwrap();
    let is_filled = |key: &u32| (0..100).all(|second| limiter.allow(key, second));
    assert!((0..20_000).filter(is_filled).count() > 2_000);
    assert!(meter.bytes() < BUDGET * 5 / 4, "{}", meter.bytes());
}

/// Stops in `decide`, and so pinned, until its barrier has been passed twice.
struct Pausing(Arc<Barrier>);

impl Strategy for Pausing {
    type State = ();

    fn decide(&self, _: &Policy, _: Option<&()>, _: u64, _: u32) -> Verdict<()> {
        self.0.wait();
        self.0.wait();
        Verdict::Never { remaining: 0 }
    }

    fn expires_at(&self, _: &Policy, (): &()) -> u64 {
        0
    }
}

#[test]
fn what_a_pinned_reader_holds_back_is_freed_as_it_leaves() {
    let _meter = Meter::new();
    let custom = |barrier: &Arc<Barrier>| {
        let strategy = CustomStrategy::new("pausing", Pausing(Arc::clone(barrier))).unwrap();
        let policy = Policy::new(StrategyKind::Custom(strategy), "1/1s".parse().unwrap());
        RateLimiter::with_policy(policy.unwrap())
    };
    let [pause, in_old_rules] = [(); 2].map(|()| Arc::new(Barrier::new(2)));
    let (reading, replaced) = (custom(&pause), custom(&in_old_rules));
    thread::scope(|scope| {
        let reader = scope.spawn(|| reading.check("a"));
        pause.wait();
        // This thread flushes, and then does nothing more with any limiter.
        replaced.replace(policy(LOG, "1/1s"));
        let while_pinned = Arc::strong_count(&in_old_rules);
        pause.wait();
        assert!(reader.join().unwrap().would_deny());
        assert_eq!((while_pinned, Arc::strong_count(&in_old_rules)), (2, 1));
    });
}

#[test]
fn permits_give_their_memory_back() {
    let meter = Meter::new();
    let slots = ringlimit::InFlight::new(1);
    let permits: Vec<_> = (0..100_000).map(|key| slots.try_acquire(key)).collect();
    assert!(meter.bytes() > 10_000 * KIB);
    drop(permits);
    // The process keeps room for a few permits in each shard.
    assert!(meter.bytes() < 32 * KIB, "{} bytes", meter.bytes());
}

#[test]
fn known_keys_that_go_on_filling_their_logs_stay_near_the_byte_cap() {
    const BUDGET: isize = 4_096 * KIB;
    // The cap is reached by keys with one request, or by their rings.
    for keys in [100_000, 20_000] {
        let (meter, limiter) = (Meter::new(), limiter(LOG, "1000/1h"));
        limiter.set_max_bytes(BUDGET as usize).unwrap();
        let known = (0..keys).take_while(|key| limiter.allow(key, 0)).count();
        for second in 1..20 {
            assert!((0..known).all(|key| limiter.allow(key, second)));
        }
        assert!(meter.bytes() < BUDGET * 5 / 4, "{}", meter.bytes());
    }
}

#[test]
fn a_ring_at_most_doubles() {
    let (_meter, limiter) = (Meter::new(), limiter(LOG, "10000/1h"));
    let mut before = 0;
    for entries in 1..=10_000 {
        assert!(allow_at_milli(&limiter, "a", entries));
        let bytes = limiter.stats().live_bytes as u64;
        assert!(entries <= 2 || bytes <= 2 * before, "{before} to {bytes}");
        assert!(
            entries < 40 || bytes <= 18 * entries,
            "{bytes} for {entries}"
        );
        before = bytes;
    }
}

#[test]
fn an_integer_key_under_a_counter_takes_half_the_slot_of_a_string() {
    let meter = Meter::new();
    for strategy in &STRATEGIES[1..] {
        let (before, limiter) = (meter.bytes(), limiter(strategy, "10/1h"));
        assert!((0..90_000).all(|key| limiter.check(key).is_allowed()));
        let each = (meter.bytes() - before) / 90_000;
        assert!(each <= 36, "{each}");
    }
}

#[test]
fn threads_that_call_from_a_destructor_as_they_end_leave_nothing() {
    struct LastCall(RateLimiter);
    impl Drop for LastCall {
        fn drop(&mut self) {
            assert!(self.0.check("a").is_allowed());
        }
    }
    thread_local! {
        static LAST_CALL: Cell<Option<LastCall>> = const { Cell::new(None) };
    }
    let (meter, limiter) = (Meter::new(), limiter("fixed-window-counter", "1000000/1h"));
    meter.assert_levels_off(|_| {
        for _ in 0..100 {
            let limiter = limiter.clone();
            let work = move || {
                // Destructors run in the reverse order of first use, so ours comes after the limiter's.
                LAST_CALL.set(Some(LastCall(limiter.clone())));
                assert!(limiter.check("a").is_allowed());
            };
            thread::spawn(work).join().unwrap();
        }
    });
    assert_eq!(limiter.stats().allowed, 8_000);
}
