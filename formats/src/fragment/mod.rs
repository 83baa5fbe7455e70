//! Index fragments: immutable maps from a key's hash to its rows in some files, with all that reading them needs.
//!
//! ```text
//! header | layouts | buckets | file records | schemas | file directory | bucket directories
//! ```
//!
//! `docs/index-format.md` gives every byte. Each part is checked when it is read, by a checksum that binds it to its
//! fragment and its place, so a lookup verifies only what it touches.
//!
//! A hit is a candidate, since hashes collide: the caller compares the key in the file. A miss is final, so damage
//! must be an error, never a miss.

mod bucket;
mod entry;
mod files;
mod reader;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use bucket::{BucketWriter, Postings};
pub use entry::{Cover, Covered, Entry, Runs, TimeSpan, merge_entries, put_entry};
pub use files::{FileDirectory, FileRecord, FileSlot, RowGroupInfo};
pub use reader::{FragmentReader, ReadAt};

use crate::wire::checksum;

/// A fragment's first bytes: a magic number, and the format's version.
pub const HEADER: [u8; 8] = *b"NDLF\x01\0\0\0";

/// Where a fragment's parts are. Whatever names a fragment holds this, so that opening one reads nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Descriptor {
    /// Random, and mixed into the checksums of buckets and file slots.
    pub salt: u64,
    /// The length of the fragment.
    pub size: u64,
    /// The XXH3-64 of all of it.
    pub checksum: u64,
    /// The covering values in its entries.
    pub covered: Covered,
    /// How many files it indexes.
    pub files: u32,
    /// The rows in those files.
    pub rows: u64,
    /// Where the file records start.
    pub records: u64,
    /// Where the schemas start.
    pub schemas: u64,
    /// Where the file directory starts.
    pub file_directory: u64,
    /// One hash table for each key, the primary one first.
    pub tables: Vec<HashTable>,
}

/// The buckets of one key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HashTable {
    /// A hash's first bits, this many, are its bucket.
    pub bucket_bits: u8,
    /// Where the buckets' offsets are: one for each, and the end of the last.
    pub directory: u64,
}

impl HashTable {
    /// How many buckets there are.
    pub fn buckets(&self) -> u64 {
        1 << self.bucket_bits
    }
}

/// The number made by the first `bits` of `hash`.
pub fn hash_prefix(hash: u64, bits: u8) -> u64 {
    hash.checked_shr(64 - u32::from(bits)).unwrap_or(0)
}

impl Descriptor {
    /// The small parts that every lookup starts from.
    pub fn directories(&self) -> Range<u64> {
        self.schemas..self.size
    }
}

/// What ties a part to being number `n` of list `list` in the fragment with this `salt`.
fn place(salt: u64, list: u64, n: u64) -> u64 {
    checksum([salt, list, n].map(u64::to_le_bytes).as_flattened())
}
