//! One caller's items, and how the caller learns what became of them.

use std::mem;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::health::{Cause, Health};
use crate::redis::script::{Item, Items, Reply};

type Receiver = oneshot::Receiver<Result<Reply, Failure>>;

/// Why a call has no reply in time.
pub(in crate::redis) struct Failure {
    pub(in crate::redis) cause: Cause,
    /// Where its reply may still come. `None` if it certainly did not run.
    late: Option<Receiver>,
}

/// What became of a call in the end.
pub(in crate::redis) enum Fate {
    Ran(Reply),
    DidNotRun,
    /// Its connection broke before the reply.
    Unknown,
}

impl Failure {
    fn not_run(cause: Cause) -> Self {
        Self { cause, late: None }
    }

    /// The router is gone with its runtime, and no late reply will come.
    fn lost() -> Self {
        let (cause, late) = (Cause::Down, Some(oneshot::channel().1));
        Self { cause, late }
    }

    pub(in crate::redis) fn may_have_run(&self) -> bool {
        self.late.is_some()
    }

    /// Waits for as long as a reply can come.
    pub(in crate::redis) async fn fate(mut self) -> Fate {
        while let Some(late) = self.late {
            match late.await {
                Ok(Ok(reply)) => return Fate::Ran(reply),
                Ok(Err(failure)) => self = failure,
                Err(_) => return Fate::Unknown,
            }
        }
        Fate::DidNotRun
    }
}

/// The caller's end of a call.
pub(in crate::redis) enum Pending {
    /// With a time to wait, unless the router runs whenever the caller does.
    Sent(Receiver, Option<Duration>),
    NotSent(Cause),
}

impl Pending {
    pub(in crate::redis) fn is_sent(&self) -> bool {
        matches!(self, Self::Sent(..))
    }

    /// The reply, if it comes in time.
    ///
    /// The router keeps that time, as only it can tell a silent server from a busy one. The timer
    /// here is for a router on another runtime that is not running. It runs twice, since an application that has been
    /// stalled finds the first one expired though its reply is waiting to be read.
    pub(in crate::redis) async fn reply(self, health: &Health) -> Result<Reply, Failure> {
        let (mut receiver, patience) = match self {
            Self::Sent(receiver, patience) => (receiver, patience),
            Self::NotSent(cause) => {
                // A loop of calls that fail at once must still let the router recover.
                tokio::task::coop::consume_budget().await;
                return Err(Failure::not_run(cause));
            }
        };
        let Some(patience) = patience else {
            return receiver.await.unwrap_or_else(|_| Err(Failure::lost()));
        };
        for _ in 0..2 {
            if let Ok(outcome) = timeout(patience, &mut receiver).await {
                return outcome.unwrap_or_else(|_| Err(Failure::lost()));
            }
        }
        let (cause, late) = (Cause::Late, Some(receiver));
        health.warn(cause, "the runtime that holds the connection is blocked");
        Err(Failure { cause, late })
    }

    pub(in crate::redis) async fn fate(self) -> Fate {
        match self {
            Self::Sent(receiver, _) => {
                let (cause, late) = (Cause::Late, Some(receiver));
                Failure { cause, late }.fate().await
            }
            Self::NotSent(_) => Fate::DidNotRun,
        }
    }
}

/// The router's end of a call.
pub(super) struct Call {
    pub(super) shard: usize,
    items: Items,
    reply: oneshot::Sender<Result<Reply, Failure>>,
    /// Set when the router takes the call in.
    pub(super) deadline: Option<Instant>,
    /// Its caller has been told that it is late, so it is not to be sent again.
    is_late: bool,
    /// Its slot is migrating, when keys that share a script must be on the same side.
    pub(super) goes_alone: bool,
    /// It follows an `ASK`.
    pub(super) asks: bool,
    /// It met a server without the script.
    pub(super) needs_source: bool,
    pub(super) redirections: u8,
}

impl Call {
    pub(super) fn new(shard: usize, items: Items, patience: Option<Duration>) -> (Self, Pending) {
        let (reply, receiver) = oneshot::channel();
        let call = Self {
            shard,
            items,
            reply,
            deadline: None,
            is_late: false,
            goes_alone: false,
            asks: false,
            needs_source: false,
            redirections: 0,
        };
        (call, Pending::Sent(receiver, patience))
    }

    /// Whether nobody waits for it to be sent.
    pub(super) fn is_abandoned(&self) -> bool {
        self.is_late || self.reply.is_closed()
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub(super) fn answer(self, reply: Reply) {
        let _ = self.reply.send(Ok(reply));
    }

    /// For a call that certainly did not run.
    pub(super) fn fail(self, cause: Cause) {
        let _ = self.reply.send(Err(Failure::not_run(cause)));
    }

    /// Lets the caller go on without the reply to a call that has been sent.
    pub(super) fn give_up(&mut self, cause: Cause) {
        if !mem::replace(&mut self.is_late, true) {
            let (sender, late) = oneshot::channel();
            let late = Some(late);
            let _ = mem::replace(&mut self.reply, sender).send(Err(Failure { cause, late }));
        }
    }
}

impl AsRef<[Item]> for Call {
    fn as_ref(&self) -> &[Item] {
        &self.items
    }
}
