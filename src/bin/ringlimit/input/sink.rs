//! Where a format's records go: each gets its time here, and becomes a request or a skipped line.

use super::fields::{Chooser, Interpretation};
use super::format::sample::Records;
use super::problem::{Problem, Reason};
use super::text::time::{LastDate, TimeStyle};

/// How many skipped lines of a file are named.
pub const LISTED_SKIPS: usize = 5;

/// What a replay keeps of the requests.
pub trait Destination: Send + Sync {
    /// How to read one file's records.
    type Plan: Send + Sync;
    /// The requests that one thread has read from one block.
    type Batch: Send + Sync;

    /// Chooses among a file's fields.
    fn plan(&self, chooser: &mut Chooser<'_>) -> Result<Chosen<Self::Plan>, Problem>;

    fn new_batch(&self) -> Self::Batch;

    fn push<'a>(
        &self,
        plan: &Self::Plan,
        batch: &mut Self::Batch,
        millis: u64,
        field: &impl Fn(usize) -> &'a [u8],
    ) -> Result<(), Reason>;

    /// Takes the requests out of batches that are in input order.
    fn append(&mut self, batches: &mut [&mut Self::Batch]);
}

pub struct Chosen<P> {
    pub plan: P,
    pub time: usize,
    /// All the fields that are read, the time among them.
    pub wanted: Vec<usize>,
    pub layout: Interpretation,
}

/// What became of one block's records.
#[derive(Default)]
pub struct BlockCounts {
    pub requests: u64,
    pub skipped: u64,
    /// Offsets into the block.
    pub first_skips: Vec<(usize, Reason)>,
}

pub struct Sink<'s, D: Destination> {
    pub destination: &'s D,
    pub chosen: &'s Chosen<D::Plan>,
    pub style: &'s TimeStyle,
    pub batch: &'s mut D::Batch,
    pub last_date: LastDate,
    pub counts: BlockCounts,
}

impl<D: Destination> Records for Sink<'_, D> {
    #[inline(always)]
    fn take<'a>(&mut self, offset: usize, field: impl Fn(usize) -> &'a [u8]) {
        let millis = self
            .style
            .read_after(field(self.chosen.time), &mut self.last_date);
        let pushed = match millis {
            Some(millis) => self
                .destination
                .push(&self.chosen.plan, self.batch, millis, &field),
            None => Err(Reason::NoTime),
        };
        match pushed {
            Ok(()) => self.counts.requests += 1,
            Err(reason) => self.skip(offset, reason),
        }
    }

    #[cold]
    fn skip(&mut self, offset: usize, reason: Reason) {
        self.counts.skipped += 1;
        if self.counts.first_skips.len() < LISTED_SKIPS {
            self.counts.first_skips.push((offset, reason));
        }
    }
}
