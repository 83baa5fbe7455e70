//! Rewrites Parquet files into a copy that is clustered by key, so that a lookup reads one page of each column.
//!
//! It is an external merge sort. Workers fill their share of memory with rows, and spill them as sorted runs. The runs'
//! block boundaries then cut the keys into ranges of equal size, and each range is merged into one file. Memory
//! depends neither on the number of rows nor on how they are spread over keys.

mod merge;
mod metadata;
mod output;
mod source;
mod spill;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;
use serde::Serialize;

use self::merge::{KeyRange, merge, split};
use self::output::Output;
use self::source::Source;
use self::spill::{Run, Spill};
use crate::folder::Folder;
use crate::origin::Origin;
use crate::store::Stores;
use crate::write::{Gather, SortOrder, WriteOptions, Writer, sorted};
use crate::{Error, Progress, Result};

/// A worker with less than this would spill too often to be of use.
const WORKER_BYTES: u64 = 256 << 20;
/// What sorting needs for each row, beside the row.
const SORT_BYTES_PER_ROW: usize = 40;
/// A copy smaller than this is not split just to keep workers busy.
const SMALL_COPY_BYTES: u64 = 32 << 20;

/// What to copy, and where to.
#[derive(Clone, Debug)]
pub struct OptimizeOptions {
    /// A file, folder, glob or URL. It is only read.
    pub data: String,
    /// A folder or URL that is empty or absent, and apart from `data`.
    pub out: String,
    /// The columns to cluster by, as dotted paths.
    pub key_columns: Vec<String>,
    /// Roughly the most memory to use.
    pub memory_bytes: u64,
    /// Roughly the size of each file written.
    pub file_bytes: u64,
    /// Where sorted runs go; they take a little more room than the copy. By default `out`, or the system's temporary
    /// folder if `out` is on a store.
    pub temp_dir: Option<PathBuf>,
}

impl OptimizeOptions {
    /// The defaults: 1 GiB of memory, and files of 256 MiB.
    pub fn new(data: impl Into<String>, out: impl Into<String>, key_columns: Vec<String>) -> Self {
        let (data, out) = (data.into(), out.into());
        OptimizeOptions { data, out, key_columns, memory_bytes: 1 << 30, file_bytes: 256 << 20, temp_dir: None }
    }
}

/// What [`optimize`] did.
#[derive(Clone, Debug, Serialize)]
pub struct OptimizeReport {
    /// Where the copy is.
    pub out: String,
    /// Rows copied, those with null keys included.
    pub rows: u64,
    /// Parquet files read.
    pub files_read: u64,
    /// Their size.
    pub bytes_read: u64,
    /// Files written.
    pub files_written: u64,
    /// Their size.
    pub bytes_written: u64,
    /// Files that were skipped because they are not Parquet.
    pub not_parquet: Vec<String>,
}

/// Writes the copy: every row, ordered by key with null keys last, and within a key by file path and position.
///
/// A run that fails removes what it wrote. One that is killed leaves a file that makes every reader refuse the folder.
pub fn optimize(stores: &Stores, options: &OptimizeOptions, progress: &dyn Progress) -> Result<OptimizeReport> {
    let (data, out) = (stores.locate(&options.data)?, stores.locate(&options.out)?);
    let listing = Folder::new(stores, &options.data, None)?.list(None)?;
    let listing = listing.ok_or_else(|| Error::Settings(format!("{data} cannot be listed")))?;
    Output::check(&out, &data, &listing)?;
    let source = Source::survey(listing, progress)?;
    let sort_by = source.key_columns(&options.key_columns)?;
    let order = SortOrder::new(&source.schema.carried, &sort_by)?;
    // Smaller pages than these slow a scan more than they speed a lookup. Small row groups keep page tables short.
    let (page_bytes, row_group_rows, metadata) = (8 << 10, 128 << 10, source.metadata.clone());
    let layout = WriteOptions {
        page_bytes,
        number_page_bytes: page_bytes,
        row_group_rows,
        metadata,
        ..WriteOptions::new(sort_by)
    };

    let output = Output::begin(&out)?;
    let temp_dir = options.temp_dir.clone().or(out.as_local().map(PathBuf::from)).unwrap_or_else(std::env::temp_dir);
    let workers = (options.memory_bytes / WORKER_BYTES).clamp(1, rayon::current_num_threads() as u64);
    // The other half is for decoding, encoding and the allocator's slack.
    let held_bytes = (options.memory_bytes / workers / 2) as usize;
    let job = Job { source: &source, order, temp_dir, workers: workers as usize, held_bytes, progress };
    let (spill, runs) = job.sort()?;
    let (spill, runs) = job.reduce(spill, runs)?;

    let spilled: u64 = runs.iter().flatten().map(spill::Block::size).sum();
    let files = spilled.div_ceil(options.file_bytes.max(1)).max(1);
    let ranges = split(&runs, if spilled > SMALL_COPY_BYTES { files.next_multiple_of(workers) } else { files });
    progress.begin("writing rows", source.rows);
    let sizes = job.each(&ranges, |number, range| {
        output.write_part(number, ranges.len(), |path, file| {
            let mut writer = Writer::new(path, file, &source.schema, layout.clone())?;
            merge(&spill, &runs, range, |block| {
                progress.advance(block.num_rows() as u64);
                writer.write(&job.order.unkeyed(&block)?)
            })?;
            writer.finish().map(drop)
        })
    })?;
    output.finish()?;
    Ok(OptimizeReport {
        out: out.to_string(),
        rows: source.rows,
        files_read: source.files.len() as u64,
        bytes_read: source.files.iter().map(|file| file.identity.size).sum(),
        files_written: sizes.len() as u64,
        bytes_written: sizes.iter().sum(),
        not_parquet: source.not_parquet,
    })
}

struct Job<'a> {
    source: &'a Source,
    order: SortOrder,
    temp_dir: PathBuf,
    workers: usize,
    /// The rows that one worker may hold.
    held_bytes: usize,
    progress: &'a dyn Progress,
}

impl Job<'_> {
    /// Reads every row into sorted runs.
    fn sort(&self) -> Result<(Spill, Vec<Run>)> {
        self.progress.begin("sorting rows", self.source.rows);
        let spill = Spill::new(&self.temp_dir, self.order.keyed_schema())?;
        let runs = self.share(&self.source.pieces, |pieces| {
            let (mut runs, mut held, mut bytes) = (Vec::new(), Vec::new(), 0);
            for (_, piece) in pieces {
                let mut next_row = piece.first_row;
                for batch in self.source.read(piece)? {
                    let batch = self.order.keyed(&batch?, &mut next_row)?;
                    bytes += batch.get_array_memory_size() + batch.num_rows() * SORT_BYTES_PER_ROW;
                    self.progress.advance(batch.num_rows() as u64);
                    held.push(batch);
                    if bytes >= self.held_bytes {
                        runs.push(spill.write_run(|append| sorted(&held, append))?);
                        held.clear();
                        bytes = 0;
                    }
                }
            }
            runs.push(spill.write_run(|append| sorted(&held, append))?);
            Ok(runs)
        })?;
        Ok((spill, runs))
    }

    /// Merges runs into longer ones until a worker can hold two blocks of each.
    fn reduce(&self, mut spill: Spill, mut runs: Vec<Run>) -> Result<(Spill, Vec<Run>)> {
        let most = (self.held_bytes / (2 * Gather::BLOCK_BYTES)).max(2);
        while runs.len() > most {
            self.progress.begin("merging rows", self.source.rows);
            let longer = Spill::new(&self.temp_dir, self.order.keyed_schema())?;
            let groups: Vec<_> = runs.chunks(runs.len().div_ceil(self.workers).clamp(2, most)).collect();
            runs = self.each(&groups, |_, group| {
                longer.write_run(|append| {
                    merge(&spill, group, &KeyRange::default(), |block| {
                        self.progress.advance(block.num_rows() as u64);
                        append(block)
                    })
                })
            })?;
            spill = longer;
        }
        Ok((spill, runs))
    }

    /// Does `work` for each task and its number. The results are in no order.
    fn each<T: Sync, R: Send>(&self, tasks: &[T], work: impl Fn(usize, &T) -> Result<R> + Sync) -> Result<Vec<R>> {
        self.share(tasks, |tasks| tasks.map(|(number, task)| work(number, task)).collect())
    }

    /// Runs the workers, which draw numbered tasks from one queue. A failure empties it.
    fn share<'t, T: Sync, R: Send>(
        &self,
        tasks: &'t [T],
        worker: impl Fn(&mut dyn Iterator<Item = (usize, &'t T)>) -> Result<Vec<R>> + Sync,
    ) -> Result<Vec<R>> {
        let next = AtomicUsize::new(0);
        let results = (0..self.workers).into_par_iter().with_max_len(1).map(|_| {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            worker(&mut numbers.map_while(|number| Some((number, tasks.get(number)?))))
                .inspect_err(|_| next.store(tasks.len(), Relaxed))
        });
        Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}
