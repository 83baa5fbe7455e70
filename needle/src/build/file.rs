//! Scanning one data file: its entries go to the spill, and its page maps into a layout.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::RecordBatch;
use formats::fragment::{Cover, FileRecord, RowGroupInfo, TimeSpan, put_entry};
use formats::wire::{Span, checksum, push_range};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::FragmentWriter;
use super::pages::SurveyedPages;
use super::spill::Pieces;
use crate::origin::ListedFile;
use crate::scan::{Decoder, ParquetFile, guarded, typed};
use crate::store::Location;
use crate::table::Table;
use crate::{Error, Progress, Result};

/// Rows are grouped by key this many at a time, which fits the processor's cache.
const BATCH_ROWS: usize = 32 << 10;

/// What scanning any file needs.
pub(crate) struct FileScan<'a> {
    pub table: &'a Table,
    pub forgotten: &'a BTreeSet<u64>,
    pub writer: &'a FragmentWriter,
    pub progress: &'a dyn Progress,
}

/// How many rows of a file were indexed, and how many were not for a null key.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scanned {
    pub rows: u64,
    pub null_keys: u64,
}

/// Turns one file's batches into entries.
struct Entries<'a> {
    scan: &'a FileScan<'a>,
    file: u32,
    deleted: &'a RoaringTreemap,
    next_row: u64,
    times: TimeSpan,
    scanned: Scanned,
    covers: Vec<Cover>,
    hashes: Vec<(u64, u32)>,
    runs: Vec<Range<u64>>,
    pieces: Pieces,
}

impl FileScan<'_> {
    /// Scans `listed`, which is at `location`, as the writer's input number `input`.
    pub fn run(
        &self,
        input: u32,
        location: &Location,
        listed: &ListedFile,
        deleted: &RoaringTreemap,
    ) -> Result<Scanned> {
        let (table, file) = (self.table, ParquetFile::open(location, &listed.identity)?);
        let schema = file.schema_bytes();
        // The table's types need not hold those of a file with no rows.
        let columns = if file.num_rows() > 0 { table.indexed_columns() } else { Vec::new() };
        let decoder = table.decoder(&listed.path, checksum(schema), || Ok(schema), &columns)?;
        let (descriptor, projection) = (decoder.schema.descriptor(), &decoder.projection);
        let leaves: Vec<usize> = (0..descriptor.num_columns()).collect();
        let unreadable = |damage| Error::unreadable(location, damage);

        let mut entries = Entries::new(self, input, deleted);
        let (mut layout, mut groups, mut cost) = (Vec::new(), Vec::new(), 0);
        for (number, group) in file.metadata().row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() > 0)
        {
            let (rows, first_row, start) = (group.num_rows() as u64, entries.next_row, layout.len());
            let open = |(leaf, chunk)| SurveyedPages::new(chunk, group.column(leaf), descriptor.column(leaf));
            let chunks = file.chunks(number, &leaves)?.into_iter().enumerate().map(open);
            let chunks = chunks.collect::<Result<Vec<_>, _>>().map_err(|error| typed(location, error))?;

            let mut decode = || -> Result<()> {
                let pages = |leaf: usize| Ok(Box::new(chunks[leaf].clone()) as _);
                let mut batches = Decoder::new(location, projection, rows as usize, BATCH_ROWS, pages)?;
                while let Some(batch) = batches.next(location, projection, &listed.constants) {
                    entries.add(&batch?).map_err(|error| match error {
                        Error::Settings(reason) => Error::unreadable(location, reason),
                        error => error,
                    })?;
                }
                Ok(())
            };
            // Several files fill the cores by themselves, and a thread that waited here would open yet another.
            if self.writer.inputs() == 1 && rows > BATCH_ROWS as u64 {
                let others = leaves.par_iter().filter(|leaf| !projection.leaves().contains(*leaf));
                let map = |leaf: &usize| {
                    guarded(location, || chunks[*leaf].map_rest().map_err(|error| typed(location, error)))
                };
                let (decoded, mapped) = rayon::join(decode, || others.try_for_each(map));
                decoded.and(mapped)?;
            } else {
                decode()?;
            }

            let mut tables = Vec::new();
            for chunk in chunks {
                let finish = || chunk.finish(rows, &mut layout).map_err(|error| typed(location, error));
                let (table, row_cost) = guarded(location, finish)?;
                tables.push(table);
                cost += u128::from(row_cost) * u128::from(rows);
            }
            groups.push(
                RowGroupInfo::append(first_row..first_row + rows, start, &tables, &mut layout).map_err(unreadable)?,
            );
            self.progress
                .advance((u128::from(listed.identity.size) * u128::from(rows) / u128::from(file.num_rows())) as u64);
        }
        let record = FileRecord {
            path: listed.path.as_str().into(),
            identity: listed.identity.clone(),
            revision: listed.revision,
            constants: listed.constants.clone(),
            rows: entries.next_row,
            times: entries.times,
            read_cost: (cost / (u128::from(entries.next_row) * leaves.len() as u128).max(1)) as u64,
            schema: Span::default(),
            row_groups: RowGroupInfo::append_table(&groups, &mut layout).map_err(unreadable)?,
        };
        self.writer.add_file(input, record, schema, &layout)?;
        Ok(entries.scanned)
    }
}

impl<'a> Entries<'a> {
    fn new(scan: &'a FileScan<'a>, file: u32, deleted: &'a RoaringTreemap) -> Self {
        let (next_row, times, scanned, covers, hashes, runs, pieces) = Default::default();
        Entries { scan, file, deleted, next_row, times, scanned, covers, hashes, runs, pieces }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let FileScan { table, forgotten, .. } = *self.scan;
        let (first, count) = (self.next_row, batch.num_rows());
        self.next_row += count as u64;
        table.cover_rows(batch, &mut self.covers)?;
        self.covers.iter().for_each(|cover| self.times.add(cover.times));

        let mut left_out = vec![false; count];
        let mut deleted = self.deleted.iter();
        deleted.advance_to(first);
        deleted.take_while(|row| *row < self.next_row).for_each(|row| left_out[(row - first) as usize] = true);

        for (number, key) in table.keys.iter().enumerate() {
            let mut nulls = 0;
            self.hashes.clear();
            key.for_each(batch, |row, canonical| match canonical {
                _ if left_out[row] => {}
                Some(canonical) => self.hashes.push((table.hash(canonical), row as u32)),
                None => nulls += 1,
            })?;
            if number == 0 {
                self.scanned.rows += self.hashes.len() as u64;
                self.scanned.null_keys += nulls;
                // A forgotten key is hidden by its hash, which other keys' entries do not have.
                let hidden = self.hashes.iter().filter(|(hash, _)| forgotten.contains(hash));
                hidden.for_each(|(_, row)| left_out[*row as usize] = true);
            }
            self.spill(number, first)?;
        }
        Ok(())
    }

    /// Writes an entry for each distinct hash of the batch that starts at row `first`.
    fn spill(&mut self, key: usize, first: u64) -> Result<()> {
        let covered = self.scan.table.covered();
        self.hashes.sort_unstable_by_key(|(hash, _)| *hash);
        for same in self.hashes.chunk_by_mut(|a, b| a.0 == b.0) {
            same.sort_unstable();
            let mut cover = Cover::default();
            self.runs.clear();
            for &(_, row) in &*same {
                cover.add(&self.covers[row as usize]);
                push_range(&mut self.runs, first + u64::from(row)..first + u64::from(row) + 1);
            }
            self.pieces.push(same[0].0, |out| put_entry(self.file, &self.runs, &cover, covered, out));
        }
        self.scan.writer.spill(key, &mut self.pieces)
    }
}
