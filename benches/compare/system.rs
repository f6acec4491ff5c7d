//! What the benchmarks ask of the machine.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The clock that ringlimit reads, for the peers that can be given one.
#[inline]
pub fn coarse_nanos() -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the call writes at most one `timespec`, and all zeros is a valid one.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Bytes in malloc chunks that are in use, with their headers and padding.
pub fn heap_bytes() -> f64 {
    // SAFETY: it takes no arguments and only reads the allocator's state.
    let info = unsafe { libc::mallinfo2() };
    (info.uordblks + info.hblkhd) as f64
}

/// Returns freed memory to the system, so that the next contender starts as the last one did.
pub fn trim_heap() {
    // SAFETY: it only releases memory that is free.
    unsafe { libc::malloc_trim(0) };
}
