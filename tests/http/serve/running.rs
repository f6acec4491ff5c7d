//! Starting, reloading, stopping, and the limits on clients.

use std::path::Path;
use std::process::{Command, Stdio};

use axum::Router;
use http::Request;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::block;
use super::process::{Process, Serve, TOKEN, command, send};
use crate::waiting::until;
use crate::wire::{Connection, Protocol, listen, serve};

const FILE: &str = "[resources.api]\nlimits = '2/day'";

#[tokio::test(flavor = "multi_thread")]
async fn the_readme_limits_a_service_looks_a_customer_up_resets_them_and_restarts() {
    let readme = include_str!("../../../README.md");
    let readme = readme.split_once("## Without Rust").unwrap().1;
    let (upstream, (front, admin)) = (
        serve(Router::new().fallback(async || "hello")).await,
        (listen().await, listen().await),
    );
    let ports = [("3000", upstream), ("8080", front.1), ("9090", admin.1)];
    drop((front, admin));
    let folder = tempfile::tempdir().unwrap();
    let shell = |line: &str| {
        let line = ports.iter().fold(line.to_owned(), |line, (port, own)| {
            line.replace(
                &format!("127.0.0.1:{port}"),
                &format!("localhost:{}", own.port()),
            )
        });
        let programs = Path::new(env!("CARGO_BIN_EXE_ringlimit")).parent().unwrap();
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &line.replace("localhost", "127.0.0.1")])
            .current_dir(&folder)
            .env("no_proxy", "127.0.0.1");
        shell.env(
            "PATH",
            format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()),
        );
        shell
    };
    std::fs::write(folder.path().join("limits.toml"), block(readme, "toml")).unwrap();
    let [_install, export, start, request, inspect, reset] =
        Vec::from_iter(block(readme, "sh").lines().filter(|line| !line.is_empty()))[..]
    else {
        panic!("the README has other steps");
    };
    let launch = async || {
        let line = format!("{export}; exec {}", start.trim_end_matches('&'));
        let process = Process(
            shell(&line)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        until("it listens", async || {
            TcpStream::connect(ports[1].1).await.ok()
        })
        .await;
        process
    };
    let run = |line| {
        String::from_utf8(shell(&format!("{export}; {line}")).output().unwrap().stdout).unwrap()
    };
    let used =
        || serde_json::from_str::<Value>(&run(inspect)).unwrap()["windows"][0]["used"].clone();

    let mut process = launch().await;
    assert_eq!(
        [(); 4].map(|()| run(request)[9..12].to_owned()),
        ["200", "200", "200", "429"]
    );
    assert_eq!(used(), 3);
    run(reset);
    assert!(run(request).ends_with("hello"));
    assert!(
        shell(&format!("kill {}", process.0.id()))
            .status()
            .unwrap()
            .success()
    );
    assert!(process.0.wait().unwrap().success());
    let _process = launch().await;
    assert_eq!(used(), 1);
}

#[tokio::test]
async fn it_does_not_start_unsafely_and_says_why() {
    let running = Serve::start(FILE, "--for api").await;
    let folder = running.folder.path();
    std::fs::write(folder.join("damaged"), "not a snapshot").unwrap();
    let taken = format!("--for api --no-snapshot --listen {}", running.address);
    for (lines, options, cause) in [
        ("", "--for api", "another process is using the snapshot"),
        ("", "--for api --snapshot damaged", "damaged"),
        (
            "",
            "--for api --snapshot missing/usage",
            "cannot write the snapshot",
        ),
        (
            "",
            "--for api --no-snapshot --admin 127.0.0.1:0",
            "set RINGLIMIT_ADMIN_TOKEN",
        ),
        (
            "",
            "--for api --no-snapshot --listen 0.0.0.0:0",
            "set RINGLIMIT_API_TOKEN",
        ),
        ("", &taken, "cannot listen on"),
        ("", "--upstream https://127.0.0.1:1", "TLS is not supported"),
        ("", "--no-snapshot", "--upstream"),
        ("burts = 1", "--for api", "line 3"),
        (
            "in_flight = 1",
            "--for nginx",
            "line 1: resource \"api\": in_flight needs the response",
        ),
        (
            "count_statuses = [401]",
            "--for envoy",
            "count_statuses needs the response",
        ),
        ("delay = '1s'", "--for api", "delay needs"),
        ("by = 'code:org'", "--for caddy", "unknown closure"),
        ("by_header = 'key'", "--for caddy", "invents"),
    ] {
        std::fs::write(folder.join("limits.toml"), format!("{FILE}\n{lines}")).unwrap();
        let output = command(folder, options).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(cause),
            "{options}: {message}"
        );
    }
    assert_eq!(running.read("damaged"), "not a snapshot");
}

#[tokio::test]
async fn an_api_token_is_demanded_once_it_is_set() {
    let (folder, address) = (tempfile::tempdir().unwrap(), listen().await.1);
    std::fs::write(folder.path().join("limits.toml"), FILE).unwrap();
    let mut command = command(folder.path(), &format!("--for api --listen {address}"));
    let _process = Process(
        command
            .env("RINGLIMIT_API_TOKEN", format!("{TOKEN}\n"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    until("it listens", async || {
        TcpStream::connect(address).await.ok()
    })
    .await;
    for (token, status) in [("wrong", 401), (TOKEN, 200)] {
        let request = Request::post("/v1/check").header("authorization", format!("bearer {token}"));
        assert_eq!(
            send(address, request, r#"{"resource": "api", "key": 1}"#)
                .await
                .status,
            status
        );
    }
}

#[tokio::test]
async fn usage_outlives_reloads_good_and_bad_and_a_kill() {
    let mut serve = Serve::start(FILE, "--for api --save-every 0.05").await;
    let (alice, folder) = (
        json!({ "resource": "api", "key": "alice" }),
        serve.folder.path().to_owned(),
    );
    for (limits, logged, remaining) in [
        ("'9/day'", "reloaded", 8),
        ("'9/dya'", "keeping the old rules", 7),
        ("'9/day'\nin_flight = 1", "in_flight needs", 6),
    ] {
        std::fs::write(
            folder.join("limits.toml"),
            format!("[resources.api]\nlimits = {limits}"),
        )
        .unwrap();
        serve.signal("HUP");
        serve.logged(logged).await;
        assert_eq!(
            serve.check(alice.clone()).await.json()["remaining"],
            remaining
        );
    }
    // The first save after the request may have begun before it.
    for _ in 0..2 {
        let saved = || std::fs::read(folder.join("ringlimit.snapshot")).unwrap();
        let before = saved();
        until("it saves", async || (saved() != before).then_some(())).await;
    }
    serve.signal("KILL");
    assert!(!serve.exit().await);
    std::fs::write(
        folder.join("limits.toml"),
        "[resources.api]\nlimits = '9/day'",
    )
    .unwrap();
    serve.launch().await;
    assert_eq!(serve.check(alice).await.json()["remaining"], 5);
}

#[tokio::test]
async fn denials_are_logged_at_a_bounded_rate_with_no_secret() {
    let serve = Serve::start(FILE, "--for api").await;
    let flood = Vec::from_iter((0..100).map(
        |number| json!({ "resource": "api", "key": format!("sk-secret-{number:04}"), "cost": 3 }),
    ));
    let mut sent = 0;
    let lines = until("a line counts the skipped ones", async || {
        sent += 100;
        serve.check(json!(flood)).await;
        let lines = Vec::from_iter(
            serve
                .read("out")
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok()),
        );
        lines
            .iter()
            .any(|line| line["skipped"] != 0)
            .then_some(lines)
    });
    let lines = lines.await;
    assert!(lines.len() < sent && !serve.read("out").contains("secret"));
    assert_eq!(
        [&lines[0]["limit"], &lines[0]["key"], &lines[0]["plan"]],
        ["api", "…0000", "default"]
    );
}

/// All that the server says before it hangs up.
async fn last_words(serve: &Serve, sent: &[u8]) -> String {
    let (mut stream, mut heard) = (TcpStream::connect(serve.address).await.unwrap(), Vec::new());
    // The server may hang up before it has read everything.
    let _ = stream.write_all(sent).await;
    let hung_up = tokio::time::timeout(
        std::time::Duration::from_secs(20),
        stream.read_to_end(&mut heard),
    );
    let _ = hung_up.await.expect("it hangs up");
    String::from_utf8_lossy(&heard).into_owned()
}

#[tokio::test]
async fn clients_that_are_slow_silent_or_too_many_are_turned_away() {
    let serve = Serve::start(FILE, "--for api --client-timeout 0.5").await;
    assert_eq!(last_words(&serve, b"").await, "");
    assert!(
        !last_words(&serve, b"POST /v1/check HTTP/1.1\r\nhost")
            .await
            .contains("200")
    );
    assert!(
        last_words(
            &serve,
            b"POST /v1/check HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"
        )
        .await
        .starts_with("HTTP/1.1 408")
    );
    assert!(
        last_words(&serve, b"GET / HTTP/1.1\r\n\r\n")
            .await
            .starts_with("HTTP/1.1 404")
    );
    last_words(
        &serve,
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
    )
    .await;
    let many_lines = format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(101));
    assert!(
        last_words(&serve, many_lines.as_bytes())
            .await
            .starts_with("HTTP/1.1 431")
    );

    let serve = Serve::start(FILE, "--for api --max-connections 1").await;
    let mut first = Connection::open(serve.address, Protocol::Http1).await;
    assert_eq!(first.get().await.status, 404);
    let closing = b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n";
    assert_eq!(last_words(&serve, closing).await, "");
    assert_eq!(
        send(serve.admin, Request::get("/healthz"), "").await.status,
        200
    );
    drop(first);
    until("there is room", async || {
        last_words(&serve, closing)
            .await
            .contains("404")
            .then_some(())
    })
    .await;
}
