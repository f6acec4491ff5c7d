//! Takes one file after another through all the steps of reading.

use std::io::{Cursor, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::bytes::blocks::{Block, Blocks, Framing};
use super::bytes::lines::{
    MAX_RECORD_BYTES, count_lines, is_first_line_too_long, lines, read_head, with_line_feeds,
};
use super::bytes::source;
use super::fields::Chooser;
use super::format::{Directives, Format};
use super::options::Options;
use super::problem::{InputError, MAX_REQUESTS, Problem, Skip};
use super::sink::{Chosen, Destination, LISTED_SKIPS, Sink};
use super::summary::Source;
use super::text::time::TimeStyle;
use super::wrapper::Wrapper;
use crate::printable::excerpt;
use crate::progress::Progress;

/// Enough to be worth handing to a thread, and few enough to stay in its cache.
const LINES_PER_BLOCK: usize = 4_096;
const BLOCK_BYTES: RangeInclusive<usize> = 64 << 10..=384 << 10;

const BLOCKS_PER_THREAD: usize = 2;

/// The most wrappers around one another, as with syslog lines that have timestamps in Compose's
/// output.
const MAX_WRAPPERS: usize = 3;

/// Reads the files in order, or standard input if there are none.
pub fn read(
    paths: &[PathBuf],
    options: &Options,
    destination: &mut impl Destination,
    progress: &Progress,
) -> Result<Vec<Source>, InputError> {
    let mut paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    if paths.is_empty() {
        paths.push(Path::new(source::STANDARD_INPUT));
    }
    progress.begin_reading(paths.iter().copied().map(source::size).sum());

    let mut reader = Reader::new(options, destination, progress, BLOCK_BYTES);
    let read_one = |path| {
        let name = source::name(path);
        let text = source::open(path, progress).map_err(Problem::from);
        match text.and_then(|text| reader.read(text)) {
            Ok(source) => Ok(Source { name, ..source }),
            Err(problem) => Err(InputError { name, problem }),
        }
    };
    paths.into_iter().map(read_one).collect()
}

pub(super) struct Reader<'a, D: Destination> {
    options: &'a Options,
    destination: &'a mut D,
    progress: &'a Progress,
    block_bytes: RangeInclusive<usize>,
    /// One for each block of a round.
    batches: Vec<D::Batch>,
    requests: u64,
}

/// One file while it is being read.
struct OpenFile<P> {
    format: Format,
    chosen: Chosen<P>,
    style: TimeStyle,
    directives: Directives,
    source: Source,
}

impl<'a, D: Destination> Reader<'a, D> {
    pub(super) fn new(
        options: &'a Options,
        destination: &'a mut D,
        progress: &'a Progress,
        block_bytes: RangeInclusive<usize>,
    ) -> Self {
        let round = 0..rayon::current_num_threads() * BLOCKS_PER_THREAD;
        let batches = round.map(|_| destination.new_batch()).collect();
        Self {
            options,
            destination,
            progress,
            block_bytes,
            batches,
            requests: 0,
        }
    }

    pub(super) fn read(&mut self, text: impl Read + Send) -> Result<Source, Problem> {
        let (mut head, rest) = with_line_feeds(text)?;
        if head.len() <= MAX_RECORD_BYTES && head.trim_ascii().is_empty() {
            return Ok(Source::default());
        }
        let (format, wrappers) =
            detect(&head, self.options, MAX_WRAPPERS).ok_or_else(|| unknown(&head))?;
        let mut rest: Box<dyn Read + Send> = Box::new(rest);
        for wrapper in &wrappers {
            rest = Box::new(wrapper.open(Cursor::new(head).chain(rest)));
            head = read_head(&mut rest)?;
        }

        let mut chooser = Chooser::new(&format, self.options);
        let (mut chosen, style) = (self.destination.plan(&mut chooser)?, chooser.style);
        for wrapper in wrappers.iter().rev() {
            chosen.layout.format += &format!(" in {}", wrapper.name());
        }
        let (title, records) = head.split_at(format.start);
        let line_bytes = head.len() / (1 + count_lines(&head) as usize);
        let block_bytes = (line_bytes * LINES_PER_BLOCK)
            .clamp(*self.block_bytes.start(), *self.block_bytes.end());
        let blocks = Blocks::new(
            format.open(records.chain(rest)),
            format.framing(),
            1 + count_lines(title),
            block_bytes,
        );

        let (directives, source) = Default::default();
        let mut file = OpenFile {
            format,
            chosen,
            style,
            directives,
            source,
        };
        self.read_blocks(blocks, &mut file)?;
        let OpenFile { chosen, source, .. } = file;
        if source.requests == 0 {
            return Err(Problem::NoRequests(source.first_skipped.into_iter().next()));
        }
        Ok(Source {
            layout: Some(chosen.layout),
            title_lines: lines(title).skip(1).count() as u64,
            ..source
        })
    }

    /// Works in rounds: while some blocks are read into requests, the next ones are fetched.
    fn read_blocks(
        &mut self,
        mut blocks: Blocks<impl Read + Send>,
        file: &mut OpenFile<D::Plan>,
    ) -> Result<(), Problem> {
        let round = vec![Block::default(); self.batches.len()];
        let (mut current, mut next) = (round.clone(), round);
        let mut filled = blocks.fill(&mut current)?;
        while filled != 0 {
            let (fetched, taken) = rayon::join(
                || blocks.fill(&mut next),
                || self.take(&current[..filled], file),
            );
            filled = taken.and(fetched)?;
            std::mem::swap(&mut current, &mut next);
            self.progress.show_if_slow();
        }
        Ok(())
    }

    fn take(&mut self, blocks: &[Block], file: &mut OpenFile<D::Plan>) -> Result<(), Problem> {
        let OpenFile {
            format,
            chosen,
            style,
            directives,
            source,
        } = file;
        let at_starts = Vec::from_iter(blocks.iter().map(|block| {
            let at_start = directives.clone();
            format.follow(block.text(), directives);
            at_start
        }));
        let destination = &*self.destination;
        let read_one = |((batch, block), directives): ((_, &Block), _)| {
            let (last_date, counts) = Default::default();
            let mut sink = Sink {
                destination,
                chosen,
                style,
                batch,
                last_date,
                counts,
            };
            (format.read(block.text(), directives, &chosen.wanted, &mut sink)).map(|()| sink.counts)
        };
        let all_counts: Vec<_> = (self.batches.par_iter_mut().zip(blocks).zip(&at_starts))
            .map(read_one)
            .collect();

        for (counts, block) in all_counts.into_iter().zip(blocks) {
            let locate = |offset| block.locate(offset, format.framing());
            let counts = counts
                .map_err(locate)
                .map_err(|(line, text)| Problem::BrokenJson { line, text })?;
            for &(offset, reason) in counts
                .first_skips
                .iter()
                .take(LISTED_SKIPS - source.first_skipped.len())
            {
                let (line, text) = locate(offset);
                source.first_skipped.push(Skip { line, reason, text });
            }
            source.skipped_lines += counts.skipped;
            source.requests += counts.requests;
            self.requests += counts.requests;
        }
        if self.requests > MAX_REQUESTS {
            return Err(Problem::TooManyRequests);
        }
        self.destination
            .append(&mut Vec::from_iter(&mut self.batches[..blocks.len()]));
        Ok(())
    }
}

/// A text's format, and the wrappers around it from the outside in. What looks like a wrapper is
/// one only if there is a format inside.
fn detect(head: &[u8], options: &Options, most_wrappers: usize) -> Option<(Format, Vec<Wrapper>)> {
    let is_likely = |wrapper: &Wrapper| {
        most_wrappers != 0
            && !(matches!(wrapper, Wrapper::Syslog | Wrapper::Timestamps)
                && Format::has_own_timestamps(head))
    };
    let wrapped = Wrapper::of(head).filter(is_likely).and_then(|wrapper| {
        let inner = read_head(&mut wrapper.open(head)).ok()?;
        let (format, mut wrappers) = detect(&inner, options, most_wrappers - 1)?;
        wrappers.insert(0, wrapper);
        // The first column of a table with `|` between its cells looks like Compose's prefix.
        (format.framing() != Framing::Rows { delimiter: b'|' } || wrapper != Wrapper::Compose)
            .then_some((format, wrappers))
    });
    wrapped.or_else(|| Some((Format::detect(head, options)?, Vec::new())))
}

/// Why no format fits a text.
fn unknown(head: &[u8]) -> Problem {
    if is_first_line_too_long(head) {
        return Problem::TooLong(1);
    }
    let (_, first_line) = lines(head).next().unwrap_or_default();
    Problem::UnknownFormat(excerpt(first_line))
}
