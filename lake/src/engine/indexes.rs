//! Making, finding, changing and dropping indexes, and the templates that make them.

use std::sync::Arc;

use formats::ingest::{EVENTS, IndexConfig, TRACES, Template, check_index_id};
use uuid::Uuid;

use super::audit::{self, AUDIT};
use super::catalog::{Garbage, TableRow};
use super::commit::Change;
use super::committed::{Committed, parse_stored};
use super::layout::{Staged, table_folder};
use super::shape::Shape;
use super::table::Table;
use super::upkeep::Reindexed;
use super::{Error, Lake, Result, Shared, Tenant, metadata, millis, now_ms};

const MOST_INDEXES: i64 = 10_000;

impl Lake {
    /// Makes an empty index.
    pub fn create_index(&self, tenant: &Tenant, config: IndexConfig) -> Result<()> {
        check_index_id(&config.index_id)?;
        let exists = Error::Conflict(format!("the index {} exists; change it with PUT", config.index_id));
        self.shared.refresh_named(tenant, &config.index_id)?;
        let _naming = self.shared.naming.lock();
        if self.shared.find(tenant, &config.index_id)?.is_some() {
            return Err(exists);
        }
        self.shared.try_create(tenant, config)?.map(drop).ok_or(exists)
    }

    /// A tenant's indexes, by id.
    pub fn indexes(&self, tenant: &Tenant) -> Result<Vec<IndexConfig>> {
        for built_in in [EVENTS, TRACES] {
            self.shared.table(tenant, built_in)?;
        }
        let configs = self.shared.catalog.configs(tenant)?;
        let configs: Vec<IndexConfig> = configs.iter().map(|json| parse_stored(json)).collect::<needle::Result<_>>()?;
        Ok(configs.into_iter().filter(|config| config.index_id != AUDIT).collect())
    }

    /// Gives an index a new config. If its keys change, its rows are indexed again first, while writes go on.
    pub fn update_index(&self, tenant: &Tenant, config: IndexConfig) -> Result<()> {
        let table = self.shared.current_table(tenant, &config.index_id)?;
        let before = table.committed();
        before.shape.config.check_update(&config)?;
        let shape = Shape::new(config, before.shape.keyed.seed)?;
        let changes_keys = |old: &Committed| old.shape.keyed.keys != shape.keyed.keys;
        let (mut reindexed, blocks) = (Reindexed::default(), &self.shared.readers.blocks);
        if changes_keys(&before) {
            reindexed.catch_up(&before, &shape, blocks)?;
        }

        let (mut verdict, written) = (Ok(()), std::mem::take(&mut reindexed.staged));
        let committed = self.shared.commit_in_turn(&table, &before, written, |base| {
            verdict = base.check_update(&shape);
            if verdict.is_err() || base.shape.config == shape.config {
                return Ok(None);
            }
            let change = if changes_keys(base) { reindexed.change(base, &shape, blocks)? } else { Change::default() };
            Ok(Some(Change { shape: Some(shape.clone()), ..change }))
        });
        match committed {
            Err(needle::Error::Conflict(_)) => {
                Err(Error::Conflict("the index was changed or dropped meanwhile".into()))
            }
            outcome => outcome.map_err(Error::from).and(verdict),
        }
    }

    /// Drops an index with its uncommitted rows. Its files stay for the grace period.
    pub fn drop_index(&self, tenant: &Tenant, index: &str) -> Result<()> {
        let shared = &*self.shared;
        if [EVENTS, TRACES, AUDIT].contains(&index) {
            return Err(Error::Invalid(format!("{index} is built in, and cannot be dropped")));
        }
        let _naming = shared.naming.lock();
        // Its metadata is not read, so that a damaged table can be dropped.
        let uuid = shared.catalog.table_named(tenant, index)?.ok_or_else(|| no_index(index))?.uuid;
        let path = format!("{}/", table_folder(tenant, index, uuid));
        let due_ms = now_ms().saturating_add(millis(shared.options.drop_grace));
        shared.catalog.drop_table(uuid, Garbage { path, due_ms, needed_by: None })?;
        if let Some(table) = shared.open_table(tenant, index) {
            shared.forget(&table);
            // Writes to it are answered before its id can be used again. A failure is theirs to report.
            let _ = shared.wal.sync().and_then(|()| shared.wal.trim());
        }
        Ok(())
    }

    /// A tenant's templates, by id.
    pub fn templates(&self, tenant: &Tenant) -> Result<Vec<Template>> {
        self.shared.templates(tenant)
    }

    /// Adds or replaces a template. Indexes that exist are left as they are.
    pub fn put_template(&self, tenant: &Tenant, template: &Template) -> Result<()> {
        Ok(self.shared.catalog.put_template(tenant, &template.template_id, &serde_json::json!(template).to_string())?)
    }

    /// Deletes a template.
    pub fn delete_template(&self, tenant: &Tenant, id: &str) -> Result<()> {
        let deleted = self.shared.catalog.delete_template(tenant, id)?;
        deleted.then_some(()).ok_or_else(|| Error::NotFound(format!("there is no template {id:?}")))
    }
}

fn no_index(index: &str) -> Error {
    Error::NotFound(format!("there is no index {index:?}"))
}

impl Committed {
    fn check_update(&self, shape: &Shape) -> Result<()> {
        self.shape.config.check_update(&shape.config)?;
        // Iceberg lets no column take the name of a partition field.
        match shape.schema().fields().find(&self.day_field) {
            Some(_) => Err(Error::Invalid(format!("{} names this index's partitions; choose another", self.day_field))),
            None => Ok(()),
        }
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
            (None, Some(row)) => Ok(Some(self.adopt(Committed::load(self.root.stores(), row)?))),
            (open, _) => Ok(open),
        }
    }

    fn refresh_named(&self, tenant: &Tenant, index: &str) -> Result<()> {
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

    /// The same, but made from a template if there is none.
    pub(super) fn table_to_write(&self, tenant: &Tenant, index: &str) -> Result<Arc<Table>> {
        check_index_id(index)?;
        let _naming = self.naming.lock();
        if let Some(table) = self.find(tenant, index)? {
            return Ok(table);
        }
        let config = Template::config_for(&self.templates(tenant)?, index);
        let config = config.or_else(|| self.options.auto_create.then(|| IndexConfig::events(index)));
        let unknown = || {
            Error::NotFound(format!(
                "there is no index {index:?} and no template matches it; create it with POST /api/v1/indexes, \
                 add a template with PUT /api/v1/index-templates/{{id}}, or start needled with --auto-create"
            ))
        };
        self.create(tenant, config.ok_or_else(unknown)?)
    }

    /// Opens a table if need be. A built-in one is made on first use. The caller holds `naming`.
    fn find(&self, tenant: &Tenant, index: &str) -> Result<Option<Arc<Table>>> {
        if let Some(table) = self.open_table(tenant, index) {
            return Ok(Some(table));
        }
        match (self.catalog.table_named(tenant, index)?, index) {
            (Some(row), _) => Ok(Some(self.adopt(Committed::load(self.root.stores(), row)?))),
            (None, EVENTS) => self.create(tenant, IndexConfig::events(EVENTS)).map(Some),
            (None, TRACES) => self.create(tenant, IndexConfig::traces()).map(Some),
            (None, AUDIT) => self.create(tenant, audit::config()).map(Some),
            (None, _) => Ok(None),
        }
    }

    /// Makes a table, or opens the one that another process has just made. The caller holds `naming`.
    fn create(&self, tenant: &Tenant, config: IndexConfig) -> Result<Arc<Table>> {
        let index = config.index_id.clone();
        match self.try_create(tenant, config)? {
            Some(table) => Ok(table),
            None => self.find(tenant, &index)?.ok_or(Error::Replaced),
        }
    }

    /// Gives `None` if the name is taken. The caller holds `naming`.
    fn try_create(&self, tenant: &Tenant, config: IndexConfig) -> Result<Option<Arc<Table>>> {
        if config.index_id != AUDIT && self.catalog.count_tables(tenant)? >= MOST_INDEXES {
            return Err(Error::Conflict(format!("a tenant has at most {MOST_INDEXES} indexes; drop one first")));
        }
        let (uuid, name, json) = (Uuid::new_v4(), config.index_id.clone(), serde_json::json!(config).to_string());
        let (shape, folder) =
            (Shape::new(config, rand::random())?, self.root.join(&table_folder(tenant, &name, uuid))?);
        let (first, file) = (metadata::first(uuid, &folder, &shape)?, metadata::next_location(&folder, None)?);
        metadata::write(&file, &first)?;
        let row = TableRow { uuid, tenant: tenant.clone(), name, config: json, metadata_location: file.to_string() };
        if !self.catalog.create_table(&row)? {
            drop(Staged::from(vec![file]));
            return Ok(None);
        }
        Ok(Some(self.adopt(Committed::new(self.root.stores(), row, shape, &first)?)))
    }

    /// Opens a table, in the place of a dropped one of its name.
    pub(super) fn adopt(&self, committed: Committed) -> Arc<Table> {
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
        self.room.freed();
    }

    fn templates(&self, tenant: &Tenant) -> Result<Vec<Template>> {
        Ok(self.catalog.templates(tenant)?.iter().map(|json| parse_stored(json)).collect::<needle::Result<_>>()?)
    }
}
