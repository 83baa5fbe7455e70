//! Fragments on an object store, fetched in blocks as lookups need them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use formats::fragment::Descriptor;
use formats::wire::push_range;

use super::{Backing, Fragment, PIECE, as_damage};
use crate::store::{Reader, read_wave};
use crate::{Control, Result};

const BLOCK: u64 = 64 << 10;

/// A bounded cache of the blocks of fragments on stores. Clones share it.
#[derive(Clone, Debug)]
pub struct BlockCache(Arc<quick_cache::sync::Cache<(u64, u64), Bytes>>);

impl BlockCache {
    /// Holds up to `bytes`, but at least 4 MiB, which one lookup can need.
    pub fn new(bytes: u64) -> Self {
        BlockCache(Arc::new(quick_cache::sync::Cache::new((bytes / BLOCK).max(64) as usize)))
    }

    /// Lets go of everything.
    pub fn clear(&self) {
        self.0.clear();
    }

    /// The most bytes it holds.
    pub(crate) fn capacity(&self) -> u64 {
        self.0.capacity() * BLOCK
    }
}

pub(super) struct RemoteBlocks {
    pub reader: Reader,
    salt: u64,
    size: u64,
    cache: BlockCache,
}

impl std::fmt::Debug for RemoteBlocks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteBlocks").field("salt", &self.salt).finish_non_exhaustive()
    }
}

fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK..range.end.div_ceil(BLOCK)
}

impl RemoteBlocks {
    pub fn new(reader: Reader, descriptor: &Descriptor, cache: BlockCache) -> Self {
        RemoteBlocks { reader, salt: descriptor.salt, size: descriptor.size, cache }
    }

    fn bytes_of(&self, blocks: &Range<u64>) -> Range<u64> {
        blocks.start * BLOCK..self.size.min(blocks.end * BLOCK)
    }

    fn keep(&self, first: u64, bytes: &[u8]) {
        for (block, bytes) in (first..).zip(bytes.chunks(BLOCK as usize)) {
            self.cache.0.insert((self.salt, block), Bytes::copy_from_slice(bytes));
        }
    }

    pub fn evict(&self) {
        self.cache.0.retain(|(salt, _), _| *salt != self.salt);
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let blocks = blocks_of(&range);
        let cached: Option<Vec<Bytes>> = blocks.clone().map(|block| self.cache.0.get(&(self.salt, block))).collect();
        let bytes = match cached.as_deref() {
            Some([one]) => one.clone(),
            Some(several) => several.concat().into(),
            None => self.reader.read(self.bytes_of(&blocks)).inspect(|bytes| self.keep(blocks.start, bytes))?,
        };
        let skipped = blocks.start * BLOCK;
        Ok(bytes.slice((range.start - skipped) as usize..(range.end - skipped) as usize))
    }
}

/// Ranges that are about to be read, so that those on stores arrive in one wave and not one by one.
#[derive(Default)]
pub(crate) struct Prefetch<'a> {
    missing: Vec<(&'a RemoteBlocks, u64)>,
}

impl<'a> Prefetch<'a> {
    pub fn add(&mut self, fragment: &'a Fragment, range: Range<u64>) {
        if let Backing::Remote(remote) = &fragment.bytes.backing {
            let blocks = blocks_of(&(range.start..range.end.min(remote.size)));
            let missing = blocks.filter(|block| !remote.cache.0.contains_key(&(remote.salt, *block)));
            self.missing.extend(missing.map(|block| (remote, block)));
        }
    }

    pub fn run(&mut self, control: &Control) -> Result<()> {
        let mut missing = std::mem::take(&mut self.missing);
        let Some((any, _)) = missing.first() else { return Ok(()) };
        // More would push out its own start.
        let room = (any.cache.capacity() / BLOCK / 2) as usize;
        missing.sort_unstable_by_key(|(remote, block)| (remote.salt, *block));
        missing.dedup_by_key(|(remote, block)| (remote.salt, *block));
        missing.truncate(room);
        let _held = control.budget.reserve(missing.len() as u64 * BLOCK)?;

        let mut runs = Vec::new();
        for blocks in missing.chunk_by(|a, b| a.0.salt == b.0.salt).flat_map(|own| own.chunks((PIECE / BLOCK) as usize))
        {
            let mut ranges = Vec::new();
            blocks.iter().for_each(|(_, block)| push_range(&mut ranges, *block..block + 1));
            runs.extend(ranges.into_iter().map(|range| (blocks[0].0, range)));
        }
        let requests: Vec<_> = runs.iter().map(|(remote, blocks)| (&remote.reader, remote.bytes_of(blocks))).collect();
        for ((remote, blocks), bytes) in runs.iter().zip(read_wave(&requests, control).map_err(as_damage)?) {
            remote.keep(blocks.start, &bytes);
        }
        Ok(())
    }
}
