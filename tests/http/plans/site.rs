//! A deployment: a gate from a file that can be reloaded, and restarted on what it has stored.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::request::Builder;
use http::{Request, Response};
use ringlimit::http::{BuildError, Client, Gate, GateBuilder, Quota, Resource};
use ringlimit::redis::{RedisRegistry, RedisStore};
use ringlimit::{ManualClock, Registry, Stats};
use tempfile::TempDir;

use crate::answer::Answer;
use crate::redis_server::Server;

/// The commands that the manual lists for an ACL user.
const ACL: &str = "+eval +evalsha +ping +time +get +mget +set +getrange +setrange +pexpire +del";

pub struct Site {
    pub server: Option<Server>,
    /// Only a site in process can have one.
    pub clock: Option<ManualClock>,
    pub folder: TempDir,
    pub gate: Option<Gate>,
    pub registry: Arc<Registry>,
    pub redis_registry: Option<Arc<RedisRegistry>>,
    /// What code adds to each gate.
    pub code: fn(GateBuilder) -> GateBuilder,
}

impl Site {
    pub fn in_process() -> Self {
        Self {
            server: None,
            clock: None,
            folder: TempDir::new().unwrap(),
            gate: None,
            registry: Arc::default(),
            redis_registry: None,
            code: |gate| gate,
        }
    }

    pub fn on_redis() -> Self {
        let user = format!("gate on >secret ~ringlimit:* {ACL}");
        let arguments = Vec::from_iter(["--user"].into_iter().chain(user.split(' ')));
        let server = Some(Server::start_with(&arguments));
        Self {
            server,
            ..Self::in_process()
        }
    }

    /// The URL of a user who may do only what the manual lists.
    pub fn url(&self) -> Option<String> {
        Some(self.server.as_ref()?.url().replace("//", "//gate:secret@"))
    }

    pub fn allow_scan(&self) {
        self.server
            .iter()
            .for_each(|server| server.run(&["ACL", "SETUSER", "gate", "+scan"]));
    }

    pub fn file(&self) -> std::path::PathBuf {
        self.folder.path().join("limits.toml")
    }

    pub fn snapshot(&self) -> std::path::PathBuf {
        self.folder.path().join("snapshot")
    }

    /// Another process on the same file and server. Its closures read the headers `plan`, `cost` and `org`.
    pub async fn build(&mut self) -> Result<Gate, BuildError> {
        let header = |request: &http::request::Parts, name| {
            Some(request.headers.get(name)?.to_str().ok()?.to_owned())
        };
        let builder = (Gate::builder().file(self.file()))
            .tier_by(|request| request.headers.get("plan")?.to_str().ok())
            .key("org", move |request| header(request, "org"))
            .cost("cost", move |request| {
                header(request, "cost").map_or(1, |cost| cost.parse().unwrap())
            });
        self.registry = Arc::new(
            self.clock
                .clone()
                .map_or_else(Registry::new, Registry::with_clock),
        );
        (self.code)(match self.url() {
            Some(url) => {
                let store = RedisStore::builder(&url)
                    .timeout(Duration::from_secs(20))
                    .connect_lazy()
                    .unwrap();
                builder.redis_registry(Arc::clone(
                    self.redis_registry.insert(RedisRegistry::new(store).into()),
                ))
            }
            None => builder.registry(Arc::clone(&self.registry)),
        })
        .build()
    }

    /// Stops the gate if one runs, and starts another on this file and on what has been stored.
    pub async fn deploy(&mut self, file: &str) {
        if self.gate.take().is_some() && self.server.is_none() {
            assert_eq!(self.registry.save(self.snapshot()).unwrap().skipped, 0);
        }
        std::fs::write(self.file(), file).unwrap();
        self.gate = Some(self.build().await.unwrap());
        if self.snapshot().exists() {
            self.registry.restore(self.snapshot()).unwrap();
        }
    }

    pub async fn restart(&mut self) {
        self.deploy(&std::fs::read_to_string(self.file()).unwrap())
            .await;
    }

    pub fn reload(&self, file: &str) {
        std::fs::write(self.file(), file).unwrap();
        self.gate().reload().unwrap();
    }

    pub fn gate(&self) -> &Gate {
        self.gate.as_ref().unwrap()
    }

    pub fn api(&self) -> Resource {
        self.gate().resource("api").unwrap()
    }

    pub fn stats(&self, id: &str) -> Stats {
        match &self.redis_registry {
            Some(registry) => registry.resource(id).unwrap().stats(),
            None => self.registry.resource(id).unwrap().stats(),
        }
    }

    /// The error is the refusal.
    pub async fn begin(&self, request: Builder) -> Result<Running, Answer> {
        begin(self.gate(), request).await
    }

    /// The service answers with the request's own headers, and the status in its header `status`.
    pub async fn send(&self, request: Builder) -> Answer {
        self.begin(request)
            .await
            .map_or_else(|refusal| refusal, Running::end)
    }

    /// How many of 150 requests in a row pass.
    pub async fn passes(&self, key: &str, plan: &str) -> usize {
        self.some(key, plan, 150).await
    }

    pub async fn some(&self, key: &str, plan: &str, requests: usize) -> usize {
        let mut passed = 0;
        for _ in 0..requests {
            passed += usize::from(self.send(by(key, plan)).await.status == 200);
        }
        passed
    }
}

pub async fn begin(gate: &Gate, request: Builder) -> Result<Running, Answer> {
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    let peer = head
        .extensions
        .get()
        .copied()
        .unwrap_or(IpAddr::from([192, 0, 2, 1]));
    match gate.admit(&mut head, Some(peer)).await {
        Ok(quota) => Ok(Running {
            client: head.extensions.remove().unwrap(),
            head,
            quota,
        }),
        Err(reply) => Err(Answer::read(reply.map(http_body_util::Full::new)).await),
    }
}

/// A request that has passed.
pub struct Running {
    head: http::request::Parts,
    pub client: Client,
    pub quota: Quota,
}

impl Running {
    pub fn respond(&mut self) -> Answer {
        let (mut head, ()) = Response::new(()).into_parts();
        head.headers = self.head.headers.clone();
        if let Some(status) = head.headers.get("status") {
            head.status = status.as_bytes().try_into().unwrap();
        }
        self.quota.respond(&mut head);
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: Default::default(),
        }
    }

    pub fn end(mut self) -> Answer {
        self.respond()
    }
}

pub fn by(key: &str, plan: &str) -> Builder {
    Request::builder().header("key", key).header("plan", plan)
}

pub fn from(address: &str) -> Builder {
    Request::builder().extension(address.parse::<IpAddr>().unwrap())
}

/// A resource `api` by the header `key`, with these further lines.
pub fn api(lines: &str) -> String {
    format!("[resources.api]\nby_authenticated_header = 'key'\n{lines}")
}

/// A clock that shows `time` since the Unix epoch.
pub fn clock_at(time: Duration) -> ManualClock {
    let clock = ManualClock::new();
    clock.advance(time);
    clock
}
