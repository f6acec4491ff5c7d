//! Runs an example gateway before an upstream that counts.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::wire::{Connection, Protocol, serve};

/// Answers gRPC health checks, and all else with the request's body and, under `saw-`, its head.
/// The header `status` sets the status.
pub struct Upstream {
    pub address: SocketAddr,
    requests: Arc<AtomicUsize>,
}

impl Upstream {
    pub async fn start() -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&requests);
        let mirror = move |request: Request| {
            counter.fetch_add(1, SeqCst);
            let mut response = Response::builder().header("saw-uri", request.uri().to_string());
            if let Some(status) = request.headers().get("status") {
                response = response.status(status.as_bytes());
            }
            for (name, value) in request.headers() {
                response = response.header(format!("saw-{name}"), value);
            }
            std::future::ready(response.body(request.into_body()).unwrap())
        };
        let (_, health) = tonic_health::server::health_reporter();
        let app = Router::new().route_service("/grpc.health.v1.Health/Check", health);
        let address = serve(app.fallback(mirror)).await;
        Self { address, requests }
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }
}

/// The name of an example.
#[derive(Clone, Copy)]
pub struct Example(pub &'static str);

impl Example {
    fn command(self, upstream: &Upstream, listen: &str, options: &[&str]) -> Command {
        let tests = std::env::current_exe().unwrap();
        let program = tests
            .ancestors()
            .nth(2)
            .unwrap()
            .join("examples")
            .join(self.0);
        assert!(
            program.exists(),
            "{program:?} is missing: `cargo test` builds it unless you name a target"
        );
        let mut command = Command::new(program);
        command.args([
            "--listen",
            listen,
            "--upstream",
            &upstream.address.to_string(),
        ]);
        command.args(options).env_remove("RUST_LOG");
        command
    }

    /// The message of a gateway that refuses to start.
    pub fn error(self, upstream: &Upstream, listen: &str, options: &[&str]) -> String {
        let Output { status, stderr, .. } =
            self.command(upstream, listen, options).output().unwrap();
        let message = String::from_utf8(stderr).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {message}");
        message
    }

    pub async fn start(self, upstream: &Upstream, options: &[&str]) -> Gateway {
        self.start_in(TempDir::new().unwrap(), upstream, options)
            .await
    }

    pub async fn start_with_file(
        self,
        upstream: &Upstream,
        text: &str,
        options: &[&str],
    ) -> Gateway {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join(FILE), text).unwrap();
        self.start_in(
            directory,
            upstream,
            &[options, &["--config", FILE]].concat(),
        )
        .await
    }

    async fn start_in(self, directory: TempDir, upstream: &Upstream, options: &[&str]) -> Gateway {
        let log = directory.path().join("log");
        let mut command = self.command(upstream, "127.0.0.1:0", options);
        command
            .current_dir(&directory)
            .stderr(fs::File::create(&log).unwrap());
        let process = Process {
            child: command.spawn().unwrap(),
            log,
        };
        let line = process.wait_for_line("listening on ", 0).await;
        let address = line.rsplit(' ').next().unwrap().parse().unwrap();
        // Pingora binds after it has logged.
        process
            .wait_for(async || TcpStream::connect(address).await.ok())
            .await;
        Gateway {
            address,
            process,
            directory,
            reloads: 0,
        }
    }
}

const FILE: &str = "limits.toml";

pub struct Gateway {
    pub address: SocketAddr,
    process: Process,
    directory: TempDir,
    reloads: usize,
}

impl Gateway {
    pub async fn connect(&self) -> Connection {
        Connection::open(self.address, Protocol::Http1).await
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.process.lines_with(text)
    }

    /// Rewrites the file, sends SIGHUP and gives the line that the gateway logs in answer.
    pub async fn reload(&mut self, text: &str) -> String {
        fs::write(self.directory.path().join(FILE), text).unwrap();
        let hang_up = format!("kill -HUP {}", self.process.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &hang_up])
                .status()
                .unwrap()
                .success()
        );
        self.reloads += 1;
        self.process
            .wait_for_line(" limits", self.reloads - 1)
            .await
    }
}

struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    fn lines_with(&self, text: &str) -> Vec<String> {
        let log = fs::read_to_string(&self.log).unwrap();
        let whole_lines = log
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'));
        whole_lines
            .filter(|line| line.contains(text))
            .map(String::from)
            .collect()
    }

    async fn wait_for_line(&self, text: &str, index: usize) -> String {
        self.wait_for(async || self.lines_with(text).into_iter().nth(index))
            .await
    }

    async fn wait_for<T>(&self, ready: impl AsyncFn() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            if let Some(value) = ready().await {
                return value;
            }
            assert!(
                Instant::now() < deadline,
                "the gateway logged {:#?}",
                self.lines_with("")
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
