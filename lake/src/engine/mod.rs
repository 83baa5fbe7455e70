//! The lake: tables that take rows through a write-ahead log, and keep them as Iceberg with a key index.
//!
//! ```text
//! append -> WAL -> buffer -> drain: Parquet, fragment, manifests, metadata -> catalog
//!                     \_____________________ View _____________________________/
//! ```
//!
//! A commit records the WAL position that it reaches to. That one number decides what a replay skips and what leaves
//! the buffer, so every [`View`] has each row once. `docs/lake-format.md` describes what is stored.
//!
//! The `async` calls need a Tokio runtime. The others block, unless they say otherwise.

mod admin;
mod append;
mod audit;
mod binding;
mod buffer;
mod catalog;
mod chunk;
mod claim;
mod commit;
mod committed;
mod data_file;
mod data_name;
mod directory;
mod drain;
mod error;
mod follow;
mod indexes;
mod jobs;
mod keys;
mod layout;
mod maintenance;
mod manifests;
mod metadata;
mod mirror;
mod open;
mod pin;
mod positions;
mod recheck;
mod registry;
mod replay;
mod schedule;
mod shape;
mod table;
mod target;
mod tenants;
#[cfg(test)]
mod tests;
pub mod threads;
mod time_order;
mod turn;
mod upkeep;
mod view;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use needle::Cache;
use needle::store::Location;
use parking_lot::{Mutex, RwLock};
use wal::Wal;

pub use self::admin::{ListedWal, Wals, move_catalog};
pub use self::append::CommitMode;
pub use self::drain::Drain;
pub use self::error::{Error, Result};
pub use self::jobs::{Ender, Job, JobStatus, JobStore, Outcome};
pub use self::maintenance::{Claim, DeleteRequest, DeleteTask, Done, Predicates, RowFilter, TaskState};
pub use self::pin::{Pin, PinError};
pub use self::target::Target;
pub use self::tenants::{Caller, Tenant};
pub use self::view::{Status, View};

/// How to run a lake.
#[derive(Clone)]
pub struct Options {
    /// The folder or object-store prefix that holds the tables.
    pub lake: Location,
    /// The local folder of the WAL.
    pub data_dir: PathBuf,
    /// The URL of a catalog that processes share. With `None`, this one has its own in `data_dir`.
    pub catalog: Option<String>,
    /// How long a process that has stopped keeps the work that it took.
    pub lease: Duration,
    /// How late other processes' commits may show.
    pub metadata_ttl: Duration,
    /// Where sealed segments of the WAL are copied to.
    pub mirror: Option<Location>,
    /// Who commits the WAL's rows.
    pub drain: Drain,
    /// The WAL's settings. Its `buffer_bytes` bounds the uncommitted rows.
    pub wal: wal::Options,
    /// How often buffered rows are committed. With `None`, this process commits none.
    pub commit_every: Option<Duration>,
    /// How often tables are maintained. With `None`, this process maintains none.
    pub sweep_every: Option<Duration>,
    /// How long a dropped table's files stay.
    pub drop_grace: Duration,
    /// How long a snapshot stays readable.
    pub snapshot_retention: Duration,
    /// Reads the predicates of delete tasks.
    pub predicates: Option<Predicates>,
    /// Whether a write that matches no index and no template makes an index.
    pub auto_create: bool,
    /// Holds bytes of data files for lookups.
    pub cache: Cache,
    /// How much to keep in memory of fragments that are on a store.
    pub index_cache_bytes: u64,
}

/// An open lake. Clones share it. Dropping the last one stops its work and leaves uncommitted rows in the WAL.
#[derive(Clone)]
pub struct Lake {
    shared: Arc<Shared>,
    _workers: Arc<Workers>,
}

/// What a lake has done since it was opened, and what it holds now.
#[derive(Clone, Debug)]
pub struct Stats {
    /// Commits of buffered rows.
    pub commits: u64,
    /// Tries at one that failed.
    pub failed_commits: u64,
    /// The rows in those commits.
    pub committed_rows: u64,
    /// Writes that were refused for a full buffer.
    pub refused_writes: u64,
    /// The bytes of uncommitted rows.
    pub buffered_bytes: u64,
    /// The WAL's own figures.
    pub wal: wal::Stats,
}

/// What callers and the lake's threads share. Locks are taken in the order of these fields, and a table's own last.
struct Shared {
    options: Options,
    root: Location,
    catalog: catalog::Catalog,
    wal: Wal,
    /// Names this start of the process.
    run: String,
    standing: registry::Standing,
    /// The WAL's segments that are in the mirror, if that is known.
    mirrored: Mutex<Option<std::collections::BTreeSet<mirror::Mirrored>>>,
    /// Held to open, create or drop a table.
    naming: Mutex<()>,
    /// Held from a WAL append until its rows are in their buffers, which keeps each buffer in WAL order.
    appending: Mutex<()>,
    /// The tables that have been used, by tenant and name.
    tables: RwLock<HashMap<Tenant, HashMap<String, Arc<table::Table>>>>,
    tables_by_uuid: RwLock<HashMap<uuid::Uuid, Arc<table::Table>>>,
    rechecks: recheck::Rechecks,
    schedule: schedule::Schedule,
    room: append::Room,
    /// Encodes Parquet, so that no lookup queues behind that.
    encoders: rayon::ThreadPool,
    readers: Arc<view::Readers>,
    maintenance: maintenance::Maintenance,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    commits: AtomicU64,
    failed_commits: AtomicU64,
    committed_rows: AtomicU64,
    refused_writes: AtomicU64,
}

struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.schedule.stop();
        self.shared.rechecks.stop();
        self.shared.readers.ask(upkeep::Job::Stop);
        for thread in self.threads.drain(..) {
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// Whether other processes may change the catalog.
    fn shares_catalog(&self) -> bool {
        self.options.catalog.is_some()
    }

    /// Does `work` on several of `items` at once. One that fails does not stop the others.
    fn for_each<T: Send>(&self, items: Vec<T>, work: impl Fn(&T) -> needle::Result<()> + Sync) -> needle::Result<()> {
        let (threads, items, outcome) = (items.len().min(self.drain_threads()), Mutex::new(items), Mutex::new(Ok(())));
        let work = || {
            for item in std::iter::from_fn(|| items.lock().pop()) {
                work(&item).unwrap_or_else(|error| *outcome.lock() = Err(error));
            }
        };
        std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
        outcome.into_inner()
    }
}

impl Lake {
    /// Runs `work` where it may block.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Shared) -> Result<T> + Send + 'static) -> Result<T> {
        let shared = self.shared.clone();
        let done = tokio::task::spawn_blocking(move || work(&shared)).await;
        done.map_err(|_| Error::Storage(needle::Error::Stopped))?
    }

    /// Whether the catalog answers.
    pub fn check_catalog(&self) -> Result<()> {
        Ok(self.shared.catalog.owner().map(drop)?)
    }

    /// The lake's counters. It does not block.
    pub fn stats(&self) -> Stats {
        let Shared { counts, wal, .. } = &*self.shared;
        Stats {
            commits: counts.commits.load(Relaxed),
            failed_commits: counts.failed_commits.load(Relaxed),
            committed_rows: counts.committed_rows.load(Relaxed),
            refused_writes: counts.refused_writes.load(Relaxed),
            buffered_bytes: wal.held_bytes(),
            wal: wal.stats(),
        }
    }
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
