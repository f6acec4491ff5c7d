//! The overrides that operators have set, as a journal on the server of which each process keeps a copy.
//!
//! A request reads only the copy, so overrides cost no round trip and hold through an outage. A change
//! is appended only if the records that its writer has not yet read are too few to have reached the cap
//! on overrides.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::Cmd;
use tokio::sync::{mpsc, watch};

use super::Link;
use super::call::{Call, run_patiently};
use crate::limiter::MAX_OVERRIDES;
use crate::redis::error::Error;
use crate::redis::keys::own_key;
use crate::redis::script;
use crate::sync::Map;

const SHARD: usize = 0;
const PAUSE: Duration = Duration::from_millis(250);

/// How often a change is tried while other processes keep getting in first.
const MAX_TRIES: usize = 64;

/// The generation, the length and the checksum.
const HEADER_BYTES: usize = 16;

/// The digest and the length of the text.
const RECORD_BYTES: usize = 18;

/// Whether something was written, the journal's header, and the records that the client lacks.
type JournalReply = (bool, Vec<u8>, Vec<u8>);

pub(in crate::redis) struct Journal {
    key: Vec<u8>,
    /// The text of each override, by the digest of its resource and user.
    copy: Map<u128, Arc<str>>,
    read: Mutex<Read>,
    /// True once the server has answered, or has failed to.
    has_been_asked: watch::Sender<bool>,
    /// Serialises this process's changes.
    changing: tokio::sync::Mutex<()>,
}

/// How far the journal has been read. The copy changes only under its lock.
#[derive(Default)]
struct Read {
    /// Empty if there was no journal, or if it must be read from the start.
    header: Vec<u8>,
    records: usize,
    /// Whether the server had no journal when it was last asked.
    is_missing: bool,
}

enum Write {
    Whole(Vec<u8>),
    /// A record, and the most bytes of unread records that may precede it.
    Append(Vec<u8>, usize),
}

impl Journal {
    pub(super) fn new(prefix: &str) -> Self {
        Self {
            key: own_key(prefix, "v2", SHARD, "overrides"),
            copy: Map::new(),
            read: Mutex::default(),
            has_been_asked: watch::Sender::new(false),
            changing: tokio::sync::Mutex::new(()),
        }
    }

    #[inline]
    pub(in crate::redis) fn get(&self, id: impl FnOnce() -> u128) -> Option<Arc<str>> {
        self.copy.get_with(id)
    }

    #[inline]
    pub(in crate::redis) fn may_have_any(&self) -> bool {
        self.copy.has_been_written()
    }

    /// Runs until the router is gone.
    pub(super) async fn follow(self: Arc<Self>, router: mpsc::WeakSender<Call>) {
        while let Some(calls) = router.upgrade() {
            // A journal is never deleted. If it is missing the server has lost it, and gets the copy.
            let (known, command) = self.command(|read| {
                (read.is_missing && self.copy.len() != 0).then(|| self.rewritten(Vec::new()))
            });
            if let Some(reply) = run_patiently(calls, SHARD, command).await {
                self.take_in(&known, reply);
            }
            self.has_been_asked.send_replace(true);
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// The command that makes the write, if there is one, and then fetches the new records. Also
    /// returns the header that the fetch starts from.
    fn command(&self, write: impl FnOnce(&Read) -> Option<Write>) -> (Vec<u8>, Cmd) {
        let (read, mut command) = (self.read(), script::journal(&self.key));
        command.arg(&read.header);
        match write(&read) {
            Some(Write::Whole(journal)) => _ = command.arg(journal),
            Some(Write::Append(record, unread)) => {
                _ = command
                    .arg(&record)
                    .arg(crc32fast::hash(&record))
                    .arg(unread)
            }
            None => {}
        }
        (read.header.clone(), command)
    }

    /// A new journal, with the copy's overrides and then the record `change`, unless that is empty.
    fn rewritten(&self, change: Vec<u8>) -> Write {
        let kept =
            (self.copy.keys().into_iter()).map(|id| record(id, self.copy.get(&id).as_deref()));
        let records = Vec::from_iter(kept.chain([change]));
        let empty = new_header(&RandomState::new().hash_one(()).to_le_bytes());
        let header = extended(&empty, records.iter().map(Vec::as_slice));
        Write::Whole([header, records.concat()].concat())
    }

    /// Applies a reply to the copy. False if the journal must be fetched again.
    fn take_in(&self, known: &[u8], (_, header, records): JournalReply) -> bool {
        let mut read = self.read();
        if read.header != known {
            // The reply to another question has come in between.
            return false;
        }
        read.is_missing = header.is_empty();
        let is_whole = header.get(..8) != known.get(..8);
        let start = if is_whole {
            new_header(&header[..header.len().min(8)])
        } else {
            known.to_vec()
        };
        // A replica that has taken over may lack records, or have others in their place.
        let Some(records) = parse(&records).filter(|records| {
            start.len() == HEADER_BYTES
                && extended(&start, records.iter().map(|record| record.bytes)) == header
        }) else {
            read.header.clear();
            return read.is_missing;
        };
        // Each key goes straight to its last override, so that no request meets an earlier one.
        let stale = if is_whole {
            self.copy.keys()
        } else {
            Vec::new()
        };
        (read.header, read.records) = (
            header,
            records.len() + if is_whole { 0 } else { read.records },
        );
        let latest = std::collections::HashMap::<_, _>::from_iter(
            stale
                .into_iter()
                .map(|id| (id, ""))
                .chain(records.iter().map(|record| (record.id, record.text))),
        );
        for (id, text) in latest {
            self.copy.set(&id, (!text.is_empty()).then(|| text.into()));
        }
        true
    }

    fn read(&self) -> MutexGuard<'_, Read> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link {
    /// Waits until the journal has been read once, or for as long as a call may take.
    pub(in crate::redis) async fn journal_is_read(&self) {
        if !*self.journal.has_been_asked.borrow() {
            self.running();
            let mut asked = self.journal.has_been_asked.subscribe();
            let _ = tokio::time::timeout(self.dialer.timeout, asked.wait_for(|&asked| asked)).await;
            self.journal.has_been_asked.send_replace(true);
        }
    }

    /// Sets an override for all processes, or clears it. False if there are too many.
    pub(in crate::redis) async fn set_override(
        &self,
        id: u128,
        text: Option<&str>,
    ) -> Result<bool, Error> {
        let journal = &*self.journal;
        let _turn = journal.changing.lock().await;
        let mut is_written = false;
        for attempt in 0..MAX_TRIES {
            let mut is_full = false;
            let (known, command) = journal.command(|read| {
                let (count, change) = (journal.copy.len(), record(id, text));
                is_full =
                    text.is_some() && journal.copy.get(&id).is_none() && count >= MAX_OVERRIDES;
                let is_mostly_stale = read.records > 2 * count + 1_000;
                (!is_full && !is_written).then(|| {
                    match read.header.is_empty() || (is_mostly_stale && attempt == 0) {
                        true => journal.rewritten(change),
                        false => Write::Append(
                            change,
                            MAX_OVERRIDES.saturating_sub(count + 1) * RECORD_BYTES,
                        ),
                    }
                })
            });
            let reply: JournalReply =
                (self.command(SHARD, command).await).map_err(|_| Error::Unavailable)?;
            is_written |= reply.0;
            if is_full && !is_written && reply.1 == known {
                return Ok(false);
            }
            // This process's next request must find the change in the copy.
            if journal.take_in(&known, reply) && is_written {
                return Ok(true);
            }
        }
        Err(Error::Unavailable)
    }
}

/// The digest, the text's length in two bytes, and the text. An empty one clears the override.
fn record(id: u128, text: Option<&str>) -> Vec<u8> {
    let text = text.unwrap_or_default().as_bytes();
    [
        &id.to_le_bytes()[..],
        &(text.len() as u16).to_le_bytes(),
        text,
    ]
    .concat()
}

struct JournalRecord<'a> {
    id: u128,
    text: &'a str,
    bytes: &'a [u8],
}

fn parse(mut rest: &[u8]) -> Option<Vec<JournalRecord<'_>>> {
    let mut records = Vec::new();
    while !rest.is_empty() {
        let [id @ .., low, high] = *rest.first_chunk::<RECORD_BYTES>()?;
        let bytes =
            rest.split_off(..RECORD_BYTES + usize::from(u16::from_le_bytes([low, high])))?;
        let (id, text) = (
            u128::from_le_bytes(id),
            str::from_utf8(&bytes[RECORD_BYTES..]).ok()?,
        );
        records.push(JournalRecord { id, text, bytes });
    }
    Some(records)
}

/// The header of a journal with no records.
fn new_header(generation: &[u8]) -> Vec<u8> {
    [generation, &(HEADER_BYTES as u32).to_le_bytes(), &[0; 4]].concat()
}

/// A whole header, after more records.
fn extended<'a>(header: &[u8], records: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (fields, _) = header.as_chunks();
    let [mut length, mut sum] = [fields[2], fields[3]].map(u32::from_le_bytes);
    for record in records {
        length = length.wrapping_add(record.len() as u32);
        sum = sum.wrapping_add(crc32fast::hash(record));
    }
    [&header[..8], &length.to_le_bytes(), &sum.to_le_bytes()].concat()
}
