//! The cache of data-file bytes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quick_cache::Weighter;

/// A bounded cache of data-file bytes. Clones share it, and one may serve many indexes.
///
/// Entries are named by a file's version, so those of a changed file are never used again.
#[derive(Clone, Debug)]
pub struct Cache(Option<Arc<Inner>>);

#[derive(Debug)]
struct Inner {
    bytes: quick_cache::sync::Cache<(u64, Part), Bytes, ByLength>,
    /// When a read last found each version of an object to be still there.
    confirmed: quick_cache::sync::Cache<u64, Instant>,
}

/// Which bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    /// This range, as it is in the file.
    Stored(u64, u64),
    /// What the segments from this offset on decompress to, as far as any read has needed.
    Plain(u64),
}

#[derive(Clone, Debug)]
struct ByLength;

impl Weighter<(u64, Part), Bytes> for ByLength {
    fn weight(&self, _: &(u64, Part), bytes: &Bytes) -> u64 {
        const BOOKKEEPING: u64 = 128;
        bytes.len() as u64 + BOOKKEEPING
    }
}

impl Cache {
    /// A cache of at most `bytes`. With 0, nothing is kept.
    pub fn new(bytes: u64) -> Self {
        let items = (bytes / (32 << 10)).max(1) as usize;
        Cache((bytes > 0).then(|| {
            let bytes = quick_cache::sync::Cache::with_weighter(items, bytes, ByLength);
            Arc::new(Inner { bytes, confirmed: quick_cache::sync::Cache::new(items.max(1024)) })
        }))
    }

    /// Lets go of everything.
    pub fn clear(&self) {
        if let Some(inner) = &self.0 {
            inner.bytes.clear();
        }
    }

    pub(super) fn get(&self, version: u64, part: Part) -> Option<Bytes> {
        self.0.as_ref()?.bytes.get(&(version, part))
    }

    /// Keeps a copy, since `bytes` may be a small part of a large allocation.
    pub(super) fn insert(&self, version: u64, part: Part, bytes: &[u8]) {
        if let Some(inner) = &self.0 {
            inner.bytes.insert((version, part), Bytes::copy_from_slice(bytes));
        }
    }

    pub(super) fn evict(&self, version: u64) {
        if let Some(inner) = &self.0 {
            inner.bytes.retain(|(file, _), _| *file != version);
        }
    }

    pub(super) fn confirm(&self, version: u64, at: Instant) {
        if let Some(inner) = &self.0 {
            inner.confirmed.insert(version, at);
        }
    }

    pub(super) fn is_confirmed(&self, version: u64, within: Duration) -> bool {
        self.0.as_ref().and_then(|inner| inner.confirmed.get(&version)).is_some_and(|at| at.elapsed() < within)
    }
}
