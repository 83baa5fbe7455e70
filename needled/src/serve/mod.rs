//! The daemon: its flags, its start and its end.

#[cfg(feature = "lake")]
pub mod cluster;
mod follower;
mod keeper;
#[cfg(feature = "lake")]
mod lake;
#[cfg(feature = "lake")]
mod lake_only;
#[cfg(feature = "lake")]
pub mod maintenance;
#[cfg(feature = "lake")]
mod memory;
mod served;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Parser};
use needle::store::Stores;
use needle::{Cache, Index, OpenOptions, RefreshOptions};

pub use served::Served;

use crate::api::{Indexes, LookupApi, LookupFlags};
use crate::flags;
use crate::listen::{Endpoint, ListenFlags, Server, TokenFlags, Tokens};
use crate::metrics::Metrics;
use crate::source::{ColumnFlags, SourceFlags};
use follower::Follower;
use keeper::{Keeper, KeeperMeters};

const EXAMPLES: &str = "\
Examples:
  needled --index idx
  needled --data s3://lake/listens --key-column user_id --index idx
  needled --index users=idx/users --index events=idx/events
  needled --lake lake
  curl 'http://127.0.0.1:7780/v1/query?key=ada'";

/// Serve key lookups over HTTP, on indexes or on a lake that takes logs and traces
#[derive(Parser, Clone)]
#[command(name = "needled", version, after_help = EXAMPLES)]
#[command(group = ArgGroup::new("served").args(["index", "lake"]).required(true))]
pub struct Daemon {
    #[cfg(feature = "lake")]
    #[command(flatten)]
    _lake_only: lake_only::LakeOnly,

    /// The index to serve, a folder or an object-store URL; repeat as NAME=PATH to serve several
    #[arg(long, env = "NEEDLE_INDEX", value_name = "[NAME=]PATH", value_parser = named_index)]
    index: Vec<NamedIndex>,

    /// Take logs and traces into tables in this folder or at this object-store URL, and serve those
    #[arg(long, value_name = "DIR_OR_URL", conflicts_with_all = ["follow", "allow_empty", "full_index"])]
    lake: Option<String>,

    /// The address to listen on; any but loopback needs TLS and a token
    #[arg(long, env = "NEEDLE_BIND", value_name = "HOST:PORT", default_value = "127.0.0.1:7780")]
    bind: String,

    #[command(flatten)]
    token: TokenFlags,

    #[command(flatten)]
    source: SourceFlags,

    /// Keep each index up to date with what it was built from, as --data does
    #[arg(long)]
    follow: bool,

    /// Let a refresh empty the index when its files are all gone
    #[arg(long)]
    allow_empty: bool,

    /// Seconds between refreshes, and between checks of an index or of cached bytes on an object store
    #[arg(long = "refresh-secs", value_name = "SECS", default_value = "10", value_parser = flags::seconds)]
    refresh: Duration,

    /// Seconds for which refreshes may fail before /ready is 503 and a table's lookups fail
    #[arg(long = "max-staleness-secs", value_name = "SECS", default_value = "300", value_parser = flags::seconds)]
    max_staleness: Duration,

    #[command(flatten)]
    columns: ColumnFlags,

    #[command(flatten)]
    lookups: LookupFlags,

    /// Bytes of data files to cache, over all indexes (0: off)
    #[arg(long, value_name = "BYTES", default_value = "256MiB", value_parser = flags::bytes)]
    cache_bytes: u64,

    /// Bytes to cache of each index that is on an object store
    #[arg(long, value_name = "BYTES", default_value = "256MiB", value_parser = flags::bytes)]
    index_cache_bytes: u64,

    /// Load the whole index at the start
    #[arg(long)]
    full_index: bool,

    /// Load parts of the index as lookups need them (the default)
    #[arg(long, conflicts_with = "full_index")]
    lazy_buckets: bool,

    #[command(flatten)]
    listen: ListenFlags,

    #[cfg(feature = "lake")]
    #[command(flatten)]
    lake_flags: lake::LakeFlags,
}

#[derive(Clone)]
struct NamedIndex {
    name: String,
    path: String,
}

/// Only a plain word is a name, so that `./day=1/index` and `s3://lake/day=1` stay paths.
fn named_index(text: &str) -> Result<NamedIndex, &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let (name, path) = text.split_once('=').filter(|(name, _)| is_name(name)).unwrap_or(("default", text));
    if path.is_empty() { Err("the path is empty") } else { Ok(NamedIndex { name: name.into(), path: path.into() }) }
}

impl Daemon {
    /// Serves until SIGTERM or SIGINT.
    pub fn run(self) -> anyhow::Result<()> {
        self.run_and_announce(|_| Ok(()))
    }

    /// The same, giving `announce` the URL once it answers.
    pub fn run_and_announce(self, announce: impl FnOnce(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
        // The usual soft limit of 1,024 descriptors is below the cap on connections.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        #[cfg(feature = "lake")]
        if self.lake.is_some() {
            memory::keep_small();
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.serve(announce));
        // Work that is stuck must not hold up the exit. A refresh cut short leaves the old index whole.
        runtime.shutdown_background();
        outcome
    }

    async fn serve(self, announce: impl FnOnce(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
        if let Some(lake) = &self.lake {
            let names_files = self.source.spec()?.is_some() || self.columns != ColumnFlags::default();
            ensure!(!names_files, "flags that choose data or columns are for --index; a lake's are in its configs");
            #[cfg(feature = "lake")]
            return self.serve_lake(lake).await;
            #[cfg(not(feature = "lake"))]
            bail!("--lake {lake} needs a build with the `lake` feature");
        }
        let mut signals = Signals::catch()?;
        let metrics = Metrics::default();
        let token = Tokens::of(self.token.load()?);
        if token.is_none() && std::env::var_os("NEEDLE_QUERY_TOKEN").is_some() {
            tracing::warn!("NEEDLE_QUERY_TOKEN guards only a lake; to guard this port, give it {}", TokenFlags::NAMES);
        }
        let server = Server::new(self.listen.clone(), &metrics)?;
        let missing_credentials = token.is_none().then_some(TokenFlags::NAMES);
        let bound =
            server.bind(&Endpoint { name: "lookup", flag: "--bind", address: &self.bind, missing_credentials })?;

        let (lookups, pages, meters) = (self.lookups.clone(), self.listen.page_guard(), KeeperMeters::new(&metrics));
        let indexes = tokio::select! {
            opened = tokio::task::spawn_blocking(move || self.open_indexes(&meters)) => opened??,
            () = signals.next() => return Ok(()),
        };
        let indexes = Indexes::Listed(indexes, token, pages);
        announce(&server.serve(bound, LookupApi::new(indexes, lookups, &server, &metrics))?)?;

        signals.next().await;
        tracing::info!("shutting down");
        server.shut_down(signals.next()).await;
        Ok(())
    }

    fn open_indexes(&self, meters: &KeeperMeters) -> anyhow::Result<Vec<Arc<Served>>> {
        let names_source = self.source.spec()?.is_some();
        let (follows, names_columns) = (self.follow || names_source, self.columns != ColumnFlags::default());
        ensure!(follows || !names_columns, "flags that choose columns need --data, or --follow");
        ensure!(
            self.index.len() == 1 || !(names_source || names_columns),
            "data and columns can be given for one --index only; build each with `needle index`, then use --follow"
        );
        for (position, NamedIndex { name, .. }) in self.index.iter().enumerate() {
            if self.index[..position].iter().any(|earlier| earlier.name == *name) {
                bail!("two indexes are named `{name}`; give each its own name with --index NAME=PATH");
            }
        }
        let options = OpenOptions {
            stores: Stores::default(),
            cache: Cache::new(self.cache_bytes),
            index_cache_bytes: self.index_cache_bytes,
            full_index: self.full_index,
            trust_remote_for: self.refresh,
            whole_pages: false,
        };
        let open = |NamedIndex { name, path }: &NamedIndex| {
            let mut follower = follows.then(|| self.follower(&options.stores, path)).transpose()?;
            let first = follower.as_mut().map(Follower::first_refresh).transpose()?;
            let index = Index::open_with(path, options.clone())?;
            let access = (!follows).then(|| self.source.table.access(&options.stores, index.snapshot().origin()));
            let (served, nudges) = Served::new(name.clone(), index, follows, self.max_staleness);
            let keeper = Keeper::new(served.clone(), nudges, follower, self.refresh, meters.clone());
            keeper.start(first, access).context("cannot start a thread")?;
            Ok(served)
        };
        self.index.iter().map(open).collect()
    }

    fn follower(&self, stores: &Stores, index: &str) -> needle::Result<Follower> {
        let location = stores.locate(index)?;
        let origin = self.source.open(stores, &location, self.allow_empty)?;
        // A file that is still being written must not hold back the others. The next refresh tries it again.
        let options = RefreshOptions {
            skip_unreadable: true,
            keep_replaced: true,
            allow_empty: self.allow_empty || origin.spec().is_table(),
            ..RefreshOptions::default()
        };
        let indexer = needle::Indexer::new(stores, location.clone());
        let (source, stores, allow_empty) = (self.source.clone(), stores.clone(), self.allow_empty);
        let open = Box::new(move |spec| source.open_spec(spec, &stores, &location, allow_empty));
        Ok(Follower::new(indexer, origin, open, self.columns.settings(), options))
    }
}

/// SIGTERM and SIGINT.
struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    fn catch() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
