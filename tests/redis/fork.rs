//! A process that connects and then forks into a daemon, as Pingora does.

#![cfg(unix)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::runtime::Runtime;

use crate::server::Server;
use crate::support::{LOG, admitted, connect, is_run_alone, lasting};

#[test]
#[allow(unsafe_code, reason = "the standard library has no fork")]
fn a_store_connected_before_a_fork_works_after_it() {
    if !is_run_alone("fork::a_store_connected_before_a_fork_works_after_it", &[]) {
        return;
    }
    let (server, runtime) = (Server::start(), Runtime::new().unwrap());
    let limiter = runtime
        .block_on(connect(&server))
        .limiter("api", lasting(LOG, 10))
        .unwrap();
    assert_eq!(runtime.block_on(admitted(&limiter, "a", 2)), 2);

    // SAFETY: the other threads are idle, and the child leaves without running any destructor.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            let check = || Runtime::new().unwrap().block_on(limiter.check_n("a", 3));
            let decision = catch_unwind(AssertUnwindSafe(check));
            libc::_exit((!decision.is_ok_and(|d| !d.is_degraded() && d.remaining() == 5)).into());
        }
        let mut status = -1;
        libc::waitpid(child, &raw mut status, 0);
        status
    };
    assert_eq!(status, 0, "the child's decision was not the server's");
    assert_eq!(runtime.block_on(admitted(&limiter, "a", 10)), 5);
}
