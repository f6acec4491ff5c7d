//! How many processes share the limits. Each store announces itself on the server and is told
//! the count, so that it knows its share when the server is gone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use super::call::{Call, run_patiently};
use crate::redis::keys::own_key;
use crate::redis::script;

/// The pause between announcements is a millisecond for each store, so that a large fleet costs the
/// server no more than a small one, within these bounds. `fleet.lua` counts them over two seconds.
const MIN_PAUSE_MILLIS: u32 = 200;
const MAX_PAUSE_MILLIS: u32 = 1_000;

/// The fleet's size is the highest of this many recent counts. After an outage the server has
/// forgotten the fleet, and each store would otherwise take itself for the only one until the
/// others are back.
const REMEMBERED: usize = 50;

const SHARD: usize = 0;

pub(super) struct Fleet {
    /// The count of this version's stores, and that of version 1.
    keys: [Vec<u8>; 2],
    /// For how many milliseconds no store has written version 1, as far as the count shows.
    pub(super) alone_for: AtomicU64,
    least: u32,
    counted: AtomicU32,
    has_count: Notify,
}

impl Fleet {
    pub(super) fn new(prefix: &str, least: u32) -> Self {
        Self {
            keys: ["v2", "v1"].map(|version| own_key(prefix, version, SHARD, "fleet")),
            alone_for: AtomicU64::new(0),
            least,
            counted: AtomicU32::new(0),
            has_count: Notify::new(),
        }
    }

    #[inline]
    pub(super) fn replicas(&self) -> u32 {
        self.counted.load(Relaxed).max(self.least)
    }

    /// Waits until this store has been counted, and any others have had time to hear of it.
    pub(super) async fn joined(&self, max_wait: Duration) {
        let _ = tokio::time::timeout(max_wait, self.has_count.notified()).await;
        if self.counted.load(Relaxed) > self.least {
            sleep(self.pause() * 5 / 4).await;
        }
    }

    /// Runs until the router is gone.
    pub(super) async fn announce(self: Arc<Self>, router: mpsc::WeakSender<Call>) {
        let mut counts = VecDeque::from([self.counted.load(Relaxed)]);
        // The last period in which the server has counted this store.
        let (mut period, mut keys) = (0_u64, 2);
        while let Some(calls) = router.upgrade() {
            let command = script::fleet(&self.keys[..keys]).arg(period).take();
            let reply = run_patiently::<(u32, u64, u64)>(calls, SHARD, command).await;
            // A migrating slot refuses a call that names a missing key, and version 1's key may be
            // missing. So after a failure, try once without that key.
            keys = if reply.is_none() && keys == 2 { 1 } else { 2 };
            if let Some((count, counted_in, alone_for)) = reply {
                period = counted_in;
                self.alone_for.store(alone_for, Relaxed);
                counts.truncate(REMEMBERED - 1);
                counts.push_front(count);
                (self.counted).store(counts.iter().copied().max().unwrap_or(0), Relaxed);
                self.has_count.notify_one();
            }
            sleep(self.pause()).await;
        }
    }

    fn pause(&self) -> Duration {
        let millis = (self.counted.load(Relaxed)).clamp(MIN_PAUSE_MILLIS, MAX_PAUSE_MILLIS);
        Duration::from_millis(millis.into())
    }
}
