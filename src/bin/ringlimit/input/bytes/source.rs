//! From a path to text.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::progress::Progress;

pub const STANDARD_INPUT: &str = "-";

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub fn name(path: &Path) -> String {
    if path == STANDARD_INPUT {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}

pub fn size(path: &Path) -> Option<u64> {
    let metadata = path.metadata().ok()?;
    (path != STANDARD_INPUT && metadata.is_file()).then_some(metadata.len())
}

pub fn open(path: &Path, progress: &Progress) -> io::Result<impl Read + Send + use<>> {
    let mut bytes: Box<dyn Read + Send> = if path == STANDARD_INPUT {
        Box::new(progress.watch(io::stdin()))
    } else {
        Box::new(progress.watch(File::open(path)?))
    };

    let mut magic = Vec::new();
    (&mut bytes).take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    bytes = Box::new(Cursor::new(magic).chain(bytes));
    if is_gzip {
        bytes = Box::new(MultiGzDecoder::new(bytes));
    }
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes))
}
