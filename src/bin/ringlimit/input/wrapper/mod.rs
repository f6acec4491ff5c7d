//! Takes off what syslog, Compose, Kubernetes or Docker has put around each line of a log.
//!
//! Lines keep their numbers, unless syslog has folded some into one. A line that was cut has the
//! number of its last part. A line that is not wrapped stays as it is.

mod docker;
mod prefixes;

use std::io::{self, BufRead, BufReader, Read};

use memchr::memchr_iter;

use self::prefixes::LinePart;
use super::bytes::lines::{MAX_RECORD_BYTES, after_last_line, lines};

/// How many lines are looked at to tell the wrapper.
const SAMPLE_LINES: usize = 200;

/// A text of this length is unwrapped on one thread.
const PIECE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wrapper {
    Docker,
    Kubernetes,
    Syslog,
    Compose,
    Pod,
    Timestamps,
}

impl Wrapper {
    /// `Timestamps` comes last, because some of the other wrappers also start with a timestamp.
    const ALL: [Self; 6] = [
        Self::Docker,
        Self::Kubernetes,
        Self::Syslog,
        Self::Compose,
        Self::Pod,
        Self::Timestamps,
    ];

    /// The wrapper that most of the first lines have.
    pub fn of(head: &[u8]) -> Option<Self> {
        let sample = Vec::from_iter(lines(head).take(SAMPLE_LINES));
        Self::ALL.into_iter().find(|wrapper| {
            let wrapped = sample.iter().filter(|(_, line)| match wrapper {
                // Test only the prefix, because unwrapping would expand a "message repeated" line.
                Self::Syslog => prefixes::syslog(line).is_some(),
                _ => wrapper.unwrap(line, &mut Vec::new()).is_some(),
            });
            2 * wrapped.count() >= sample.len().max(1)
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "Docker's JSON",
            Self::Kubernetes => "a Kubernetes container log",
            Self::Syslog => "syslog",
            Self::Compose => "Compose's output",
            Self::Pod => "kubectl's output",
            Self::Timestamps => "timestamped lines",
        }
    }

    pub fn open<R: Read>(self, text: R) -> Unwrapped<R> {
        Unwrapped {
            wrapper: self,
            text: BufReader::with_capacity(8 * PIECE_BYTES, text),
            output: Contents::default(),
            long_line: Vec::new(),
            sent: 0,
        }
    }

    /// Adds a line's contents to `output`, unless it is not wrapped in this way.
    #[inline]
    fn unwrap(self, line: &[u8], output: &mut Vec<u8>) -> Option<LinePart> {
        let whole = LinePart::default();
        let (contents, part) = match self {
            Self::Docker => return docker::unwrap(line, output),
            Self::Kubernetes => prefixes::container_runtime(line)?,
            Self::Syslog => {
                let message = prefixes::syslog(line)?;
                let (count, text) = prefixes::repeats(message).unwrap_or((1, message));
                (1..count).for_each(|_| output.extend(text.iter().chain(b"\n")));
                (text, whole)
            }
            Self::Compose => (prefixes::compose(line)?, whole),
            Self::Pod => (prefixes::pod(line)?, whole),
            Self::Timestamps => (prefixes::timestamp(line)?, whole),
        };
        output.extend_from_slice(contents);
        Some(part)
    }
}

/// The text inside a wrapper.
pub struct Unwrapped<R> {
    wrapper: Wrapper,
    text: BufReader<R>,
    output: Contents,
    /// A line that does not lie whole in the reader's buffer.
    long_line: Vec<u8>,
    /// How much of the output has been read.
    sent: usize,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    /// For stdout and for stderr, the parts so far of a line that was cut.
    cut: [Vec<u8>; 2],
}

impl Contents {
    /// Adds whole lines, and says how many bytes it has taken. Docker's JSON takes longer to parse
    /// than the log inside it, so that work is shared among the threads.
    fn add_lines(&mut self, wrapper: Wrapper, text: &[u8]) -> usize {
        let (first, second) = text.split_at(after_last_line(&text[..text.len() / 2]));
        let mut start = 0;
        if wrapper == Wrapper::Docker && text.len() > PIECE_BYTES && !first.is_empty() {
            let mut later = Self::default();
            later.bytes.reserve(second.len());
            rayon::join(
                || self.add_lines(wrapper, first),
                || later.add_lines(wrapper, second),
            );
            // If a line that was cut spans the halves, the second is done again, after the first.
            if self.cut.iter().all(Vec::is_empty) {
                self.bytes.extend_from_slice(&later.bytes);
                self.cut = later.cut;
                return text.len();
            }
            start = first.len();
        }
        let begin = start;
        for end in memchr_iter(b'\n', &text[begin..]) {
            self.add(wrapper, &text[start..begin + end]);
            start = begin + end + 1;
            if wrapper == Wrapper::Syslog && self.bytes.len() > MAX_RECORD_BYTES {
                break;
            }
        }
        start
    }

    #[inline]
    fn add(&mut self, wrapper: Wrapper, line: &[u8]) {
        let (line, start) = (line.strip_suffix(b"\r").unwrap_or(line), self.bytes.len());
        match wrapper.unwrap(line, &mut self.bytes) {
            Some(LinePart { is_stderr, is_cut }) => {
                let earlier = &mut self.cut[usize::from(is_stderr)];
                // Past the limit, a line is passed on to be refused.
                if is_cut && earlier.len() <= MAX_RECORD_BYTES {
                    earlier.extend(self.bytes.drain(start..));
                } else if !earlier.is_empty() {
                    self.bytes.splice(start..start, earlier.drain(..));
                }
            }
            // Part of a broken JSON line must not pass for a request.
            None if wrapper == Wrapper::Docker && line.starts_with(b"{") => {
                self.bytes.extend_from_slice("{…".as_bytes());
            }
            None => self.bytes.extend_from_slice(line),
        }
        self.bytes.push(b'\n');
    }

    /// Adds a line whose last part never came. False if there is none.
    fn add_unfinished(&mut self) -> bool {
        let unfinished = self.cut.iter_mut().find(|parts| !parts.is_empty());
        unfinished.is_some_and(|parts| {
            self.bytes.extend(parts.drain(..).chain([b'\n']));
            true
        })
    }
}

impl<R: Read> Unwrapped<R> {
    /// False at the end of the text.
    fn unwrap_more(&mut self) -> io::Result<bool> {
        let buffer = self.text.fill_buf()?;
        if let end @ 1.. = after_last_line(buffer) {
            let taken = self.output.add_lines(self.wrapper, &buffer[..end]);
            self.text.consume(taken);
            return Ok(true);
        }
        self.long_line.clear();
        let most = 2 * MAX_RECORD_BYTES as u64;
        match (&mut self.text)
            .take(most)
            .read_until(b'\n', &mut self.long_line)?
        {
            0 => return Ok(self.output.add_unfinished()),
            // It is passed on as it is, and refused there for its length.
            length if length as u64 == most => self.output.bytes.append(&mut self.long_line),
            _ => (self.output).add(
                self.wrapper,
                self.long_line
                    .strip_suffix(b"\n")
                    .unwrap_or(&self.long_line),
            ),
        }
        Ok(true)
    }
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.sent == self.output.bytes.len() {
            self.output.bytes.clear();
            self.sent = 0;
            if !self.unwrap_more()? {
                return Ok(0);
            }
        }
        let count = (&self.output.bytes[self.sent..]).read(buffer)?;
        self.sent += count;
        Ok(count)
    }
}
