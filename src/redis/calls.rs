//! Running a call until it has a reply. The script returns a call unrun if the user has no value yet
//! and the call lacks the data to create one. The call is then completed and sent again.

use futures_util::future::try_join_all;
use smallvec::smallvec;

use super::link::{CallResult, Cause, Failure, Link, Pending};
use super::script::{Introduction, Item, Items, Lack, Reply};

impl Link {
    /// What to send with an item whose user may be new to the server.
    pub(super) fn introduction(&self, item: &Item) -> Introduction {
        match self.may_have_old_state(item.layout().old.lifetime_millis) {
            true => Introduction::OldNames,
            false => Introduction::Label,
        }
    }

    /// The reply to a call that has been sent.
    pub(super) async fn reply(&self, pending: Pending) -> Result<Reply, Failure> {
        let mut outcome = pending.reply(self.health()).await;
        // Each round adds missing data to the call and removes none, so there are at most two rounds.
        while let Err(Failure { returned, .. }) = &mut outcome
            && let Some(returned) = returned.take()
        {
            let items = Box::pin(self.complete(returned.0, returned.1)).await;
            outcome = self
                .send(items.map_err(Failure::not_run)?)
                .reply(self.health())
                .await;
        }
        outcome
    }

    /// Sends a call now. The future waits for as long as a reply can come.
    pub(super) fn send_one(
        self: &std::sync::Arc<Self>,
        item: Item,
    ) -> impl Future<Output = CallResult> + use<> {
        let (pending, link) = (self.send(smallvec![item]), std::sync::Arc::clone(self));
        async move {
            match link.reply(pending).await {
                Ok(reply) => CallResult::Ran(reply),
                Err(failure) => failure.final_result().await,
            }
        }
    }

    /// Runs a command, such as `GET`, on each name that version 1 gave an item's key. Each goes alone,
    /// since a migrating slot takes no command on several keys unless all exist.
    pub(super) async fn on_old_names<T: redis::FromRedisValue>(
        &self,
        command: &str,
        item: &Item,
        is_wanted: impl Fn(&super::migration::OldName) -> bool,
    ) -> Result<Vec<T>, Cause> {
        let run = |old: &super::migration::OldName| {
            let mut name = Vec::new();
            old.namespace
                .write_plainly(&mut name, item.shard, &item.user);
            self.command(item.shard, redis::cmd(command).arg(name).take())
        };
        let commands = Vec::from_iter(
            item.layout()
                .old
                .names
                .iter()
                .filter(|old| is_wanted(old))
                .map(run),
        );
        try_join_all(commands).await
    }

    async fn complete(&self, lack: Lack, mut items: Items) -> Result<Items, Cause> {
        for item in &mut items {
            item.introduction = match lack {
                Lack::Introduction => self.introduction(item),
                Lack::Seeds => {
                    let (values, layout) = (
                        self.on_old_names("GET", item, |_| true).await?,
                        item.layout(),
                    );
                    let Some(seeds) = layout.old.seeds(&layout.meters, &values) else {
                        (self.health()).warn(
                            Cause::Refused,
                            "a key of version 1 holds a value that ringlimit cannot read",
                        );
                        return Err(Cause::Refused);
                    };
                    Introduction::Seeds(seeds.into())
                }
            };
        }
        Ok(items)
    }
}
