//! Starts the command in a folder of its own, and talks to it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use http::Request;
use serde_json::Value;
use tempfile::TempDir;

use crate::answer::Answer;
use crate::waiting::until;
use crate::wire::{Connection, Protocol};

pub const TOKEN: &str = "an-admin-token";

/// It is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Serve {
    pub folder: TempDir,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    options: String,
    process: Option<Process>,
}

/// The command with `options`, which are split at spaces.
pub fn command(folder: &Path, options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlimit"));
    command
        .current_dir(folder)
        .args(["serve", "limits.toml"])
        .args(options.split(' '))
        .env_clear()
        .stdin(Stdio::null());
    command
}

impl Serve {
    pub async fn start(file: &str, options: &str) -> Self {
        let (folder, nowhere) = (TempDir::new().unwrap(), ([127, 0, 0, 1], 0).into());
        std::fs::write(folder.path().join("limits.toml"), file).unwrap();
        let mut serve = Self {
            folder,
            address: nowhere,
            admin: nowhere,
            options: options.to_owned(),
            process: None,
        };
        serve.launch().await;
        serve
    }

    pub async fn launch(&mut self) {
        let file = |name| std::fs::File::create(self.folder.path().join(name)).unwrap();
        let options = format!("{} --listen 127.0.0.1:0 --admin 127.0.0.1:0", self.options);
        let mut command = command(self.folder.path(), &options);
        command
            .env("RINGLIMIT_ADMIN_TOKEN", TOKEN)
            .stdout(file("out"))
            .stderr(file("log"));
        self.process = Some(Process(command.spawn().unwrap()));
        let has_started = async || {
            self.read("log")
                .lines()
                .find(|line| line.contains("listening") || line.starts_with("error"))
                .map(str::to_owned)
        };
        let line = until("it starts or fails", has_started).await;
        assert!(!line.starts_with("error"), "{line}");
        self.address = self.logged("listening on ").await.parse().unwrap();
        self.admin = self.logged("the admin port is on ").await.parse().unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// Waits for a line with `text` in it, and gives the rest of that line.
    pub async fn logged(&self, text: &str) -> String {
        let rest = async || {
            Some(
                self.read("log")
                    .split_once(text)?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        until(&format!("it logs {text:?}"), rest).await
    }

    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.process.as_ref().unwrap().0.id());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Whether it ends well.
    pub async fn exit(&mut self) -> bool {
        let mut process = self.process.take().unwrap();
        until("it exits", async || process.0.try_wait().unwrap())
            .await
            .success()
    }

    pub async fn restart(&mut self) {
        self.signal("TERM");
        assert!(self.exit().await, "{}", self.read("log"));
        self.launch().await;
    }

    pub async fn check(&self, body: Value) -> Answer {
        send(self.address, Request::post("/v1/check"), body.to_string()).await
    }

    pub async fn admin(&self, call: &str, body: Value) -> Answer {
        let request =
            Request::post(format!("/v1/{call}")).header("authorization", format!("Bearer {TOKEN}"));
        send(self.admin, request, body.to_string()).await
    }
}

pub async fn send(
    server: SocketAddr,
    request: http::request::Builder,
    body: impl Into<axum::body::Body>,
) -> Answer {
    Connection::open(server, Protocol::Http1)
        .await
        .send(request, body)
        .await
}
