//! What the store asks of the kernel and the processor, where they offer it.

#![allow(unsafe_code)]

/// Starts loading the cache line at an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

/// Gives the whole pages in a range back to the system. malloc would keep them resident.
///
/// # Safety
///
/// The caller owns the range, and will not read it again.
#[cfg(target_os = "linux")]
pub(crate) unsafe fn release_pages(start: *mut u8, bytes: usize) {
    // SAFETY: it takes no pointers.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let skipped = start.align_offset(page);
    let length = bytes.saturating_sub(skipped) / page * page;
    if length != 0 {
        // SAFETY: the pages lie within the caller's range. If the call fails, they stay.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_DONTNEED) };
    }
}

/// # Safety
///
/// As on Linux.
#[cfg(not(target_os = "linux"))]
pub(crate) unsafe fn release_pages(_: *mut u8, _: usize) {}
