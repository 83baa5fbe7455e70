//! Which delete files apply to a data file, and the rows they delete.
//!
//! | Kind | Applies to a data file that | and whose sequence number is |
//! |---|---|---|
//! | Deletion vector | it names | no greater |
//! | Position deletes | they name, and that has no vector | no greater |
//! | Equality deletes | has their spec and partition, or any if they have no partition | smaller |

mod equality;
mod positions;
mod vector;

use std::collections::HashMap;
use std::sync::Arc;

use formats::file::{Constant, Identity};
use formats::wire::checksum;
use iceberg::spec::TableMetadata;
use needle::{Error, Result};
use parking_lot::Mutex;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::manifest::{Content, Entry};
use crate::paths::Paths;
use equality::EqualityDeletes;

/// A partition spec and one of its partitions; `None` is the whole table.
type Scope = Option<(i32, Vec<u8>)>;

/// The deletes of one snapshot.
pub(crate) struct Deletes {
    paths: Paths,
    /// Vectors and position delete files, by the path of each data file that they name.
    by_target: HashMap<String, Vec<Arc<Positional>>>,
    by_scope: HashMap<Scope, Vec<EqualityDeletes>>,
}

struct Positional {
    file: Entry,
    /// A position delete file may name many data files, and is read once for all.
    rows: Memo<positions::ByFile>,
}

impl Deletes {
    /// `files` must have been through [`learn_targets`].
    pub fn new(table: &TableMetadata, paths: &Paths, files: Vec<Entry>) -> Result<Self> {
        let mut by_target: HashMap<_, Vec<_>> = HashMap::new();
        let mut alike: HashMap<_, Vec<_>> = HashMap::new();
        for mut file in files {
            let targets = match &mut file.content {
                Content::Positions { targets } => targets.take().unwrap_or_default(),
                Content::Vector { target, .. } => vec![target.clone()],
                Content::Equality { ids } => {
                    let ids = ids.clone();
                    let global = table.partition_spec_by_id(file.spec_id).is_some_and(|spec| spec.is_unpartitioned());
                    alike.entry((scope(&file).filter(|_| !global), ids)).or_default().push(file);
                    continue;
                }
                Content::Unsupported { reason, .. } => return Err(unsupported(&file.path, &reason.clone())),
                Content::Data => continue,
            };
            let positional = Arc::new(Positional { file, rows: Memo::default() });
            targets.into_iter().for_each(|target| by_target.entry(target).or_default().push(positional.clone()));
        }
        let mut by_scope: HashMap<_, Vec<_>> = HashMap::new();
        for ((scope, ids), files) in alike {
            by_scope.entry(scope).or_default().push(EqualityDeletes::new(table, &ids, files)?);
        }
        Ok(Deletes { paths: paths.clone(), by_target, by_scope })
    }

    /// A hash of the delete files that apply to `data`, and of the snapshot that added it: its path and size may have
    /// been another file's before. See [`has_deletes`].
    pub fn revision(&self, data: &Entry) -> u64 {
        let positional = self.positional(data).map(|deletes| mark(&deletes.file));
        let marks = positional.chain(self.equality(data).filter_map(|deletes| deletes.marks_after(data.sequence)));
        let deletes = marks.reduce(u64::wrapping_add);
        let hash = checksum(&[data.added_by.to_le_bytes(), deletes.unwrap_or(0).to_le_bytes()].concat());
        hash << 1 | u64::from(deletes.is_some())
    }

    /// The positions of the deleted rows of `data`, whose missing columns have the values `constants`.
    pub fn rows(&self, data: &Entry, constants: &[Constant]) -> Result<RoaringTreemap> {
        let mut deleted = RoaringTreemap::new();
        for Positional { file, rows } in self.positional(data) {
            if let Content::Vector { offset, length, .. } = file.content {
                deleted |= vector::read(&self.paths, file, offset, length).map_err(while_reading(file))?;
            } else if let Some(rows) = rows.get(|| positions::read(&self.paths, file))?.get(&data.path) {
                deleted |= rows;
            }
        }
        for deletes in self.equality(data).filter(|deletes| deletes.marks_after(data.sequence).is_some()) {
            deleted |= deletes.rows(&self.paths, data, constants)?;
        }
        Ok(deleted)
    }

    /// Frees what has been read of the delete files.
    pub fn release(&self) {
        self.by_target.values().flatten().for_each(|deletes| deletes.rows.clear());
        self.by_scope.values().flatten().for_each(EqualityDeletes::release);
    }

    fn positional(&self, data: &Entry) -> impl Iterator<Item = &Positional> {
        let named = self.by_target.get(&data.path).into_iter().flatten().map(Arc::as_ref);
        let applying = named.filter(move |deletes| data.sequence <= deletes.file.sequence);
        let is_vector = |deletes: &Positional| matches!(deletes.file.content, Content::Vector { .. });
        let has_vector = applying.clone().any(is_vector);
        applying.filter(move |deletes| is_vector(deletes) == has_vector)
    }

    fn equality(&self, data: &Entry) -> impl Iterator<Item = &EqualityDeletes> {
        [None, scope(data)].into_iter().filter_map(|scope| self.by_scope.get(&scope)).flatten()
    }
}

/// Whether any delete file applies to a data file of this revision.
pub(crate) fn has_deletes(revision: u64) -> bool {
    revision & 1 == 1
}

/// Reads the position delete files whose targets are not known yet, so that only those targets are indexed again.
pub(crate) fn learn_targets(paths: &Paths, entries: Vec<&mut Entry>) -> Result<()> {
    entries.into_par_iter().try_for_each(|entry| {
        if entry.content == (Content::Positions { targets: None }) {
            entry.content = Content::Positions { targets: Some(positions::read(paths, entry)?.into_keys().collect()) };
        }
        Ok(())
    })
}

fn scope(file: &Entry) -> Scope {
    Some((file.spec_id, postcard::to_stdvec(&file.partition).expect("plain data serializes")))
}

/// Tells a delete file from all others. Vectors share a file, at different offsets.
fn mark(file: &Entry) -> u64 {
    let offset = if let Content::Vector { offset, .. } = file.content { offset } else { 0 };
    checksum(&[file.path.as_bytes(), &offset.to_le_bytes()].concat())
}

/// A table's files never change, so their size is all there is to check.
pub(crate) fn identity(file: &Entry) -> Identity {
    Identity { size: file.size, mtime_ns: None, etag: None }
}

fn unsupported(path: &str, reason: &str) -> Error {
    Error::UnsupportedDeletes(format!(
        "cannot apply the deletes in {path}: {reason}; have the table's writer compact it (rewrite_data_files)"
    ))
}

/// A delete file that fails must never pass for a data file that may be skipped.
fn while_reading(file: &Entry) -> impl Fn(Error) -> Error {
    |error| match error {
        Error::Unreadable { reason, .. } => unsupported(&file.path, &reason),
        Error::Stale(stale) if stale.live.is_none() => unsupported(&file.path, "it is missing"),
        Error::Stale(_) => unsupported(&file.path, "its size is not the one in its manifest"),
        error => error,
    }
}

/// A value that the first thread to need it computes, while the others wait.
struct Memo<T>(Mutex<Option<Arc<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Memo(Mutex::new(None))
    }
}

impl<T> Memo<T> {
    fn get(&self, compute: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = self.0.lock();
        match &*slot {
            Some(value) => Ok(value.clone()),
            None => Ok(slot.insert(Arc::new(compute()?)).clone()),
        }
    }

    fn clear(&self) {
        *self.0.lock() = None;
    }
}
