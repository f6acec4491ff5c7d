//! Reading requests from the files that people have.
//!
//! `source` turns a file into text and `format` tells from its first lines how to read it. Then
//! `blocks` cuts it between records, and all cores read blocks into `sink`s.

mod access_log;
mod address;
mod blocks;
mod fields;
mod format;
mod json;
mod names;
mod number;
mod options;
mod problem;
mod sink;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod time;

use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use self::blocks::{Block, Blocks, MAX_RECORD_BYTES};
use self::format::{Format, Layout};
pub use self::options::Options;
pub use self::problem::InputError;
use self::problem::Problem;
use self::sink::{Sink, Skip};
use crate::printable::{counted, grouped};
use crate::progress::Progress;
use crate::traffic::{MAX_REQUESTS, Traffic};

/// Enough to be worth handing to a thread, and few enough to stay in its cache.
const LINES_PER_BLOCK: usize = 4_096;
const BLOCK_BYTES: RangeInclusive<usize> = 64 << 10..=384 << 10;

const BLOCKS_PER_THREAD: usize = 2;

/// How many skipped lines of a file are named.
const LISTED_SKIPS: usize = 5;

/// What was read from one file.
#[derive(Default, Serialize)]
pub struct Source {
    name: String,
    /// An empty file has none.
    #[serde(flatten)]
    pub layout: Option<Layout>,
    requests: u64,
    pub skipped_lines: u64,
    first_skipped: Vec<Skip>,
    /// Lines above a header or an array's opening bracket.
    #[serde(skip)]
    title_lines: u64,
}

/// Reads the files in order, or standard input if there are none.
pub fn read(
    paths: &[PathBuf],
    options: &Options,
    progress: &Progress,
) -> Result<(Traffic, Vec<Source>), InputError> {
    let mut paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    if paths.is_empty() {
        paths.push(Path::new(source::STANDARD_INPUT));
    }
    progress.begin_reading(paths.iter().copied().map(source::size).sum());

    let mut reader = Reader::new(options, progress, BLOCK_BYTES);
    let read_one = |path| {
        let name = source::name(path);
        let text = source::open(path, progress).map_err(Problem::from);
        match text.and_then(|text| reader.read(text)) {
            Ok(source) => Ok(Source { name, ..source }),
            Err(problem) => Err(InputError { name, problem }),
        }
    };
    let sources = paths.into_iter().map(read_one).collect::<Result<_, _>>()?;
    Ok((reader.traffic, sources))
}

struct Reader<'a> {
    options: &'a Options,
    progress: &'a Progress,
    block_bytes: RangeInclusive<usize>,
    traffic: Traffic,
    /// One for each block of a round.
    sinks: Vec<Sink>,
}

impl<'a> Reader<'a> {
    fn new(
        options: &'a Options,
        progress: &'a Progress,
        block_bytes: RangeInclusive<usize>,
    ) -> Self {
        let traffic = Traffic::new();
        let sinks = (0..rayon::current_num_threads() * BLOCKS_PER_THREAD)
            .map(|_| Sink::new(traffic.new_batch()))
            .collect();
        Self {
            options,
            progress,
            block_bytes,
            traffic,
            sinks,
        }
    }

    fn read(&mut self, text: impl Read + Send) -> Result<Source, Problem> {
        let (head, rest) = blocks::split_head(text)?;
        if head.len() <= MAX_RECORD_BYTES && head.trim_ascii().is_empty() {
            return Ok(Source::default());
        }
        let (format, start) = Format::detect(&head, self.options)?;
        let first_line = 1 + blocks::count_lines(&head[..start]);
        let records = head[start..].chain(rest);
        let line_bytes = head.len() / (1 + blocks::count_lines(&head) as usize);
        let block_bytes = (line_bytes * LINES_PER_BLOCK)
            .clamp(*self.block_bytes.start(), *self.block_bytes.end());
        let blocks = Blocks::new(records, format.framing(), first_line, block_bytes);

        // From a pool thread, handing out work costs no trip through the scheduler.
        let source = rayon::scope(|_| self.read_blocks(blocks, &format))?;
        if source.requests == 0 {
            return Err(Problem::NoRequests(source.first_skipped.into_iter().next()));
        }
        Ok(Source {
            layout: Some(format.layout),
            title_lines: blocks::lines(&head[..start]).skip(1).count() as u64,
            ..source
        })
    }

    /// Works in rounds: while some blocks are read into requests, the next ones are fetched.
    fn read_blocks(
        &mut self,
        mut blocks: Blocks<impl Read + Send>,
        format: &Format,
    ) -> Result<Source, Problem> {
        let mut source = Source::default();
        let round = vec![Block::default(); self.sinks.len()];
        let (mut current, mut next) = (round.clone(), round);
        let mut filled = blocks.fill(&mut current)?;
        while filled != 0 {
            let (fetched, taken) = rayon::join(
                || blocks.fill(&mut next),
                || self.take(&current[..filled], format, &mut source),
            );
            filled = taken.and(fetched)?;
            std::mem::swap(&mut current, &mut next);
            self.progress.show_if_slow();
        }
        Ok(source)
    }

    fn take(
        &mut self,
        blocks: &[Block],
        format: &Format,
        source: &mut Source,
    ) -> Result<(), Problem> {
        let sinks = &mut self.sinks[..blocks.len()];
        (sinks.par_iter_mut().zip(blocks)).for_each(|(sink, block)| {
            sink.clear();
            format.read(block.text(), sink);
        });

        for (sink, block) in sinks.iter().zip(blocks) {
            if let Some(offset) = sink.broken_at() {
                let (line, text) = block.locate(offset, format.framing());
                return Err(Problem::BrokenJson { line, text });
            }
            source.skipped_lines += sink.skipped();
            let room = LISTED_SKIPS - source.first_skipped.len();
            source
                .first_skipped
                .extend(sink.first_skips(block, format.framing()).take(room));
        }
        let batches: Vec<_> = sinks.iter().map(Sink::batch).collect();
        let requests: u64 = batches.iter().map(|batch| batch.requests()).sum();
        if self.traffic.requests() + requests > MAX_REQUESTS {
            return Err(Problem::TooManyRequests);
        }
        source.requests += requests;
        self.traffic.append(&batches);
        Ok(())
    }
}

impl Source {
    /// What the user should know about how the file was read.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let skips = self.first_skipped.first().map(|first| {
            let mut lines: Vec<_> = self
                .first_skipped
                .iter()
                .map(|skip| skip.line.to_string())
                .collect();
            if self.skipped_lines > lines.len() as u64 {
                lines.push(format!(
                    "and {} more",
                    grouped(self.skipped_lines - lines.len() as u64)
                ));
            }
            let count = counted(self.skipped_lines, "line");
            format!("skipped {count} ({}); {first}", lines.join(", "))
        });
        let unused_cost = (self.layout.iter().flat_map(|layout| &layout.unused_cost)).map(|name| {
            format!("each request costs 1; to use the file's costs, pass --cost '{name}'")
        });
        let emptiness = self
            .layout
            .is_none()
            .then(|| "there is nothing in it".to_owned());
        let title = (self.title_lines != 0).then(|| {
            format!(
                "passed over a title of {}",
                counted(self.title_lines, "line")
            )
        });
        let notes = title
            .into_iter()
            .chain(skips)
            .chain(unused_cost)
            .chain(emptiness);
        notes.map(|note| format!("{}: {note}", self.name))
    }
}
