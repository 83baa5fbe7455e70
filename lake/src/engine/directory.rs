//! The tables that this process has open: finding one by name or UUID, and opening, making and closing it.

use std::sync::Arc;

use formats::ingest::{EVENTS, IndexConfig, TRACES};
use uuid::Uuid;

use super::audit::{self, AUDIT};
use super::catalog::TableRow;
use super::committed::Committed;
use super::layout::{Staged, table_folder};
use super::shape::Shape;
use super::table::Table;
use super::{Error, Result, Shared, Tenant, metadata};

const MOST_INDEXES: i64 = 10_000;

pub(super) fn no_index(index: &str) -> Error {
    Error::NotFound(format!("there is no index {index:?}"))
}

/// The config of a table that every tenant has.
pub(super) fn built_in(index: &str) -> Option<IndexConfig> {
    match index {
        EVENTS => Some(IndexConfig::events(EVENTS)),
        TRACES => Some(IndexConfig::traces()),
        AUDIT => Some(audit::config()),
        _ => None,
    }
}

impl Shared {
    pub(super) fn open_table(&self, tenant: &Tenant, index: &str) -> Option<Arc<Table>> {
        self.tables.read().get(tenant)?.get(index).cloned()
    }

    pub(super) fn open_by_uuid(&self, uuid: Uuid) -> Option<Arc<Table>> {
        self.tables_by_uuid.read().get(&uuid).cloned()
    }

    pub(super) fn open_tables(&self) -> Vec<Arc<Table>> {
        self.tables_by_uuid.read().values().cloned().collect()
    }

    /// An open table that may be read with no word from the catalog.
    pub(super) fn followed_table(&self, tenant: &Tenant, index: &str) -> Option<Arc<Table>> {
        self.open_table(tenant, index).filter(|_| self.is_following())
    }

    /// Opens a table if need be. It may lag other processes' commits by the metadata's time to live.
    pub(super) fn table(&self, tenant: &Tenant, index: &str) -> Result<Arc<Table>> {
        self.followed_table(tenant, index).map_or_else(|| self.current_table(tenant, index), Ok)
    }

    pub(super) fn table_by_uuid(&self, uuid: Uuid) -> needle::Result<Option<Arc<Table>>> {
        if let Some(table) = self.open_by_uuid(uuid) {
            return Ok(Some(table));
        }
        let _naming = self.naming.lock();
        match (self.open_by_uuid(uuid), self.catalog.table(uuid)?) {
            (None, Some(row)) => self.open_row(row).map(Some),
            (open, _) => Ok(open),
        }
    }

    pub(super) fn refresh_named(&self, tenant: &Tenant, index: &str) -> Result<()> {
        Ok(self.open_table(tenant, index).map_or(Ok(()), |table| self.refresh(&table))?)
    }

    /// The table that the catalog has under this name now, at its current version.
    pub(super) fn current_table(&self, tenant: &Tenant, index: &str) -> Result<Arc<Table>> {
        self.refresh_named(tenant, index)?;
        if let Some(table) = self.open_table(tenant, index) {
            return Ok(table);
        }
        let _naming = self.naming.lock();
        self.find(tenant, index)?.ok_or_else(|| no_index(index))
    }

    /// Opens a table that the catalog has. The caller holds `naming`.
    pub(super) fn load(&self, tenant: &Tenant, index: &str) -> Result<Option<Arc<Table>>> {
        match self.open_table(tenant, index) {
            None => Ok(self.catalog.table_named(tenant, index)?.map(|row| self.open_row(row)).transpose()?),
            open => Ok(open),
        }
    }

    /// The same, but a built-in one is made on first use.
    pub(super) fn find(&self, tenant: &Tenant, index: &str) -> Result<Option<Arc<Table>>> {
        match self.load(tenant, index)? {
            None => built_in(index).map(|config| self.create(tenant, Shape::with_new_seed(config)?)).transpose(),
            found => Ok(found),
        }
    }

    /// Makes a table, or opens the one that another process has just made. The caller holds `naming`.
    pub(super) fn create(&self, tenant: &Tenant, shape: Arc<Shape>) -> Result<Arc<Table>> {
        match self.try_create(tenant, shape.clone())? {
            Some(table) => Ok(table),
            None => self.load(tenant, &shape.config.index_id)?.ok_or(Error::Replaced),
        }
    }

    /// Fails if `tenant` has no place for one more index. The built-in ones always have theirs.
    pub(super) fn check_index_limit(&self, tenant: &Tenant, new: &IndexConfig) -> Result<()> {
        if built_in(&new.index_id).is_none() && self.catalog.count_tables(tenant)? >= MOST_INDEXES {
            return Err(Error::Conflict(format!("a tenant has at most {MOST_INDEXES} indexes; drop one first")));
        }
        Ok(())
    }

    /// Gives `None` if the name is taken. The caller holds `naming`.
    pub(super) fn try_create(&self, tenant: &Tenant, shape: Arc<Shape>) -> Result<Option<Arc<Table>>> {
        let config = &shape.config;
        self.check_index_limit(tenant, config)?;
        let (uuid, name, json) = (Uuid::new_v4(), config.index_id.clone(), serde_json::json!(config).to_string());
        let folder = self.root.join(&table_folder(tenant, &name, uuid))?;
        let (first, file) = (metadata::first(uuid, &folder, &shape)?, metadata::next_location(&folder, None)?);
        metadata::write(&file, &first)?;
        let row = TableRow { uuid, tenant: tenant.clone(), name, config: json, metadata_location: file.to_string() };
        if !self.catalog.create_table(&row)? {
            drop(Staged::from(vec![file]));
            return Ok(None);
        }
        Ok(Some(self.adopt(Committed::new(self.root.stores(), row, shape, &first)?)))
    }

    /// Opens the version of a table that `row` names.
    pub(super) fn open_row(&self, row: TableRow) -> needle::Result<Arc<Table>> {
        Committed::load(self.root.stores(), row).map(|committed| self.adopt(committed))
    }

    /// Opens a table, in the place of a dropped one of its name.
    fn adopt(&self, committed: Committed) -> Arc<Table> {
        let (tenant, name) = (committed.row.tenant.clone(), committed.row.name.clone());
        self.open_table(&tenant, &name).inspect(|dropped| self.forget(dropped));
        let table = Table::new(committed, self.wal.id());
        self.tables_by_uuid.write().insert(table.uuid, table.clone());
        self.tables.write().entry(tenant).or_default().insert(name, table.clone());
        table
    }

    /// Closes a table that the catalog no longer has.
    pub(super) fn forget(&self, table: &Table) {
        let (_in_order, row) = (self.appending.lock(), &table.committed().row);
        if let Some(tables) = self.tables.write().get_mut(&row.tenant)
            && tables.get(&row.name).is_some_and(|open| open.uuid == table.uuid)
        {
            tables.remove(&row.name);
        }
        self.tables_by_uuid.write().remove(&table.uuid);
        table.discard();
        self.schedule.remove(table);
        self.forget_rows_after_grace();
        self.room.freed();
    }
}
