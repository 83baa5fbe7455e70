//! An index that is being served, and how fresh it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat, Utc};
use needle::{Error, FileProblem, Index, Snapshot};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::watch;

/// The longest that a request which met a stale file waits for a newer index.
const CATCH_UP: Duration = Duration::from_secs(2);

/// An index under its name. Requests read it; its keeper's thread brings it up to date.
pub struct Served {
    name: String,
    pub(super) index: Index,
    following: bool,
    max_staleness: Duration,
    health: Mutex<Health>,
    /// Whether `health` holds a failure, so that a request can tell without the lock.
    failing: AtomicBool,
    nudge: SyncSender<()>,
    /// When the latest update that has ended began.
    updated: watch::Sender<Instant>,
}

struct Health {
    last_refresh: DateTime<Utc>,
    failure: Option<Failure>,
    unreadable: Vec<FileProblem>,
}

/// A run of failed updates.
struct Failure {
    since: Instant,
    last_at: DateTime<Utc>,
    message: String,
    /// The table has deletes that the index lacks, so its rows are known to be wrong.
    unapplied_deletes: Option<String>,
}

impl Served {
    /// Also gives the channel on which requests ask for an early update.
    pub(super) fn new(
        name: String,
        index: Index,
        following: bool,
        max_staleness: Duration,
    ) -> (Arc<Self>, Receiver<()>) {
        let (nudge, nudges) = sync_channel(1);
        let health = Mutex::new(Health { last_refresh: Utc::now(), failure: None, unreadable: Vec::new() });
        let (failing, updated) = (AtomicBool::new(false), watch::Sender::new(Instant::now()));
        (Arc::new(Served { name, index, following, max_staleness, health, failing, nudge, updated }), nudges)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.index.snapshot()
    }

    /// False once updates have failed for too long, or lookups fail closed.
    pub fn is_ready(&self) -> bool {
        let tolerable =
            |failure: &Failure| failure.unapplied_deletes.is_none() && failure.since.elapsed() < self.max_staleness;
        self.health().failure.as_ref().is_none_or(tolerable)
    }

    /// Fails if this is a table that can no longer be vouched for.
    ///
    /// A folder is served on: each read checks its file, so what is gone or changed is never returned. A table's
    /// files outlive their rows, so only its catalog can tell.
    pub fn check_fresh(&self) -> needle::Result<()> {
        if !self.failing.load(Relaxed) || !self.following {
            return Ok(());
        }
        let is_table = self.snapshot().origin().is_table();
        match &self.health().failure {
            Some(Failure { unapplied_deletes: Some(message), .. }) => Err(Error::UnsupportedDeletes(message.clone())),
            Some(Failure { since, message, .. }) if is_table && since.elapsed() >= self.max_staleness => {
                Err(Error::Catalog(format!(
                    "the table has not been refreshed for {} s: {message}",
                    since.elapsed().as_secs()
                )))
            }
            _ => Ok(()),
        }
    }

    /// Asks for an update because `stale` names a file that has changed, and gives a newer snapshot if one comes soon.
    pub async fn catch_up(&self, stale: &Snapshot, deadline: Instant) -> Option<Arc<Snapshot>> {
        let asked = Instant::now();
        let newer = || Some(self.snapshot()).filter(|snapshot| snapshot.version() != stale.version());
        if let Some(snapshot) = newer() {
            return Some(snapshot);
        }
        let mut updates = self.updated.subscribe();
        // If the channel is full, an update is asked for already.
        let _ = self.nudge.try_send(());
        // One that began earlier may have listed the files before this one changed.
        let updated = updates.wait_for(|began| *began >= asked);
        let _ = tokio::time::timeout_at(deadline.min(asked + CATCH_UP).into(), updated).await;
        newer()
    }

    /// This index's item in `/v1/indexes`.
    pub fn describe(&self) -> Value {
        let mut item = json!({"name": self.name, "index": self.index.location().to_string()});
        let time = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let (summary, ready) = (json!(self.snapshot().summary()), self.is_ready());
        let health = self.health();
        let freshness = json!({
            "following": self.following,
            "ready": ready,
            "last_refresh": time(health.last_refresh),
            "last_error": health.failure.as_ref().map(|failure| &failure.message),
            "last_error_at": health.failure.as_ref().map(|failure| time(failure.last_at)),
            "unreadable": health.unreadable,
        });
        for (name, value) in [summary, freshness].iter().filter_map(Value::as_object).flatten() {
            item[name] = value.clone();
        }
        item
    }

    /// Records an update that worked, and tells whether the one before it had failed.
    pub(super) fn succeeded(&self, began: Instant) -> bool {
        let mut health = self.health();
        health.last_refresh = Utc::now();
        self.failing.store(false, Relaxed);
        let recovered = health.failure.take().is_some();
        drop(health);
        self.updated.send_replace(began);
        recovered
    }

    /// Records an update that failed, and tells whether the reason is new.
    pub(super) fn failed(&self, began: Instant, error: &Error) -> bool {
        let mut health = self.health();
        let (earlier, message) = (health.failure.take(), error.to_string());
        let is_new = earlier.as_ref().is_none_or(|earlier| earlier.message != message);
        let since = earlier.as_ref().map_or(began, |earlier| earlier.since);
        let unapplied_deletes = match error {
            Error::UnsupportedDeletes(message) => Some(message.clone()),
            _ => earlier.and_then(|earlier| earlier.unapplied_deletes),
        };
        health.failure = Some(Failure { since, last_at: Utc::now(), message, unapplied_deletes });
        self.failing.store(true, Relaxed);
        drop(health);
        self.updated.send_replace(began);
        is_new
    }

    /// Records the files that the latest refresh skipped, and gives those that it is the first to skip.
    pub(super) fn skipped(&self, unreadable: Vec<FileProblem>) -> Vec<FileProblem> {
        let mut health = self.health();
        let known: std::collections::HashSet<&str> = health.unreadable.iter().map(|file| file.path.as_str()).collect();
        let new = unreadable.iter().filter(|file| !known.contains(file.path.as_str())).cloned().collect();
        health.unreadable = unreadable;
        new
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use needle::folder::Folder;
    use needle::origin::{Checkpoint, Listing, Origin, OriginSpec};
    use needle::store::Stores;
    use needle::{Indexer, RefreshOptions, Settings, Silent};
    use parquet::arrow::ArrowWriter;

    use super::*;

    /// A folder that calls itself a table.
    struct Table(Folder);

    impl Origin for Table {
        fn spec(&self) -> OriginSpec {
            OriginSpec::Table { settings: Value::Null }
        }

        fn list(&self, previous: Option<&Checkpoint>) -> needle::Result<Option<Listing>> {
            self.0.list(previous)
        }
    }

    #[test]
    fn a_table_fails_closed_once_it_is_too_stale_or_has_unapplied_deletes() {
        let (scratch, stores) = (tempfile::tempdir().unwrap(), Stores::default());
        let [data, index] = ["f.parquet", "idx"].map(|name| scratch.path().join(name).display().to_string());
        let rows = RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
        let mut writer = ArrowWriter::try_new(std::fs::File::create(&data).unwrap(), rows.schema(), None).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        let table = Table(Folder::new(&stores, &data, None).unwrap());
        let settings = Settings { key_columns: vec!["k".into()], ..Settings::default() };
        let indexer = Indexer::new(&stores, stores.locate(&index).unwrap());
        indexer.refresh(&table, &settings, &RefreshOptions::default(), &Silent).unwrap();

        let serve = |max_staleness| Served::new("t".into(), Index::open(&index).unwrap(), true, max_staleness).0;
        let (patient, strict) = (serve(Duration::MAX), serve(Duration::ZERO));
        let (now, down) = (Instant::now(), Error::Catalog("down".into()));
        patient.failed(now, &down);
        strict.failed(now, &down);
        assert!(patient.is_ready() && patient.check_fresh().is_ok());
        assert!(!strict.is_ready() && matches!(strict.check_fresh(), Err(Error::Catalog(_))));

        patient.failed(now, &Error::UnsupportedDeletes("odd".into()));
        patient.failed(now, &down);
        assert!(!patient.is_ready() && matches!(patient.check_fresh(), Err(Error::UnsupportedDeletes(_))));

        for served in [patient, strict] {
            served.succeeded(now);
            assert!(served.is_ready() && served.check_fresh().is_ok());
        }
    }
}
