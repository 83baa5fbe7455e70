//! A table's snapshot as the files of an index.

use std::collections::HashMap;
use std::sync::Arc;

use formats::file::{ColumnId, Constant};
use formats::wire::checksum;
use futures::{StreamExt, TryStreamExt};
use iceberg::io::FileIO;
use iceberg::spec::{ManifestFile, ManifestList, SnapshotRef, TableMetadata, Transform};
use needle::origin::{Checkpoint, Columns, ListedFile, Listing, Origin, OriginSpec};
use needle::store::{Location, Stores, block_on};
use needle::{Error, Result};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::catalog::Client;
use crate::columns;
use crate::deletes::{self, Deletes};
use crate::file_io::{file_io, reason};
use crate::manifest::{self, Content, Entry};
use crate::paths::Paths;
use crate::spec::{Secrets, TableSpec};
use crate::state::{Manifest, State};

const PARALLEL_MANIFESTS: usize = 16;

/// An Iceberg table, as the origin of an index.
pub struct IcebergTable {
    stores: Stores,
    spec: TableSpec,
    catalog: Client,
    latest: Mutex<Option<Arc<Latest>>>,
}

/// What it takes to find the deleted rows of the latest listing.
struct Latest {
    deletes: Deletes,
    /// The data files that have deletes, by their path in the listing.
    files: HashMap<String, Entry>,
}

impl IcebergTable {
    /// The table that `spec` names. Reads nothing yet.
    pub fn new(stores: &Stores, mut spec: TableSpec, secrets: Secrets) -> Result<Self> {
        let catalog = Client::new(stores, &mut spec.catalog, secrets)?;
        Ok(IcebergTable { stores: stores.clone(), spec, catalog, latest: Mutex::default() })
    }

    /// Gives the stores the credentials that the table's catalog vends, and renews them until this is dropped.
    ///
    /// A listing does so too; this is for reading an index that is not being refreshed. After a failure the catalog
    /// is tried again in the background.
    pub fn keep_access(&self) -> Result<()> {
        self.catalog.keep_access()
    }

    fn latest(&self) -> Option<Arc<Latest>> {
        self.latest.lock().clone()
    }

    fn snapshot<'a>(&self, table: &'a TableMetadata) -> Result<Option<&'a SnapshotRef>> {
        let Some(id) = self.spec.snapshot_id else { return Ok(table.current_snapshot()) };
        let missing = || Error::Catalog(format!("the table has no snapshot {id}; it may have expired"));
        table.snapshot_by_id(id).map(Some).ok_or_else(missing)
    }

    /// The manifests of `snapshot`, reading only those that are not `known`.
    fn manifests(
        &self,
        table: &TableMetadata,
        snapshot: &SnapshotRef,
        paths: &Paths,
        known: Vec<Manifest>,
    ) -> Result<Vec<Manifest>> {
        let (io, version) = (file_io(&self.stores), table.format_version());
        let parse = move |bytes: &[u8]| ManifestList::parse_with_version(bytes, version).map_err(|e| reason(&e));
        let list = block_on(read(io.clone(), "manifest list", paths.locate(snapshot.manifest_list())?, parse))?;

        let mut known: HashMap<_, _> = known.into_iter().map(|manifest| (manifest.id.clone(), manifest)).collect();
        let (mut manifests, mut reads) = (Vec::new(), Vec::new());
        for file in list.consume_entries() {
            match known.remove(&Manifest::id_of(&file)) {
                Some(manifest) => manifests.push(manifest),
                None => reads.push(read_manifest(io.clone(), paths.locate(&file.manifest_path)?, file)),
            }
        }
        let mut new: Vec<_> = block_on(futures::stream::iter(reads).buffered(PARALLEL_MANIFESTS).try_collect())?;
        // A rewritten manifest names delete files that have been read before.
        let entries = known.into_values().flat_map(|manifest| manifest.entries);
        let mut read_before: HashMap<_, _> =
            entries.filter(|e| matches!(e.content, Content::Positions { .. })).map(|e| (e.path, e.content)).collect();
        let mut entries: Vec<&mut Entry> = new.iter_mut().flat_map(|manifest| &mut manifest.entries).collect();
        for entry in &mut entries {
            if let Some(content) = read_before.remove(&entry.path) {
                entry.content = content;
            }
        }
        deletes::learn_targets(paths, entries)?;
        manifests.append(&mut new);
        Ok(manifests)
    }

    /// Unless `previous` is to be `reused`, only the table's identity is taken from it.
    fn list_from(&self, previous: Option<&Checkpoint>, reused: bool) -> Result<Option<Listing>> {
        if let Some(latest) = self.latest() {
            latest.deletes.release();
        }
        self.list_changes(previous, reused).map_err(|error| match error {
            Error::Io { .. } => Error::Catalog(format!("cannot read the table: {error}")),
            error => error,
        })
    }

    fn list_changes(&self, previous: Option<&Checkpoint>, reused: bool) -> Result<Option<Listing>> {
        let loaded = self.catalog.load(&self.stores)?;
        let table = &loaded.metadata;
        let previous = previous.and_then(|checkpoint| State::decode(&checkpoint.state));
        let uuid = table.uuid().into_bytes();
        // A table of format version 1 may gain its UUID late.
        if previous.as_ref().is_some_and(|state| state.table != uuid && state.table != [0; 16]) {
            return Err(Error::Catalog(format!(
                "the table at {} is not the one that was indexed: it has another UUID, as when a table is dropped and \
                 created again; delete the index, or choose a new folder for it",
                table.location()
            )));
        }
        let previous = previous.filter(|_| reused);
        let snapshot = self.snapshot(table)?;
        let pinned = snapshot.filter(|_| self.spec.snapshot_id.is_some());
        let schema =
            pinned.and_then(|pinned| table.schema_by_id(pinned.schema_id()?)).unwrap_or(table.current_schema());
        let name_mapping = columns::name_mapping(table)?;
        let manifest_list = snapshot.map(|snapshot| snapshot.manifest_list());
        let paths = Paths::new(self.stores.locate_literal(table.location())?, &loaded, manifest_list)?;
        let snapshot_id = snapshot.map(|snapshot| snapshot.snapshot_id().to_string());

        let inputs =
            serde_json::json!([snapshot_id, manifest_list, schema.as_struct(), name_mapping, paths.root.to_string()]);
        let fingerprint = checksum(inputs.to_string().as_bytes());
        if previous.as_ref().is_some_and(|state| state.fingerprint == fingerprint) {
            return Ok(None);
        }
        let fields = columns::fields(schema.as_struct().fields())?;
        let defaults = columns::defaults(schema.as_struct().fields())?;
        let known = previous.and_then(|state| state.manifests()).unwrap_or_default();
        let manifests = snapshot.map_or(Ok(Vec::new()), |snapshot| self.manifests(table, snapshot, &paths, known))?;
        let checkpoint = Checkpoint { snapshot: snapshot_id, state: State::encode(uuid, fingerprint, &manifests) };
        let (files, latest) = plan(table, &paths, manifests, &defaults)?;
        *self.latest.lock() = Some(Arc::new(latest));
        let columns = Columns::Declared { fields, name_mapping };
        Ok(Some(Listing { root: paths.root, files, columns, checkpoint: Some(checkpoint) }))
    }
}

impl Origin for IcebergTable {
    fn spec(&self) -> OriginSpec {
        OriginSpec::Table { settings: serde_json::json!(self.spec) }
    }

    fn list(&self, previous: Option<&Checkpoint>) -> Result<Option<Listing>> {
        self.list_from(previous, true)
    }

    fn list_anew(&self, previous: &Checkpoint) -> Result<Option<Listing>> {
        self.list_from(Some(previous), false)
    }

    fn deleted_rows(&self, file: &ListedFile) -> Result<RoaringTreemap> {
        if !deletes::has_deletes(file.revision) {
            return Ok(RoaringTreemap::new());
        }
        let latest = self.latest();
        match latest.as_ref().and_then(|latest| Some((&latest.deletes, latest.files.get(&file.path)?))) {
            Some((deletes, data)) if deletes.revision(data) == file.revision => deletes.rows(data, &file.constants),
            _ => Err(Error::Catalog(format!("the table changed while {} was being indexed; try again", file.path))),
        }
    }
}

/// The data files of `manifests`, and their deletes.
fn plan(
    table: &TableMetadata,
    paths: &Paths,
    manifests: Vec<Manifest>,
    defaults: &[Constant],
) -> Result<(Vec<ListedFile>, Latest)> {
    let entries = manifests.into_iter().flat_map(|manifest| manifest.entries);
    let is_data = |entry: &Entry| matches!(entry.content, Content::Data | Content::Unsupported { is_data: true, .. });
    let (data, deletes): (Vec<_>, Vec<_>) = entries.partition(is_data);
    let mut latest = Latest { deletes: Deletes::new(table, paths, deletes)?, files: HashMap::new() };
    let mut files = Vec::with_capacity(data.len());
    for entry in data {
        if let Content::Unsupported { reason, .. } = &entry.content {
            return Err(Error::unreadable(&entry.path, reason));
        }
        let (path, revision) = (paths.name(&entry.path)?, latest.deletes.revision(&entry));
        let constants = constants(table, &entry, defaults)?;
        files.push(ListedFile { path: path.clone(), identity: deletes::identity(&entry), constants, revision });
        if deletes::has_deletes(revision) {
            latest.files.insert(path, entry);
        }
    }
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    match files.windows(2).find(|pair| pair[0].path == pair[1].path) {
        Some(pair) => Err(Error::Catalog(format!("the snapshot has {} twice; repair the table", pair[0].path))),
        None => Ok((files, latest)),
    }
}

/// The values of the columns that `file` may lack: its identity partitions, then the table's defaults.
fn constants(table: &TableMetadata, file: &Entry, defaults: &[Constant]) -> Result<Vec<Constant>> {
    let spec = table.partition_spec_by_id(file.spec_id).filter(|spec| spec.fields().len() == file.partition.len());
    let unknown = || Error::Catalog(format!("the partition of {} fits no partition spec of the table", file.path));
    let fields = spec.ok_or_else(unknown)?.fields().iter().zip(&file.partition);
    let mut constants: Vec<_> = fields
        .filter(|(field, _)| field.transform == Transform::Identity)
        .map(|(field, value)| Constant { column: ColumnId::Id(field.source_id), value: value.clone() })
        .collect();
    for default in defaults {
        if constants.iter().all(|constant| constant.column != default.column) {
            constants.push(default.clone());
        }
    }
    Ok(constants)
}

async fn read_manifest(io: FileIO, location: Location, file: ManifestFile) -> Result<Manifest> {
    let id = Manifest::id_of(&file);
    Ok(Manifest { id, entries: read(io, "manifest", location, move |bytes| manifest::parse(bytes, &file)).await? })
}

/// Reads and parses a file of metadata. A parser that panics on damage fails this read alone.
async fn read<T: Send + 'static>(
    io: FileIO,
    what: &'static str,
    file: Location,
    parse: impl FnOnce(&[u8]) -> Result<T, String> + Send + 'static,
) -> Result<T> {
    let failed = |reason: String| Error::Catalog(format!("cannot read the {what} {file}: {reason}"));
    let bytes = async { io.new_input(file.to_string())?.read().await }.await.map_err(|error| failed(reason(&error)))?;
    let parsed = tokio::task::spawn_blocking(move || parse(&bytes)).await;
    parsed.unwrap_or_else(|_| Err("it is damaged".into())).map_err(failed)
}
