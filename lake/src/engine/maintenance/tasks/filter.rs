//! Which files and rows a delete task means. SQL is another crate's skill, so its predicate comes through a trait.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use formats::ingest::DocMapping;
use iceberg::spec::ManifestEntryRef;
use needle::fragment::BlockCache;
use needle::{Error, Result};

use super::DeleteRequest;
use crate::engine::committed::Committed;
use crate::engine::maintenance::digest::Brief;
use crate::engine::maintenance::rows::times;
use crate::engine::{Options, keys, manifests};

/// Makes the filter for a predicate over a table with this mapping and these columns, or tells its user why not.
///
/// The call, and all use of the filter, are on threads with 64 MiB of stack.
pub type Predicates = fn(&DocMapping, &SchemaRef, &str) -> Result<Box<dyn RowFilter>, String>;

/// A predicate over a table's rows, which gives the same answer for a row at any time.
pub trait RowFilter: Send + Sync {
    /// Whether it reads the column with this name.
    fn reads(&self, column: &str) -> bool;

    /// Its value for each of `rows`, which have at least the columns that it reads. An error is for its user.
    fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray, String>;

    /// A key field and some values, if it is true only for rows that have one of them.
    fn keys(&self) -> Option<(&str, &[String])>;

    /// For each file, false if its statistics show that it is true for no row.
    fn may_match(&self, files: &[ManifestEntryRef]) -> Vec<bool>;
}

/// A task's predicate and time bounds, for one version of its table. The task's own faults are [`Error::BadQuery`].
pub(super) struct Condition<'a> {
    version: &'a Committed,
    filter: Box<dyn RowFilter>,
    times: Range<i64>,
}

fn predicate_failed(reason: impl std::fmt::Display) -> Error {
    Error::BadQuery(format!("predicate_sql: {reason}"))
}

impl<'a> Condition<'a> {
    pub fn new(options: &Options, version: &'a Committed, request: &DeleteRequest) -> Result<Self> {
        let compile = options.predicates.ok_or_else(|| Error::Settings("this lake has no way to read SQL".into()))?;
        let filter = compile(&version.shape.config.doc_mapping, version.shape.schema(), &request.predicate_sql);
        let [start, end] = [request.start_ts, request.end_ts].map(|time| time.map(|time| time.timestamp_micros()));
        let times = start.unwrap_or(i64::MIN)..end.unwrap_or(i64::MAX);
        Ok(Condition { version, filter: filter.map_err(predicate_failed)?, times })
    }

    /// The files that neither the key index nor their statistics rule out.
    pub fn candidates(&self, blocks: &BlockCache) -> Result<Vec<Brief>> {
        let version = self.version;
        let keyed = self.filter.keys().map(|(field, values)| keys::files_with(version, field, values, blocks));
        let mut keyed: Option<HashSet<String>> = keyed.transpose()?;
        let mut files = Vec::new();
        for manifest in version.manifests()? {
            if keyed.as_ref().is_some_and(HashSet::is_empty) {
                break;
            }
            let mut entries = manifests::read(&version.folder, manifest)?.to_vec();
            if let Some(keyed) = &mut keyed {
                entries.retain(|entry| keyed.remove(keys::file_name(entry.file_path())));
            }
            let path = manifest.manifest_path.as_str().into();
            let possible = entries.iter().zip(self.filter.may_match(&entries)).filter(|(_, may)| *may);
            let briefs = possible.map(|(entry, _)| Brief::new(version, &path, entry.data_file()));
            files.extend(
                briefs.filter(|file| *file.times.start() < self.times.end && *file.times.end() >= self.times.start),
            );
        }
        Ok(files)
    }

    /// Whether the predicate reads the column with this name.
    pub fn reads(&self, column: &str) -> bool {
        self.filter.reads(column)
    }

    /// Which of `rows` stay. They are in time order, and the predicate never sees those outside the bounds.
    pub fn keeps(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let times = times(&rows[self.time_field()]);
        let [start, end] = [self.times.start, self.times.end].map(|bound| times.partition_point(|time| *time < bound));
        let mut keeps = vec![true; rows.num_rows()];
        if start < end {
            let matches = self.filter.matches(&rows.slice(start, end - start)).map_err(predicate_failed)?;
            let matched = matches.values().set_indices().filter(|row| matches.is_valid(*row));
            matched.for_each(|row| keeps[start + row] = false);
        }
        Ok(keeps.into())
    }

    fn time_field(&self) -> &str {
        &self.version.shape.config.doc_mapping.timestamp_field
    }
}
