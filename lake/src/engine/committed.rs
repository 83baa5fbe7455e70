//! One committed version of a table. It holds little, whatever the table's size, and reads the rest when asked.

use std::sync::{Arc, OnceLock};

use formats::ingest::IndexConfig;
use iceberg::spec::{ManifestFile, SnapshotRef, TableMetadata};
use needle::fragment::BlockCache;
use needle::parts::FragmentPart;
use needle::source::LiveFragment;
use needle::store::{Location, Stores};
use needle::{Error, Result};

use super::catalog::TableRow;
use super::positions::Positions;
use super::shape::Shape;
use super::{keys, manifests, metadata};

pub(super) const TOTAL_FILES: &str = "total-data-files";
/// The table property that counts collections of orphans.
pub(super) const COLLECTIONS: &str = "needle.collections";
/// The table property that is `true` while fragments may hold the hashes of deleted keys.
pub(super) const SCRUB_DUE: &str = "needle.scrub-due";

pub(super) struct Committed {
    pub row: TableRow,
    pub shape: Arc<Shape>,
    /// The table's folder.
    pub folder: Location,
    pub snapshot: Option<SnapshotRef>,
    pub schema_id: i32,
    /// The name of its partition field.
    pub day_field: String,
    pub updated_ms: i64,
    /// When the oldest snapshot was replaced, unless it is the only one.
    pub first_replaced_ms: Option<i64>,
    pub collections: u64,
    pub scrub_due: bool,
    pub positions: Positions,
    pub manifests: OnceLock<Vec<ManifestFile>>,
    pub parts: OnceLock<Vec<FragmentPart>>,
    pub fragments: OnceLock<Vec<LiveFragment>>,
}

impl Committed {
    /// Reads the version that `row` names.
    pub fn load(stores: &Stores, row: TableRow) -> Result<Self> {
        let metadata = metadata::read(&stores.locate_literal(&row.metadata_location)?)?;
        let config: IndexConfig = parse_stored(&row.config)?;
        let shape = Shape::new(config, metadata::seed(&metadata, &row.metadata_location)?)?;
        Committed::new(stores, row, shape, &metadata)
    }

    pub fn new(stores: &Stores, row: TableRow, shape: Arc<Shape>, metadata: &TableMetadata) -> Result<Self> {
        let property = |name| metadata.properties().get(name).map(String::as_str);
        let mut times: Vec<_> = metadata.snapshots().map(|snapshot| snapshot.timestamp_ms()).collect();
        times.sort_unstable();
        Ok(Committed {
            shape,
            first_replaced_ms: times.get(1).copied(),
            collections: property(COLLECTIONS).and_then(|count| count.parse().ok()).unwrap_or(0),
            scrub_due: property(SCRUB_DUE) == Some("true"),
            folder: stores.locate_literal(metadata.location())?,
            snapshot: metadata.current_snapshot().cloned(),
            schema_id: metadata.current_schema_id(),
            day_field: metadata.default_partition_spec().fields().iter().map(|field| &*field.name).collect(),
            updated_ms: metadata.last_updated_ms(),
            positions: Positions::of(metadata, &row.metadata_location)?,
            manifests: OnceLock::new(),
            parts: OnceLock::new(),
            fragments: OnceLock::new(),
            row,
        })
    }

    /// An entry of the snapshot's summary.
    pub fn summary(&self, name: &str) -> Option<&str> {
        self.snapshot.as_ref()?.summary().additional_properties.get(name).map(String::as_str)
    }

    /// A count in the snapshot's summary, or 0 before the first commit.
    pub fn total(&self, name: &str) -> u64 {
        self.summary(name).and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    pub fn manifests(&self) -> Result<&[ManifestFile]> {
        once(&self.manifests, || match &self.snapshot {
            Some(snapshot) => manifests::read_list(&self.folder, snapshot),
            None => Ok(Vec::new()),
        })
    }

    /// The fragments, which between them cover every data file once. A table with no keys has none.
    pub fn parts(&self) -> Result<&[FragmentPart]> {
        once(&self.parts, || keys::read_list(self))
    }

    /// The same, open. Those that `earlier` has open are shared with it.
    pub fn fragments(&self, blocks: &BlockCache, earlier: &[LiveFragment]) -> Result<&[LiveFragment]> {
        let open = |part: &FragmentPart| match earlier.iter().find(|live| live.fragment.descriptor == part.descriptor) {
            Some(live) => Ok(LiveFragment { fragment: live.fragment.clone(), dropped: part.dropped.clone() }),
            None => part.open(&keys::folder(&self.folder)?, blocks),
        };
        once(&self.fragments, || self.parts()?.iter().map(open).collect())
    }
}

/// A failure is not remembered, so the next call tries again.
fn once<T>(cell: &OnceLock<Vec<T>>, read: impl FnOnce() -> Result<Vec<T>>) -> Result<&[T]> {
    match cell.get() {
        Some(items) => Ok(items),
        None => read().map(|items| &cell.get_or_init(|| items)[..]),
    }
}

/// A config or a template from the catalog.
pub(super) fn parse_stored<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::unreadable("a config in the catalog", error))
}
