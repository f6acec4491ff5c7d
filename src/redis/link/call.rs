//! One caller's items, and how the caller learns what became of them.

use std::mem;
use std::time::Duration;

use redis::Cmd;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::health::{Cause, Health};
use crate::redis::script::{Item, Items, Lack, Reply};

/// The most calls that may wait for the router. Each server's queue has the same cap.
pub(super) const MAX_WAITING: usize = 16_384;

type Receiver = oneshot::Receiver<Result<Reply, Failure>>;

/// Why a call has no reply in time.
pub(in crate::redis) struct Failure {
    pub(in crate::redis) cause: Cause,
    /// The channel on which a late reply may still come. `None` if the call certainly did not run.
    late: Option<Receiver>,
    /// Set if the call did not run for lack of something that its caller can add.
    pub(in crate::redis) returned: Option<Box<(Lack, Items)>>,
}

/// What became of a call in the end.
pub(in crate::redis) enum CallResult {
    Ran(Reply),
    DidNotRun,
    /// Its connection broke before the reply.
    Unknown,
}

impl Failure {
    pub(in crate::redis) fn not_run(cause: Cause) -> Self {
        Self {
            cause,
            late: None,
            returned: None,
        }
    }

    fn late(cause: Cause, late: Receiver) -> Self {
        let late = Some(late);
        Self {
            late,
            ..Self::not_run(cause)
        }
    }

    /// The router is gone with its runtime, and no late reply will come.
    fn lost() -> Self {
        Self::late(Cause::Down, oneshot::channel().1)
    }

    pub(in crate::redis) fn may_have_run(&self) -> bool {
        self.late.is_some()
    }

    /// Waits for as long as a reply can come.
    pub(in crate::redis) async fn final_result(mut self) -> CallResult {
        while let Some(late) = self.late {
            match late.await {
                Ok(Ok(reply)) => return CallResult::Ran(reply),
                Ok(Err(failure)) => self = failure,
                Err(_) => return CallResult::Unknown,
            }
        }
        CallResult::DidNotRun
    }
}

/// The caller's end of a call.
pub(in crate::redis) enum Pending {
    /// The call was sent. It has a timeout of its own only if the router is on another runtime.
    Sent(Receiver, Option<Duration>),
    NotSent(Cause),
}

impl Pending {
    pub(in crate::redis) fn is_sent(&self) -> bool {
        matches!(self, Self::Sent(..))
    }

    /// The reply, if it comes in time.
    ///
    /// The router enforces the timeout, because only it can tell a silent server from a busy one.
    /// The timer here is a backstop for a router on another runtime that has stopped running. It is
    /// given two rounds: if the whole application was stalled, the first expires although the reply
    /// is waiting to be read.
    pub(in crate::redis) async fn reply(self, health: &Health) -> Result<Reply, Failure> {
        let (mut receiver, max_wait) = match self {
            Self::Sent(receiver, max_wait) => (receiver, max_wait),
            Self::NotSent(cause) => {
                // Yield now and then, so that a loop of calls that fail at once lets the router
                // reconnect.
                tokio::task::coop::consume_budget().await;
                return Err(Failure::not_run(cause));
            }
        };
        let Some(max_wait) = max_wait else {
            return receiver.await.unwrap_or_else(|_| Err(Failure::lost()));
        };
        for _ in 0..2 {
            if let Ok(outcome) = timeout(max_wait, &mut receiver).await {
                return outcome.unwrap_or_else(|_| Err(Failure::lost()));
            }
        }
        health.warn(
            Cause::Late,
            "the runtime that holds the connection is blocked",
        );
        Err(Failure::late(Cause::Late, receiver))
    }
}

/// Runs one of the store's own commands, and waits for as long as a reply can come. It waits for
/// room in the queue too, so that a flood of calls does not keep it out.
pub(super) async fn run_patiently<T: redis::FromRedisValue>(
    router: mpsc::Sender<Call>,
    shard: usize,
    command: Cmd,
) -> Option<T> {
    let (call, Pending::Sent(receiver, _)) =
        Call::new(shard, Request::Command(command.into()), None)
    else {
        return None;
    };
    router.send(call).await.ok()?;
    // The router ends when the last sender is gone.
    drop(router);
    match Failure::late(Cause::Late, receiver).final_result().await {
        CallResult::Ran(reply) => reply.parse(),
        _ => None,
    }
}

/// What a call asks of the server.
#[allow(
    clippy::large_enum_variant,
    reason = "nearly all calls are of the large kind"
)]
pub(super) enum Request {
    Items(Items),
    Command(Box<Cmd>),
}

/// The router's end of a call.
pub(super) struct Call {
    pub(super) shard: usize,
    pub(super) request: Request,
    reply: oneshot::Sender<Result<Reply, Failure>>,
    /// Set when the router takes the call in.
    pub(super) deadline: Option<Instant>,
    /// Its caller has been told that it is late, so it is not to be sent again.
    is_late: bool,
    /// The call is sent by itself. Either it is a plain command, or its Cluster slot is migrating, and
    /// the keys of one run of the script must all be on the same node.
    pub(super) goes_alone: bool,
    /// The server answered `ASK`, so it must be sent after `ASKING`.
    pub(super) asks: bool,
    /// The server answered `NOSCRIPT`, so it must be sent with the script's source.
    pub(super) needs_source: bool,
    pub(super) redirections: u8,
}

impl Call {
    pub(super) fn new(
        shard: usize,
        request: Request,
        max_wait: Option<Duration>,
    ) -> (Self, Pending) {
        let (reply, receiver) = oneshot::channel();
        let call = Self {
            shard,
            goes_alone: matches!(request, Request::Command(_)),
            request,
            reply,
            deadline: None,
            is_late: false,
            asks: false,
            needs_source: false,
            redirections: 0,
        };
        (call, Pending::Sent(receiver, max_wait))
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

    /// Tells the caller that the call certainly did not run.
    pub(super) fn fail(self, cause: Cause) {
        let _ = self.reply.send(Err(Failure::not_run(cause)));
    }

    /// Gives the caller its items back, to add what they lack.
    pub(super) fn send_back(self, lack: Lack) {
        let mut failure = Failure::not_run(Cause::Refused);
        if let Request::Items(items) = self.request {
            failure.returned = Some((lack, items).into());
        }
        let _ = self.reply.send(Err(failure));
    }

    /// Lets the caller go on without the reply to a call that has been sent.
    pub(super) fn give_up(&mut self, cause: Cause) {
        if !mem::replace(&mut self.is_late, true) {
            let (sender, late) = oneshot::channel();
            let _ = mem::replace(&mut self.reply, sender).send(Err(Failure::late(cause, late)));
        }
    }
}

impl AsRef<[Item]> for Call {
    fn as_ref(&self) -> &[Item] {
        match &self.request {
            Request::Items(items) => items,
            Request::Command(_) => &[],
        }
    }
}
