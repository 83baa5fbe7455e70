//! The thread that keeps one served index up to date.
//!
//! It reloads the index when another process has changed it. If the daemon follows the data, it also refreshes the
//! index: on a schedule, and early when a request meets a stale file.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc::Receiver};
use std::time::{Duration, Instant};

use needle::{Error, RefreshReport};
use prometheus::IntCounter;

use super::Served;
use super::follower::Follower;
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
            let listing = self.follower.as_ref().map(Follower::listing_time);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_listings_are_spaced_out() {
        let secs = Duration::from_secs;
        assert_eq!([0, 1, 5].map(|listing| pause(secs(10), secs(listing))), [10, 10, 45].map(secs));
    }
}
