//! Buckets: the keys whose hashes share their first bits, and each key's entries (its *posting*).
//!
//! ```text
//! keys: u32 | postings' length: u32 | hash tails | checksum | postings | checksum | long postings
//! ```
//!
//! A miss reads only up to the first checksum. A posting is a one-row entry as it is, or `length * 4` and entries, or
//! `2` and a [`Span`] among the long postings, where a key with many rows does not slow its neighbours.

use std::ops::Range;

use bytes::Bytes;
use zerocopy::{FromBytes, IntoBytes};

use super::{Covered, Entry, hash_prefix, place};
use crate::wire::{Damage, Input, Span, checksum, little_endian, put_varint};

const LONG_POSTING: usize = 1024;
const LONG_TAG: u64 = 2;
pub(super) const COUNTS_LEN: usize = 8;
const CHECKSUM_LEN: usize = 8;

/// The entries of one key in one fragment.
#[derive(Clone, Debug)]
pub struct Postings {
    pub(super) bytes: Bytes,
    pub(super) covered: Covered,
}

impl Postings {
    /// The entries, by file number.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry<'_>, Damage>> {
        Entry::all(&self.bytes, self.covered)
    }

    /// The encoded entries.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The bytes of a hash that its bucket does not give.
fn tail_len(bucket_bits: u8) -> usize {
    8 - usize::from(bucket_bits / 8)
}

fn seal(out: &mut Vec<u8>, from: usize, place: u64) {
    let sum = checksum(&out[from..]) ^ place;
    out.extend_from_slice(&sum.to_le_bytes());
}

fn unseal(sealed: Bytes, place: u64) -> Result<Bytes, Damage> {
    match sealed.split_last_chunk() {
        Some((body, sum)) if checksum(body) ^ place == u64::from_le_bytes(*sum) => Ok(sealed.slice(..body.len())),
        _ => Err(Damage("a bucket fails its checksum")),
    }
}

/// Writes a run of neighbouring buckets of one table.
#[derive(Debug, Default)]
pub struct BucketWriter {
    salt: u64,
    table: usize,
    bucket_bits: u8,
    unwritten: Range<u64>,
    tails: Vec<u8>,
    postings: Vec<u8>,
    long_postings: Vec<u8>,
    out: Vec<u8>,
    starts: Vec<u64>,
}

impl BucketWriter {
    /// Starts on `buckets` of table number `table`.
    pub fn new(salt: u64, table: usize, bucket_bits: u8, buckets: Range<u64>) -> Self {
        BucketWriter { salt, table, bucket_bits, unwritten: buckets, ..Self::default() }
    }

    /// Adds a key's `count` entries. Hashes ascend.
    pub fn add(&mut self, hash: u64, entries: &[u8], count: usize) -> Result<(), Damage> {
        self.write_until(hash_prefix(hash, self.bucket_bits));
        self.tails.extend_from_slice(&hash.to_le_bytes()[..tail_len(self.bucket_bits)]);
        if entries.len() > LONG_POSTING {
            put_varint(LONG_TAG, &mut self.postings);
            self.postings.extend_from_slice(Span::append(entries, &mut self.long_postings)?.as_bytes());
            return Ok(());
        }
        if count > 1 || entries.first().is_none_or(|tag| tag & 1 == 0) {
            put_varint((entries.len() as u64) << 2, &mut self.postings);
        }
        self.postings.extend_from_slice(entries);
        Ok(())
    }

    /// The buckets' bytes, and where each starts among them.
    pub fn finish(mut self) -> (Vec<u8>, Vec<u64>) {
        self.write_until(self.unwritten.end);
        (self.out, self.starts)
    }

    fn write_until(&mut self, bucket: u64) {
        while self.unwritten.start < bucket {
            let (out, place) = (&mut self.out, place(self.salt, self.table as u64, self.unwritten.start));
            let start = out.len();
            self.starts.push(start as u64);
            out.extend_from_slice(&((self.tails.len() / tail_len(self.bucket_bits)) as u32).to_le_bytes());
            out.extend_from_slice(&(self.postings.len() as u32).to_le_bytes());
            out.append(&mut self.tails);
            seal(out, start, place);
            let postings_start = out.len();
            out.append(&mut self.postings);
            seal(out, postings_start, place);
            out.append(&mut self.long_postings);
            self.unwritten.start += 1;
        }
    }
}

/// A bucket's checked hashes.
pub(super) struct BucketHead {
    head: Bytes,
    bucket: u64,
    bucket_bits: u8,
    place: u64,
}

/// Where a key's entries are.
pub(super) enum Posting {
    Here(Bytes),
    Long(Span),
}

impl BucketHead {
    /// The bytes up to and including the first checksum, from the bucket's first [`COUNTS_LEN`].
    pub fn len(counts: &[u8], bucket_bits: u8) -> Result<u64, Damage> {
        let keys = u32::from_le_bytes(Input(counts).array()?);
        Ok((COUNTS_LEN + keys as usize * tail_len(bucket_bits) + CHECKSUM_LEN) as u64)
    }

    pub fn new(sealed: Bytes, bucket: u64, bucket_bits: u8, place: u64) -> Result<Self, Damage> {
        Ok(BucketHead { head: unseal(sealed, place)?, bucket, bucket_bits, place })
    }

    fn tails(&self) -> &[u8] {
        self.head.get(COUNTS_LEN..).unwrap_or_default()
    }

    pub fn keys(&self) -> usize {
        self.tails().len() / tail_len(self.bucket_bits)
    }

    pub fn hash(&self, n: usize) -> u64 {
        let len = tail_len(self.bucket_bits);
        let tail = little_endian(&self.tails()[n * len..][..len]);
        tail | self.bucket.checked_shl(64 - u32::from(self.bucket_bits)).unwrap_or(0)
    }

    pub fn position(&self, hash: u64) -> Option<usize> {
        let (mut low, mut high) = (0, self.keys());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.hash(middle) < hash { (middle + 1, high) } else { (low, middle) };
        }
        (low < self.keys() && self.hash(low) == hash).then_some(low)
    }

    /// Where the postings and their checksum are, counted from the bucket's start. Long postings follow.
    pub fn postings_range(&self) -> Result<Range<u64>, Damage> {
        let [_, _, _, _, len @ ..] = Input(&self.head).array::<COUNTS_LEN>()?;
        let start = (self.head.len() + CHECKSUM_LEN) as u64;
        Ok(start..start + u64::from(u32::from_le_bytes(len)) + CHECKSUM_LEN as u64)
    }

    /// The postings of the keys from number `first` on.
    pub fn postings(
        &self,
        sealed: Bytes,
        first: usize,
        covered: Covered,
    ) -> Result<impl Iterator<Item = Result<Posting, Damage>>, Damage> {
        let bytes = unseal(sealed, self.place)?;
        let mut at = 0;
        for _ in 0..first {
            at = next_posting(&bytes, at, covered)?.1.end;
        }
        Ok((first..self.keys()).map(move |_| {
            let (tag, range) = next_posting(&bytes, at, covered)?;
            at = range.end;
            Ok(match tag {
                LONG_TAG => Posting::Long(Span::read_from_bytes(&bytes[range]).unwrap_or_default()),
                _ => Posting::Here(bytes.slice(range)),
            })
        }))
    }
}

/// The tag of the posting at `at`, and where its content is.
#[inline]
fn next_posting(bytes: &[u8], at: usize, covered: Covered) -> Result<(u64, Range<usize>), Damage> {
    let mut input = Input(&bytes[at..]);
    let tag = input.varint()?;
    let start = if tag & 1 == 1 { at } else { bytes.len() - input.0.len() };
    match tag {
        LONG_TAG => _ = input.take(size_of::<Span>())?,
        _ if tag & 1 == 0 => _ = input.take((tag >> 2) as usize)?,
        // The rest of a one-row entry is a varint each for its row and its covering values.
        _ => (0..1 + u8::from(covered.sum) + u8::from(covered.time)).try_for_each(|_| input.skip_varint())?,
    }
    Ok((tag, start..bytes.len() - input.0.len()))
}
