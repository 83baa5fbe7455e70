//! What a lookup reads through.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;
use formats::fragment::{FileRecord, FileSlot};
use roaring::RoaringBitmap;

use crate::Result;
use crate::fragment::Fragment;
use crate::store::Location;
use crate::table::Table;

/// One version of some rows, and the fragments that index them. A [`Snapshot`](crate::Snapshot) is one.
///
/// Deleted rows are left out of a fragment when it is built, so a source has none to report.
pub trait Source: Sync {
    /// The columns and keys.
    fn table(&self) -> &Table;

    /// What the files' paths start from.
    fn root(&self) -> &Location;

    /// The fragments. Each file is live in one.
    fn fragments(&self) -> &[LiveFragment];

    /// Whether the primary key with this hash is hidden.
    fn is_forgotten(&self, _hash: u64) -> bool {
        false
    }

    /// Rows in no file yet whose key number `key` may have these canonical bytes, in order.
    fn rows_in_memory(&self, _key: usize, _canonical: &[u8]) -> Vec<MemoryRows<'_>> {
        Vec::new()
    }
}

/// Some rows of a batch. Only those that a page has are copied.
#[derive(Debug)]
pub struct MemoryRows<'a> {
    /// It has the table's schema.
    pub batch: &'a RecordBatch,
    /// Their positions in it.
    pub rows: UInt32Array,
}

impl MemoryRows<'_> {
    /// The `columns` of the rows that are at `places` among these.
    pub(crate) fn take(&self, places: Range<usize>, columns: &[usize]) -> Result<RecordBatch, ArrowError> {
        if columns.is_empty() {
            return Ok(self.batch.project(columns)?.slice(0, places.len()));
        }
        take_record_batch(&self.batch.project(columns)?, &self.rows.slice(places.start, places.len()))
    }
}

/// A fragment, less the files that have since changed or gone.
#[derive(Clone, Debug)]
pub struct LiveFragment {
    /// The fragment.
    pub fragment: Arc<Fragment>,
    /// The numbers of the files to leave out.
    pub dropped: RoaringBitmap,
}

/// A data file, as a fragment knows it.
#[derive(Debug)]
pub(crate) struct IndexedFile<'a> {
    pub fragment: &'a Fragment,
    pub number: u32,
    pub slot: FileSlot,
    pub record: FileRecord,
}

impl<'a> IndexedFile<'a> {
    /// The files with these numbers. On a store, their records take one wave, and so may their `layouts`.
    pub fn load(files: &[(&'a Fragment, u32)], layouts: bool, control: &crate::Control) -> Result<Vec<Self>> {
        /// Past this, it pays to spend a wave on finding which part of a layout is needed.
        const SMALL_LAYOUT: u64 = 1 << 20;
        let mut ahead = crate::fragment::Prefetch::default();
        files.iter().for_each(|(fragment, file)| ahead.add(fragment, fragment.file_slot_range(*file)));
        ahead.run(control)?;
        let slots = files.iter().map(|(fragment, file)| fragment.file_slot(*file)).collect::<Result<Vec<_>>>()?;
        for ((fragment, _), slot) in files.iter().zip(&slots) {
            ahead.add(fragment, slot.record().range(fragment.descriptor.records));
            if layouts && slot.layout().end - slot.layout().start <= SMALL_LAYOUT {
                ahead.add(fragment, slot.layout());
            }
        }
        ahead.run(control)?;
        let load = |(&(fragment, number), slot): (&(&'a Fragment, u32), FileSlot)| {
            Ok(IndexedFile { fragment, number, slot, record: fragment.file_record(&slot)? })
        };
        files.iter().zip(slots).map(load).collect()
    }

    /// A part of its layout.
    pub fn follow(&self, span: &formats::wire::Span) -> Result<bytes::Bytes> {
        self.fragment.follow(span, self.slot.layout().start)
    }

    /// Names this version of this file in caches.
    pub fn version(&self) -> u64 {
        self.slot.record().checksum()
    }
}

impl LiveFragment {
    /// Every file that is not dropped.
    pub(crate) fn files(&self) -> Result<Vec<IndexedFile<'_>>> {
        let numbers = (0..self.fragment.descriptor.files).filter(|file| !self.dropped.contains(*file));
        IndexedFile::load(&numbers.map(|file| (&*self.fragment, file)).collect::<Vec<_>>(), false, &Default::default())
    }
}
