//! Deleting the files of commits that were killed, which nothing names.
//!
//! Age proves nothing, since a commit may be paused for any time. So the collector lists the folder, *then* raises the
//! table's count of collections, and only then reads what the table names. A commit fails if the count has changed
//! since before it wrote its files. So a listed file is by then either named, or never will be.
//!
//! Files are compared by their names alone, which are unique, so no spelling of a path can hide one that is in use.
//! Any failure to read deletes nothing.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use needle::store::Location;
use needle::{Error, Result};

use super::Tenure;
use super::agenda::NEVER;
use crate::engine::catalog::Statement;
use crate::engine::commit::Change;
use crate::engine::committed::{COLLECTIONS, Committed};
use crate::engine::layout::{Staged, table_folder};
use crate::engine::{keys, manifests, metadata, millis};

/// The listed files that nothing has been found to name.
struct Suspects {
    by_name: HashMap<String, Suspect>,
    /// The manifests and lists that have been read.
    read: HashSet<String>,
}

struct Suspect {
    /// From the table's folder.
    path: String,
    is_old: bool,
}

/// Whether a commit could have written a file at `path`, from its table's folder.
fn is_ours(path: &str) -> bool {
    let is_id = |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_id = |name: &str, ending| name.strip_suffix(ending).is_some_and(|stem| stem.split('-').any(is_id));
    match path.split('/').collect::<Vec<_>>()[..] {
        ["data", _, name] | ["metadata" | "keys", name] | ["keys", "parts", name] if name.starts_with(".tmp") => true,
        ["data", _, name] => has_id(name, ".parquet"),
        ["metadata", name] if name.starts_with("snap-") => name.ends_with(".avro"),
        ["metadata", name] => has_id(name, ".avro") || has_id(name, ".metadata.json"),
        ["keys", name] => has_id(name, ".json"),
        ["keys", "parts", name] => is_id(name),
        _ => false,
    }
}

/// Whether a link leads from `folder` to a `file` that is somewhere else, and so perhaps someone else's.
fn is_linked_in(file: &Location, folder: &Location) -> bool {
    let real = |place: &Location| place.as_local().and_then(|path| path.canonicalize().ok());
    file.as_local().is_some() && !real(file).zip(real(folder)).is_some_and(|(file, folder)| file.starts_with(folder))
}

impl Suspects {
    fn clear(&mut self, path: &str) {
        self.by_name.remove(keys::file_name(path));
    }

    /// Clears the files of every snapshot of `version`.
    fn clear_named(&mut self, version: &Committed, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let folder = &version.folder;
        let metadata = metadata::read(&folder.join(&version.row.metadata_location)?)?;
        self.clear(&version.row.metadata_location);
        metadata.metadata_log().iter().for_each(|log| self.clear(&log.metadata_file));
        for snapshot in metadata.snapshots() {
            if !self.read.insert(snapshot.manifest_list().into()) {
                continue;
            }
            self.clear(snapshot.manifest_list());
            keys::named_by(folder, snapshot)?.iter().for_each(|name| self.clear(name));
            for manifest in manifests::read_list(folder, snapshot)? {
                if self.read.insert(manifest.manifest_path.clone()) {
                    go_on()?;
                    self.clear(&manifest.manifest_path);
                    manifests::read(folder, &manifest)?.iter().for_each(|entry| self.clear(entry.file_path()));
                }
            }
        }
        Ok(())
    }

    fn old(&self) -> impl Iterator<Item = &str> {
        self.by_name.values().filter(|suspect| suspect.is_old).map(|suspect| &*suspect.path)
    }
}

impl Tenure<'_> {
    /// Deletes the table's unnamed files that are older than the retention of snapshots at `now_ms`.
    pub(super) fn collect_orphans(&self, now_ms: i64) -> Result<()> {
        let (shared, begun) = (self.shared, self.table.committed());
        let (folder, row) = (&begun.folder, &begun.row);
        if *folder != shared.root.join(&table_folder(&row.tenant, &row.name, row.uuid))? {
            return Err(Error::unreadable(&row.metadata_location, "its location is not the catalog's for this table"));
        }
        // Younger files are spared so that the commits under way need not fail.
        let old_ms = now_ms.saturating_sub(millis(shared.options.snapshot_retention));
        let listed = folder.list()?.into_iter().filter(|(path, _)| is_ours(path)).map(|(path, identity)| {
            let is_old = identity.mtime_ns.is_some_and(|nanos| nanos / 1_000_000 <= old_ms);
            (keys::file_name(&path).to_owned(), Suspect { path, is_old })
        });
        let mut suspects = Suspects { by_name: listed.collect(), read: HashSet::new() };
        self.clear(&mut suspects)?;
        if suspects.old().next().is_some() {
            let count = |base: &Committed| {
                let properties = HashMap::from([(COLLECTIONS.into(), (base.collections + 1).to_string())]);
                Ok(Some(Change { properties, ..Change::default() }))
            };
            self.amend(&self.table.committed(), Staged::default(), count)?;
            self.clear(&mut suspects)?;
            for path in suspects.old() {
                let file = folder.join(path)?;
                if !is_linked_in(&file, folder) {
                    file.delete()?;
                    self.done().orphans.fetch_add(1, Relaxed);
                }
            }
        }
        match suspects.by_name.values().any(|suspect| !suspect.is_old) {
            true => {
                shared.catalog.searched(row, shared.options.orphans_ripe(now_ms), shared.options.orphans_ripe(now_ms))
            }
            false => shared.catalog.searched(row, NEVER, shared.options.routine_search(now_ms)),
        }
    }

    /// Clears what the table names now, and then what it has replaced: in that order, no file is missed by both.
    fn clear(&self, suspects: &mut Suspects) -> Result<()> {
        self.shared.refresh(self.table)?;
        self.go_on()?;
        suspects.clear_named(&self.table.committed(), || self.go_on())?;
        let replaced = Statement::new("SELECT path FROM needle_garbage WHERE table_uuid = $1").bind(self.table.uuid);
        self.shared.catalog.select::<(String,)>(replaced)?.iter().for_each(|(path,)| suspects.clear(path));
        Ok(())
    }
}
