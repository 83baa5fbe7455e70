//! An open index, and the snapshots of it that lookups run on.

mod stats;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use self::stats::Census;
pub use self::stats::{ColumnSummary, FragmentStats, Stats, Summary};
use crate::fragment::{BlockCache, Prefetch, resident};
use crate::lookup::Searcher;
use crate::origin::OriginSpec;
use crate::registry::{FragmentPart, Registry};
use crate::source::{LiveFragment, Source};
use crate::store::{Location, Stores};
use crate::table::Table;
use crate::{Answer, Cache, Control, Error, Explanation, Query, Result};

/// How to open an index.
#[derive(Clone)]
pub struct OpenOptions {
    /// The object stores that the index and its data may be on.
    pub stores: Stores,
    /// Holds bytes of data files. The default is 256 MiB.
    pub cache: Cache,
    /// How much to keep in memory of an index that is on a store. The default is 256 MiB.
    pub index_cache_bytes: u64,
    /// Reads all of the index into memory, and checks it.
    pub full_index: bool,
    /// How long cached bytes of an object are trusted after a read confirmed its version. The default is 10 s.
    pub trust_remote_for: Duration,
    /// Decodes whole pages and ignores seek points. It is slower, and the oracle for the usual way.
    pub whole_pages: bool,
}

impl Default for OpenOptions {
    fn default() -> Self {
        OpenOptions {
            stores: Stores::default(),
            cache: Cache::new(256 << 20),
            index_cache_bytes: 256 << 20,
            full_index: false,
            trust_remote_for: Duration::from_secs(10),
            whole_pages: false,
        }
    }
}

/// An open index. It serves one [`Snapshot`] until it is [reloaded](Index::reload).
pub struct Index {
    opener: Opener,
    current: RwLock<Arc<Snapshot>>,
    /// The registry as it was last read. Two in quick succession can have the same size and time.
    seen: Mutex<Bytes>,
}

struct Opener {
    location: Location,
    options: OpenOptions,
    blocks: BlockCache,
}

/// One version of an index. It never changes, so pages of one key's rows neither overlap nor skip.
pub struct Snapshot {
    location: Location,
    registry: Registry,
    root: Location,
    fragments: Vec<LiveFragment>,
    census: Option<Census>,
    searcher: Searcher,
}

impl Index {
    /// Opens the index in a folder or at an object-store URL.
    pub fn open(location: &str) -> Result<Self> {
        Index::open_with(location, OpenOptions::default())
    }

    /// The same, with options.
    pub fn open_with(location: &str, options: OpenOptions) -> Result<Self> {
        let (location, blocks) = (options.stores.locate(location)?, BlockCache::new(options.index_cache_bytes));
        let opener = Opener { location, options, blocks };
        let bytes = opener.fetch()?;
        let current = opener.snapshot(Registry::decode(&bytes, &opener.location)?, None)?;
        Ok(Index { opener, current: RwLock::new(Arc::new(current)), seen: Mutex::new(bytes) })
    }

    /// Where the index is.
    pub fn location(&self) -> &Location {
        &self.opener.location
    }

    /// The version being served.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.read().clone()
    }

    /// Moves to the latest version, and says whether there was a new one. After an error the old one still serves.
    pub fn reload(&self) -> Result<bool> {
        let mut seen = self.seen.lock();
        let bytes = self.opener.fetch()?;
        if bytes == *seen {
            return Ok(false);
        }
        let (registry, old) = (Registry::decode(&bytes, self.location())?, self.snapshot());
        let changed = registry.version != old.registry.version;
        if changed {
            let new = Arc::new(self.opener.snapshot(registry, Some(&old))?);
            *self.current.write() = new;
        }
        *seen = bytes;
        Ok(changed)
    }
}

impl Opener {
    fn fetch(&self) -> Result<Bytes> {
        Registry::fetch(&self.location)?
            .map(|(bytes, _)| bytes)
            .ok_or_else(|| Error::NoIndex(self.location.to_string()))
    }

    fn snapshot(&self, registry: Registry, old: Option<&Snapshot>) -> Result<Snapshot> {
        let fragments = registry.fragments.iter().map(|part| self.fragment(part, old)).collect::<Result<Vec<_>>>()?;
        self.fetch_directories(&fragments)?;
        let OpenOptions { stores, cache, full_index, trust_remote_for, whole_pages, .. } = self.options.clone();
        Ok(Snapshot {
            location: self.location.clone(),
            root: stores.locate(&registry.root.location)?,
            census: full_index.then(|| Census::take(&fragments, &registry.forgotten)).transpose()?,
            searcher: Searcher { cache, trust_remote_for, whole_pages },
            registry,
            fragments,
        })
    }

    fn fragment(&self, part: &FragmentPart, old: Option<&Snapshot>) -> Result<LiveFragment> {
        let mut known = old.iter().flat_map(|old| &old.fragments);
        if let Some(known) = known.find(|known| known.fragment.descriptor == part.descriptor) {
            return Ok(LiveFragment { fragment: known.fragment.clone(), dropped: part.dropped.clone() });
        }
        let mut live = part.open(&self.location, &self.blocks)?;
        if self.options.full_index {
            live.fragment = Arc::new(resident(&live.fragment)?);
        }
        Ok(live)
    }

    /// With its directories at hand, a lookup in an index on a store takes a wave each for buckets, files and rows.
    fn fetch_directories(&self, fragments: &[LiveFragment]) -> Result<()> {
        const MOST: u64 = 16 << 20;
        let (mut ahead, mut room) = (Prefetch::default(), MOST.min(self.blocks.capacity() / 4));
        for LiveFragment { fragment, .. } in fragments {
            let directories = fragment.descriptor.directories();
            let len = room.min(directories.end.saturating_sub(directories.start));
            ahead.add(fragment, directories.start..directories.start + len);
            room -= len;
        }
        ahead.run(&Control::default())
    }
}

impl Snapshot {
    /// An opaque name that changes whenever answers may.
    pub fn version(&self) -> &str {
        &self.registry.version
    }

    /// The columns of the rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.registry.table.schema
    }

    /// What the index was built from.
    pub fn origin(&self) -> &OriginSpec {
        &self.registry.origin
    }

    /// Whether `text` is a value of the type of the key that `by` names. A lookup of any other text finds nothing.
    pub fn is_key(&self, text: &str, by: Option<&str>) -> Result<bool> {
        let table = &self.registry.table;
        Ok(table.keys[table.key_number(by)?].parse(text).is_some())
    }

    /// The rows of `keys`. Reads are planned together, so each page is fetched and decoded once. It blocks.
    pub fn lookup(&self, keys: &[impl AsRef<str>], query: &Query, control: &Control) -> Result<Answer> {
        self.searcher.lookup(self, keys, query, control)
    }

    /// The same, if it is local and well under a millisecond of work, and so fit to run on an async worker.
    pub fn lookup_if_quick(
        &self,
        keys: &[impl AsRef<str>],
        query: &Query,
        control: &Control,
    ) -> Result<Option<Answer>> {
        self.searcher.lookup_if_quick(self, keys, query, control)
    }

    /// What a lookup of `key` would read with a cold cache. It touches no data file.
    pub fn explain(&self, key: &str, query: &Query, control: &Control) -> Result<Explanation> {
        self.searcher.explain(self, key, query, control)
    }
}

impl Source for Snapshot {
    fn table(&self) -> &Table {
        &self.registry.table
    }

    fn root(&self) -> &Location {
        &self.root
    }

    fn fragments(&self) -> &[LiveFragment] {
        &self.fragments
    }

    fn is_forgotten(&self, hash: u64) -> bool {
        self.registry.forgotten.contains(&hash)
    }
}
