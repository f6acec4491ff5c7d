//! How many requests of a key run at once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use ringlimit::InFlight;

#[test]
fn each_key_has_its_own_slots_and_a_dropped_permit_frees_one() {
    let slots = InFlight::new(2);
    let mut held = Vec::from_iter((0..3).filter_map(|_| slots.clone().try_acquire(("a", 1))));
    let other = slots.try_acquire(("a", 2));
    assert_eq!((held.len(), slots.count(("a", 1)), slots.len()), (2, 2, 2));
    held.pop();
    assert!(slots.try_acquire(("a", 1)).is_some());
    drop((held, other));
    assert!(slots.is_empty());

    let closed = InFlight::new(0);
    assert!(closed.try_acquire("a").is_none() && closed.is_empty());
}

#[test]
fn racing_threads_never_hold_more_than_the_limit() {
    let (slots, running, most) = (InFlight::new(3), AtomicU32::new(0), AtomicU32::new(0));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _permit in (0..2_000).filter_map(|_| slots.try_acquire("a")) {
                    most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                    thread::yield_now();
                    running.fetch_sub(1, SeqCst);
                }
            });
        }
    });
    assert!((1..=3).contains(&most.into_inner()) && slots.is_empty());
}
