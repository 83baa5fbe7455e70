//! `needled --lake`: its flags, its listeners, its start and its end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use clap::{Args, ValueEnum};
use lake::engine::{Lake, Options, Stats};
use needle::Cache;

use super::cluster::{ClusterFlags, Place};
use super::maintenance::{self, MaintenanceFlags};
use super::{Daemon, Signals};
use crate::api::{Indexes, LookupApi};
use crate::auth::AuthFlags;
use crate::flags;
use crate::grpc::GrpcPort;
use crate::ingest::{IngestFlags, IngestPort, Intake};
use crate::listen::{Bound, Endpoint, Server};
use crate::metrics::Metrics;
use crate::query_port::{JobFlags, Neighbours, PeerFlags, QueryPort, SqlFlags};

/// How long the last commit may take. What it leaves is in the WAL, and is committed at the next start.
const LAST_COMMIT: Duration = Duration::from_secs(15);

/// The flags that only a lake has.
#[derive(Args, Clone)]
#[command(next_help_heading = "Lake")]
pub struct LakeFlags {
    #[command(flatten)]
    place: Place,

    /// What this process does
    #[arg(long, value_delimiter = ',', default_value = "ingest,query,compact", ignore_case = true, requires = "lake")]
    roles: Vec<Role>,

    /// The address for OTLP over gRPC, which takes the tokens and limits of --ingest-bind
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4317", requires = "lake")]
    grpc_bind: String,

    /// The address for SQL, and for managing indexes and templates
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8089", requires = "lake")]
    query_bind: String,

    /// Make an index with the columns of `events` for a write that matches no index and no template
    #[arg(long, requires = "lake")]
    auto_create: bool,

    /// Bytes of uncommitted rows, over all tables; with them full, writes get 503
    #[arg(long, env = "NEEDLE_WAL_BUFFER_BYTES", value_name = "BYTES", default_value = "256MiB", value_parser = some_bytes)]
    wal_buffer_bytes: u64,

    /// Seconds between commits
    #[arg(long, env = "NEEDLE_COMMIT_SECS", value_name = "SECS", default_value = "5", value_parser = flags::seconds)]
    commit_secs: Duration,

    /// Seconds between sweeps: delete tasks, retention, compaction and cleanup
    #[arg(long, env = "NEEDLE_SWEEP_SECS", value_name = "SECS", default_value = "5", value_parser = flags::seconds)]
    sweep_secs: Duration,

    #[command(flatten)]
    maintenance: MaintenanceFlags,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    ingest: IngestFlags,

    #[command(flatten)]
    sql: SqlFlags,

    #[command(flatten)]
    jobs: JobFlags,

    #[command(flatten)]
    peers: PeerFlags,

    #[command(flatten)]
    auth: AuthFlags,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Role {
    /// Take rows, and commit them
    Ingest,
    /// Serve lookups, and manage indexes
    Query,
    /// Run delete tasks, retention, compaction and cleanup
    Compact,
}

fn some_bytes(text: &str) -> Result<u64, &'static str> {
    flags::bytes(text).and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("give more than 0 bytes") })
}

pub(super) fn delay(text: &str) -> Result<Duration, &'static str> {
    if text.parse() == Ok(0.0) { Ok(Duration::ZERO) } else { flags::seconds(text) }
}

/// Claims the addresses of the roles that run.
struct Binder<'a> {
    server: &'a Server,
    roles: &'a [Role],
    any_credentials: bool,
}

impl Binder<'_> {
    fn bind(&self, role: Role, endpoint: Endpoint) -> anyhow::Result<Option<Bound>> {
        if !self.roles.contains(&role) {
            return Ok(None);
        }
        if let Some(missing) = endpoint.missing_credentials.filter(|_| self.any_credentials) {
            bail!("once one listener has credentials, all need them; give the {} listener {missing}", endpoint.name);
        }
        self.server.bind(&endpoint).map(Some)
    }
}

impl Daemon {
    pub(super) async fn serve_lake(&self, lake: &str) -> anyhow::Result<()> {
        let (flags, mut signals, metrics) = (&self.lake_flags, Signals::catch()?, Metrics::default());
        let server = Server::new(self.listen.clone(), &metrics)?;
        let auth = flags.auth.load(self.token.load()?, self.listen.page_guard(), &metrics)?;
        let peers = flags.peers.load(self.listen.insecure)?;

        let ingest = flags.ingest.endpoint(&auth.ingest);
        let any_credentials = !(auth.lookup.is_open() && auth.ingest.is_open());
        let binder = Binder { server: &server, roles: &flags.roles, any_credentials };
        let grpc = Endpoint { name: "grpc", flag: "--grpc-bind", address: &flags.grpc_bind, ..ingest };
        let (ingest, grpc) = (binder.bind(Role::Ingest, ingest)?, binder.bind(Role::Ingest, grpc)?);
        let credentials = "a token (--query-token or NEEDLE_QUERY_TOKEN) or --oidc-issuer";
        let missing_credentials = auth.query.is_open().then_some(credentials);
        let query = Endpoint { name: "query", flag: "--query-bind", address: &flags.query_bind, missing_credentials };
        let lookup = Endpoint { name: "lookup", flag: "--bind", address: &self.bind, missing_credentials };
        let (query, lookup) = (binder.bind(Role::Query, query)?, binder.bind(Role::Query, lookup)?);

        let options = self.lake_options(lake)?;
        let data_dir = options.data_dir.clone();
        let lake = tokio::select! {
            opened = tokio::task::spawn_blocking(|| Lake::open(options)) => opened??,
            () = signals.next() => return Ok(()),
        };
        watch(&lake, &metrics);
        maintenance::watch(&lake, &metrics);
        let mut intake = None;
        if let Some((ingest, grpc)) = ingest.zip(grpc) {
            let intake = intake.insert(Intake::new(&flags.ingest, auth.ingest, lake.clone(), &server, &metrics)?);
            server.serve(grpc, GrpcPort::new(intake.clone()))?;
            server.serve(ingest, IngestPort::new(intake.clone()))?;
        }
        let mut audit = None;
        if let Some((query, lookup)) = query.zip(lookup) {
            let indexes = Indexes::Lake(lake.clone(), auth.lookup);
            let lookups = Arc::new(LookupApi::new(indexes, self.lookups.clone(), &server, &metrics));
            server.serve(lookup, lookups.clone())?;
            let engine = flags.sql.start(lake.clone(), &data_dir, &metrics)?;
            let (jobs, recorder) = flags.jobs.start(&engine, flags.sweep_secs, &server, &metrics)?;
            audit = Some(recorder);
            let (peers, neighbours) = (peers.start(&engine, &metrics)?, Neighbours { lookups, intake });
            server.serve(query, QueryPort::new(engine, jobs, peers, auth.query, neighbours, &server, &metrics))?;
        }

        signals.next().await;
        tracing::info!("shutting down");
        server.shut_down(signals.next()).await;
        close(lake, audit, signals.next()).await
    }

    fn lake_options(&self, lake: &str) -> anyhow::Result<Options> {
        let flags = &self.lake_flags;
        let mut options = Options {
            commit_every: flags.roles.contains(&Role::Ingest).then_some(flags.commit_secs),
            sweep_every: flags.roles.contains(&Role::Compact).then_some(flags.sweep_secs),
            auto_create: flags.auto_create,
            cache: Cache::new(self.cache_bytes),
            index_cache_bytes: self.index_cache_bytes,
            ..flags.maintenance.apply(flags.place.options(lake)?)
        };
        options.wal.buffer_bytes = flags.wal_buffer_bytes;
        flags.cluster.apply(options)
    }
}

/// Syncs the WAL, then commits it and the audit rows, unless that takes too long or `hurry` completes.
async fn close(lake: Lake, audit: Option<query::Audit>, hurry: impl Future) -> anyhow::Result<()> {
    let synced = lake.clone();
    tokio::task::spawn_blocking(move || synced.sync()).await??;
    let left = "the next start commits what is left in the WAL";
    let commit = move || lake.close().inspect(|()| audit.iter().for_each(query::Audit::flush));
    tokio::select! {
        flushed = tokio::task::spawn_blocking(commit) => {
            flushed?.unwrap_or_else(|error| tracing::warn!("cannot commit: {error}; {left}"));
        }
        _ = tokio::time::timeout(LAST_COMMIT, hurry) => tracing::warn!("not waiting for the last commit; {left}"),
    }
    Ok(())
}

fn watch(lake: &Lake, metrics: &Metrics) {
    type Read = fn(Stats) -> u64;
    let figures: [(&str, &str, Read); 9] = [
        ("needle_lake_commits_total", "Commits of buffered rows.", |stats| stats.commits),
        ("needle_lake_commit_failures_total", "Tries at a commit that failed.", |stats| stats.failed_commits),
        ("needle_lake_committed_rows_total", "Rows committed.", |stats| stats.committed_rows),
        ("needle_lake_refused_writes_total", "Writes refused for a full buffer.", |stats| stats.refused_writes),
        ("needle_wal_appends_total", "Requests written to the WAL.", |stats| stats.wal.appends),
        ("needle_wal_written_bytes_total", "Bytes written to the WAL.", |stats| stats.wal.bytes_written),
        ("needle_wal_syncs_total", "Group commits of the WAL.", |stats| stats.wal.syncs),
        ("needle_wal_failures_total", "Writes and fsyncs of the WAL that failed.", |stats| stats.wal.failures),
        ("needle_wal_buffered_bytes", "Bytes of uncommitted rows.", |stats| stats.buffered_bytes),
    ];
    for (name, help, read) in figures {
        let lake = lake.clone();
        metrics.publish(name, help, move || read(lake.stats()));
    }
}
