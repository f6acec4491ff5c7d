//! The frame of a snapshot: a mark, the version, the time, the records and a checksum.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::error::Cause;
use super::record::Record;
use crate::clock;

const MARK: &[u8; 12] = b"ringlimit\0\r\n";

/// A file has the lowest version that can hold it, so that an older release can still read it.
#[derive(Clone, Copy)]
pub(super) enum Version {
    Plain = 1,
    WithPlans = 2,
    WithOverrides = 3,
}

/// Records are written in runs of about this many bytes.
const RUN: usize = 1 << 16;

/// A file beside the one that it is to replace. It is deleted unless it is finished.
pub(super) struct Writer {
    file: NamedTempFile,
    path: PathBuf,
    pending: Vec<u8>,
    checksum: crc32fast::Hasher,
}

impl Writer {
    pub(super) fn create(path: &Path, version: Version) -> io::Result<Self> {
        // A link stays, and its target is replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let saved_at = clock::now().wall_millis;
        Ok(Self {
            file: NamedTempFile::with_prefix_in(".ringlimit-", directory)?,
            path,
            pending: [
                MARK,
                &(version as u32).to_le_bytes()[..],
                &saved_at.to_le_bytes(),
            ]
            .concat(),
            checksum: crc32fast::Hasher::new(),
        })
    }

    pub(super) fn push(&mut self, record: &Record<'_>) -> io::Result<()> {
        self.pending =
            postcard::to_extend(record, mem::take(&mut self.pending)).map_err(io::Error::other)?;
        if self.pending.len() >= RUN {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.file
            .write_all(&self.checksum.finalize().to_le_bytes())?;
        // On disk before the rename, or a power cut could leave an empty file under the name.
        self.file.as_file().sync_all()?;
        self.file.persist(&self.path)?;
        #[cfg(unix)]
        if let Some(directory) = self.path.parent() {
            File::open(directory)?.sync_all()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum.update(&self.pending);
        self.file.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}

/// A file whose checksum is right.
pub(super) struct Contents {
    /// Unix milliseconds.
    pub(super) saved_at: u64,
    records: Vec<u8>,
}

impl Contents {
    pub(super) fn read(path: &Path) -> Result<Self, Cause> {
        const CUT_SHORT: Cause = Cause::Damaged("it is cut short");
        // The header first, so that a large file of another kind is not read.
        let (mut file, mut header, mut records) = (File::open(path)?, Vec::new(), Vec::new());
        (&mut file)
            .take(MARK.len() as u64 + 12)
            .read_to_end(&mut header)?;
        let rest = header.strip_prefix(MARK).ok_or(Cause::NotASnapshot)?;
        let (version, saved_at) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
        let version = u32::from_le_bytes(*version);
        if !(Version::Plain as u32..=Version::WithOverrides as u32).contains(&version) {
            return Err(Cause::UnknownVersion(version));
        }
        let saved_at = u64::from_le_bytes(*saved_at.first_chunk().ok_or(CUT_SHORT)?);

        file.read_to_end(&mut records)?;
        let (body, stated) = records.split_last_chunk().ok_or(CUT_SHORT)?;
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&header);
        checksum.update(body);
        if checksum.finalize().to_le_bytes() != *stated {
            return Err(Cause::Damaged("its checksum is wrong"));
        }
        records.truncate(body.len());
        Ok(Self { saved_at, records })
    }

    /// The caller stops at the first error.
    pub(super) fn records(&self) -> impl Iterator<Item = Result<Record<'_>, Cause>> {
        let mut rest = &self.records[..];
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| {
                let record;
                (record, rest) = postcard::take_from_bytes(rest)
                    .map_err(|_| Cause::Damaged("a record cannot be read"))?;
                Ok(record)
            })
        })
    }
}
