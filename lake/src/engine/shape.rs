//! An index's config, prepared for each of its users.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, SchemaRef};
use formats::ingest::{IndexConfig, Mapping};
use needle::table::Table;
use needle::{Error, Result};

/// One version of a table's columns and keys.
pub(super) struct Shape {
    pub config: IndexConfig,
    /// For parsers.
    pub mapping: Arc<Mapping>,
    /// For fragments and lookups.
    pub keyed: Table,
}

impl Shape {
    /// `seed` is what the table's keys are hashed with.
    pub fn new(config: IndexConfig, seed: u64) -> Result<Arc<Self>> {
        let documents = &config.doc_mapping;
        let mapping = Arc::new(Mapping::new(documents).map_err(|error| Error::Settings(error.to_string()))?);
        let schema = mapping.schema().clone();
        let keyed = Table::with_field_ids(seed, schema, &documents.key_fields, &documents.timestamp_field)?;
        Ok(Arc::new(Shape { config, mapping, keyed }))
    }

    /// For a table that is yet to be made.
    pub fn with_new_seed(config: IndexConfig) -> Result<Arc<Self>> {
        Shape::new(config, rand::random())
    }

    pub fn schema(&self) -> &SchemaRef {
        self.mapping.schema()
    }

    /// Rows of an earlier shape of this table, with nulls in the columns that it lacked.
    pub fn conform(&self, rows: &RecordBatch) -> RecordBatch {
        let column = |field: &FieldRef| {
            let column = rows.column_by_name(field.name()).cloned();
            column.unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
        };
        RecordBatch::try_new(self.schema().clone(), self.schema().fields().iter().map(column).collect())
            .expect("a column is never renamed or retyped")
    }
}
