//! What the benchmarks ask of the machine.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The least that a clock on the cycle counter can cost, for the peers that can be given one.
#[derive(Clone, Copy)]
pub struct CycleClock {
    start: u64,
    /// Nanoseconds a cycle, with 32 fractional bits.
    rate: u64,
}

impl CycleClock {
    pub fn new() -> Self {
        let (time, start) = (Instant::now(), cycles());
        std::thread::sleep(Duration::from_millis(2));
        let rate = ((time.elapsed().as_nanos() as u64) << 32) / (cycles() - start);
        Self { start, rate }
    }

    #[inline]
    pub fn nanos(self) -> u64 {
        ((u128::from(cycles().wrapping_sub(self.start)) * u128::from(self.rate)) >> 32) as u64
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Elsewhere ringlimit reads the monotonic clock too.
#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn cycles() -> u64 {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// Lets no later instruction start until all earlier ones are done.
#[inline]
pub fn serialize() {
    // SAFETY: these instructions only wait.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("lfence");
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dsb ld", "isb");
    }
}

/// Bytes of the process that are in memory.
pub fn resident_bytes() -> f64 {
    let statm = std::fs::read_to_string("/proc/self/statm").expect("this is Linux");
    let pages = statm
        .split(' ')
        .nth(1)
        .and_then(|pages| pages.parse::<f64>().ok());
    // SAFETY: it takes no pointers.
    pages.expect("the second field is a count")
        * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as f64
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
