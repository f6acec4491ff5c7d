//! The gateways with `--redis`.

use tokio::task::JoinSet;

use super::behaviour::assert_reloads;
use super::process::{Example, Upstream};
use super::resource;
use crate::redis_server::Server;
use crate::wire::{Protocol, assert_limits_grpc, assert_limits_http};

on_both_gateways! {
    replies_are_those_of_the_engine_in_process,
    replicas_share_one_limit,
    a_reload_keeps_usage,
    an_outage_hands_out_no_fresh_quota,
    what_redis_cannot_do_is_named,
}

async fn replies_are_those_of_the_engine_in_process(example: Example) {
    let (redis, upstream) = (Server::start(), Upstream::start().await);
    let options = [
        "--limit",
        "2/1h",
        "--redis",
        &redis.url(),
        "--redis-timeout-ms",
        "30000",
    ];
    assert_limits_http(
        example.start(&upstream, &options).await.address,
        Protocol::Http1,
    )
    .await;
    redis.run(&["FLUSHALL"]);
    assert_limits_grpc(example.start(&upstream, &options).await.address).await;
}

async fn replicas_share_one_limit(example: Example) {
    let (redis, upstream) = (Server::start(), Upstream::start().await);
    let options = [
        "--limit",
        "150/1h",
        "--redis",
        &redis.url(),
        "--redis-timeout-ms",
        "30000",
    ];
    let replicas = [
        example.start(&upstream, &options).await,
        example.start(&upstream, &options).await,
    ];

    let mut clients = JoinSet::new();
    for replica in replicas.iter().cycle().take(8) {
        let mut connection = replica.connect().await;
        clients.spawn(async move {
            let mut refused = 0;
            for _ in 0..50 {
                refused += usize::from(connection.get().await.status == 429);
            }
            refused
        });
    }
    let refused: usize = clients.join_all().await.into_iter().sum();
    assert_eq!((upstream.requests(), refused), (150, 250));
}

async fn a_reload_keeps_usage(example: Example) {
    let (redis, upstream) = (Server::start(), Upstream::start().await);
    let options = ["--redis", &redis.url(), "--redis-timeout-ms", "30000"];
    assert_reloads(
        example
            .start_with_file(&upstream, &resource("api", "1/1h"), &options)
            .await,
    )
    .await;
}

async fn an_outage_hands_out_no_fresh_quota(example: Example) {
    let (mut redis, upstream) = (Server::start(), Upstream::start().await);
    let (file, options) = (
        resource("api", "6/1h"),
        ["--redis", &redis.url(), "--replicas", "2"],
    );
    let mut gateway = example.start_with_file(&upstream, &file, &options).await;
    let mut connection = gateway.connect().await;
    assert_eq!(
        [connection.get().await.status, connection.get().await.status],
        [200, 200]
    );

    gateway.reload(&file).await;
    redis.kill();
    assert_eq!(
        [connection.get().await.status, connection.get().await.status],
        [200, 429]
    );
}

async fn what_redis_cannot_do_is_named(example: Example) {
    let (redis, upstream) = (
        Server::start_with(&["--requirepass", "right"]),
        Upstream::start().await,
    );
    let url = |password| format!("redis://:{password}@127.0.0.1:{}", redis.port());
    let message = example.error(
        &upstream,
        "127.0.0.1:0",
        &["--limit", "1/s", "--redis", &url("wr0ng")],
    );
    assert!(
        message.contains("cannot use the Redis server") && !message.contains("wr0ng"),
        "{message}"
    );

    let file = resource("api", "1/1h");
    let mut gateway = example
        .start_with_file(&upstream, &file, &["--redis", &url("right")])
        .await;
    let line = gateway
        .reload(&(file + "overrides = [{ ip = '192.0.2.1', strategy = 'token-bucket', limits = '4294967291/2097153ms' }]"))
        .await;
    assert!(line.contains("53 bits"), "{line}");
}
