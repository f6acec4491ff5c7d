//! Stands between a client and a real server, as a slow link or a managed service does.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ringlimit::redis::{Builder, RedisStore};

use crate::server::Server;

/// Sees a command's words, and may answer in the server's place with the value of a Lua expression.
type Intercept = dyn Fn(&[String]) -> Option<String> + Send + Sync;

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    intercept: Box<Intercept>,
    delay_millis: AtomicU64,
    /// Pieces of replies that are being held back for a delay.
    delayed: AtomicUsize,
    connections: AtomicUsize,
    is_dropped: AtomicBool,
}

impl Proxy {
    pub fn start(server: &Server) -> Self {
        Self::intercepting(server, |_| None)
    }

    pub fn intercepting(
        server: &Server,
        intercept: impl Fn(&[String]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, upstream) = (listener.local_addr().unwrap().port(), server.port());
        let shared = Arc::new(Shared {
            intercept: Box::new(intercept),
            delay_millis: 0.into(),
            delayed: 0.into(),
            connections: 0.into(),
            is_dropped: false.into(),
        });
        let proxy = Self {
            port,
            shared: Arc::clone(&shared),
        };
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !shared.is_dropped.load(Relaxed)) {
                shared.connections.fetch_add(1, Relaxed);
                let server = TcpStream::connect(("127.0.0.1", upstream)).unwrap();
                let [from, to] = [&client, &server].map(|stream| {
                    stream.set_nodelay(true).unwrap();
                    stream.try_clone().unwrap()
                });
                let [asking, answering] = [(); 2].map(|()| Arc::clone(&shared));
                thread::spawn(move || asking.pass_commands(from, to));
                thread::spawn(move || answering.pass_replies(server, client));
            }
        });
        proxy
    }

    pub fn builder(&self) -> Builder {
        RedisStore::builder(&format!("redis://127.0.0.1:{}", self.port))
    }

    /// Holds each reply back for this long.
    pub fn delay(&self, delay: Duration) {
        self.shared
            .delay_millis
            .store(delay.as_millis() as u64, Relaxed);
    }

    pub fn holds_replies(&self) -> bool {
        self.shared.delayed.load(Relaxed) != 0
    }

    /// How many it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Relaxed);
        // Wakes the listener's thread.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Shared {
    fn pass_commands(&self, client: TcpStream, mut server: TcpStream) {
        let (mut parser, mut client) = (redis::Parser::new(), BufReader::new(client));
        while let Ok(command) = parser.parse_value(&mut client) {
            let words: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
            let text = words
                .iter()
                .map(|word| String::from_utf8_lossy(word).into_owned());
            let mut command = redis::Cmd::new();
            // The server gives the answer, which keeps it in its place among the others.
            match (self.intercept)(&text.collect::<Vec<_>>()) {
                Some(answer) => command.arg(("EVAL", format!("return {answer}"), 0)),
                None => command.arg(words),
            };
            if server.write_all(&command.get_packed_command()).is_err() {
                break;
            }
        }
        let _ = server.shutdown(Shutdown::Write);
    }

    fn pass_replies(self: Arc<Self>, mut server: TcpStream, mut client: TcpStream) {
        let (on_the_wire, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
        let shared = Arc::clone(&self);
        thread::spawn(move || {
            for (due, bytes) in arrivals {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = client.write_all(&bytes);
                shared.delayed.fetch_sub(1, Relaxed);
            }
            let _ = client.shutdown(Shutdown::Both);
        });
        let mut buffer = [0; 16_384];
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            let due = Instant::now() + Duration::from_millis(self.delay_millis.load(Relaxed));
            self.delayed.fetch_add(1, Relaxed);
            on_the_wire.send((due, buffer[..length].to_vec())).unwrap();
        }
    }
}

/// The Lua expression for an error reply.
pub fn error(text: &str) -> String {
    format!("{{err = {text:?}}}")
}

/// The keys of a command that runs a script.
pub fn script_keys(words: &[String]) -> Option<&[String]> {
    let count = words[0]
        .starts_with("EVAL")
        .then(|| words[2].parse().unwrap())?;
    Some(&words[3..][..count])
}
