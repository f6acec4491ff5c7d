//! Takes requests out of batches such as `{"records": [{…}, {…}]}`, which may be of any size.
//!
//! Every list inside an object counts, whatever its name, and its objects and arrays are passed on.
//! The rest of a batch is dropped, apart from its line ends. All other text is passed on too, so that
//! it is read or reported.

use std::io::{self, BufRead, BufReader, Read};

use crate::input::bytes::lines::MAX_RECORD_BYTES;

pub struct Unbatched<R> {
    text: BufReader<R>,
    scan: Scan,
    /// How much of the output has been read.
    sent: usize,
}

#[derive(Default)]
struct Scan {
    output: Vec<u8>,
    /// The text since the last item. It is kept until it is clear whether its object is a batch.
    held: Vec<u8>,
    has_items: bool,
    /// The objects that are open around the list.
    objects: usize,
    /// 1 between the items of a list, and more inside one.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

/// The items of the lists in a text, and nothing else. The last may be cut short.
pub fn items_in(text: &[u8]) -> Vec<u8> {
    let mut scan = Scan::default();
    Vec::from_iter(text.iter().copied().filter(|&byte| scan.is_of_item(byte)))
}

impl<R: Read> Unbatched<R> {
    pub fn new(text: R) -> Self {
        let (text, scan, sent) = (BufReader::with_capacity(64 << 10, text), Scan::default(), 0);
        Self { text, scan, sent }
    }
}

impl<R: Read> Read for Unbatched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let scan = &mut self.scan;
        while self.sent == scan.output.len() {
            scan.output.clear();
            self.sent = 0;
            let text = self.text.fill_buf()?;
            if text.is_empty() {
                if scan.objects == 0 {
                    return Ok(0);
                }
                return Err(io::Error::other("the JSON ends inside a batch"));
            }
            text.iter().for_each(|&byte| scan.add(byte));
            let length = text.len();
            self.text.consume(length);
        }
        let count = (&scan.output[self.sent..]).read(buffer)?;
        self.sent += count;
        Ok(count)
    }
}

impl Scan {
    /// Moves past a byte, and says whether it belongs to an item.
    #[inline]
    fn is_of_item(&mut self, byte: u8) -> bool {
        let was_in_item = self.depth > 1;
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'\\' => self.is_escaped = self.is_in_string,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => {}
            b'{' if self.depth == 0 => self.objects += 1,
            b'}' if self.depth == 0 => self.objects = self.objects.saturating_sub(1),
            b'{' | b'[' if self.objects != 0 => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        was_in_item || self.depth > 1
    }

    #[inline]
    fn add(&mut self, byte: u8) {
        if self.is_of_item(byte) {
            self.has_items = true;
            if !self.held.is_empty() {
                self.release();
            }
            return self.output.push(byte);
        }
        self.held.push(byte);
        if self.objects == 0 || self.held.len() > MAX_RECORD_BYTES {
            self.release();
            self.has_items &= self.objects != 0;
        }
    }

    fn release(&mut self) {
        let is_kept = |&byte: &u8| !self.has_items || byte == b'\n';
        self.output.extend(self.held.drain(..).filter(is_kept));
    }
}
