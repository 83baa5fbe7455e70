//! Reading some rows of one row group.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arrow::array::RecordBatch;
use bytes::Bytes;
use formats::fragment::RowGroupInfo;
use formats::pages::{self, Chunk, PageAccess, PageError, PageInfo, PageQueue, PlannedRange, SegmentRun};
use parquet::schema::types::ColumnDescPtr;

use super::cache::Part;
use super::decoder::Decoder;
use super::{Allowance, Halt, RowReader, map_all};
use crate::fragment::Prefetch;
use crate::scan::{self, guarded};
use crate::source::IndexedFile;
use crate::store::{Location, Reader};
use crate::{Error, Result, StaleFile};

pub(super) struct Task<'a> {
    reader: &'a RowReader<'a>,
    pub file: &'a IndexedFile<'a>,
    pub location: Location,
    decoder: Arc<Decoder>,
    group: RowGroupInfo,
    /// Counted from the row group's first.
    rows: Vec<Range<u64>>,
}

/// Where a task's stored bytes come from.
pub(super) struct Input {
    pub reader: Reader,
    /// Ranges that are here already, by their starts.
    pub fetched: Vec<(u64, Bytes)>,
}

impl From<Reader> for Input {
    fn from(reader: Reader) -> Self {
        Input { reader, fetched: Vec::new() }
    }
}

impl<'a> Task<'a> {
    pub fn for_files<'r>(
        reader: &'a RowReader<'a>,
        files: impl Iterator<Item = (&'a IndexedFile<'a>, &'r [Range<u64>])> + Clone,
        columns: &[usize],
    ) -> Result<Vec<Self>> {
        let (mut ahead, mut tasks) = (Prefetch::default(), Vec::new());
        for (file, _) in files.clone() {
            ahead.add(file.fragment, file.record.row_groups.range(file.slot.layout().start));
        }
        ahead.run(reader.control)?;
        for (file, mut runs) in files {
            let (groups, decoder) = (file.follow(&file.record.row_groups)?, file.decoder(reader.table(), columns)?);
            for &group in file.fragment.checked(RowGroupInfo::table(&groups))? {
                let held = group.rows();
                runs = &runs[runs.partition_point(|run| run.end <= held.start)..];
                let within = |row: u64| row.clamp(held.start, held.end) - held.start;
                let overlapping = runs.iter().take_while(|run| run.start < held.end);
                let rows: Vec<_> = overlapping.map(|run| within(run.start)..within(run.end)).collect();
                if !rows.is_empty() {
                    ahead.add(file.fragment, group.extent(file.slot.layout().start));
                    let location = reader.source.root().join(&file.record.path)?;
                    tasks.push(Task { reader, file, location, decoder: decoder.clone(), group, rows });
                }
            }
        }
        ahead.run(reader.control)?;
        Ok(tasks)
    }

    fn row_count(&self) -> u64 {
        self.rows.iter().map(|run| run.end - run.start).sum()
    }

    pub fn column(&self, leaf: usize) -> ColumnDescPtr {
        self.decoder.schema.descriptor().column(leaf)
    }

    /// About how many nanoseconds it takes.
    pub fn work(&self) -> u64 {
        const PER_COLUMN: u64 = 2000;
        const PER_VALUE: u64 = 40;
        let seeks = self.rows.len() as u64 * self.file.record.read_cost;
        (PER_COLUMN + seeks + PER_VALUE * self.row_count())
            .saturating_mul(self.decoder.projection.leaves().len() as u64 + 1)
    }

    /// Opens the file. A local one is checked now, through the descriptor that is then read.
    pub fn open(&self) -> Result<Reader> {
        self.reader.control.check()?;
        self.location.open(self.reader.verify.then_some(&self.file.record.identity))
    }

    /// Runs `each` on the chunk of every leaf that is wanted.
    fn map_chunks<T: Send>(
        &self,
        reading: Option<(&Input, &Allowance)>,
        parallel: bool,
        each: impl Fn(usize, &Chunk, &Access) -> Result<T, Halt> + Sync,
    ) -> Result<Vec<T>, Halt> {
        let (fragment, columns) = (self.file.fragment, self.file.follow(self.group.columns())?);
        map_all(self.decoder.projection.leaves(), parallel, |&leaf| {
            let pages = self.file.follow(fragment.checked(RowGroupInfo::page_table(&columns, leaf))?)?;
            let access = Access { task: self, column: self.column(leaf), reading };
            let chunk = fragment.checked(Chunk::new(&access.column, &pages, self.reader.searcher.whole_pages))?;
            guarded(&self.location, || Ok(each(leaf, &chunk, &access)))?
        })
    }

    /// Every range that it may read, with its leaf.
    pub fn plan(&self) -> Result<Vec<(usize, PlannedRange)>, Halt> {
        let planned = self.map_chunks(None, false, |leaf, chunk, access| {
            Ok(pages::plan(chunk, &self.rows, access)?.into_iter().map(move |planned| (leaf, planned)))
        })?;
        Ok(planned.into_iter().flatten().collect())
    }

    pub fn run(&self, input: &Input, allowance: &Allowance, parallel: bool) -> Result<RecordBatch, Halt> {
        let reading = Some((input, allowance));
        let picked = self.map_chunks(reading, parallel, |_, chunk, access| pages::pick(chunk, &self.rows, access))?;
        let (projection, rows) = (&self.decoder.projection, self.row_count() as usize);
        let page_of = |leaf| picked[projection.leaves().partition_point(|other| *other < leaf)].clone();
        let pages = |leaf| Ok(Box::new(PageQueue([page_of(leaf)].into())) as _);
        let mut batches = scan::Decoder::new(&self.location, projection, rows, rows, pages)?;
        let batch = batches.next(&self.location, projection, &self.file.record.constants).transpose()?;
        let too_few = || Error::unreadable(&self.location, "its pages have fewer rows than they claim");
        Ok(batch.filter(|batch| batch.num_rows() == rows).ok_or_else(too_few)?)
    }
}

/// The I/O for one column of a task. Without `reading`, it can only plan.
struct Access<'a> {
    task: &'a Task<'a>,
    column: ColumnDescPtr,
    reading: Option<(&'a Input, &'a Allowance)>,
}

impl Access<'_> {
    fn reading(&self) -> Result<(&Input, &Allowance), Halt> {
        self.reading.ok_or(Halt::Failed(Error::Stopped))
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes, Halt> {
        let (input, _) = self.reading()?;
        let before = &input.fetched[..input.fetched.partition_point(|(start, _)| *start <= range.start)];
        if let Some((start, bytes)) = before.iter().rfind(|(start, bytes)| start + bytes.len() as u64 >= range.end) {
            return Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize));
        }
        self.task.reader.control.check()?;
        let started = Instant::now();
        let bytes = input.reader.read(range)?;
        self.task.reader.counts.add_reads(1, bytes.len(), started);
        Ok(bytes)
    }
}

impl PageAccess for Access<'_> {
    type Error = Halt;

    fn map(&self, page: &PageInfo) -> Result<Bytes, Halt> {
        self.task.reader.counts.pages.fetch_add(self.reading.is_some().into(), Relaxed);
        Ok(self.task.file.follow(page.map())?)
    }

    fn stored(&self, run: &SegmentRun) -> Result<Bytes, Halt> {
        let Task { reader, file, location, .. } = self.task;
        let bytes = self.read(run.stored_range())?;
        if run.matches(&bytes) {
            return Ok(bytes);
        }
        reader.searcher.cache.evict(file.version());
        let (stored, remote) = (file.record.identity.clone(), location.as_local().is_none());
        let live = Some(self.reading()?.0.reader.identity().unwrap_or(&stored).clone());
        Err(Error::from(StaleFile { path: location.to_string(), remote, bad_checksum: true, stored, live }).into())
    }

    fn plain(&self, run: &SegmentRun) -> Result<Bytes, Halt> {
        let Task { reader, file, .. } = self.task;
        let (cache, part) = (&reader.searcher.cache, Part::Plain(run.stored_range().start));
        if let Some(bytes) = cache.get(file.version(), part).filter(|bytes| bytes.len() >= run.plain_range().len()) {
            reader.counts.hits.fetch_add(1, Relaxed);
            return Ok(bytes);
        }
        let bytes = run.decompress(self.stored(run)?, &self.column).map_err(|error| self.invalid(error))?;
        cache.insert(file.version(), part, &bytes);
        Ok(bytes)
    }

    fn admit(&self, bytes: usize) -> Result<(), Halt> {
        self.reading()?.1.take(bytes as u64)
    }

    fn invalid(&self, error: PageError) -> Halt {
        Error::unreadable(&self.task.location, format!("column {}: {error}", self.column.path())).into()
    }
}
