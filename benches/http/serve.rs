//! `ringlimit serve` under wrk, in each role. Every request is admitted.

use std::convert::Infallible;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use http::Response;
use hyper_util::rt::TokioIo;

use crate::wrk::{Server, compare, requests_per_second, spawn};

const LIMITS: &str = "[resources.api]\npaths = '/v1/{*rest}'\nlimits = '1000000/s'";
const QUESTION: [&str; 8] = [
    "-H",
    "X-Forwarded-Method: GET",
    "-H",
    "X-Forwarded-Uri: /v1/items",
    "-H",
    "X-Forwarded-Host: api.test",
    "-H",
    "X-Forwarded-For: 192.0.2.1",
];
const CHECK: &str = r#"{"resource":"api","key":"user-%d"}"#;

pub fn report(pairs: u16) {
    let folder = tempfile::tempdir().expect("a folder");
    let folder = folder.path();
    let get = |address: &str, options: &[&str]| {
        requests_per_second(&format!("http://{address}/v1/items"), options)
    };

    let ((_runtime, bare), ours) = (
        bare_server(),
        start(folder, "asked", LIMITS, &["--for", "caddy"]),
    );
    let loads: [&dyn Fn() -> f64; 2] = [&|| get(&bare.to_string(), &QUESTION), &|| {
        get(&ours.address, &QUESTION)
    }];
    compare(
        "answering a proxy, over a bare hyper server",
        0.9,
        pairs,
        loads,
    );

    let (_runtime, upstream) = crate::gateways::upstream();
    let role = ["--upstream", &format!("http://{upstream}")];
    let (without, with) = (
        start(folder, "without", &LIMITS.replace("v1", "v2"), &role),
        start(folder, "with", LIMITS, &role),
    );
    let loads: [&dyn Fn() -> f64; 2] =
        [&|| get(&without.address, &[]), &|| get(&with.address, &[])];
    compare(
        "a reverse proxy, with a rule that applies over one that does not",
        0.95,
        pairs,
        loads,
    );

    let (peer, ours) = (
        throttlecrab(),
        start(folder, "api", LIMITS, &["--for", "api"]),
    );
    let theirs = r#"{"key":"user-%d","max_burst":1000000,"count_per_period":1000000,"period":1}"#;
    let of_peer = || post(folder, &peer, "/throttle", theirs, 1);
    compare(
        "the API, over throttlecrab",
        1.0,
        pairs,
        [&of_peer, &|| post(folder, &ours, "/v1/check", CHECK, 1)],
    );
    compare(
        "decisions in lists of 50, over that",
        10.0,
        pairs,
        [&of_peer, &|| post(folder, &ours, "/v1/check", CHECK, 50)],
    );
}

/// Prints the resident memory each half minute, under load, reloads, saves and clients that vanish.
pub fn soak(minutes: u64) {
    let folder = tempfile::tempdir().expect("a folder");
    let server = start(
        folder.path(),
        "api",
        LIMITS,
        &["--for", "api", "--save-every", "1"],
    );
    let (id, started) = (server.process.id().to_string(), Instant::now());
    for sample in 1..=2 * minutes {
        for round in (0..).take_while(|_| started.elapsed() < Duration::from_secs(30 * sample)) {
            post(folder.path(), &server, "/v1/check", CHECK, 1);
            let file = LIMITS.replace("/s", ["/s", "/2s"][round % 2]);
            std::fs::write(folder.path().join("api.toml"), file).expect("a file");
            assert!(
                Command::new("kill")
                    .args(["-HUP", &id])
                    .status()
                    .is_ok_and(|status| status.success())
            );
            for _ in 0..100 {
                let mut client = TcpStream::connect(&server.address).expect("it listens");
                client
                    .write_all(b"POST /v1/check HTTP/1.1\r\ncontent-length: 99\r\n\r\n{")
                    .expect("it reads");
            }
        }
        let resident = Command::new("ps")
            .args(["-o", "rss=", "-p", &id])
            .output()
            .expect("ps is installed");
        println!(
            "after {} s: {} KiB",
            30 * sample,
            String::from_utf8_lossy(&resident.stdout).trim()
        );
    }
}

fn start(folder: &Path, name: &str, file: &str, role: &[&str]) -> Server {
    std::fs::write(folder.join(format!("{name}.toml")), file).expect("a file");
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlimit"));
    command.args([
        "serve",
        &format!("{name}.toml"),
        "--snapshot",
        name,
        "--listen",
        "127.0.0.1:0",
    ]);
    Server::start(command.args(role).current_dir(folder))
}

/// Decisions a second. Each request has `count` items, and the keys are 10,000 in turn.
fn post(folder: &Path, server: &Server, path: &str, item: &str, count: u32) -> f64 {
    let script = folder.join("post.lua");
    std::fs::write(&script, include_str!("post.lua")).expect("a file");
    let options = [
        "-s",
        script.to_str().expect("a plain path"),
        "-H",
        &format!("item: {item}"),
        "-H",
        &format!("count: {count}"),
    ];
    f64::from(count) * requests_per_second(&format!("http://{}{path}", server.address), &options)
}

fn throttlecrab() -> Server {
    let address = TcpListener::bind("127.0.0.1:0")
        .and_then(|free| free.local_addr())
        .expect("a free port");
    let mut command = Command::new("throttlecrab-server");
    command.args([
        "--http",
        "--http-host",
        "127.0.0.1",
        "--http-port",
        &address.port().to_string(),
    ]);
    Server::once_listening(spawn(command.stdout(Stdio::null())), address.to_string())
}

/// It decides nothing, on as many threads as ours has.
fn bare_server() -> (tokio::runtime::Runtime, SocketAddr) {
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .expect("a free port");
    let address = listener.local_addr().expect("an address");
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let respond = hyper::service::service_fn(async |_| {
                Ok::<_, Infallible>(Response::new(String::new()))
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), respond),
            );
        }
    });
    (runtime, address)
}
