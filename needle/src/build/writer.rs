//! Writing one fragment, from scanned files or from other fragments.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use chrono::Utc;
use formats::fragment::{
    BucketWriter, Covered, Descriptor, Entry, FileDirectory, FileRecord, HEADER, HashTable, merge_entries,
};
use formats::wire::{Checksummer, Damage};
use parking_lot::Mutex;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::spill::{Pieces, Spill};
use crate::registry::{self, FragmentPart};
use crate::source::LiveFragment;
use crate::store::Location;
use crate::table::Table;
use crate::{Error, Progress, Result};

/// Entries past this many bytes go to a temporary file.
pub(crate) const SPILL_MEMORY: usize = 256 << 20;
/// Buckets hold between half of this and all of it, on average.
const BUCKET_BYTES: u64 = 2048;

/// A fragment in the making. Files and entries come from many threads, under the numbers of its *inputs*.
pub(crate) struct FragmentWriter {
    id: String,
    location: Location,
    salt: u64,
    covered: Covered,
    spills: Vec<Spill>,
    files: Mutex<Files>,
}

struct Files {
    out: Output,
    directory: FileDirectory,
    /// Each input's number in the fragment. One that failed midway has none, and its entries are left out.
    numbers: Vec<Option<u32>>,
    rows: u64,
}

struct Output {
    file: BufWriter<NamedTempFile>,
    sum: Checksummer,
    len: u64,
}

impl Output {
    fn append(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.file.write_all(bytes)?;
        self.sum.add(bytes);
        self.len += bytes.len() as u64;
        Ok(self.len - bytes.len() as u64..self.len)
    }
}

impl FragmentWriter {
    /// Starts a fragment of `index` for `inputs` files, which have about `rows` rows.
    pub fn new(index: &Location, table: &Table, inputs: usize, rows: u64) -> Result<Self> {
        Self::with_memory(index, table, inputs, rows, SPILL_MEMORY)
    }

    /// The same, keeping at most `memory` bytes of entries in memory.
    pub fn with_memory(index: &Location, table: &Table, inputs: usize, rows: u64, memory: usize) -> Result<Self> {
        let id = registry::new_id();
        let location = registry::part(index, &id)?;
        let (file, failed) = (location.temp_file()?, |error| Error::io(&location, error));
        let folder = file.path().parent().unwrap_or(file.path());
        let spills = table.keys.iter().map(|_| Spill::new(folder, rows, memory / table.keys.len()));
        let spills = spills.collect::<io::Result<_>>().map_err(failed)?;
        let mut out = Output { file: BufWriter::with_capacity(128 << 10, file), sum: Checksummer::default(), len: 0 };
        out.append(&HEADER).map_err(failed)?;
        let files =
            Mutex::new(Files { out, directory: FileDirectory::default(), numbers: vec![None; inputs], rows: 0 });
        Ok(FragmentWriter { id, location, salt: rand::random(), covered: table.covered(), spills, files })
    }

    /// How many inputs it was started for.
    pub fn inputs(&self) -> usize {
        self.files.lock().numbers.len()
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::io(&self.location, error)
    }

    fn too_large(&self, damage: Damage) -> Error {
        self.failed(io::Error::other(damage))
    }

    /// Takes entries of key number `key`.
    pub fn spill(&self, key: usize, pieces: &mut Pieces) -> Result<()> {
        self.spills[key].add(pieces).map_err(|error| self.failed(error))
    }

    /// Completes the input with this number.
    pub fn add_file(&self, input: u32, record: FileRecord, schema: &[u8], layout: &[u8]) -> Result<()> {
        let files = &mut *self.files.lock();
        let layout = files.out.append(layout).map_err(|error| self.failed(error))?;
        files.rows += record.rows;
        let number = files.directory.add(self.salt, record, schema, layout).map_err(|damage| self.too_large(damage))?;
        files.numbers[input as usize] = Some(number);
        Ok(())
    }

    /// Takes the live files of a fragment, whose file 0 is input number `first_input`. No data file is read.
    pub fn add_fragment(&self, live: &LiveFragment, first_input: u32) -> Result<()> {
        let (fragment, mut pieces) = (&live.fragment, Pieces::default());
        for file in live.files()? {
            let (schema, layout) = (fragment.schema(&file.record)?, fragment.read(file.slot.layout())?);
            self.add_file(first_input + file.number, file.record, &schema, &layout)?;
        }
        for key in 0..self.spills.len() {
            fragment.for_each_key(key, |hash, postings| {
                for entry in postings.entries() {
                    let entry = fragment.checked(entry)?;
                    pieces.push(hash, |out| entry.put_as(first_input + entry.file, out));
                }
                if pieces.len() > 256 << 10 { self.spill(key, &mut pieces) } else { Ok(()) }
            })?;
            self.spill(key, &mut pieces)?;
        }
        Ok(())
    }

    /// Writes the rest and stores it, unless it has no file. No registry names it yet.
    pub fn finish(self, progress: &dyn Progress) -> Result<Option<FragmentPart>> {
        let mut files = self.files.lock();
        if files.directory.files() == 0 {
            return Ok(None);
        }
        let descriptor = self.write_sections(&mut files, progress).map_err(|error| self.failed(error))?;
        drop(files);
        let Files { out, .. } = self.files.into_inner();
        self.location.put_file(out.file.into_inner().map_err(|error| Error::io(&self.location, error))?)?;
        Ok(Some(FragmentPart { id: self.id, created_at: Utc::now(), descriptor, dropped: Default::default() }))
    }

    fn write_sections(&self, files: &mut Files, progress: &dyn Progress) -> io::Result<Descriptor> {
        let Files { out, directory, numbers, rows } = files;
        progress.begin("Writing the index", self.spills.iter().map(|spill| 1 << spill.bits).sum());
        let tables = (0..self.spills.len()).map(|key| self.write_buckets(key, numbers, out, progress));
        let tables = tables.collect::<io::Result<Vec<_>>>()?;
        let records = out.append(&directory.records)?.start;
        let schemas = out.append(&directory.schemas)?.start;
        let file_directory = out.append(&directory.slots)?.start;
        let tables = tables
            .into_iter()
            .map(|(bucket_bits, offsets)| Ok(HashTable { bucket_bits, directory: out.append(&offsets)?.start }))
            .collect::<io::Result<_>>()?;
        Ok(Descriptor {
            salt: self.salt,
            size: out.len,
            checksum: out.sum.finish(),
            covered: self.covered,
            files: directory.files(),
            rows: *rows,
            records,
            schemas,
            file_directory,
            tables,
        })
    }

    /// Writes the buckets of one key, and returns their number of bits and their directory.
    fn write_buckets(
        &self,
        key: usize,
        numbers: &[Option<u32>],
        out: &mut Output,
        progress: &dyn Progress,
    ) -> io::Result<(u8, Vec<u8>)> {
        let spill = &self.spills[key];
        let bits = (spill.total().div_ceil(BUCKET_BYTES).next_power_of_two().ilog2() as u8).max(spill.bits);
        let merge = |partition: usize| {
            let first = |partition: usize| (partition as u64) << (bits - spill.bits);
            let mut buckets = BucketWriter::new(self.salt, key, bits, first(partition)..first(partition + 1));
            merge_partition(&spill.take(partition)?, numbers, self.covered, &mut buckets).map_err(io::Error::other)?;
            progress.advance(1);
            Ok(buckets.finish())
        };
        let (partitions, mut offsets): (Vec<usize>, _) = ((0..1 << spill.bits).collect(), Vec::new());
        let mut merged = Vec::new();
        // Each group is written while the next is merged.
        for group in partitions.chunks(4 * rayon::current_num_threads().min(8)).chain([&[][..]]) {
            let write = |(bytes, starts): (Vec<u8>, Vec<u64>)| {
                let base = out.append(&bytes)?.start;
                offsets.extend(starts.into_iter().flat_map(|start| (base + start).to_le_bytes()));
                io::Result::Ok(())
            };
            let (written, next) = rayon::join(
                || merged.into_iter().try_for_each(write),
                || group.par_iter().map(|partition| merge(*partition)).collect::<io::Result<Vec<_>>>(),
            );
            merged = written.and(next)?;
        }
        offsets.extend(out.len.to_le_bytes());
        Ok((bits, offsets))
    }
}

/// Sorts a partition's pieces, and joins those of one key and one file.
fn merge_partition(
    pieces: &[u8],
    numbers: &[Option<u32>],
    covered: Covered,
    buckets: &mut BucketWriter,
) -> Result<(), Damage> {
    let (mut rest, mut sorted) = (pieces, Vec::new());
    while let Some((hash, entry)) = rest.split_first_chunk() {
        sorted.push((u64::from_le_bytes(*hash), pieces.len() - entry.len()));
        rest = entry;
        Entry::read(&mut rest, covered)?;
    }
    sorted.sort_unstable_by_key(|(hash, _)| *hash);

    let (mut parts, mut posting) = (Vec::new(), Vec::new());
    for same in sorted.chunk_by_mut(|a, b| a.0 == b.0) {
        // A file's pieces came in the order of its rows, and both sorts keep that.
        same.sort_unstable();
        parts.clear();
        for (_, start) in &*same {
            parts.push(Entry::read(&mut &pieces[*start..], covered)?);
        }
        parts.sort_by_key(|part| part.file);
        posting.clear();
        let mut count = 0;
        for parts in parts.chunk_by(|a, b| a.file == b.file) {
            if let Some(Some(file)) = numbers.get(parts[0].file as usize) {
                merge_entries(*file, parts, covered, &mut posting);
                count += 1;
            }
        }
        if count > 0 {
            buckets.add(same[0].0, &posting, count)?;
        }
    }
    Ok(())
}
