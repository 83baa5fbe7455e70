//! Sorted runs on disk, in a file with no name, so that it goes with the process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::FileDecoder;
use arrow::ipc::writer::{CompressionContext, DictionaryTracker, IpcDataGenerator, IpcWriteOptions, write_message};
use arrow::ipc::{self, MetadataVersion};

use crate::write::sort_keys;
use crate::{Error, Result};

/// Blocks whose keys ascend.
pub(super) type Run = Vec<Block>;

/// Where one keyed batch is: an Arrow IPC message in a checksummed zstd frame.
pub(super) struct Block {
    pub first_key: Box<[u8]>,
    stored: Range<u64>,
    header_len: usize,
    body_len: usize,
}

impl Block {
    /// Its bytes on disk, which is about what its rows take in Parquet.
    pub fn size(&self) -> u64 {
        self.stored.end - self.stored.start
    }
}

/// A file that several threads add blocks to.
pub(super) struct Spill {
    folder: PathBuf,
    file: File,
    end: AtomicU64,
    decoder: FileDecoder,
}

impl Spill {
    pub fn new(folder: &Path, schema: &SchemaRef) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|error| failed(folder, error))?;
        let decoder = FileDecoder::new(schema.clone(), MetadataVersion::V5);
        Ok(Spill { folder: folder.into(), file, end: AtomicU64::new(0), decoder })
    }

    /// Stores the keyed batches that `fill` appends, none of them empty.
    pub fn write_run(&self, fill: impl FnOnce(&mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>) -> Result<Run> {
        let failed = |error| failed(&self.folder, error);
        let mut compressor = zstd::bulk::Compressor::new(1).map_err(failed)?;
        compressor.include_checksum(true).map_err(failed)?;
        let mut run = Run::new();
        fill(&mut |batch| self.write(&batch, &mut compressor).map(|block| run.push(block)).map_err(failed))?;
        Ok(run)
    }

    pub fn read(&self, block: &Block) -> Result<RecordBatch> {
        let read = || {
            let mut stored = vec![0; block.size() as usize];
            self.file.read_exact_at(&mut stored, block.stored.start)?;
            let message = zstd::bulk::decompress(&stored, block.header_len + block.body_len)?;
            let whole = ipc::Block::new(0, block.header_len as i32, block.body_len as i64);
            let batch = self.decoder.read_record_batch(&whole, &message.into()).map_err(io::Error::other)?;
            batch.ok_or(io::ErrorKind::InvalidData.into())
        };
        read().map_err(|error| failed(&self.folder, error))
    }

    fn write(&self, batch: &RecordBatch, compressor: &mut zstd::bulk::Compressor) -> io::Result<Block> {
        let (options, mut message) = (IpcWriteOptions::default(), Vec::new());
        let (header_len, body_len) = IpcDataGenerator::default()
            .encode(batch, &mut DictionaryTracker::new(false), &options, &mut CompressionContext::default())
            .and_then(|(_no_dictionaries, encoded)| write_message(&mut message, encoded, &options))
            .map_err(io::Error::other)?;
        let stored = compressor.compress(&message)?;
        let start = self.end.fetch_add(stored.len() as u64, Relaxed);
        self.file.write_all_at(&stored, start)?;
        let first_key = sort_keys(batch).value(0).into();
        Ok(Block { first_key, stored: start..start + stored.len() as u64, header_len, body_len })
    }
}

fn failed(folder: &Path, error: io::Error) -> Error {
    Error::io(format!("a temporary file in {}", folder.display()), error)
}
