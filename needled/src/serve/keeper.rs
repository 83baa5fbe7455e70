//! The thread that keeps one served index up to date.
//!
//! It reloads the index when another process has changed it. If the daemon follows the data, it also refreshes the
//! index: on a schedule, and early when a request meets a stale file.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc::Receiver};
use std::time::{Duration, Instant};

use needle::origin::{Checkpoint, ListedFile, Listing, Origin, OriginSpec};
use needle::{Error, Indexer, RefreshOptions, RefreshReport, Settings, Silent};
use prometheus::IntCounter;
use roaring::RoaringTreemap;

use super::Served;
use crate::cli::Bars;
use crate::metrics::Metrics;
use crate::text::printable;

const LOCAL_RELOAD: Duration = Duration::from_millis(200);
/// The least rest between updates, however many requests ask for one.
const LEAST_REST: Duration = Duration::from_millis(50);
/// Garbage ages even while nothing changes.
const TIDY_AT_LEAST_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct KeeperMeters {
    reloads: IntCounter,
    refreshes: IntCounter,
    failures: IntCounter,
}

impl KeeperMeters {
    pub fn new(metrics: &Metrics) -> Self {
        KeeperMeters {
            reloads: metrics.counter("needled_index_reloads_total", "Times a changed index went live."),
            refreshes: metrics.counter("needled_index_refreshes_total", "Times followed data was checked and indexed."),
            failures: metrics
                .counter("needled_index_failures_total", "Refreshes, reloads and compactions that failed."),
        }
    }
}

type OpenOrigin = Box<dyn Fn(OriginSpec) -> needle::Result<Box<dyn Origin>> + Send>;

/// What it takes to refresh an index.
pub struct Follower {
    indexer: Indexer,
    origin: TimedOrigin,
    open: OpenOrigin,
    settings: Settings,
    options: RefreshOptions,
}

impl Follower {
    pub fn new(
        indexer: Indexer,
        origin: Box<dyn Origin>,
        open: OpenOrigin,
        settings: Settings,
        options: RefreshOptions,
    ) -> Self {
        Follower { indexer, origin: TimedOrigin { origin, listing_ns: AtomicU64::new(0) }, open, settings, options }
    }

    /// The refresh before serving. It waits its turn behind another writer, such as a replica that started with us.
    pub fn first_refresh(&mut self) -> needle::Result<RefreshReport> {
        loop {
            match self.indexer.refresh(&self.origin, &self.settings, &self.options, &Bars::default()) {
                Err(Error::Conflict(index)) => tracing::info!("waiting for another writer of {}", printable(&index)),
                outcome => {
                    // From here on the index's own settings and origin hold, so no other writer's change is undone.
                    (self.settings, self.options.same_origin) = (Settings::default(), true);
                    return outcome;
                }
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// A later refresh. If another writer has pointed the index at other files, those are followed from now on.
    fn refresh(&mut self) -> needle::Result<RefreshReport> {
        let outcome = self.indexer.refresh(&self.origin, &self.settings, &self.options, &Silent);
        let Err(Error::Conflict(index)) = &outcome else { return outcome };
        let spec = self.indexer.origin()?;
        if spec == self.origin.spec() {
            return outcome;
        }
        // The daemon's secrets are for the catalog that it was started with.
        if spec.is_table() || self.origin.spec().is_table() {
            return Err(Error::Settings(format!("{index} was pointed at other data; restart the daemon to follow it")));
        }
        tracing::info!("{} was pointed at other data; following that", printable(index));
        self.origin.origin = (self.open)(spec)?;
        self.indexer.refresh(&self.origin, &self.settings, &self.options, &Silent)
    }
}

pub struct Keeper {
    served: Arc<Served>,
    nudges: Receiver<()>,
    follower: Option<Follower>,
    refresh_every: Duration,
    meters: KeeperMeters,
    tidied: Option<Instant>,
}

impl Keeper {
    pub fn new(
        served: Arc<Served>,
        nudges: Receiver<()>,
        follower: Option<Follower>,
        refresh_every: Duration,
        meters: KeeperMeters,
    ) -> Self {
        Keeper { served, nudges, follower, refresh_every, meters, tidied: None }
    }

    /// Starts the thread, which runs until the process ends. `first` is the refresh that came before serving.
    /// `held` lives as long as the thread.
    pub fn start(self, first: Option<RefreshReport>, held: impl Send + 'static) -> std::io::Result<()> {
        if let Some(report) = first {
            self.note(report);
        }
        let keep = move || {
            let _held = held;
            self.run();
        };
        std::thread::Builder::new().name("keeper".into()).spawn(keep).map(drop)
    }

    fn run(mut self) {
        let reload_every =
            if self.served.index.location().as_local().is_some() { LOCAL_RELOAD } else { self.refresh_every };
        let mut last = Instant::now();
        loop {
            let listing = self.follower.as_ref().map(|follower| follower.origin.listing_time());
            let due = last + listing.map_or(reload_every, |listing| pause(self.refresh_every, listing));
            let wait = reload_every.min(due.saturating_duration_since(Instant::now()));
            if self.nudges.recv_timeout(wait).is_ok() {
                // A file that stays stale makes every request ask, and must not keep the lister busy.
                let rested = last + LEAST_REST.max(listing.unwrap_or_default() * 3);
                std::thread::sleep(rested.min(due).saturating_duration_since(Instant::now()));
            } else if Instant::now() < due {
                // A failure here comes up again in the next update, which reports it.
                let _ = self.reload();
                continue;
            }
            self.update();
            last = Instant::now();
        }
    }

    fn update(&mut self) {
        let began = Instant::now();
        let name = self.served.name().to_owned();
        let refreshed = self.refresh();
        // Even after a failed refresh, since the writer that won may have published.
        let reloaded = self.reload();
        match refreshed.and_then(|changed| reloaded.map(|()| changed)) {
            Ok(changed) => {
                if self.served.succeeded(began) {
                    tracing::info!("index `{name}` is up to date again");
                }
                self.tidy(changed);
            }
            Err(error) => {
                self.meters.failures.inc();
                if self.served.failed(began, &error) {
                    tracing::warn!("cannot update index `{name}`: {}", printable(&error.to_string()));
                }
            }
        }
    }

    /// Tells whether the index changed.
    fn refresh(&mut self) -> needle::Result<bool> {
        let Some(follower) = &mut self.follower else { return Ok(false) };
        let report = guarded(&self.served, || follower.refresh())?;
        let changed = report.changed;
        self.note(report);
        Ok(changed)
    }

    fn note(&self, report: RefreshReport) {
        self.meters.refreshes.inc();
        let RefreshReport { files, files_added, files_dropped, .. } = report;
        if report.changed {
            tracing::info!(files, files_added, files_dropped, "refreshed index `{}`", self.served.name());
        }
        for file in self.served.skipped(report.unreadable) {
            tracing::warn!("skipping {} until it can be read: {}", printable(&file.path), printable(&file.reason));
        }
    }

    fn reload(&self) -> needle::Result<()> {
        if guarded(&self.served, || self.served.index.reload())? {
            self.meters.reloads.inc();
            tracing::info!("serving version {} of index `{}`", self.served.snapshot().version(), self.served.name());
        }
        Ok(())
    }

    fn tidy(&mut self, changed: bool) {
        let Some(follower) = &self.follower else { return };
        if !changed && self.tidied.is_some_and(|tidied| tidied.elapsed() < TIDY_AT_LEAST_EVERY) {
            return;
        }
        match guarded(&self.served, || follower.indexer.tidy()).and_then(|_| self.reload()) {
            Ok(()) | Err(Error::Conflict(_)) => {}
            Err(error) => {
                self.meters.failures.inc();
                tracing::warn!("cannot compact index `{}`: {}", self.served.name(), printable(&error.to_string()));
            }
        }
        self.tidied = Some(Instant::now());
    }
}

/// A panic must count as a failure. If it ended the thread, the index would go stale and still look healthy.
fn guarded<T>(served: &Served, work: impl FnOnce() -> needle::Result<T>) -> needle::Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::io(served.index.location(), std::io::Error::other("a panic; see the log"))))
}

/// The time between refreshes: long enough that listing takes at most a tenth of the time.
fn pause(refresh_every: Duration, listing: Duration) -> Duration {
    refresh_every.max(listing * 9)
}

/// An origin that remembers how long its last good listing took.
struct TimedOrigin {
    origin: Box<dyn Origin>,
    listing_ns: AtomicU64,
}

impl TimedOrigin {
    fn listing_time(&self) -> Duration {
        Duration::from_nanos(self.listing_ns.load(Relaxed))
    }
}

impl Origin for TimedOrigin {
    fn spec(&self) -> OriginSpec {
        self.origin.spec()
    }

    fn list(&self, previous: Option<&Checkpoint>) -> needle::Result<Option<Listing>> {
        let began = Instant::now();
        let listing = self.origin.list(previous)?;
        self.listing_ns.store(began.elapsed().as_nanos() as u64, Relaxed);
        Ok(listing)
    }

    fn list_anew(&self, previous: &Checkpoint) -> needle::Result<Option<Listing>> {
        self.origin.list_anew(previous)
    }

    fn deleted_rows(&self, file: &ListedFile) -> needle::Result<RoaringTreemap> {
        self.origin.deleted_rows(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_listings_are_spaced_out() {
        let secs = Duration::from_secs;
        assert_eq!([0, 1, 5].map(|listing| pause(secs(10), secs(listing))), [10, 10, 45].map(secs));
    }
}
