//! Waiting for something that another process or a task has to do.

use std::time::{Duration, Instant};

pub async fn until<T>(what: &str, find: impl AsyncFnMut() -> Option<T>) -> T {
    within(30, what, find).await
}

async fn within<T>(seconds: u64, what: &str, mut find: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find().await {
            return found;
        }
        assert!(
            started.elapsed() < Duration::from_secs(seconds),
            "gave up waiting until {what}"
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(20, what, async || holds().await.then_some(())).await;
}
