//! Reading a fragment in place, through anything that can read a range.

use std::ops::Range;

use bytes::Bytes;

use super::bucket::{BucketHead, COUNTS_LEN, Posting};
use super::{Descriptor, FileRecord, FileSlot, HashTable, Postings, hash_prefix, place};
use crate::wire::{Damage, Input, Span, checksum};

/// The bytes of one fragment.
pub trait ReadAt {
    /// Why a read fails.
    type Error;

    /// A copy of `range`, which is inside the fragment.
    fn read_at(&self, range: Range<u64>) -> Result<Bytes, Self::Error>;

    /// The error for a fragment that fails a check.
    fn damaged(&self, damage: Damage) -> Self::Error;
}

/// A fragment. Everything that it returns has passed its checksum.
#[derive(Debug)]
pub struct FragmentReader<R> {
    /// Its bytes.
    pub bytes: R,
    /// Where its parts are.
    pub descriptor: Descriptor,
}

/// One bucket, as it is being read.
struct Bucket {
    head: BucketHead,
    start: u64,
}

impl<R: ReadAt> FragmentReader<R> {
    /// Turns damage found in what was read from this fragment into its error.
    pub fn checked<T>(&self, result: Result<T, Damage>) -> Result<T, R::Error> {
        result.map_err(|damage| self.bytes.damaged(damage))
    }

    /// Bytes that are not checked, for copying a fragment that has been checked whole.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes, R::Error> {
        if range.start > range.end || range.end > self.descriptor.size {
            return self.checked(Err(Damage("an offset points outside the file")));
        }
        self.bytes.read_at(range)
    }

    /// The bytes that `span` refers to, for offsets that count from `base`.
    pub fn follow(&self, span: &Span, base: u64) -> Result<Bytes, R::Error> {
        let bytes = self.read(span.range(base))?;
        self.checked((checksum(&bytes) == span.checksum()).then_some(bytes).ok_or(Damage("a part fails its checksum")))
    }

    fn table(&self, table: usize) -> Result<&HashTable, R::Error> {
        self.checked(self.descriptor.tables.get(table).ok_or(Damage("a key has no hash table")))
    }

    /// The bucket of `hash`.
    pub fn bucket_of(&self, table: usize, hash: u64) -> Result<u64, R::Error> {
        Ok(hash_prefix(hash, self.table(table)?.bucket_bits))
    }

    /// Where the directory says where `bucket` is.
    pub fn bucket_slot(&self, table: usize, bucket: u64) -> Result<Range<u64>, R::Error> {
        let start = self.table(table)?.directory + bucket * 8;
        Ok(start..start + 16)
    }

    /// Where `bucket` is. A wrong offset shows when the bucket fails its checksum.
    pub fn bucket_extent(&self, table: usize, bucket: u64) -> Result<Range<u64>, R::Error> {
        let slot = self.read(self.bucket_slot(table, bucket)?)?;
        let mut input = Input(&slot);
        let mut offset = || self.checked(input.array().map(u64::from_le_bytes));
        let extent = offset()?..offset()?;
        let inside = extent.start <= extent.end && extent.end <= self.descriptor.size;
        self.checked(inside.then_some(extent).ok_or(Damage("a bucket lies outside the file")))
    }

    fn bucket(&self, table: usize, bucket: u64) -> Result<Bucket, R::Error> {
        let (bits, Range { start, end }) = (self.table(table)?.bucket_bits, self.bucket_extent(table, bucket)?);
        let len = self.checked(BucketHead::len(&self.read(start..start + COUNTS_LEN as u64)?, bits))?;
        let place = place(self.descriptor.salt, table as u64, bucket);
        let head = self.checked(BucketHead::new(self.read(start..end.min(start + len))?, bucket, bits, place))?;
        Ok(Bucket { head, start })
    }

    /// The postings of a bucket's keys from number `first` on.
    fn postings<'a>(
        &'a self,
        Bucket { head, start }: &'a Bucket,
        first: usize,
    ) -> Result<impl Iterator<Item = Result<Postings, R::Error>>, R::Error> {
        let (range, covered) = (self.checked(head.postings_range())?, self.descriptor.covered);
        let sealed = self.read(start + range.start..start + range.end)?;
        Ok(self.checked(head.postings(sealed, first, covered))?.map(move |posting| {
            let bytes = match self.checked(posting)? {
                Posting::Here(bytes) => bytes,
                Posting::Long(span) => self.follow(&span, start + range.end)?,
            };
            Ok(Postings { bytes, covered })
        }))
    }

    /// The entries of the key with this hash.
    pub fn find(&self, table: usize, hash: u64) -> Result<Option<Postings>, R::Error> {
        let bucket = self.bucket(table, self.bucket_of(table, hash)?)?;
        bucket.head.position(hash).map_or(Ok(None), |n| self.postings(&bucket, n)?.next().transpose())
    }

    /// Gives every key of a table to `each`, by ascending hash.
    pub fn for_each_key(
        &self,
        table: usize,
        mut each: impl FnMut(u64, Postings) -> Result<(), R::Error>,
    ) -> Result<(), R::Error> {
        for bucket in 0..self.table(table)?.buckets() {
            let bucket = self.bucket(table, bucket)?;
            self.postings(&bucket, 0)?
                .enumerate()
                .try_for_each(|(n, postings)| each(bucket.head.hash(n), postings?))?;
        }
        Ok(())
    }

    /// Where the slot of file number `file` is.
    pub fn file_slot_range(&self, file: u32) -> Range<u64> {
        let len = size_of::<FileSlot>() as u64;
        let start = self.descriptor.file_directory + u64::from(file) * len;
        start..start + len
    }

    /// The slot of file number `file`.
    pub fn file_slot(&self, file: u32) -> Result<FileSlot, R::Error> {
        self.checked(FileSlot::read(&self.read(self.file_slot_range(file))?, self.descriptor.salt, file))
    }

    /// The record that `slot` refers to.
    pub fn file_record(&self, slot: &FileSlot) -> Result<FileRecord, R::Error> {
        let bytes = self.follow(slot.record(), self.descriptor.records)?;
        self.checked(postcard::from_bytes(&bytes).map_err(|_| Damage("a file record cannot be decoded")))
    }

    /// The encoded schema of a file.
    pub fn schema(&self, record: &FileRecord) -> Result<Bytes, R::Error> {
        self.follow(&record.schema, self.descriptor.schemas)
    }
}
