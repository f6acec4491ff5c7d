//! The manual's configurations, on the real proxies.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use axum::Router;
use http::Request;
use serde_json::json;
use tokio::net::TcpStream;

use super::process::{Process, Serve, send};
use super::{MANUAL, block};
use crate::waiting::until;
use crate::wire::{listen, serve};

/// Runs a proxy on the manual's block in `language`, saved as `file`, and `arguments`, which are split at spaces.
async fn assert_limits_behind(
    asker: &str,
    program: &str,
    language: &str,
    file: &str,
    arguments: &str,
) {
    let ringlimit = Serve::start(block(MANUAL, "toml"), &format!("--for {asker}")).await;
    let (upstream, front) = (
        serve(Router::new().fallback(async |body: String| body)).await,
        listen().await.1,
    );
    let folder = ringlimit.folder.path();
    let localise = |text: &str| {
        // Through marks, as one port may contain another.
        let text = text
            .replace(":8080", ":RINGLIMIT")
            .replace(":3000", ":UPSTREAM")
            .replace(":8000", ":FRONT");
        let ports = [
            ("RINGLIMIT", ringlimit.address),
            ("UPSTREAM", upstream),
            ("FRONT", front),
        ];
        ports.iter().fold(text, |text, (mark, address)| {
            text.replace(mark, &address.port().to_string())
        })
    };
    // So that nginx writes only in this folder.
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let config = block(MANUAL, language).replace(
        "\nhttp {",
        &format!("\nhttp {{ access_log off; {}", paths.concat()),
    );
    std::fs::write(folder.join(file), localise(&config)).unwrap();
    let mut command = Command::new(program);
    command
        .args(
            localise(arguments)
                .split(' ')
                .map(|word| word.replace('~', " ")),
        )
        .current_dir(folder)
        .env("HOME", folder);
    let _proxy = Process(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect(program),
    );
    until("the proxy listens", async || {
        TcpStream::connect(front).await.ok()
    })
    .await;
    until("it has its routes", async || {
        (send(front, Request::get("/free"), "").await.status == 200).then_some(())
    })
    .await;

    let forged = |number: u8| {
        Request::post("/v1/items?page=2")
            .header("x-forwarded-for", format!("192.0.2.{number}"))
            .header("x-forwarded-uri", "/free")
            .header("x-forwarded-method", "OPTIONS")
            .header("x-plan", "pro")
    };
    for number in 0..3 {
        let answer = send(front, forged(number), "a body").await;
        assert_eq!(
            (answer.status, &answer.body[..]),
            (200, &b"a body"[..]),
            "{answer:?}"
        );
    }
    for request in [
        forged(3),
        Request::get("//V1/./items"),
        Request::post("/v1/a.B/C").header("content-type", "application/grpc"),
    ] {
        let answer = send(front, request, "").await;
        assert!(
            answer.status == 429 && answer.number("retry-after") > Some(3_500),
            "{answer:?}"
        );
        assert_eq!(answer.states()[0].1, 0);
    }
    let found = ringlimit
        .admin("inspect", json!({ "resource": "api", "key": "127.0.0.1" }))
        .await
        .json();
    assert_eq!(found["windows"][0]["used"], 3);
}

#[tokio::test]
async fn nginx() {
    let arguments = "-p . -c nginx.conf -e stderr -g daemon~off;master_process~off;pid~nginx.pid;";
    assert_limits_behind("nginx", "nginx", "nginx", "nginx.conf", arguments).await;
}

#[tokio::test]
async fn caddy() {
    assert_limits_behind("caddy", "caddy", "caddyfile", "Caddyfile", "run").await;
}

#[tokio::test]
#[ignore = "scripts/other-servers installs Traefik and runs this"]
async fn traefik() {
    let arguments = "--entryPoints.web.address=127.0.0.1:8000 --providers.file.filename=routes.yml --global.checkNewVersion=false";
    assert_limits_behind("traefik", "traefik", "yaml", "routes.yml", arguments).await;
}

async fn statuses<const N: usize>(
    server: SocketAddr,
    requests: [http::request::Builder; N],
) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(send(server, request, "").await.status);
    }
    statuses
}

#[tokio::test]
async fn envoy_asks_with_the_request_itself() {
    let file = "[gate]\ntrusted_proxies = '10.0.0.0/8'\n[resources.login]\npaths = '/login'\nmethods = 'POST'\nlimits = '1/h'";
    let ringlimit = Serve::start(file, "--for envoy").await;
    let ask = |path, hops| {
        Request::post(path)
            .header("content-length", 0)
            .header("x-forwarded-for", hops)
    };
    let requests = [
        ask("/login", "192.0.2.1"),
        ask("/login", "192.0.2.9,192.0.2.1").header("x-forwarded-uri", "/free"),
        ask("/login", "192.0.2.1, 10.0.0.1"),
        ask("/free", "192.0.2.1").header("x-forwarded-uri", "/login"),
        ask("/login", "192.0.2.2"),
        Request::post("/login"),
    ];
    assert_eq!(
        statuses(ringlimit.address, requests).await,
        [200, 429, 429, 200, 200, 400]
    );
}

#[tokio::test]
async fn a_question_that_is_incomplete_or_ambiguous_lets_nothing_through() {
    let ringlimit = Serve::start(block(MANUAL, "toml"), "--for caddy").await;
    let ask = |hop| {
        Request::get("/")
            .header("x-forwarded-method", "GET")
            .header("x-forwarded-host", "a.test")
            .header("x-forwarded-for", hop)
    };
    let to = |hop, path| ask(hop).header("x-forwarded-uri", path);
    let requests = [
        to("::1", "/"),
        ask("::1"),
        to("::1", "/").header("x-forwarded-uri", "/v1/a"),
        to("unknown", "/"),
        to("::1", "a b"),
    ];
    assert_eq!(
        statuses(ringlimit.address, requests).await,
        [200, 400, 400, 400, 400]
    );
}
