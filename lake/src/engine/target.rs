//! Where a write's rows go. Finding that changes nothing, so that a write which is then refused leaves no index behind.

use std::sync::Arc;

use arrow::array::RecordBatch;
use formats::ingest::{IndexConfig, Mapping, Template, check_index_id};

use super::audit::AUDIT;
use super::directory::built_in;
use super::shape::Shape;
use super::table::Table;
use super::{Error, Lake, Result, Shared, Tenant};

/// An index to write to, with the columns that it had, or was to have, when it was resolved.
#[derive(Clone)]
pub struct Target {
    pub(super) shape: Arc<Shape>,
    home: Home,
}

#[derive(Clone)]
enum Home {
    Table(Arc<Table>),
    /// The write is to make it, for this tenant.
    Planned(Tenant),
}

impl Target {
    fn new(table: Arc<Table>) -> Self {
        Target { shape: table.committed().shape.clone(), home: Home::Table(table) }
    }

    /// How documents become its rows.
    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.shape.mapping
    }

    /// The index's id.
    pub fn name(&self) -> &str {
        &self.shape.config.index_id
    }

    /// Absent if it is only planned.
    pub(super) fn table(&self) -> Option<&Arc<Table>> {
        if let Home::Table(table) = &self.home { Some(table) } else { None }
    }

    pub(super) fn check(&self, rows: &RecordBatch) -> Result<()> {
        if rows.schema_ref() == self.shape.schema() && rows.column(self.mapping().time_column()).null_count() == 0 {
            return Ok(());
        }
        Err(Error::Invalid(format!("the rows do not have the columns of {}, with a time each", self.name())))
    }
}

impl Lake {
    /// The index that writes to `index` go to. If a template is to make it, [`append`](Self::append) does that.
    pub async fn target(&self, tenant: &Tenant, index: &str) -> Result<Target> {
        if let Some(table) = self.shared.open_table(tenant, index).filter(|_| index != AUDIT) {
            return Ok(Target::new(table));
        }
        let (tenant, index) = (tenant.clone(), index.to_owned());
        self.blocking(move |shared| shared.resolve(&tenant, &index)).await
    }
}

impl Shared {
    fn resolve(&self, tenant: &Tenant, index: &str) -> Result<Target> {
        check_index_id(index)?;
        let naming = self.naming.lock();
        if let Some(table) = self.load(tenant, index)? {
            return Ok(Target::new(table));
        }
        drop(naming);
        let config = built_in(index).map_or_else(|| self.planned_config(tenant, index), Ok)?;
        self.check_index_limit(tenant, &config)?;
        Ok(Target { shape: Shape::with_new_seed(config)?, home: Home::Planned(tenant.clone()) })
    }

    fn planned_config(&self, tenant: &Tenant, index: &str) -> Result<IndexConfig> {
        let config = Template::config_for(&self.templates(tenant)?, index);
        config.or_else(|| self.options.auto_create.then(|| IndexConfig::events(index))).ok_or_else(|| {
            Error::NotFound(format!(
                "there is no index {index:?} and no template matches it; create it with POST /api/v1/indexes, \
                 add a template with PUT /api/v1/index-templates/{{id}}, or start needled with --auto-create"
            ))
        })
    }

    /// The table of `target`, which is made if it was planned. The caller holds `naming`.
    pub(super) fn table_of(&self, target: &Target) -> Result<Arc<Table>> {
        let tenant = match &target.home {
            Home::Table(table) => return Ok(table.clone()),
            Home::Planned(tenant) => tenant,
        };
        let found = self.load(tenant, target.name())?;
        match found.map_or_else(|| self.create(tenant, target.shape.clone()), Ok) {
            Ok(table) if table.committed().shape.config == target.shape.config => Ok(table),
            // It has been made otherwise meanwhile, or the tenant's last place is gone. Resolving it again tells.
            Ok(_) | Err(Error::Conflict(_)) => Err(Error::Replaced),
            failed => failed,
        }
    }
}
