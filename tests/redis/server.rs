//! Real servers on free loopback ports. The program is `$REDIS_SERVER`, or `redis-server`.
//!
//! The file stands alone, so that other test crates and the benchmark can include it by path.

#![allow(dead_code, reason = "each crate that includes this uses a part of it")]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::FromRedisValue;
use tempfile::TempDir;

const SLOTS: usize = 16_384;

const PATIENCE: Duration = Duration::from_secs(30);

/// Stands for a free port in a server's arguments. The first one is [`Server::extra_port`].
pub const FREE_PORT: &str = "<free port>";

/// A server with no persistence. It is killed when this is dropped, also by a panic.
pub struct Server {
    process: Option<Child>,
    directory: TempDir,
    arguments: Vec<String>,
    port: u16,
    extra_port: u16,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(arguments: &[&str]) -> Self {
        let mut server = Self {
            process: None,
            directory: TempDir::new().expect("a temporary directory"),
            arguments: arguments.iter().map(|&text| text.to_owned()).collect(),
            port: 0,
            extra_port: 0,
        };
        // Another process may take a port between our choosing it and the server's binding it.
        for _ in 0..5 {
            [server.port, server.extra_port] = free_ports();
            if server.launch() {
                return server;
            }
        }
        panic!("the server does not start:\n{}", server.log());
    }

    /// Three primaries, and `spare` nodes that hold no slots.
    pub fn start_cluster(spare: usize) -> Vec<Self> {
        let arguments = [
            ["--cluster-enabled", "yes"],
            ["--cluster-port", FREE_PORT],
            ["--cluster-node-timeout", "5000"],
            ["--repl-diskless-sync-delay", "0"],
        ];
        let start = |_| Server::start_with(arguments.as_flattened());
        let nodes: Vec<_> = (0..3 + spare).map(start).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < 3 {
                let [first, last] = [index * SLOTS / 3, (index + 1) * SLOTS / 3 - 1];
                node.run(&[
                    "CLUSTER",
                    "ADDSLOTSRANGE",
                    &first.to_string(),
                    &last.to_string(),
                ]);
            }
            for other in &nodes[..index] {
                let [port, bus] = [other.port(), other.extra_port()].map(|port| port.to_string());
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
            }
        }
        let is_ready = |node: &Server| {
            let members: String = node.query(&["CLUSTER", "NODES"]);
            let info: String = node.query(&["CLUSTER", "INFO"]);
            info.contains("cluster_state:ok") && members.matches("master").count() == nodes.len()
        };
        wait_until("the Cluster has formed", || nodes.iter().all(is_ready));
        nodes
    }

    /// A Sentinel that alone watches `primary`, as `service`.
    pub fn start_sentinel(service: &str, primary: &Self) -> Self {
        let port = primary.port.to_string();
        let sentinel = Self::start_with(&["--sentinel"]);
        sentinel.run(&["SENTINEL", "MONITOR", service, "127.0.0.1", &port, "1"]);
        sentinel
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn extra_port(&self) -> u16 {
        self.extra_port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command on a connection of its own.
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url())
            .and_then(|client| client.get_connection_with_timeout(PATIENCE))
            .expect("the server accepts connections");
        let reply = redis::cmd(words[0]).arg(&words[1..]).query(&mut connection);
        reply.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    pub fn run(&self, words: &[&str]) {
        self.query(words)
    }

    /// What follows `name:` in `INFO everything`, or nothing.
    pub fn info(&self, name: &str) -> String {
        let info: String = self.query(&["INFO", "everything"]);
        let value = (info.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().to_owned()
    }

    /// Starts noting each command that the server runs.
    pub fn watch(&self) -> Watch {
        let mut stream =
            std::net::TcpStream::connect(("127.0.0.1", self.port)).expect("a connection");
        stream.write_all(b"MONITOR\r\n").expect("it is open");
        let mut lines = BufReader::new(stream).lines();
        assert_eq!(lines.next().and_then(Result::ok).as_deref(), Some("+OK"));
        Watch(lines)
    }

    /// Freezes the process. Its connections stay open.
    pub fn pause(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Starts an empty server on the same port.
    pub fn restart(&mut self) {
        self.kill();
        wait_until("the server has its port back", || self.launch());
    }

    fn signal(&self, name: &str) {
        let process = self.process.as_ref().expect("the server is running");
        let script = format!("kill -{name} {}", process.id());
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.is_ok_and(|status| status.success()), "{script}");
    }

    /// False if the server exits before it is ready.
    fn launch(&mut self) -> bool {
        let program = std::env::var_os("REDIS_SERVER").unwrap_or_else(|| "redis-server".into());
        let log = File::create(self.directory.path().join("log")).expect("a log file");
        let extra_port = self.extra_port.to_string();
        let mut command = Command::new(&program);
        if self.arguments.iter().any(|text| text == "--sentinel") {
            // A Sentinel needs a file to keep its state in, and takes no settings for data.
            File::create(self.directory.path().join("state")).expect("a file");
            command.arg("state");
        } else {
            command.args(["--save", "", "--appendonly", "no"]);
        }
        let process = command
            .current_dir(&self.directory)
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string()])
            .args((self.arguments.iter()).map(|text| text.replace(FREE_PORT, &extra_port)))
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("a second handle"))
            .stdout(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {program:?}; is it installed? {error}"));
        self.process = Some(process);

        let mut is_ready = false;
        wait_until("the server is ready or gone", || {
            let log = self.log();
            is_ready = log.contains("Ready to accept connections") || log.contains("Sentinel ID");
            is_ready || !matches!(self.process.as_mut().map(Child::try_wait), Some(Ok(None)))
        });
        is_ready
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }
}

pub struct Watch(Lines<BufReader<std::net::TcpStream>>);

impl Watch {
    /// A line for each command so far. Those of scripts have `lua]` in them.
    pub fn commands(self, server: &Server) -> Vec<String> {
        let _: String = server.query(&["ECHO", "the end of the watch"]);
        (self.0.map_while(Result::ok))
            .take_while(|line| !line.contains("the end of the watch"))
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn free_ports() -> [u16; 2] {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
    listeners.map(|listener| listener.local_addr().expect("an address").port())
}

/// Blocks until `holds`, and panics if that takes too long.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}
