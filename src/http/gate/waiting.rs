//! Decides a request that has to wait, for Redis or in a queue.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use smallvec::SmallVec;

use crate::Key;
use crate::backend::Engine;
use crate::http::decision::attempt::{Attempt, has_remote_limit};
use crate::http::decision::delay::queue_ahead;
use crate::http::gate::Gate;
use crate::http::request::head::RequestHead;
use crate::http::request::key::RequestKey;
use crate::http::request::rule::Match;
use crate::http::response::client::Client;
use crate::http::response::quota::Quota;
use crate::limiter::{InTask, Waiter};
use crate::rules::routing::ip::Ip;

/// How far a waiting request has come.
#[derive(Default)]
struct Progress {
    slept: Duration,
    /// The queues in which it has been first, by their limiters' ids.
    turns: SmallVec<[u64; 2]>,
    has_been_held: bool,
    found_queue_full: bool,
}

/// The queue that a request is to wait in.
struct Queued {
    limiter: Engine,
    key: RequestKey<'static>,
    pause: Duration,
    timeout: Duration,
}

enum Next {
    Passed(Quota, Client),
    Queued(Queued),
}

impl<'a> Attempt<'a> {
    /// Charges all the limits, wherever they are.
    pub(crate) async fn charge(&mut self, matches: &'a [Match<'a>], now: Option<Duration>) {
        self.charge_here(matches, has_remote_limit(matches), now);
        #[cfg(feature = "redis")]
        self.charge_on_redis(matches, now).await;
    }
}

impl Gate {
    /// Each attempt uses the rules that are in force when it starts.
    pub(crate) async fn decide_later(
        &self,
        head: &mut impl RequestHead,
        address: Option<Ip>,
    ) -> Result<Quota, Box<Response<Bytes>>> {
        let mut progress = Progress::default();
        let mut step = self.attempt(&*head, address, &mut progress).await?;
        loop {
            let Queued {
                limiter,
                key,
                mut pause,
                mut timeout,
            } = match step {
                Next::Queued(held) => held,
                Next::Passed(quota, client) => {
                    self.0.insert_client(head, client);
                    return Ok(quota);
                }
            };
            let (mut waiter, earlier) = (Waiter::<InTask>::new(false), progress.slept);
            step = loop {
                waiter
                    .retry(
                        limiter.queue(key.as_key()),
                        pause,
                        timeout.saturating_sub(earlier),
                    )
                    .await;
                progress.slept = earlier + waiter.slept;
                (progress.has_been_held, progress.found_queue_full) =
                    (true, waiter.found_queue_full);
                if waiter.is_first && !progress.turns.contains(&limiter.id()) {
                    progress.turns.push(limiter.id());
                }
                match Box::pin(self.attempt(&*head, address, &mut progress)).await? {
                    Next::Queued(next) if next.limiter.id() == limiter.id() => {
                        (pause, timeout) = (next.pause, next.timeout)
                    }
                    step => break step,
                }
            };
        }
    }

    async fn attempt(
        &self,
        request: &impl RequestHead,
        address: Option<Ip>,
        progress: &mut Progress,
    ) -> Result<Next, Box<Response<Bytes>>> {
        let shared = &*self.0;
        let rules = Arc::clone(shared.rules.load().get());
        rules.overrides_are_read().await;
        let matches = (rules.matches_among(request, address, |_| true))
            .map_err(|fault| shared.reject(&rules, request, &fault))?;
        let (now, mut is_last) = (shared.now(), false);
        loop {
            let mut attempt = Attempt::default();
            attempt.is_last = is_last;
            let ahead = queue_ahead(&matches, |queue| progress.turns.contains(&queue));
            if let Some(ahead) = ahead {
                attempt.peek_here(&matches, now);
                #[cfg(feature = "redis")]
                Box::pin(attempt.peek_on_redis(&matches)).await;
                attempt.wait_behind(ahead);
                if attempt.is_allowed() {
                    progress.turns.push(ahead.main().id());
                    continue;
                }
            } else {
                attempt.charge(&matches, now).await;
            }
            if let Some(hold) = attempt
                .hold(progress.slept)
                .filter(|_| !progress.found_queue_full && !is_last)
            {
                return Ok(Next::Queued(Queued {
                    limiter: hold.matched.main().clone(),
                    key: RequestKey::owned(hold.matched.key.as_key()),
                    pause: hold.pause,
                    timeout: hold.timeout,
                }));
            }
            if !progress.has_been_held && ahead.is_none() && attempt.has_spared_a_lockout() {
                is_last = true;
                continue;
            }
            let mut quota = Quota::default();
            shared.keep(&mut attempt, &rules, now, &mut quota);
            shared.finish(&rules, request, &attempt.decisions, now, &mut quota)?;
            let client = Client::new(address, &attempt.decisions, &quota);
            return Ok(Next::Passed(quota, client));
        }
    }
}
