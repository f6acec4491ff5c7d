//! What the store asks of the kernel and the processor, where they offer it.

#![allow(unsafe_code)]

pub(crate) use self::imp::release_pages;
pub(super) use self::imp::{barrier, register_barrier};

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

#[cfg(target_os = "linux")]
mod imp {
    use libc::c_int;

    /// Asks for the use of [`barrier`]. False if the kernel or a sandbox refuses.
    pub(crate) fn register_barrier() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    /// Acts as a `SeqCst` fence on every thread of the process. False if it did not.
    pub(crate) fn barrier() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }

    fn membarrier(command: c_int) -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    /// Gives the whole pages in a range back to the system. malloc would keep them resident.
    ///
    /// # Safety
    ///
    /// The caller owns the range, and will not read it again.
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
}

#[cfg(not(target_os = "linux"))]
mod imp {
    pub(crate) fn register_barrier() -> bool {
        false
    }

    pub(crate) fn barrier() -> bool {
        false
    }

    /// # Safety
    ///
    /// As on Linux.
    pub(crate) unsafe fn release_pages(_: *mut u8, _: usize) {}
}
