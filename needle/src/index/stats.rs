//! Descriptions of an index.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::Snapshot;
use crate::Result;
use crate::registry::{FragmentPart, Registry};
use crate::source::LiveFragment;
use crate::table::Table;

/// An index's fragments and sizes.
#[derive(Clone, Debug, Serialize)]
pub struct Stats {
    /// Where the index is.
    pub index: String,
    /// Whether buckets are read only as lookups need them.
    pub lazy_buckets: bool,
    /// The data files that it covers.
    pub num_files: u64,
    /// The length of `fragments`.
    pub num_fragments: usize,
    /// The size of its fragments.
    pub index_bytes: u64,
    /// The first fragment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragment_id: Option<String>,
    /// The first fragment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_buckets: Option<u64>,
    /// Distinct primary keys, if the index is all in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_keys: Option<u64>,
    /// Pairs of a primary key and a file, if the index is all in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_entries: Option<u64>,
    /// Its fragments, oldest first.
    pub fragments: Vec<FragmentStats>,
}

/// One fragment.
#[derive(Clone, Debug, Serialize)]
pub struct FragmentStats {
    /// Its name.
    pub fragment_id: String,
    /// The primary key's buckets.
    pub num_buckets: u64,
    /// Its files that are still live.
    pub num_files: u64,
    /// Its size.
    pub bytes: u64,
    /// When it was written.
    pub created_at: DateTime<Utc>,
    /// The primary key's columns.
    pub key_columns: Vec<String>,
    /// The columns that its covering values come from.
    pub value_columns: Vec<String>,
}

/// What an index can be asked, and how new it is.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The primary key's columns.
    pub key_columns: Vec<String>,
    /// The other keys.
    pub secondary_columns: Vec<String>,
    /// What time bounds and ordering apply to.
    pub time_column: Option<String>,
    /// The columns of the rows.
    pub schema: Vec<ColumnSummary>,
    /// The table's snapshot that is served.
    pub snapshot: Option<String>,
    /// As [`Snapshot::version`].
    pub index_version: String,
    /// The data files that it covers.
    pub num_files: u64,
    /// When it last changed.
    pub updated_at: DateTime<Utc>,
}

/// One column.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnSummary {
    /// Its name.
    pub name: String,
    /// Its Arrow type.
    #[serde(rename = "type")]
    pub data_type: String,
}

/// Counts that take a pass over every bucket.
#[derive(Clone, Copy)]
pub(super) struct Census {
    keys: u64,
    entries: u64,
}

impl Census {
    pub fn take(fragments: &[LiveFragment], forgotten: &BTreeSet<u64>) -> Result<Census> {
        let (mut hashes, mut entries) = (Vec::new(), 0);
        for LiveFragment { fragment, dropped } in fragments {
            fragment.for_each_key(0, |hash, postings| {
                let before = entries;
                for entry in postings.entries().filter(|_| !forgotten.contains(&hash)) {
                    entries += u64::from(!dropped.contains(fragment.checked(entry)?.file));
                }
                hashes.extend((entries > before).then_some(hash));
                Ok(())
            })?;
        }
        // Each fragment's hashes are in order, which this sort exploits.
        hashes.sort();
        hashes.dedup();
        Ok(Census { keys: hashes.len() as u64, entries })
    }
}

impl Snapshot {
    /// The index's fragments and sizes. It reads no bucket.
    pub fn stats(&self) -> Stats {
        Stats {
            lazy_buckets: self.census.is_none(),
            num_keys: self.census.map(|census| census.keys),
            num_entries: self.census.map(|census| census.entries),
            ..Stats::new(self.location.to_string(), &self.registry.table, &self.registry.fragments)
        }
    }

    /// The index's keys, columns and age.
    pub fn summary(&self) -> Summary {
        let Registry { table, snapshot, version, updated_at, .. } = &self.registry;
        Summary::new(table, snapshot.clone(), version.clone(), self.registry.file_count(), *updated_at)
    }
}

impl Stats {
    /// Describes `parts`, which index `table` and are read as lookups need them.
    pub fn new(index: String, table: &Table, parts: &[FragmentPart]) -> Stats {
        let describe = |part: &FragmentPart| FragmentStats {
            fragment_id: part.id.clone(),
            num_buckets: part.descriptor.tables.first().map_or(0, |primary| primary.buckets()),
            num_files: part.live_files(),
            bytes: part.descriptor.size,
            created_at: part.created_at,
            key_columns: table.keys[0].names(),
            value_columns: table.value_columns().filter(|_| table.covering).map(ToString::to_string).collect(),
        };
        let fragments: Vec<_> = parts.iter().map(describe).collect();
        Stats {
            index,
            lazy_buckets: true,
            num_files: fragments.iter().map(|fragment| fragment.num_files).sum(),
            num_fragments: fragments.len(),
            index_bytes: fragments.iter().map(|fragment| fragment.bytes).sum(),
            fragment_id: fragments.first().map(|first| first.fragment_id.clone()),
            num_buckets: fragments.first().map(|first| first.num_buckets),
            num_keys: None,
            num_entries: None,
            fragments,
        }
    }
}

impl Summary {
    /// Describes one version of an index of `table`.
    pub fn new(
        table: &Table,
        snapshot: Option<String>,
        index_version: String,
        num_files: u64,
        updated_at: DateTime<Utc>,
    ) -> Summary {
        let columns = table.fields().iter();
        Summary {
            key_columns: table.keys.iter().take(1).flat_map(|key| key.names()).collect(),
            secondary_columns: table.keys.iter().skip(1).flat_map(|key| key.names()).collect(),
            time_column: table.time.as_ref().map(|time| time.column.to_string()),
            schema: columns
                .map(|field| ColumnSummary { name: field.name().clone(), data_type: field.data_type().to_string() })
                .collect(),
            snapshot,
            index_version,
            num_files,
            updated_at,
        }
    }
}
