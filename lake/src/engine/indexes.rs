//! Managing indexes, and the templates that make them.

use formats::ingest::{EVENTS, IndexConfig, TRACES, Template, check_index_id};

use super::audit::AUDIT;
use super::catalog::Garbage;
use super::commit::Change;
use super::committed::{Committed, parse_stored};
use super::directory::no_index;
use super::layout::table_folder;
use super::shape::Shape;
use super::upkeep::Reindexed;
use super::{Error, Lake, Result, Shared, Tenant, millis, now_ms};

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
        self.shared.try_create(tenant, Shape::with_new_seed(config)?)?.map(drop).ok_or(exists)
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
    pub(super) fn templates(&self, tenant: &Tenant) -> Result<Vec<Template>> {
        Ok(self.catalog.templates(tenant)?.iter().map(|json| parse_stored(json)).collect::<needle::Result<_>>()?)
    }
}
