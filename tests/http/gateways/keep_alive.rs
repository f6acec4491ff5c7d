//! What a refusal in Pingora does to a connection whose request has a body.

use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::process::{Example, Gateway, Upstream};
use crate::wire::{Connection, PROTOCOLS};

async fn refusing_all() -> Gateway {
    Example("pingora_gateway")
        .start(&Upstream::start().await, &["--limit", "0/1s"])
        .await
}

#[tokio::test]
async fn an_unread_body_does_not_close_the_connection() {
    let gateway = refusing_all().await;
    for protocol in PROTOCOLS {
        let mut connection = Connection::open(gateway.address, protocol).await;
        for length in [10, 100_000, 0] {
            let answer = connection
                .send(Request::post("/"), vec![b'x'; length])
                .await;
            assert_eq!(
                (answer.status, &answer.json()["status"]),
                (429, &429.into())
            );
        }
    }
}

#[tokio::test]
async fn a_body_that_is_huge_or_may_never_come_is_not_waited_for() {
    let gateway = refusing_all().await;
    for headers in [
        "Content-Length: 1048577",
        "Content-Length: 5\r\nExpect: 100-continue",
    ] {
        let mut stream = TcpStream::connect(gateway.address).await.unwrap();
        let request = format!("POST / HTTP/1.1\r\nHost: gateway.test\r\n{headers}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 429"), "{reply}");
        assert!(
            reply.to_lowercase().contains("connection: close"),
            "{reply}"
        );
    }
}
