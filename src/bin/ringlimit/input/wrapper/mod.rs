//! Takes off what syslog, Compose, Kubernetes or Docker has put around each line of a log.
//!
//! Lines keep their numbers, unless syslog has folded some into one. A line that is not wrapped
//! stays as it is.

mod docker;
mod prefixes;

use std::io::{self, BufRead, BufReader, Read};

use memchr::{memchr, memchr_iter};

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
    /// Those that also start with a timestamp come before the bare one.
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
                // Unwrapping would unfold its repeats.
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
            output: Output::default(),
            long_line: Vec::new(),
            sent: 0,
        }
    }

    /// Adds a line's contents to `output`, unless it is not wrapped in this way. Says whether they go
    /// on in the next line, as container runtimes split long ones.
    #[inline]
    fn unwrap(self, line: &[u8], output: &mut Vec<u8>) -> Option<bool> {
        let (contents, is_partial) = match self {
            Self::Docker => return docker::unwrap(line, output),
            Self::Kubernetes => prefixes::container_runtime(line)?,
            Self::Syslog => {
                let message = prefixes::syslog(line)?;
                let (count, text) = prefixes::repeats(message).unwrap_or((1, message));
                (1..count).for_each(|_| output.extend(text.iter().chain(b"\n")));
                (text, false)
            }
            Self::Compose => (prefixes::compose(line)?, false),
            Self::Pod => (prefixes::pod(line)?, false),
            Self::Timestamps => (prefixes::timestamp(line)?, false),
        };
        output.extend_from_slice(contents);
        Some(is_partial)
    }
}

/// The text inside a wrapper.
pub struct Unwrapped<R> {
    wrapper: Wrapper,
    text: BufReader<R>,
    output: Output,
    /// One that does not lie whole in the reader's buffer.
    long_line: Vec<u8>,
    /// How much of the output has been read.
    sent: usize,
}

#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    /// Line ends that are due once a line that was split is whole again.
    owed_lines: usize,
}

impl Output {
    /// Adds whole lines, and says how many bytes it has taken. Docker's JSON takes longer to parse than the log inside it, so that work
    /// is shared among the threads.
    fn add_lines(&mut self, wrapper: Wrapper, text: &[u8]) -> usize {
        let (first, second) = text.split_at(after_last_line(&text[..text.len() / 2]));
        if wrapper == Wrapper::Docker && text.len() > PIECE_BYTES && !first.is_empty() {
            let mut later = Self::default();
            later.bytes.reserve(second.len());
            rayon::join(
                || self.add_lines(wrapper, first),
                || later.add_lines(wrapper, second),
            );
            self.append(&later);
            return text.len();
        }
        let mut start = 0;
        for end in memchr_iter(b'\n', text) {
            self.add(wrapper, &text[start..end]);
            start = end + 1;
            if wrapper == Wrapper::Syslog && self.bytes.len() > MAX_RECORD_BYTES {
                break;
            }
        }
        start
    }

    fn append(&mut self, later: &Self) {
        let (first_line, rest) = later
            .bytes
            .split_at(memchr(b'\n', &later.bytes).unwrap_or(later.bytes.len()));
        self.bytes.extend_from_slice(first_line);
        if !rest.is_empty() {
            self.end_lines();
        }
        self.bytes.extend_from_slice(rest);
        self.owed_lines += later.owed_lines;
    }

    #[inline]
    fn end_lines(&mut self) {
        let count = std::mem::take(&mut self.owed_lines);
        self.bytes.extend(std::iter::repeat_n(b'\n', count));
    }

    #[inline]
    fn add(&mut self, wrapper: Wrapper, line: &[u8]) {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let is_partial = wrapper.unwrap(line, &mut self.bytes);
        if is_partial.is_none() {
            // Part of a broken JSON line must not pass for a request.
            let is_broken = wrapper == Wrapper::Docker && line.starts_with(b"{");
            self.bytes
                .extend_from_slice(if is_broken { "{…".as_bytes() } else { line });
        }
        self.owed_lines += 1;
        if is_partial != Some(true) {
            self.end_lines();
        }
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
            0 => return Ok(false),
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
