//! Connecting to SQLite or Postgres, and bringing the schema up to date. All that differs between the two is here.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use needle::store::block_on;
use needle::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor};

use super::{Catalog, PATIENCE};
use crate::engine::layout::check_format;

/// The statements that make each version of the schema from the one before.
const MIGRATIONS: [&str; 2] = [
    include_str!("v1.sql"),
    concat!(include_str!("v2-cluster.sql"), include_str!("v2-jobs.sql"), include_str!("v2-tasks.sql")),
];
/// The name of the catalog in a data folder.
pub(in crate::engine) const FILE: &str = "catalog.sqlite";
/// A connection that has been idle for this long is tested before use, since the server may have restarted.
const TEST_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Dialect {
    /// Whether it is a server, which can be out of reach.
    pub is_remote: bool,
    /// Its clock, in Unix milliseconds.
    pub now: &'static str,
    connections: u32,
    connect_patience: Duration,
    session: &'static str,
    /// Starts a transaction that no other migration runs beside.
    begin_alone: &'static str,
}

const SQLITE: Dialect = Dialect {
    is_remote: false,
    now: "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
    // SQLite has one writer at a time, and a queue is fairer than its retries.
    connections: 1,
    connect_patience: Duration::from_secs(5),
    session: "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
    begin_alone: "BEGIN IMMEDIATE",
};

const POSTGRES: Dialect = Dialect {
    is_remote: true,
    now: "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
    connections: 8,
    connect_patience: Duration::from_secs(3),
    // A paused process must not keep its locks, and WAL segments are deleted on the word that a commit is durable.
    session: "SET idle_in_transaction_session_timeout = '5s'; SET statement_timeout = '10s'; \
              SET client_min_messages = warning; \
              SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    // The number spells "needle".
    begin_alone: "BEGIN; SELECT pg_advisory_xact_lock(121381771832421)",
};

/// The URL of the SQLite catalog in a data folder.
pub(in crate::engine) fn url_in(data_dir: &Path) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let file = data_dir.join(FILE);
    let file = std::path::absolute(&file).unwrap_or(file);
    format!("sqlite://{}", percent_encode(file.as_os_str().as_bytes(), ESCAPED))
}

impl Catalog {
    /// Opens the catalog at `url`, and makes or migrates its schema. No error holds the URL's password.
    pub fn open(url: &str) -> Result<Self> {
        let invalid = || {
            Error::Settings(
                "a catalog's URL is postgres://user@host:5432/database, with the password in PGPASSWORD \
                 or percent-encoded, or sqlite:///absolute/path"
                    .into(),
            )
        };
        sqlx::any::install_default_drivers();
        let mut options = url.trim().parse::<AnyConnectOptions>().map_err(|_| invalid())?.disable_statement_logging();
        let url = &mut options.database_url;
        let (dialect, name) = match url.scheme() {
            "sqlite" if url.host().is_none() && url.path().starts_with('/') => {
                url.set_query(Some("mode=rwc"));
                (
                    &SQLITE,
                    format!("the catalog {}", percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy()),
                )
            }
            "postgres" | "postgresql" if !url.path().contains('@') && url.fragment().is_none() => {
                (&POSTGRES, "the Postgres catalog".into())
            }
            _ => return Err(invalid()),
        };
        let open = async move {
            // A pool would report only that it timed out.
            let mut first = options.connect().await?;
            let format = migrate(&mut first, dialect).await?;
            first.close().await.map(|()| (pool(options, dialect), format))
        };
        let opened = block_on(async { tokio::time::timeout(PATIENCE, open).await });
        let failed = |why: &dyn std::fmt::Display| Error::Catalog(format!("cannot open {name}: {why}"));
        let (pool, format) = opened.map_err(|_| failed(&"it does not answer"))?.map_err(|error| failed(&error))?;
        check_format(name, format, MIGRATIONS.len() as i64)?;
        Ok(Catalog { pool, dialect, down: Default::default() })
    }
}

fn pool(options: AnyConnectOptions, dialect: &'static Dialect) -> AnyPool {
    AnyPoolOptions::new()
        .max_connections(dialect.connections)
        .acquire_timeout(dialect.connect_patience)
        .test_before_acquire(false)
        .before_acquire(|connection, use_| {
            Box::pin(
                async move { if use_.idle_for > TEST_AFTER { connection.ping().await } else { Ok(()) }.map(|()| true) },
            )
        })
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(dialect.session).await.map(drop) })
        })
        .connect_lazy_with(options)
}

/// Gives the version that the schema has afterwards. A failure changes nothing, since the connection is closed.
async fn migrate(connection: &mut AnyConnection, dialect: &'static Dialect) -> sqlx::Result<i64> {
    connection.execute(dialect.session).await?;
    connection.execute(dialect.begin_alone).await?;
    connection.execute("CREATE TABLE IF NOT EXISTS needle_format (version BIGINT NOT NULL)").await?;
    let found = sqlx::query_scalar("SELECT version FROM needle_format").fetch_optional(&mut *connection).await?;
    let mut version: i64 = found.unwrap_or(0);
    while let Some(&migration) = MIGRATIONS.get(version as usize) {
        version += 1;
        connection.execute(migration).await?;
        sqlx::query("UPDATE needle_format SET version = $1").bind(version).execute(&mut *connection).await?;
    }
    connection.execute("COMMIT").await.map(|_| version)
}
