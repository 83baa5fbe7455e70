//! Reading one named generation of a table, so that several processes see the same rows.

use std::sync::Arc;

use iceberg::spec::Schema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::committed::Committed;
use super::shape::Shape;
use super::{Error, Lake, Tenant, View, metadata};

/// A committed generation of a table. A part that is left out is the current one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// The index's id.
    pub table: String,
    /// Its Iceberg snapshot.
    pub snapshot_id: Option<i64>,
    /// Its Iceberg schema.
    pub schema_id: Option<i32>,
    /// Tells it from another index that has had the same id.
    pub table_uuid: Option<Uuid>,
    /// If true, the table before its first snapshot.
    pub empty: Option<bool>,
}

/// Why a pin cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum PinError {
    /// The index is gone, or another has its id.
    #[error("the pinned table does not exist; it may have been dropped or made again")]
    Table,
    /// The snapshot has expired, or never was.
    #[error("the pinned snapshot does not exist; it may have expired")]
    Snapshot,
    /// The schema never was.
    #[error("the pinned schema does not exist")]
    Schema,
    /// The lake could not tell.
    #[error(transparent)]
    Lake(#[from] Error),
}

impl From<needle::Error> for PinError {
    fn from(error: needle::Error) -> Self {
        PinError::Lake(error.into())
    }
}

impl Lake {
    /// Exactly the generation that `pin` names, with no uncommitted rows. It is looked for again after one refresh.
    pub fn pinned_view(&self, tenant: &Tenant, pin: &Pin) -> Result<View, PinError> {
        let find = || self.view(tenant, &pin.table)?.at(pin);
        let found = find().or_else(|_| {
            self.shared.current_table(tenant, &pin.table)?;
            find()
        });
        found.map_err(|error| if matches!(error, PinError::Lake(Error::NotFound(_))) { PinError::Table } else { error })
    }
}

impl View {
    /// Names this view's committed part in full.
    pub fn pin(&self) -> Pin {
        let status = self.status();
        Pin {
            table: self.config().index_id.clone(),
            snapshot_id: status.snapshot_id,
            schema_id: Some(status.schema_id),
            table_uuid: Some(status.table_uuid),
            empty: Some(status.snapshot_id.is_none()),
        }
    }

    fn at(self, pin: &Pin) -> Result<View, PinError> {
        let current = self.status();
        if pin.table_uuid.is_some_and(|uuid| uuid != current.table_uuid) {
            return Err(PinError::Table);
        }
        let snapshot_id = if pin.empty == Some(true) { None } else { pin.snapshot_id.or(current.snapshot_id) };
        let schema_id = pin.schema_id.unwrap_or(current.schema_id);
        let committed = if (snapshot_id, schema_id) == (current.snapshot_id, current.schema_id) {
            self.committed.clone()
        } else {
            Arc::new(self.committed.earlier(snapshot_id, schema_id)?)
        };
        Ok(View { committed, chunks: Arc::default(), end: None, version: Default::default(), ..self })
    }
}

impl Committed {
    /// A generation that this version's metadata still lists.
    fn earlier(&self, snapshot_id: Option<i64>, schema_id: i32) -> Result<Committed, PinError> {
        let stores = self.folder.stores();
        let metadata = metadata::read(&stores.locate_literal(&self.row.metadata_location)?)?;
        let snapshot = snapshot_id.map(|id| metadata.snapshot_by_id(id).cloned().ok_or(PinError::Snapshot));
        let snapshot = snapshot.transpose()?;
        let shape = self.shape.narrowed_to(metadata.schema_by_id(schema_id).ok_or(PinError::Schema)?)?;
        // Caches know a version by this name, so it must not be the current one's.
        let mut row = self.row.clone();
        row.metadata_location += &format!("#{}-{schema_id}", snapshot_id.unwrap_or(-1));
        Ok(Committed { snapshot, schema_id, ..Committed::new(stores, row, shape, &metadata)? })
    }
}

impl Shape {
    /// Only the columns of an earlier schema, and no keys, since that generation's fragments may be of other keys.
    fn narrowed_to(&self, schema: &Schema) -> needle::Result<Arc<Shape>> {
        let existed = |name: &String| schema.field_by_name(name).is_some();
        let mut config = self.config.clone();
        let mapping = &mut config.doc_mapping;
        mapping.field_mappings.retain(|field| existed(&field.name));
        mapping.tag_fields.retain(existed);
        mapping.default_search_fields.retain(existed);
        mapping.key_fields.clear();
        Shape::new(config, self.keyed.seed)
    }
}
