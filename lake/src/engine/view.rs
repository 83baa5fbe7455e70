//! One consistent reading of a table, for lookups and scans alike.

use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::DateTime;
use formats::ingest::IndexConfig;
use formats::wire::checksum;
use iceberg::spec::ManifestEntryRef;
use needle::fragment::BlockCache;
use needle::source::{LiveFragment, MemoryRows, Source};
use needle::store::Location;
use needle::{Answer, Control, Error, Explanation, Query, Result, Searcher, Stats, Summary};
use quick_cache::Weighter;
use serde::Serialize;
use uuid::Uuid;
use wal::Position;

use super::chunk::Chunk;
use super::committed::{Committed, TOTAL_FILES};
use super::table::{State, Table};
use super::upkeep::Job;
use super::{Lake, Options, Tenant, keys, manifests};

/// How many files' manifest entries are kept, over all tables. Each takes a few KiB.
const CACHED_ENTRIES: u64 = 32 << 10;
/// A table's fragments are rebuilt no more often than this.
const REBUILD_GAP: Duration = Duration::from_secs(60);

/// What all views share. Its caches are keyed by file, and no two tenants share one.
pub(super) struct Readers {
    searcher: Searcher,
    pub blocks: BlockCache,
    entries: quick_cache::sync::Cache<String, Arc<[ManifestEntryRef]>, ByCount>,
    upkeep: Sender<Job>,
}

#[derive(Clone)]
struct ByCount;

impl Weighter<String, Arc<[ManifestEntryRef]>> for ByCount {
    fn weight(&self, _: &String, entries: &Arc<[ManifestEntryRef]>) -> u64 {
        entries.len().max(1) as u64
    }
}

impl Readers {
    pub fn new(options: &Options, upkeep: Sender<Job>) -> Self {
        // The lake's files never change, so what is cached of them needs no checking.
        let searcher = Searcher { cache: options.cache.clone(), trust_remote_for: Duration::MAX, whole_pages: false };
        let entries = quick_cache::sync::Cache::with_weighter(32, CACHED_ENTRIES, ByCount);
        Readers { searcher, blocks: BlockCache::new(options.index_cache_bytes), entries, upkeep }
    }

    /// Lets go of what is cached of manifests and fragments.
    pub fn clear(&self) {
        self.entries.clear();
        self.blocks.clear();
    }

    pub fn ask(&self, job: Job) {
        // The lake has stopped if nobody listens.
        let _ = self.upkeep.send(job);
    }

    /// Has the fragments of `table` built again, if `error` says that those of its current `version` are damaged.
    pub fn notice(&self, table: &Arc<Table>, version: &Arc<Committed>, error: &Error) {
        if matches!(error, Error::Damaged { .. }) && Arc::ptr_eq(version, &table.committed()) {
            let mut damaged_at = table.damaged_at.lock();
            if damaged_at.is_none_or(|at| at.elapsed() > REBUILD_GAP) {
                *damaged_at = Some(Instant::now());
                self.ask(Job::Rebuild(table.clone()));
            }
        }
    }
}

/// A table at one moment: a snapshot's [files](Self::files), and the uncommitted [batches](Self::batches).
///
/// Every row acknowledged before the view was taken is in exactly one of the two, whatever is committed meanwhile.
#[derive(Clone)]
pub struct View {
    pub(super) table: Arc<Table>,
    pub(super) committed: Arc<Committed>,
    pub(super) chunks: Arc<Vec<Arc<Chunk>>>,
    pub(super) end: Option<Position>,
    pub(super) version: OnceLock<String>,
    pub(super) readers: Arc<Readers>,
}

/// Where a table is, and how far it is committed.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// New each time that the index is made.
    pub table_uuid: Uuid,
    /// The table's folder.
    pub location: String,
    /// Its current metadata file.
    pub metadata_location: String,
    /// Absent before the first commit.
    pub snapshot_id: Option<i64>,
    /// Its current Iceberg schema.
    pub schema_id: i32,
    /// This process's uncommitted rows.
    pub wal_rows: u64,
}

impl Lake {
    /// The index as it is now.
    pub fn view(&self, tenant: &Tenant, index: &str) -> super::Result<View> {
        self.shared.table(tenant, index).map(|table| self.view_of(table))
    }

    /// The same if the table is open already. It does not block.
    pub fn known_view(&self, tenant: &Tenant, index: &str) -> Option<View> {
        self.shared.followed_table(tenant, index).map(|table| self.view_of(table))
    }

    fn view_of(&self, table: Arc<Table>) -> View {
        let (committed, (chunks, end)) = {
            let State { committed, buffer } = &mut *table.state.lock();
            (committed.clone(), buffer.visible(&committed.shape))
        };
        View { table, committed, chunks, end, version: OnceLock::new(), readers: self.shared.readers.clone() }
    }
}

impl View {
    /// The index's config.
    pub fn config(&self) -> &IndexConfig {
        &self.committed.shape.config
    }

    /// The columns, with their field ids. A file that was written before a column was added lacks it.
    pub fn schema(&self) -> &SchemaRef {
        self.committed.shape.schema()
    }

    /// The place of the event time among the columns. It is never null.
    pub fn time_column(&self) -> usize {
        self.committed.shape.mapping.time_column()
    }

    /// The table's folder.
    pub fn folder(&self) -> &Location {
        &self.committed.folder
    }

    /// The table's UUID and its snapshot's id, which together decide the [files](Self::files).
    pub fn snapshot(&self) -> (Uuid, Option<i64>) {
        (self.committed.row.uuid, self.committed.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id()))
    }

    /// How many files the snapshot has. It does not block.
    pub fn file_count(&self) -> u64 {
        self.committed.total(TOTAL_FILES)
    }

    /// An opaque name that changes whenever the rows, their order or their columns may. No other table has it.
    pub fn version(&self) -> &str {
        self.version.get_or_init(|| {
            let Position { epoch, seq } = self.end.unwrap_or(Position { epoch: 0, seq: 0 });
            let buffered = checksum([epoch, seq, self.wal_rows()].map(u64::to_le_bytes).as_flattened());
            format!("{:016x}{buffered:016x}", checksum(self.committed.row.metadata_location.as_bytes()))
        })
    }

    /// Which table, snapshot and schema this is.
    pub fn status(&self) -> Status {
        let Committed { row, folder, schema_id, .. } = &*self.committed;
        Status {
            table_uuid: row.uuid,
            location: folder.to_string(),
            metadata_location: row.metadata_location.clone(),
            snapshot_id: self.snapshot().1,
            schema_id: *schema_id,
            wal_rows: self.wal_rows(),
        }
    }

    fn wal_rows(&self) -> u64 {
        self.batches().map(|batch| batch.num_rows() as u64).sum()
    }

    /// The snapshot's data files, with their manifest statistics. Each is sorted by time, and has no deletes.
    pub fn files(&self) -> Result<Vec<ManifestEntryRef>> {
        let mut files = Vec::new();
        for manifest in self.committed.manifests()? {
            let read = || manifests::read(&self.committed.folder, manifest);
            files.extend_from_slice(&self.readers.entries.get_or_insert_with(&manifest.manifest_path, read)?);
        }
        Ok(files)
    }

    /// The uncommitted rows in the order that they came, with the view's schema.
    pub fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.chunks.iter().map(|chunk| &chunk.rows)
    }

    /// As [`needle::Snapshot::lookup`].
    pub fn lookup(&self, keys: &[impl AsRef<str>], query: &Query, control: &Control) -> Result<Answer> {
        self.search(|searcher, source| searcher.lookup(source, keys, query, control))
    }

    /// As [`needle::Snapshot::lookup_if_quick`].
    pub fn lookup_if_quick(
        &self,
        keys: &[impl AsRef<str>],
        query: &Query,
        control: &Control,
    ) -> Result<Option<Answer>> {
        if self.committed.snapshot.is_some() && self.committed.fragments.get().is_none() {
            return Ok(None);
        }
        self.search(|searcher, source| searcher.lookup_if_quick(source, keys, query, control))
    }

    /// As [`needle::Snapshot::explain`].
    pub fn explain(&self, key: &str, query: &Query, control: &Control) -> Result<Explanation> {
        self.search(|searcher, source| searcher.explain(source, key, query, control))
    }

    /// The key index's fragments and sizes.
    pub fn stats(&self) -> Result<Stats> {
        let Committed { folder, shape, .. } = &*self.committed;
        Ok(Stats::new(keys::folder(folder)?.to_string(), &shape.keyed, self.committed.parts()?))
    }

    /// The table's keys, columns and age.
    pub fn summary(&self) -> Summary {
        let (committed, snapshot) = (&*self.committed, self.snapshot().1.map(|id| id.to_string()));
        let updated_at = DateTime::from_timestamp_millis(committed.updated_ms).unwrap_or_default();
        Summary::new(&committed.shape.keyed, snapshot, self.version().into(), self.file_count(), updated_at)
    }

    fn search<T>(&self, search: impl FnOnce(&Searcher, &dyn Source) -> Result<T>) -> Result<T> {
        if self.committed.shape.keyed.keys.is_empty() {
            return Err(Error::BadQuery("index: it has no key_fields; add one with PUT /api/v1/indexes/{id}".into()));
        }
        let fragments = self.committed.fragments(&self.readers.blocks, &[]);
        let outcome = fragments.and_then(|fragments| search(&self.readers.searcher, &Opened { view: self, fragments }));
        outcome.inspect_err(|error| self.readers.notice(&self.table, &self.committed, error))
    }
}

/// A view whose fragments are open.
struct Opened<'a> {
    view: &'a View,
    fragments: &'a [LiveFragment],
}

impl Source for Opened<'_> {
    fn table(&self) -> &needle::table::Table {
        &self.view.committed.shape.keyed
    }

    fn root(&self) -> &Location {
        &self.view.committed.folder
    }

    fn fragments(&self) -> &[LiveFragment] {
        self.fragments
    }

    fn rows_in_memory(&self, key: usize, canonical: &[u8]) -> Vec<MemoryRows<'_>> {
        let hash = self.table().hash(canonical);
        self.view.chunks.iter().filter_map(|chunk| chunk.find(key, hash)).collect()
    }
}
