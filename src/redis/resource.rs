//! What the operator of a resource needs from the server: a key's true usage, the heaviest keys, and
//! overrides that all processes share.

use std::sync::Arc;

use futures_util::future::join_all;
use smallvec::smallvec;

use super::error::Error;
use super::keys::{LISTED, UserBytes, UserKey};
use super::limiter::RedisLimiter;
use super::plans::RedisPlan;
use super::rules::RedisRules;
use super::script::{Instruction, Introduction, Item, Part, ScriptAction};
use super::terms::ServerTime;
use crate::model::decision::Decision;
use crate::model::heaviest::Heaviest;
use crate::model::key::KeyRef;
use crate::model::key::compound::string_digest;
use crate::strategies::Demand;

/// How many keys the server looks at in one step of a listing.
const KEYS_AT_ONCE: usize = 256;

/// The offset of the label's length in a value: after the header and three counts. A long value has an
/// extra header before those, which starts with `LONG` and the offset of the rest.
const LABEL_AT: usize = 18;
const LONG: u8 = 3;

impl RedisLimiter {
    /// The decision that a request of one unit would get, and the units that count. `None` for an
    /// exempt key. Unlike a peek, it never falls back to a decision in process.
    pub(crate) async fn read(
        &self,
        plan: Option<&RedisPlan>,
        key: KeyRef<'_>,
    ) -> Result<Option<(Decision, u64)>, Error> {
        let key = UserKey::new(key);
        let Some(rules) = self.rules_for(&key, plan) else {
            return Ok(None);
        };
        self.shared.corrections.correct_first(&key);
        let mut item = self.peek_item(key.shard, key.bytes, &rules);
        item.introduction = self.shared.store.link.introduction(&item);
        self.read_item(item, &rules).await.map(Some)
    }

    /// The keys that have used the most, by their labels. The server does other work between the steps.
    pub(crate) async fn heaviest(&self, count: usize) -> Result<Vec<(String, u64)>, Error> {
        let (link, rules) = (
            &self.shared.store.link,
            self.shared.policies.default.load_full(),
        );
        let (namespace, mut heaviest) = (&rules.layout.namespace, Heaviest::new(count));
        for server in link
            .one_shard_of_each_server()
            .await
            .map_err(|_| Error::Unavailable)?
        {
            let mut next = Some(0_u64);
            while let Some(cursor) = next {
                let scan = redis::cmd("SCAN")
                    .arg((cursor, "MATCH", namespace.pattern(), "COUNT", KEYS_AT_ONCE))
                    .take();
                let (cursor, names): (u64, Vec<Vec<u8>>) = link
                    .command(server, scan)
                    .await
                    .map_err(|_| Error::Unavailable)?;
                next = (cursor != 0).then_some(cursor);
                let users =
                    Vec::from_iter(names.iter().filter_map(|name| namespace.read_key(name)));
                let read = |(shard, user): &(usize, UserBytes)| {
                    self.read_item(self.peek_item(*shard, user.clone(), &rules), &rules)
                };
                let readings = join_all(users.iter().map(read)).await;
                for (user, reading) in users.into_iter().zip(readings) {
                    match reading {
                        Ok((_, used)) => heaviest.offer(used, || user),
                        Err(error) if link.is_down(user.0) => return Err(error),
                        // A value that cannot be read is left out, and does not fail the listing.
                        Err(_) => {}
                    }
                }
            }
        }
        let mut labelled = Vec::new();
        for ((shard, user), used) in heaviest.into_sorted() {
            let label = match &user[LISTED.len()..] {
                [b'n' | b'a', b':', plain @ ..] => plain.to_vec(),
                _ => self.label_in(shard, &namespace.key(shard, &user)).await?,
            };
            labelled.push((
                String::from_utf8_lossy(&label).replace(char::is_control, "?"),
                used,
            ));
        }
        Ok(labelled)
    }

    #[inline]
    pub(crate) fn may_have_shared_overrides(&self) -> bool {
        self.shared.store.link.journal.may_have_any()
    }

    /// What an operator has set for a key of a resource, as this process last read it.
    pub(crate) fn shared_override(&self, resource: &str, key: KeyRef<'_>) -> Option<Arc<str>> {
        self.shared
            .store
            .link
            .journal
            .get(|| override_id(resource, key))
    }

    /// Sets or clears an override for all processes. False if there are too many overrides.
    pub(crate) async fn set_shared_override(
        &self,
        resource: &str,
        key: KeyRef<'_>,
        text: Option<&str>,
    ) -> Result<bool, Error> {
        self.shared
            .store
            .link
            .set_override(override_id(resource, key), text)
            .await
    }

    /// Waits until this process has the overrides that were set before it started.
    pub(crate) async fn shared_overrides_are_read(&self) {
        self.shared.store.link.journal_is_read().await;
    }

    fn peek_item(&self, shard: usize, user: UserBytes, rules: &Arc<RedisRules>) -> Item {
        let instruction = Instruction {
            amount: 1,
            bound: 1,
            ..Instruction::default()
        };
        Item {
            shard,
            user,
            action: ScriptAction::Peek,
            at: self.at,
            parts: smallvec![Part {
                rules: Arc::clone(rules),
                instruction
            }],
            introduction: Introduction::Label,
        }
    }

    async fn read_item(&self, item: Item, rules: &RedisRules) -> Result<(Decision, u64), Error> {
        let link = &self.shared.store.link;
        let reply = link
            .reply(link.send(smallvec![item]))
            .await
            .map_err(|_| Error::Unavailable)?;
        let (report, time) = (reply.reports[0], self.at.map_or(reply.now, ServerTime::at));
        let decision = rules
            .assess(report, time, Demand::peek(1))
            .decision(rules.info);
        Ok((
            decision.with_lockout(report.locked_for != 0),
            rules.used(report, time),
        ))
    }

    async fn label_in(&self, shard: usize, name: &[u8]) -> Result<Vec<u8>, Error> {
        let read = async |from: usize| {
            let command = redis::cmd("GETRANGE")
                .arg((name, from, from + LABEL_AT + 255))
                .take();
            (self
                .shared
                .store
                .link
                .command::<Vec<u8>>(shard, command)
                .await)
                .map_err(|_| Error::Unavailable)
        };
        let mut front = read(0).await?;
        if let [LONG, a, b, c, d, ..] = front[..] {
            front = read(u32::from_le_bytes([a, b, c, d]) as usize).await?;
        }
        let label = front
            .get(LABEL_AT..)
            .and_then(|rest| rest.get(1..)?.get(..usize::from(*rest.first()?)));
        Ok(label.unwrap_or_default().to_vec())
    }
}

/// A digest, since the key may be a credential.
fn override_id(resource: &str, key: KeyRef<'_>) -> u128 {
    let length = (resource.len() as u64).to_le_bytes();
    string_digest(&[&length, resource.as_bytes(), &UserKey::new(key).bytes].concat())
}
