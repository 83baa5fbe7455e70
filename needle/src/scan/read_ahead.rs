//! Sequential reading of one part of a file, in few requests.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use formats::file::Identity;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::store::{Location, Reader};
use crate::{Error, Result};

/// A whole file is read this much at a time, from a disk and from a store.
const WHOLE_READ: [u64; 2] = [256 << 10, 4 << 20];

/// A part of a file, such as a column chunk, and a window on it that moves as it is read. Offsets are the file's.
///
/// As a [`ChunkReader`] it wraps this crate's errors, and [`typed`](super::typed) unwraps them.
#[derive(Clone)]
pub(crate) struct ReadAhead(Arc<Part>);

struct Part {
    path: Arc<str>,
    reader: Reader,
    range: Range<u64>,
    ahead: u64,
    /// The latest bytes read, and where they start.
    window: Mutex<(u64, Bytes)>,
}

impl ReadAhead {
    /// Reads `range` at least `ahead` bytes at a time. `first` is what is already known of its start.
    pub(crate) fn new(path: Arc<str>, reader: Reader, range: Range<u64>, ahead: u64, first: Bytes) -> Self {
        let window = Mutex::new((range.start, first));
        ReadAhead(Arc::new(Part { path, reader, range, ahead, window }))
    }

    /// Reads all of one version of a file.
    pub(crate) fn whole(location: &Location, identity: &Identity) -> Result<Self> {
        let (reader, ahead) = (location.open(Some(identity))?, WHOLE_READ[usize::from(location.as_local().is_none())]);
        Ok(ReadAhead::new(location.to_string().into(), reader, 0..identity.size, ahead, Bytes::new()))
    }

    /// The bytes from `start` to the window's end: at least `least` of them.
    pub(crate) fn at(&self, start: u64, least: u64) -> Result<Bytes> {
        let part = &*self.0;
        let end = start.saturating_add(least);
        if start < part.range.start || end > part.range.end {
            return Err(Error::unreadable(&part.path, "a page lies outside its column"));
        }
        let (offset, window) = &mut *part.window.lock();
        if start < *offset || end > *offset + window.len() as u64 {
            *window = part.reader.read(start..end.max(start + part.ahead).min(part.range.end))?;
            *offset = start;
        }
        Ok(window.slice((start - *offset) as usize..))
    }
}

impl Length for ReadAhead {
    fn len(&self) -> u64 {
        self.0.range.end
    }
}

impl ChunkReader for ReadAhead {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        Ok(Cursor { source: self.clone(), position: start, ready: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.at(start, length as u64)?.slice(..length))
    }
}

/// Reads on from a position, as the Parquet library does for a page header.
pub(crate) struct Cursor {
    source: ReadAhead,
    position: u64,
    ready: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() && self.position < self.source.len() {
            self.ready = self.source.at(self.position, 1).map_err(io::Error::other)?;
        }
        let length = out.len().min(self.ready.len());
        bytes::Buf::copy_to_slice(&mut self.ready, &mut out[..length]);
        self.position += length as u64;
        Ok(length)
    }
}
