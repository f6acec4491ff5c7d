//! A gateway's throughput under wrk, with the limiter and without.
//!
//! Both run at once before one upstream. Every request is admitted and gets the IETF headers.

use std::net::SocketAddr;
use std::process::Command;

use axum::Router;
use axum::serve::ListenerExt;

use crate::wrk::{Server, compare, requests_per_second};

pub fn report(example: &str, pairs: u16) {
    let (_runtime, upstream) = upstream();
    let program = std::env::current_exe()
        .expect("the benchmark's path")
        .with_file_name("../examples")
        .join(example);
    let [without, with] = [["--no-limit"].as_slice(), &["--limit", "1000000/1s"]].map(|options| {
        let mut command = Command::new(&program);
        command
            .args([
                "--listen",
                "127.0.0.1:0",
                "--upstream",
                &upstream.to_string(),
            ])
            .args(options);
        // The errors that wrk causes by hanging up at the end of a run are not of interest.
        Server::start(command.env("RUST_LOG", format!("off,{example}=info")))
    });
    let load = |gateway: &Server| requests_per_second(&format!("http://{}/", gateway.address), &[]);
    compare(
        &format!("{example}, with the limiter over without"),
        0.97,
        pairs,
        [&|| load(&without), &|| load(&with)],
    );
}

/// It serves on one thread until the runtime is dropped.
pub fn upstream() -> (tokio::runtime::Runtime, SocketAddr) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime");
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .expect("a free port");
    let address = listener.local_addr().expect("an address");
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    runtime.spawn(axum::serve(listener, Router::new().fallback(async || "hello")).into_future());
    (runtime, address)
}
