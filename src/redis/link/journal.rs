//! The overrides that operators have set, as a journal on the server of which each process keeps a copy.
//!
//! A request reads only the copy, so overrides cost no round trip and hold through an outage. A change
//! is appended only if the journal is still as its writer last read it, which keeps the cap exact.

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

/// Whether the journal was as the client had read it, its header, and the records that the client lacks.
type Reply = (bool, Vec<u8>, Vec<u8>);

pub(in crate::redis) struct Journal {
    key: Vec<u8>,
    /// The text of each override, by the digest of its resource and user.
    copy: Map<u128, Arc<str>>,
    read: Mutex<Read>,
    /// True once the server has answered, or has failed to.
    has_been_asked: watch::Sender<bool>,
    /// Makes this process's changes take turns.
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

/// A question to the server, and what it is to write.
struct Exchange {
    known: Vec<u8>,
    write: Option<(Vec<u8>, Vec<u8>)>,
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
            let exchange = self.exchange(|read| {
                (read.is_missing && self.copy.len() != 0).then(|| self.rewritten(None))
            });
            if let Some(reply) = run_patiently(calls, SHARD, self.command(&exchange)).await {
                self.take_in(exchange, reply);
            }
            self.has_been_asked.send_replace(true);
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn exchange(&self, write: impl FnOnce(&Read) -> Option<(Vec<u8>, Vec<u8>)>) -> Exchange {
        let read = self.read();
        Exchange {
            known: read.header.clone(),
            write: write(&read),
        }
    }

    fn command(&self, exchange: &Exchange) -> Cmd {
        script::journal(&self.key)
            .arg(&exchange.known)
            .arg(&exchange.write)
            .take()
    }

    /// The header and the records of a new journal, with the copy's overrides and one change.
    fn rewritten(&self, change: Option<Vec<u8>>) -> (Vec<u8>, Vec<u8>) {
        let kept =
            (self.copy.keys().into_iter()).flat_map(|id| record(id, self.copy.get(&id).as_deref()));
        let records = Vec::from_iter(kept.chain(change.unwrap_or_default()));
        (
            extended(
                &new_header(&RandomState::new().hash_one(()).to_le_bytes()),
                &records,
            ),
            records,
        )
    }

    /// Brings the copy up to a reply, and says whether the exchange's write was made.
    fn take_in(
        &self,
        Exchange { known, write }: Exchange,
        (was_known, header, records): Reply,
    ) -> bool {
        let mut read = self.read();
        let is_written = was_known && write.is_some();
        let (header, records) = write.filter(|_| was_known).unwrap_or((header, records));
        if read.header != known {
            // Another exchange has got in between. The next one starts from there.
            return is_written;
        }
        read.is_missing = header.is_empty();
        let is_whole = header.get(..8) != known.get(..8);
        let start = if is_whole {
            new_header(&header[..header.len().min(8)])
        } else {
            known
        };
        // A replica that has taken over may lack records, or have others in their place.
        let Some(records) = parse(&records)
            .filter(|_| start.len() == HEADER_BYTES && extended(&start, &records) == header)
        else {
            read.header.clear();
            return is_written;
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
            stale.into_iter().map(|id| (id, "")).chain(records),
        );
        for (id, text) in latest {
            self.copy.set(&id, (!text.is_empty()).then(|| text.into()));
        }
        is_written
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
        for _ in 0..MAX_TRIES {
            let mut is_full = false;
            let exchange = journal.exchange(|read| {
                is_full = text.is_some()
                    && journal.copy.get(&id).is_none()
                    && journal.copy.len() >= MAX_OVERRIDES;
                let change = record(id, text);
                let is_mostly_stale = read.records > 2 * journal.copy.len() + 1_000;
                (!is_full).then(|| match read.header.is_empty() || is_mostly_stale {
                    true => journal.rewritten(Some(change)),
                    false => (extended(&read.header, &change), change),
                })
            });
            let reply: Reply = (self.command(SHARD, journal.command(&exchange)).await)
                .map_err(|_| Error::Unavailable)?;
            if is_full && reply.0 {
                return Ok(false);
            }
            if journal.take_in(exchange, reply) {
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

fn parse(mut bytes: &[u8]) -> Option<Vec<(u128, &str)>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (id, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let text;
        (text, bytes) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        records.push((u128::from_le_bytes(*id), str::from_utf8(text).ok()?));
    }
    Some(records)
}

/// The header of a journal with no records.
fn new_header(generation: &[u8]) -> Vec<u8> {
    [generation, &(HEADER_BYTES as u32).to_le_bytes(), &[0; 4]].concat()
}

/// A whole header, after more records.
fn extended(header: &[u8], records: &[u8]) -> Vec<u8> {
    let (fields, _) = header.as_chunks();
    let mut checksum = crc32fast::Hasher::new_with_initial(u32::from_le_bytes(fields[3]));
    checksum.update(records);
    let length = u32::from_le_bytes(fields[2]).wrapping_add(records.len() as u32);
    [
        &header[..8],
        &length.to_le_bytes(),
        &checksum.finalize().to_le_bytes(),
    ]
    .concat()
}
