//! Refreshing a served index from its data, beside other writers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use needle::origin::{Checkpoint, ListedFile, Listing, Origin, OriginSpec};
use needle::{Error, Indexer, RefreshOptions, RefreshReport, Settings, Silent};
use roaring::RoaringTreemap;

use crate::cli::Bars;
use crate::text::printable;

type OpenOrigin = Box<dyn Fn(OriginSpec) -> needle::Result<Box<dyn Origin>> + Send>;

/// What it takes to refresh an index.
pub struct Follower {
    pub indexer: Indexer,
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

    /// How long the last good listing took.
    pub fn listing_time(&self) -> Duration {
        Duration::from_nanos(self.origin.listing_ns.load(Relaxed))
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
    pub fn refresh(&mut self) -> needle::Result<RefreshReport> {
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

/// An origin that remembers how long its last good listing took.
struct TimedOrigin {
    origin: Box<dyn Origin>,
    listing_ns: AtomicU64,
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
