//! A line of JSON on standard output for each denial, at a bounded rate.

use std::io::Write;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};

use ringlimit::RateLimiter;
use ringlimit::http::Outcome;
use serde_json::json;

const LINES_A_SECOND: u32 = 100;

pub struct DenialLog {
    pace: RateLimiter,
    /// Lines go to a writer thread, so that a stalled reader of the output holds up no request.
    lines: SyncSender<String>,
    /// How many denials have gone unlogged since the last line.
    skipped: AtomicU64,
}

impl DenialLog {
    pub fn start() -> Result<Self, super::Error> {
        let (lines, queue) = sync_channel::<String>(10 * LINES_A_SECOND as usize);
        std::thread::Builder::new().spawn(|| {
            queue
                .into_iter()
                .try_for_each(|line| writeln!(std::io::stdout(), "{line}"))
        })?;
        Ok(Self {
            pace: RateLimiter::new(LINES_A_SECOND, 1)?,
            lines,
            skipped: AtomicU64::new(0),
        })
    }

    /// The path is left out, as it may hold a credential.
    pub fn record(&self, outcome: &Outcome<'_>, client: Option<IpAddr>) {
        if !self.pace.check(0).is_allowed() {
            self.skipped.fetch_add(1, Relaxed);
            return;
        }
        let (decision, skipped) = (outcome.decision, self.skipped.swap(0, Relaxed));
        let line = json!({
            "time": format!("{:.3}", jiff::Timestamp::now()),
            "limit": outcome.limit,
            "key": outcome.key_text(),
            "plan": outcome.plan,
            "client": client,
            "shadow": decision.is_allowed(),
            "lockout": decision.is_lockout(),
            "retry_after_ms": decision.retry_after().map(|wait| wait.as_millis()),
            "skipped": skipped,
        });
        if self.lines.try_send(line.to_string()).is_err() {
            self.skipped.fetch_add(skipped + 1, Relaxed);
        }
    }
}
