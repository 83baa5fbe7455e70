//! What a fragment keeps of each data file: a record that describes it, and a layout that maps its pages.
//!
//! A layout is a tree of [`Span`]s: row groups, their columns, the columns' pages, the pages' maps. Its offsets count
//! from its own start, so compaction copies it as it is.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{TimeSpan, place};
use crate::file::{Constant, Identity};
use crate::wire::{Damage, Span, checksum, records, span_bytes};

/// The list number of file slots, beside those of the hash tables.
const FILE_SLOTS: u64 = u64::MAX;

/// One data file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// Its path from the data's root.
    pub path: Arc<str>,
    /// The version that was indexed.
    pub identity: Identity,
    /// Names the commit that added it to its table, and the deletes that were applied. 0 in a folder.
    pub revision: u64,
    /// Values of columns that it does not store.
    pub constants: Vec<Constant>,
    /// Its rows, deleted ones included.
    pub rows: u64,
    /// The span of its time column.
    pub times: TimeSpan,
    /// About how many bytes are decompressed to read one row of one column.
    pub read_cost: u64,
    /// Its schema, among the fragment's.
    #[serde(with = "span_bytes")]
    pub schema: Span,
    /// Its table of [`RowGroupInfo`], in its layout.
    #[serde(with = "span_bytes")]
    pub row_groups: Span,
}

/// One row group of a layout.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct RowGroupInfo {
    rows: [U64; 2],
    /// Where its part of the layout starts. That part ends with `columns`.
    start: U64,
    columns: Span,
}

impl RowGroupInfo {
    /// Ends a row group, whose part of `layout` began at `start`, with the spans of its columns' page tables.
    pub fn append(rows: Range<u64>, start: usize, columns: &[Span], layout: &mut Vec<u8>) -> Result<Self, Damage> {
        let columns = Span::append(columns.as_bytes(), layout)?;
        Ok(RowGroupInfo { rows: [rows.start.into(), rows.end.into()], start: (start as u64).into(), columns })
    }

    /// Ends a layout with its row groups.
    pub fn append_table(groups: &[Self], layout: &mut Vec<u8>) -> Result<Span, Damage> {
        Span::append(groups.as_bytes(), layout)
    }

    /// Views the bytes of [`FileRecord::row_groups`].
    pub fn table(bytes: &[u8]) -> Result<&[Self], Damage> {
        records(bytes)
    }

    /// Its rows in the file.
    pub fn rows(&self) -> Range<u64> {
        self.rows[0].get()..self.rows[1].get()
    }

    /// Its part of a layout that starts at `base`.
    pub fn extent(&self, base: u64) -> Range<u64> {
        base.saturating_add(self.start.get())..self.columns.range(base).end
    }

    /// Refers to its columns' spans.
    pub fn columns(&self) -> &Span {
        &self.columns
    }

    /// Refers to the page table of each leaf, given the bytes of [`columns`](Self::columns).
    pub fn page_tables(columns: &[u8]) -> Result<&[Span], Damage> {
        records(columns)
    }

    /// Refers to the page table of `leaf`, given the bytes of [`columns`](Self::columns).
    pub fn page_table(columns: &[u8], leaf: usize) -> Result<&Span, Damage> {
        Self::page_tables(columns)?.get(leaf).ok_or(Damage("a row group lacks a column"))
    }
}

/// A file's place in the file directory.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct FileSlot {
    record: Span,
    layout: [U64; 2],
    checksum: U64,
}

impl FileSlot {
    fn expected_checksum(&self, salt: u64, file: u32) -> u64 {
        checksum(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)]) ^ place(salt, FILE_SLOTS, file.into())
    }

    pub(super) fn read(bytes: &[u8], salt: u64, file: u32) -> Result<Self, Damage> {
        let slot = Self::read_from_bytes(bytes).ok();
        slot.filter(|slot| slot.checksum == slot.expected_checksum(salt, file))
            .ok_or(Damage("the file directory fails its checksum"))
    }

    /// Refers to the file's record, among the fragment's. Its checksum vouches for all that is indexed of the file.
    pub fn record(&self) -> &Span {
        &self.record
    }

    /// Where the file's layout is in the fragment.
    pub fn layout(&self) -> Range<u64> {
        self.layout[0].get()..self.layout[1].get()
    }
}

/// The sections that describe a fragment's files, as they are written.
#[derive(Debug, Default)]
pub struct FileDirectory {
    /// The file records.
    pub records: Vec<u8>,
    /// Each distinct schema.
    pub schemas: Vec<u8>,
    /// A [`FileSlot`] for each file.
    pub slots: Vec<u8>,
    known_schemas: HashMap<Vec<u8>, Span>,
}

impl FileDirectory {
    /// How many files have been added.
    pub fn files(&self) -> u32 {
        (self.slots.len() / size_of::<FileSlot>()) as u32
    }

    /// Adds a file whose layout is already in the fragment, and returns its number.
    pub fn add(&mut self, salt: u64, mut record: FileRecord, schema: &[u8], layout: Range<u64>) -> Result<u32, Damage> {
        if !self.known_schemas.contains_key(schema) {
            self.known_schemas.insert(schema.to_vec(), Span::append(schema, &mut self.schemas)?);
        }
        record.schema = self.known_schemas[schema];
        let record = postcard::to_stdvec(&record).map_err(|_| Damage("a file record cannot be encoded"))?;
        let (file, record) = (self.files(), Span::append(&record, &mut self.records)?);
        let mut slot = FileSlot { record, layout: [layout.start.into(), layout.end.into()], checksum: U64::ZERO };
        slot.checksum = slot.expected_checksum(salt, file).into();
        self.slots.extend_from_slice(slot.as_bytes());
        Ok(file)
    }
}
