//! Entries waiting to be merged, partitioned by hash, in bounded memory and then in a temporary file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use formats::fragment::hash_prefix;
use parking_lot::Mutex;

/// Partitions are sized so that one is sorted within the processor's cache.
const PARTITION_ROWS: u64 = 64 << 10;
const MAX_PARTITION_BITS: u32 = 12;

/// Encoded entries by ascending hash, on their way to a [`Spill`]. Each is `hash | entry`, which gives its own length.
#[derive(Debug, Default)]
pub(crate) struct Pieces {
    bytes: Vec<u8>,
    /// The hash of each, and where it ends.
    ends: Vec<(u64, usize)>,
}

impl Pieces {
    pub fn push(&mut self, hash: u64, put_entry: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend_from_slice(&hash.to_le_bytes());
        put_entry(&mut self.bytes);
        self.ends.push((hash, self.bytes.len()));
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }
}

pub(super) struct Spill {
    pub bits: u8,
    partitions: Vec<Mutex<Partition>>,
    /// The most bytes of one partition to keep in memory.
    buffer: usize,
    file: File,
    file_len: AtomicU64,
    total: AtomicU64,
}

#[derive(Default)]
struct Partition {
    written: Vec<Range<u64>>,
    buffer: Vec<u8>,
}

impl Spill {
    /// A spill for the entries of about `rows` rows. Its file, in `folder`, has no name, so a crash leaves nothing.
    pub fn new(folder: &Path, rows: u64, memory: usize) -> io::Result<Self> {
        let bits = (rows / PARTITION_ROWS).max(1).ilog2().min(MAX_PARTITION_BITS) as u8;
        Ok(Spill {
            bits,
            partitions: (0..1 << bits).map(|_| Mutex::default()).collect(),
            buffer: memory >> bits,
            file: tempfile::tempfile_in(folder)?,
            file_len: AtomicU64::new(0),
            total: AtomicU64::new(0),
        })
    }

    /// The bytes of all pieces.
    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// Empties `pieces` into their partitions, which keep them in the order they came.
    pub fn add(&self, pieces: &mut Pieces) -> io::Result<()> {
        let (number, mut start) = (|hash| hash_prefix(hash, self.bits) as usize, 0);
        for same in pieces.ends.chunk_by(|a, b| number(a.0) == number(b.0)) {
            let (hash, end) = same[same.len() - 1];
            let bytes = &pieces.bytes[std::mem::replace(&mut start, end)..end];
            let partition = &mut *self.partitions[number(hash)].lock();
            if partition.buffer.len() + bytes.len() > self.buffer && !partition.buffer.is_empty() {
                let len = partition.buffer.len() as u64;
                let offset = self.file_len.fetch_add(len, Relaxed);
                self.file.write_all_at(&partition.buffer, offset)?;
                partition.written.push(offset..offset + len);
                partition.buffer.clear();
            }
            // Growing by doubling would overshoot the bound. Memory that is never written is never resident.
            partition.buffer.reserve_exact(self.buffer.saturating_sub(partition.buffer.len()));
            partition.buffer.extend_from_slice(bytes);
        }
        self.total.fetch_add(pieces.len() as u64, Relaxed);
        pieces.bytes.clear();
        pieces.ends.clear();
        Ok(())
    }

    /// Removes the pieces of one partition.
    pub fn take(&self, number: usize) -> io::Result<Vec<u8>> {
        let Partition { written, buffer } = std::mem::take(&mut *self.partitions[number].lock());
        if written.is_empty() {
            return Ok(buffer);
        }
        let mut bytes =
            Vec::with_capacity(buffer.len() + written.iter().map(|at| at.end - at.start).sum::<u64>() as usize);
        for range in written {
            let start = bytes.len();
            bytes.resize(start + (range.end - range.start) as usize, 0);
            self.file.read_exact_at(&mut bytes[start..], range.start)?;
        }
        bytes.extend_from_slice(&buffer);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn partitions_keep_their_pieces_in_order_whatever_the_memory() {
        for memory in [0, 100, 1 << 20] {
            let mut rng = StdRng::seed_from_u64(4);
            let spill = Spill::new(&std::env::temp_dir(), 4 * PARTITION_ROWS, memory).unwrap();
            let (mut expected, mut pieces) = (vec![Vec::new(); 4], Pieces::default());
            for round in 0..50u8 {
                let mut hashes: Vec<u64> = (0..rng.random_range(0..9)).map(|_| rng.random()).collect();
                hashes.sort_unstable();
                for hash in hashes {
                    pieces.push(hash, |out| out.push(round));
                    expected[(hash >> 62) as usize].extend(hash.to_le_bytes().into_iter().chain([round]));
                }
                spill.add(&mut pieces).unwrap();
            }
            assert_eq!((0..4).map(|number| spill.take(number).unwrap()).collect::<Vec<_>>(), expected);
        }
    }
}
