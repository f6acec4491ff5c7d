//! A gateway's throughput under wrk, with the limiter and without.
//!
//! Both run at once before one upstream, and wrk loads them in turn, so that drift in the
//! machine's speed falls on both. Every request is admitted and gets the IETF headers.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;

use crate::{Options, quartiles};

const LIMIT: &str = "1000000/1s";

pub fn report(example: &str, options: &Options) {
    let pairs = options.pairs;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime");
    let upstream = runtime.block_on(upstream());
    let limited = ["--limit", LIMIT];
    let gateways = [["--no-limit"].as_slice(), &limited]
        .map(|options| Gateway::start(example, upstream, options));
    for gateway in &gateways {
        gateway.requests_per_second();
    }

    let rates: Vec<_> = (0..usize::from(pairs))
        .map(|pair| {
            let mut rates = [0.0; 2];
            for index in [pair % 2, 1 - pair % 2] {
                rates[index] = gateways[index].requests_per_second();
            }
            rates
        })
        .collect();
    let [without, with] = [0, 1].map(|index| quartiles(rates.iter().map(|pair| pair[index]))[1]);
    let [low, kept, high] = quartiles(rates.iter().map(|[without, with]| 100.0 * with / without));
    println!(
        "{example}: {without:.0} requests/s without the limiter, {with:.0} with it; \
         keeps {kept:.1}% (median of {pairs} pairs, quartiles {low:.1}% and {high:.1}%); \
         target 97%"
    );
}

async fn upstream() -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0")
        .await
        .expect("a free port");
    let address = listener.local_addr().expect("an address");
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let app = Router::new().fallback(async || "hello");
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

struct Gateway {
    process: Child,
    address: String,
}

impl Gateway {
    fn start(example: &str, upstream: SocketAddr, options: &[&str]) -> Self {
        let benchmark = std::env::current_exe().expect("the benchmark's path");
        let program = benchmark.with_file_name("../examples").join(example);
        let process = Command::new(&program)
            .args([
                "--listen",
                "127.0.0.1:0",
                "--upstream",
                &upstream.to_string(),
            ])
            .args(options)
            // The errors that wrk causes by hanging up at the end of a run are not of interest.
            .env("RUST_LOG", format!("off,{example}=info"))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {program:?}; build the examples with --release: {error}")
            });
        let mut gateway = Self {
            process,
            address: String::new(),
        };

        let log = BufReader::new(gateway.process.stderr.take().expect("a pipe"));
        let line = log.lines().next().and_then(Result::ok).unwrap_or_default();
        let (_, address) = line
            .split_once("listening on ")
            .unwrap_or_else(|| panic!("{example} said {line:?}"));
        gateway.address = address.to_owned();
        let is_listening = (0..500).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            TcpStream::connect(address).is_ok()
        });
        assert!(is_listening, "{example} does not listen on {address}");
        gateway
    }

    fn requests_per_second(&self) -> f64 {
        let url = format!("http://{}/", self.address);
        let output = Command::new("wrk")
            .args(["-t1", "-c64", "-d1s", &url])
            .output();
        let report = String::from_utf8(output.expect("wrk is installed").stdout).expect("text");
        assert!(
            !report.contains("Non-2xx") && !report.contains("Socket errors"),
            "{report}"
        );
        let rate = report
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"));
        rate.and_then(|rate| rate.trim().parse().ok())
            .unwrap_or_else(|| panic!("wrk said {report:?}"))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
