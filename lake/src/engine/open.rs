//! Opening a lake: lock the WAL, check whose lake it is, replay what is not committed, and start the threads.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use formats::ingest::{EVENTS, TRACES};
use needle::store::Location;
use needle::{Cache, Error, Result};
use wal::Wal;

use super::append::Room;
use super::catalog::{self, Catalog};
use super::error::wal_failed;
use super::maintenance::DUTIES;
use super::recheck::Rechecks;
use super::schedule::Schedule;
use super::view::Readers;
use super::{Drain, Lake, Options, Shared, Tenant, Workers, layout};

impl Options {
    /// The defaults, for a lake at `lake` with its WAL and catalog in `data_dir`.
    pub fn new(lake: Location, data_dir: std::path::PathBuf) -> Self {
        Options {
            lake,
            data_dir,
            catalog: None,
            lease: Duration::from_secs(120),
            metadata_ttl: Duration::from_secs(1),
            mirror: None,
            drain: Drain::Local,
            wal: wal::Options::default(),
            commit_every: Some(Duration::from_secs(5)),
            sweep_every: Some(Duration::from_secs(5)),
            drop_grace: Duration::from_secs(3600),
            snapshot_retention: Duration::from_secs(3600),
            predicates: None,
            auto_create: false,
            cache: Cache::new(256 << 20),
            index_cache_bytes: 256 << 20,
        }
    }

    pub(super) fn catalog_url(&self) -> String {
        self.catalog.clone().unwrap_or_else(|| catalog::url_in(&self.data_dir))
    }
}

impl Lake {
    /// As [`Lake::open`], but it makes no lake where there is none.
    pub fn open_existing(options: Options) -> Result<Lake> {
        match options.lake.join(layout::MARKER)?.stat()? {
            Some(_) => Lake::open(options),
            None => Err(Error::Settings(format!("there is no lake at {}; check --lake", options.lake))),
        }
    }

    /// Opens the lake, or makes it. Rows that the WAL holds are visible when this returns, and committed soon after.
    pub fn open(options: Options) -> Result<Lake> {
        let failed = |error| Error::io(&options.lake, std::io::Error::other(error));
        let (wal, replay) = Wal::open(&options.data_dir.join("wal"), options.wal.clone()).map_err(wal_failed)?;
        let catalog = Catalog::open(&options.catalog_url())?;
        let (questions, unanswered) = mpsc::channel();
        let (jobs, asked) = mpsc::channel();
        let shared = Arc::new(Shared {
            root: layout::claim(&options.lake, &catalog)?,
            catalog,
            wal,
            run: layout::unique_name(),
            standing: Default::default(),
            mirrored: Default::default(),
            naming: Default::default(),
            appending: Default::default(),
            tables: Default::default(),
            tables_by_uuid: Default::default(),
            rechecks: Rechecks::new(questions),
            schedule: match options.drain {
                Drain::Local => Schedule::new(options.commit_every.unwrap_or_default(), options.wal.buffer_bytes),
                Drain::Claim => Schedule::only_when_asked(),
            },
            room: Room::new(options.wal.buffer_bytes),
            encoders: rayon::ThreadPoolBuilder::new()
                .thread_name(|_| "needle-encode".into())
                .build()
                .map_err(failed)?,
            readers: Arc::new(Readers::new(&options, jobs)),
            maintenance: Default::default(),
            counts: Default::default(),
            options,
        });
        shared.replay(replay)?;
        shared.register()?;
        for built_in in [EVENTS, TRACES] {
            let unusable = |_| Error::Settings(format!("cannot open the table {built_in}; the log says why"));
            shared.table(&Tenant::default(), built_in).map_err(unusable)?;
        }

        let mut workers = Workers { shared: shared.clone(), threads: Vec::new() };
        workers.spawn("needle-keys", move |shared| shared.keep_fragments(asked))?;
        if let Some(every) = shared.options.sweep_every {
            for (name, duty, threads) in DUTIES {
                (0..threads).try_for_each(|_| workers.spawn(name, move |shared| shared.repeat(duty, every)))?;
            }
        }
        workers.spawn("needle-forget", Shared::forget_deleted_rows)?;
        workers.spawn("needle-follow", Shared::follow_until_stopped)?;
        if shared.shares_catalog() {
            workers.spawn("needle-recheck", move |shared| shared.recheck_until_stopped(unanswered))?;
        }
        if let Some(every) = shared.options.sweep_every.filter(|_| shared.shares_catalog()) {
            workers.spawn("needle-claim", move |shared| shared.claim_until_stopped(every))?;
        }
        if shared.options.commit_every.is_some() {
            if shared.options.mirror.is_some() {
                workers.spawn("needle-mirror", Shared::mirror_until_stopped)?;
            }
            workers.spawn("needle-report", Shared::report_until_stopped)?;
            (0..shared.drain_threads()).try_for_each(|_| workers.spawn("needle-drain", Shared::drain_until_stopped))?;
        }
        Ok(Lake { shared, _workers: Arc::new(workers) })
    }
}

impl Workers {
    fn spawn(&mut self, name: &str, work: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || work(&shared));
        self.threads.push(thread.map_err(|error| Error::io(name, error))?);
        Ok(())
    }
}
