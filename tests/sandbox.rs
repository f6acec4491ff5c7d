//! A limiter in a sandbox and after a fork. The process is this file's alone, as both change it.

#![cfg(target_os = "linux")]
#![allow(
    unsafe_code,
    reason = "the standard library has neither fork nor seccomp"
)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use ringlimit::{Policy, RateLimiter};

/// The wait status of a child process that does `work`: 0 if that returns.
fn in_a_child(work: impl FnOnce()) -> i32 {
    // SAFETY: no other thread is at work, and the child leaves without running any destructor.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(child, &raw mut status, 0);
        status
    }
}

/// Has the kernel kill this process if it calls `membarrier`.
fn forbid_membarrier() {
    let step = |code: u32, k, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        // The call's number is the first field of what a filter sees.
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_membarrier as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let mode = libc::SECCOMP_MODE_FILTER;
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program),
            0
        );
    }
}

/// Grows tables and rings, and uses the map of overrides, so that much is retired and freed.
fn work_hard() {
    let limiter = RateLimiter::new(100, 3_600).unwrap();
    let own = Policy::parse("sliding-window-log", "200/1h").unwrap();
    for second in 0..20 {
        assert!((0..2_000).all(|key| limiter.allow(key, second)));
    }
    (0..500).for_each(|key| limiter.set_override(key, own.clone()));
    (0..500).for_each(|key| limiter.clear_override(key));
    assert_eq!(
        limiter.at(std::time::Duration::from_secs(9_000)).sweep(),
        2_000
    );
}

#[test]
fn it_runs_where_membarrier_is_forbidden_and_a_child_counts_on_a_copy() {
    let calling_it = in_a_child(|| {
        forbid_membarrier();
        // SAFETY: the call takes no pointers.
        unsafe { libc::syscall(libc::SYS_membarrier, 0, 0, 0) };
    });
    assert_eq!(libc::WTERMSIG(calling_it), libc::SIGSYS, "the filter works");
    let working = in_a_child(|| {
        forbid_membarrier();
        work_hard();
    });
    assert_eq!(working, 0);

    let limiter = RateLimiter::new(10, 3_600).unwrap();
    assert!(limiter.check_n("a", 4).is_allowed());
    let forked = in_a_child(|| {
        assert_eq!(limiter.check_n("a", 5).remaining(), 1);
        work_hard();
    });
    assert_eq!((forked, limiter.peek("a").remaining()), (0, 6));
}
