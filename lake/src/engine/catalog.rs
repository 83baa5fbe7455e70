//! The catalog: which tables and templates there are, and each table's current metadata file.
//!
//! An error from a write means that its outcome is unknown. Every write may be repeated.

mod connect;
mod copy;
mod lease;
mod statement;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use needle::store::block_on;
use needle::{Error, Result};
use sqlx::{AnyPool, Executor, FromRow};
use uuid::Uuid;

pub(super) use self::connect::{FILE, url_in};
pub(super) use self::lease::Lease;
pub(super) use self::statement::Statement;
use super::Tenant;

/// How long any one call may take.
const PATIENCE: Duration = Duration::from_secs(15);
const SELECT_TABLE: &str = "SELECT table_uuid, tenant, name, config, metadata_location FROM needle_tables";
pub(super) const NO_ANSWER: &str = "the catalog does not answer";
const UUIDS_AT_ONCE: usize = 1000;

/// SQLite or Postgres. Clones share their connections.
#[derive(Clone)]
pub(super) struct Catalog {
    pool: AnyPool,
    dialect: &'static connect::Dialect,
    /// Set when a server gives no answer. Calls then fail at once, until a [probe](Self::probe) gets one.
    down: Arc<AtomicBool>,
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
    /// Further statements for its transaction, such as a lease's fence.
    pub also: Vec<Statement>,
}

impl Catalog {
    pub(super) fn run<T: Send + 'static, F>(&self, work: impl FnOnce(AnyPool) -> F) -> Result<T>
    where
        F: Future<Output = sqlx::Result<T>> + Send + 'static,
    {
        if self.is_down() {
            return Err(Error::Catalog(NO_ANSWER.into()));
        }
        self.attempt(work(self.pool.clone()))
    }

    fn attempt<T: Send + 'static>(&self, work: impl Future<Output = sqlx::Result<T>> + Send + 'static) -> Result<T> {
        let outcome = block_on(async { tokio::time::timeout(PATIENCE, work).await });
        match outcome.unwrap_or(Err(sqlx::Error::PoolTimedOut)) {
            Err(sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed) => {
                self.down.store(self.dialect.is_remote, Relaxed);
                Err(Error::Catalog(NO_ANSWER.into()))
            }
            outcome => outcome.map_err(|error| Error::Catalog(format!("the catalog failed: {error}"))),
        }
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// Tries a catalog that is down.
    pub fn probe(&self) -> Result<()> {
        if self.is_down() {
            let pool = self.pool.clone();
            self.attempt(async move { pool.execute("SELECT 1").await })?;
            self.down.store(false, Relaxed);
        }
        Ok(())
    }

    pub fn owner(&self) -> Result<Option<Owner>> {
        let owner = self.select(Statement::new("SELECT catalog_id, location FROM needle_lake"))?.pop();
        Ok(owner.map(|(id, lake)| Owner { id, lake }))
    }

    /// Records `owner` unless there is one, and gives the one that there is.
    pub fn set_owner(&self, owner: Owner) -> Result<Owner> {
        self.execute("INSERT INTO needle_lake VALUES ($1, $2) ON CONFLICT DO NOTHING", [&owner.id, &owner.lake])?;
        Ok(self.owner()?.unwrap_or(owner))
    }

    pub fn has_tables(&self) -> Result<bool> {
        Ok(!self.select::<(String,)>(Statement::new("SELECT name FROM needle_tables LIMIT 1"))?.is_empty())
    }

    pub fn count_tables(&self, tenant: &Tenant) -> Result<i64> {
        const COUNT: &str = "SELECT count(*) FROM needle_tables WHERE tenant = $1 AND name <> 'query_audit'";
        Ok(self.select(Statement::new(COUNT).bind(tenant.as_str()))?.pop().map_or(0, |(count,)| count))
    }

    /// The configs of a tenant's tables, by name.
    pub fn configs(&self, tenant: &Tenant) -> Result<Vec<String>> {
        self.by_name("SELECT name, config FROM needle_tables WHERE tenant = $1", tenant)
    }

    pub fn table_named(&self, tenant: &Tenant, name: &str) -> Result<Option<TableRow>> {
        let select = Statement::new(format!("{SELECT_TABLE} WHERE tenant = $1 AND name = $2"));
        if is_storable(name) { self.table_row(select.bind(&*tenant.0).bind(name)) } else { Ok(None) }
    }

    pub fn table(&self, uuid: Uuid) -> Result<Option<TableRow>> {
        self.table_row(Statement::new(format!("{SELECT_TABLE} WHERE table_uuid = $1")).bind(uuid))
    }

    fn table_row(&self, select: Statement) -> Result<Option<TableRow>> {
        let row = |(uuid, tenant, name, config, metadata_location): (String, String, _, _, _)| {
            Ok(TableRow { uuid: parse_uuid(&uuid)?, tenant: Tenant(tenant.into()), name, config, metadata_location })
        };
        self.select(select)?.pop().map(row).transpose()
    }

    /// The current metadata files of those of `tables` that exist.
    pub fn metadata_locations(&self, tables: impl Iterator<Item = Uuid>) -> Result<HashMap<Uuid, String>> {
        let (quoted, mut found): (Vec<_>, _) = (tables.map(|uuid| format!("'{uuid}'")).collect(), HashMap::new());
        for list in quoted.chunks(UUIDS_AT_ONCE).map(|some| some.join(",")) {
            // With no parameters, it takes one round trip and leaves no prepared statement behind.
            let select =
                format!("SELECT table_uuid, metadata_location FROM needle_tables WHERE table_uuid IN ({list})");
            let rows: Vec<(String, String)> = self
                .run(|pool| async move { pool.fetch_all(&*select).await?.iter().map(FromRow::from_row).collect() })?;
            for (uuid, location) in rows {
                found.insert(parse_uuid(&uuid)?, location);
            }
        }
        Ok(found)
    }

    /// Gives false if the name is taken.
    pub fn create_table(&self, row: &TableRow) -> Result<bool> {
        let values = [&row.uuid.to_string(), &*row.tenant.0, &row.name, &row.config, &row.metadata_location];
        Ok(self.execute("INSERT INTO needle_tables VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING", values)? > 0)
    }

    /// Applies `swap` if the table is still where that starts and its fences hold, and says whether this call did.
    pub fn swap(&self, swap: &Swap) -> Result<bool> {
        const MOVE: &str = "UPDATE needle_tables SET metadata_location = $1, config = $2 \
                            WHERE table_uuid = $3 AND metadata_location = $4";
        const FREE: &str = "UPDATE needle_garbage SET needed_by_sequence = NULL \
                            WHERE table_uuid = $1 AND needed_by_sequence < $2";
        let Swap { from, to, garbage, oldest_sequence, also } = swap.clone();
        let update = Statement::new(MOVE).bind(to.metadata_location).bind(to.config).bind(to.uuid).bind(from);
        let mut statements = vec![update.required()];
        statements.extend(also.into_iter().chain(add_garbage(to.uuid, &garbage)));
        statements.push(Statement::new(FREE).bind(to.uuid).bind(oldest_sequence));
        self.transact(statements)
    }

    /// Forgets a table, and leaves its `folder` to be deleted.
    pub fn drop_table(&self, uuid: Uuid, folder: Garbage) -> Result<()> {
        let delete = |from| Statement::new(format!("DELETE FROM {from} WHERE table_uuid = $1")).bind(uuid);
        let deletes =
            ["needle_tables", "needle_garbage", "needle_turns", "needle_barriers", "needle_upkeep"].map(delete);
        self.transact(deletes.into_iter().chain(add_garbage(uuid, &[folder])).collect()).map(drop)
    }

    /// Some of the paths that may be deleted at `now_ms`, oldest first.
    pub fn due_garbage(&self, now_ms: i64) -> Result<Vec<String>> {
        const DUE: &str = "SELECT path FROM needle_garbage WHERE needed_by_sequence IS NULL AND due_ms <= $1 \
                           ORDER BY due_ms LIMIT 500";
        Ok(self.select(Statement::new(DUE).bind(now_ms))?.into_iter().map(|(path,)| path).collect())
    }

    /// Forgets the paths that were `deleted`, and puts off those that `failed` until `retry_ms`.
    pub fn settle_garbage(&self, deleted: Vec<String>, failed: Vec<String>, retry_ms: i64) -> Result<()> {
        let forget = |path| Statement::new("DELETE FROM needle_garbage WHERE path = $1").bind(path);
        let put_off =
            |path| Statement::new("UPDATE needle_garbage SET due_ms = $1 WHERE path = $2").bind(retry_ms).bind(path);
        self.transact(deleted.into_iter().map(forget).chain(failed.into_iter().map(put_off)).collect()).map(drop)
    }

    /// A tenant's templates as JSON, by name.
    pub fn templates(&self, tenant: &Tenant) -> Result<Vec<String>> {
        self.by_name("SELECT name, template FROM needle_templates WHERE tenant = $1", tenant)
    }

    pub fn put_template(&self, tenant: &Tenant, name: &str, template: &str) -> Result<()> {
        const PUT: &str = "INSERT INTO needle_templates VALUES ($1, $2, $3) \
                           ON CONFLICT (tenant, name) DO UPDATE SET template = excluded.template";
        self.execute(PUT, [&tenant.0, name, template]).map(drop)
    }

    /// Says whether there was one.
    pub fn delete_template(&self, tenant: &Tenant, name: &str) -> Result<bool> {
        const DELETE: &str = "DELETE FROM needle_templates WHERE tenant = $1 AND name = $2";
        Ok(is_storable(name) && self.execute(DELETE, [&tenant.0, name])? > 0)
    }

    /// Gives the number of rows that changed.
    pub(super) fn execute<const N: usize>(&self, statement: &'static str, values: [&str; N]) -> Result<u64> {
        self.change(values.into_iter().fold(Statement::new(statement), Statement::bind))
    }

    /// Sorted here, since Postgres would follow its locale.
    fn by_name(&self, select: &'static str, tenant: &Tenant) -> Result<Vec<String>> {
        let mut rows: Vec<(String, String)> = self.select(Statement::new(select).bind(&*tenant.0))?;
        rows.sort_unstable();
        Ok(rows.into_iter().map(|(_, json)| json).collect())
    }
}

/// Postgres refuses a NUL, even in a comparison.
fn is_storable(text: &str) -> bool {
    !text.contains('\0')
}

pub(super) fn parse_uuid(text: &str) -> Result<Uuid> {
    text.parse().map_err(|error| Error::unreadable("an id in the catalog", error))
}

/// Many rows to a statement, since each statement is a round trip while the table's row is locked.
fn add_garbage(table: Uuid, garbage: &[Garbage]) -> impl Iterator<Item = Statement> {
    garbage.chunks(64).map(move |some| {
        let rows: Vec<_> =
            (0..some.len()).map(|n| format!("(${}, $1, ${}, ${})", 3 * n + 2, 3 * n + 3, 3 * n + 4)).collect();
        let insert =
            Statement::new(format!("INSERT INTO needle_garbage VALUES {} ON CONFLICT DO NOTHING", rows.join(", ")));
        some.iter().fold(insert.bind(table), |insert, row| insert.bind(&row.path).bind(row.due_ms).bind(row.needed_by))
    })
}
