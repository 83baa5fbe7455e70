//! Changing an index: refresh, compact, forget, and verify.

mod add;
mod columns;
mod compact;
mod forget;
mod lock;
mod refresh;
mod resolve;
mod session;
mod survey;
mod verify;

use std::collections::HashSet;

use parking_lot::Mutex;

use arrow::datatypes::TimeUnit;
use formats::file::Identity;
use serde::Serialize;

pub use self::compact::CompactReport;
pub use self::forget::ForgetReport;
pub use self::refresh::{RefreshOptions, RefreshReport};
pub use self::verify::VerifyReport;
use crate::fragment::BlockCache;
use crate::origin::OriginSpec;
use crate::registry::Registry;
use crate::store::{Location, Stores};
use crate::{Error, Result};

/// What to index. A field that is not set keeps what the index has, and a change rebuilds it.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The primary key's columns. A new index needs at least one.
    pub key_columns: Vec<String>,
    /// Other columns to look up by, each a key of its own.
    pub secondary_columns: Option<Vec<String>>,
    /// What time bounds and ordering apply to. The default is `timestamp`, if it has a timestamp type.
    pub time_column: Option<String>,
    /// What an integer time column counts.
    pub time_unit: Option<TimeUnit>,
    /// What covering values total. The default is `duration_ms`, if it is a number.
    pub sum_column: Option<String>,
    /// Whether entries hold totals and time spans beside counts. The default is true.
    pub covering: Option<bool>,
    /// Whether binary columns hold text. The default is false.
    pub binary_as_string: Option<bool>,
}

/// Something wrong with one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FileProblem {
    /// The file.
    pub path: String,
    /// What is wrong.
    pub reason: String,
}

impl FileProblem {
    fn new(path: &str, error: Error) -> Self {
        let reason = match error {
            Error::Unreadable { reason, .. } => reason,
            error => error.to_string(),
        };
        FileProblem { path: path.to_owned(), reason }
    }
}

/// The writer of one index. Every change is published whole or not at all, and readers are never disturbed.
pub struct Indexer {
    stores: Stores,
    index: Location,
    blocks: BlockCache,
    /// Files already found not to be Parquet, so that a refresh need not read them again.
    not_parquet: Mutex<HashSet<(String, Identity)>>,
    /// The fragments that have been checked whole.
    checked: Mutex<HashSet<String>>,
}

impl Indexer {
    /// The writer of the index at `index`, which need not exist yet.
    pub fn new(stores: &Stores, index: Location) -> Self {
        let (not_parquet, checked) = Default::default();
        Indexer { stores: stores.clone(), index, blocks: BlockCache::new(256 << 20), not_parquet, checked }
    }

    /// What the index was built from.
    pub fn origin(&self) -> Result<OriginSpec> {
        Ok(Registry::read(&self.index)?.origin)
    }

    /// Runs `work` on threads of its own, so that lookups in this process never queue behind it.
    fn on_threads<T: Send>(&self, at_least: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).max(at_least);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.map_err(|error| Error::io(&self.index, std::io::Error::other(error)))?.install(work)
    }
}

/// How many threads it takes to hide a store's latency, if `location` is on one.
fn threads_for(location: &Location) -> usize {
    if location.as_local().is_some() { 1 } else { 32 }
}
