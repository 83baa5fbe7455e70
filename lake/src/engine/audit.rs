//! `query_audit`: a table of each tenant that only the lake's own processes write to.

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use formats::ingest::{DocMapping, FieldMapping, FieldType, IndexConfig, Mode, Retention};

use super::{Error, Lake, Result, Tenant};

/// The audit table's name.
pub(super) const AUDIT: &str = "query_audit";
const KEEP_SECS: u64 = 30 * 24 * 3600;

const COLUMNS: [(&str, FieldType); 14] = [
    ("timestamp", FieldType::Datetime),
    ("subject", FieldType::Text),
    ("email", FieldType::Text),
    ("endpoint", FieldType::Text),
    ("query", FieldType::Text),
    ("format", FieldType::Text),
    ("priority", FieldType::Text),
    ("duration_ms", FieldType::Long),
    ("status", FieldType::Text),
    ("complexity", FieldType::Text),
    ("estimated_bytes_scanned", FieldType::Long),
    ("estimated_rows_processed", FieldType::Long),
    ("truncated", FieldType::Bool),
    ("error", FieldType::Text),
];

pub(super) fn config() -> IndexConfig {
    let field = |(name, kind): (&str, _)| FieldMapping {
        name: name.into(),
        kind,
        required: kind == FieldType::Datetime,
        tokenizer: None,
    };
    let doc_mapping = DocMapping {
        field_mappings: COLUMNS.map(field).into(),
        mode: Mode::Strict,
        timestamp_field: "timestamp".into(),
        tag_fields: Vec::new(),
        default_search_fields: vec!["query".into()],
        key_fields: Vec::new(),
    };
    let retention = Some(Retention { period_secs: KEEP_SECS, schedule: None });
    IndexConfig { index_id: AUDIT.into(), doc_mapping, retention, index_at_flush: None }
}

impl Lake {
    /// Commits rows to a tenant's audit table, with no WAL. After an error they may still have landed.
    pub fn commit_audit(&self, tenant: &Tenant, columns: [ArrayRef; COLUMNS.len()]) -> Result<()> {
        let table = self.shared.table(tenant, AUDIT)?;
        let attributes = new_null_array(&DataType::Utf8, columns[0].len());
        let schema = table.committed().shape.schema().clone();
        let rows = RecordBatch::try_new(schema, columns.into_iter().chain([attributes]).collect());
        Ok(self.shared.commit_rows(&table, &[rows.map_err(|error| Error::Invalid(error.to_string()))?])?)
    }
}
