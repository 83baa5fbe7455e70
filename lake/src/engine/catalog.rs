//! The catalog: which tables and templates there are, and each table's current metadata file.
//!
//! An error from a write means that its outcome is unknown. Every write may be repeated.

use std::path::Path;
use std::time::Duration;

use needle::store::block_on;
use needle::{Error, Result};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Executor, SqliteConnection, SqlitePool};
use uuid::Uuid;

use super::Tenant;
use super::layout::check_format;

const FORMAT: i64 = 1;
const PATIENCE: Duration = Duration::from_secs(5);
const SELECT_TABLE: &str = "SELECT table_uuid, tenant, name, config, metadata_location FROM needle_tables";

pub(super) struct Catalog {
    pool: SqlitePool,
}

/// Which catalog this is, and its lake.
#[derive(Clone)]
pub(super) struct Owner {
    pub id: String,
    pub lake: String,
}

/// One version of a table.
#[derive(Clone, Debug)]
pub(super) struct TableRow {
    pub uuid: Uuid,
    pub tenant: Tenant,
    pub name: String,
    /// The index's config, as JSON.
    pub config: String,
    pub metadata_location: String,
}

/// A file or folder to delete.
#[derive(Clone)]
pub(super) struct Garbage {
    pub path: String,
    pub due_ms: i64,
    /// The sequence number of the last snapshot that names it.
    pub needed_by: Option<i64>,
}

/// A table's move from one metadata file to the next.
#[derive(Clone)]
pub(super) struct Swap {
    pub from: String,
    pub to: TableRow,
    pub garbage: Vec<Garbage>,
    /// The sequence number of the oldest snapshot that stays.
    pub oldest_sequence: i64,
}

impl Catalog {
    /// Opens the SQLite catalog at `path`, or makes it.
    pub fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(PATIENCE)
            .disable_statement_logging();
        // SQLite has one writer at a time, and a queue is fairer than its retries.
        let pool = SqlitePoolOptions::new().max_connections(1).acquire_timeout(PATIENCE).test_before_acquire(false);
        let open = async move {
            let pool = pool.connect_with(options).await?;
            let mut change = pool.begin().await?;
            change.execute("CREATE TABLE IF NOT EXISTS needle_format (version BIGINT NOT NULL)").await?;
            let format = sqlx::query_scalar("SELECT version FROM needle_format").fetch_optional(&mut *change).await?;
            if format.is_none() {
                change.execute(include_str!("catalog.sql")).await?;
            }
            change.commit().await.map(|()| (pool, format.unwrap_or(FORMAT)))
        };
        let name = format!("the catalog {}", path.display());
        let (pool, format) = block_on(open).map_err(|error| Error::Catalog(format!("cannot open {name}: {error}")))?;
        check_format(name, format, FORMAT).map(|()| Catalog { pool })
    }

    pub(super) fn run<T: Send + 'static, F>(&self, work: impl FnOnce(SqlitePool) -> F) -> Result<T>
    where
        F: Future<Output = sqlx::Result<T>> + Send + 'static,
    {
        block_on(work(self.pool.clone())).map_err(|error| Error::Catalog(format!("the catalog failed: {error}")))
    }

    pub fn owner(&self) -> Result<Option<Owner>> {
        let select = sqlx::query_as("SELECT catalog_id, location FROM needle_lake");
        Ok(self.run(|pool| async move { select.fetch_optional(&pool).await })?.map(|(id, lake)| Owner { id, lake }))
    }

    pub fn set_owner(&self, owner: Owner) -> Result<Owner> {
        self.execute("INSERT INTO needle_lake VALUES ($1, $2)", [&owner.id, &owner.lake]).map(|_| owner)
    }

    pub fn has_tables(&self) -> Result<bool> {
        Ok(!self.texts("SELECT name FROM needle_tables LIMIT 1", [])?.is_empty())
    }

    pub fn count_tables(&self, tenant: &Tenant) -> Result<i64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM needle_tables WHERE tenant = $1").bind(tenant.to_string());
        self.run(|pool| async move { count.fetch_one(&pool).await })
    }

    /// The configs of a tenant's tables, by name.
    pub fn configs(&self, tenant: &Tenant) -> Result<Vec<String>> {
        self.texts("SELECT config FROM needle_tables WHERE tenant = $1 ORDER BY name", [&tenant.0])
    }

    pub fn table_named(&self, tenant: &Tenant, name: &str) -> Result<Option<TableRow>> {
        self.table_where("tenant = $1 AND name = $2", vec![tenant.to_string(), name.into()])
    }

    pub fn table(&self, uuid: Uuid) -> Result<Option<TableRow>> {
        self.table_where("table_uuid = $1", vec![uuid.to_string()])
    }

    fn table_where(&self, condition: &'static str, values: Vec<String>) -> Result<Option<TableRow>> {
        self.run(|pool| async move {
            let text = format!("{SELECT_TABLE} WHERE {condition}");
            let select = values.into_iter().fold(sqlx::query_as(&text), |select, value| select.bind(value));
            let row = |(uuid, tenant, name, config, metadata_location): (String, String, _, _, _)| {
                let uuid = uuid.parse().map_err(|error| sqlx::Error::Decode(Box::new(error)))?;
                Ok(TableRow { uuid, tenant: Tenant(tenant.into()), name, config, metadata_location })
            };
            select.fetch_optional(&pool).await?.map(row).transpose()
        })
    }

    pub fn create_table(&self, row: &TableRow) -> Result<()> {
        let values = [&row.uuid.to_string(), &*row.tenant.0, &row.name, &row.config, &row.metadata_location];
        self.execute("INSERT INTO needle_tables VALUES ($1, $2, $3, $4, $5)", values).map(drop)
    }

    /// Applies `swap` if the table is still where that starts, and says whether this call did.
    pub fn swap(&self, swap: &Swap) -> Result<bool> {
        const MOVE: &str = "UPDATE needle_tables SET metadata_location = $1, config = $2 \
                            WHERE table_uuid = $3 AND metadata_location = $4";
        const FREE: &str = "UPDATE needle_garbage SET needed_by_sequence = NULL \
                            WHERE table_uuid = $1 AND needed_by_sequence < $2";
        let Swap { from, to, garbage, oldest_sequence } = swap.clone();
        self.run(|pool| async move {
            let (mut change, uuid) = (pool.begin().await?, to.uuid.to_string());
            let update = sqlx::query(MOVE).bind(to.metadata_location).bind(to.config).bind(&uuid).bind(from);
            if update.execute(&mut *change).await?.rows_affected() == 0 {
                return change.rollback().await.map(|()| false);
            }
            for garbage in garbage {
                add_garbage(&mut change, &uuid, garbage).await?;
            }
            sqlx::query(FREE).bind(&uuid).bind(oldest_sequence).execute(&mut *change).await?;
            change.commit().await.map(|()| true)
        })
    }

    /// Forgets a table, and leaves its `folder` to be deleted.
    pub fn drop_table(&self, uuid: Uuid, folder: Garbage) -> Result<()> {
        self.run(|pool| async move {
            let (mut change, uuid) = (pool.begin().await?, uuid.to_string());
            for delete in
                ["DELETE FROM needle_tables WHERE table_uuid = $1", "DELETE FROM needle_garbage WHERE table_uuid = $1"]
            {
                sqlx::query(delete).bind(&uuid).execute(&mut *change).await?;
            }
            add_garbage(&mut change, &uuid, folder).await?;
            change.commit().await
        })
    }

    /// Some of the paths that may be deleted at `now_ms`, oldest first.
    pub fn due_garbage(&self, now_ms: i64) -> Result<Vec<String>> {
        const DUE: &str = "SELECT path FROM needle_garbage WHERE needed_by_sequence IS NULL AND due_ms <= $1 \
                           ORDER BY due_ms LIMIT 500";
        self.run(|pool| async move { sqlx::query_scalar(DUE).bind(now_ms).fetch_all(&pool).await })
    }

    /// Forgets the paths that were `deleted`, and puts off those that `failed` until `retry_ms`.
    pub fn settle_garbage(&self, deleted: Vec<String>, failed: Vec<String>, retry_ms: i64) -> Result<()> {
        self.run(|pool| async move {
            let mut change = pool.begin().await?;
            for path in deleted {
                sqlx::query("DELETE FROM needle_garbage WHERE path = $1").bind(path).execute(&mut *change).await?;
            }
            for path in failed {
                let put_off = sqlx::query("UPDATE needle_garbage SET due_ms = $1 WHERE path = $2");
                put_off.bind(retry_ms).bind(path).execute(&mut *change).await?;
            }
            change.commit().await
        })
    }

    /// A tenant's templates as JSON, by name.
    pub fn templates(&self, tenant: &Tenant) -> Result<Vec<String>> {
        self.texts("SELECT template FROM needle_templates WHERE tenant = $1 ORDER BY name", [&tenant.0])
    }

    pub fn put_template(&self, tenant: &Tenant, name: &str, template: &str) -> Result<()> {
        const PUT: &str = "INSERT INTO needle_templates VALUES ($1, $2, $3) \
                           ON CONFLICT (tenant, name) DO UPDATE SET template = excluded.template";
        self.execute(PUT, [&tenant.0, name, template]).map(drop)
    }

    /// Says whether there was one.
    pub fn delete_template(&self, tenant: &Tenant, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM needle_templates WHERE tenant = $1 AND name = $2", [&tenant.0, name])? > 0)
    }

    /// Gives the number of rows that changed.
    pub(super) fn execute<const N: usize>(&self, statement: &'static str, values: [&str; N]) -> Result<u64> {
        let query = values.into_iter().fold(sqlx::query(statement), |query, value| query.bind(value.to_owned()));
        self.run(|pool| async move { Ok(query.execute(&pool).await?.rows_affected()) })
    }

    fn texts<const N: usize>(&self, select: &'static str, values: [&str; N]) -> Result<Vec<String>> {
        let query = values.into_iter().fold(sqlx::query_scalar(select), |query, value| query.bind(value.to_owned()));
        self.run(|pool| async move { query.fetch_all(&pool).await })
    }
}

async fn add_garbage(connection: &mut SqliteConnection, uuid: &str, garbage: Garbage) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO needle_garbage VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
    let insert = insert.bind(garbage.path).bind(uuid).bind(garbage.due_ms).bind(garbage.needed_by);
    insert.execute(connection).await.map(drop)
}
