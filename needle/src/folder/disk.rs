//! Walks a folder on a disk, in parallel, never entering a hidden folder.
//!
//! Links are followed. One that leads to a folder being walked, or to a file that is listed anyway, adds nothing.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use formats::file::Identity;
use rayon::prelude::*;

use super::pattern::Pattern;
use super::tables::{self, Format};
use super::{Files, is_hidden};
use crate::store::{Location, identity_of};
use crate::{Error, Result};

/// Device and inode.
type FolderId = (u64, u64);

struct Found {
    name: String,
    identity: Identity,
    behind_link: bool,
}

struct Walk<'a> {
    root: &'a Location,
    pattern: &'a Pattern,
    index: Option<FolderId>,
}

#[derive(Default)]
struct Position {
    /// The folder's name below the root: empty, or ending in a slash.
    prefix: String,
    /// The folders from the root down to this one.
    trail: Vec<FolderId>,
    behind_link: bool,
}

pub(super) fn walk(root: &Location, path: &Path, pattern: &Pattern, index: Option<&Path>) -> Result<Files> {
    let failed = |error| Error::io(root, error);
    let index = index.and_then(|index| fs::metadata(index).ok()).as_ref().map(folder_id);
    let top = Position { trail: vec![folder_id(&fs::metadata(path).map_err(failed)?)], ..Position::default() };
    let mut found = Walk { root, pattern, index }.folder(path, fs::read_dir(path).map_err(failed)?, &top)?;
    // A root that went away meanwhile would look like files that were deleted one by one.
    fs::metadata(path).map_err(failed)?;
    found.par_sort_unstable_by(|a, b| a.name.cmp(&b.name));

    let real_root = path.canonicalize().map_err(failed)?;
    let mut repeats = BTreeSet::new();
    let mut linked_folders = BTreeSet::<PathBuf>::new();
    for (position, file) in found.iter().enumerate().filter(|(_, file)| file.behind_link) {
        let Ok(real) = path.join(&file.name).canonicalize() else { continue };
        let name = real.strip_prefix(&real_root).ok().and_then(Path::to_str);
        if name.is_some_and(|name| found.binary_search_by(|other| other.name.as_str().cmp(name)).is_ok()) {
            repeats.insert(position);
        } else {
            linked_folders.extend(real.parent().map(Path::to_owned));
        }
    }
    for folder in linked_folders.iter().filter_map(|folder| folder.to_str()) {
        tables::refuse_around(&root.join(folder)?)?;
    }
    let kept = found.into_iter().enumerate().filter(|(position, _)| !repeats.contains(position));
    Ok(kept.map(|(_, file)| (file.name, file.identity)).collect())
}

impl Walk<'_> {
    fn folder(&self, path: &Path, entries: fs::ReadDir, at: &Position) -> Result<Vec<Found>> {
        let entries = entries.collect::<io::Result<Vec<_>>>().map_err(|error| Error::io(path.display(), error))?;
        let found = entries
            .par_iter()
            .try_fold(Vec::new, |mut found, entry| self.entry(entry, at, &mut found).map(|()| found))
            .try_reduce(Vec::new, |mut found, more| {
                found.extend(more);
                Ok(found)
            })?;
        // A glob may pass by a table, as long as it takes nothing from it.
        if self.pattern.is_everything() || !found.is_empty() {
            for name in entries.iter().filter_map(|entry| entry.file_name().into_string().ok()) {
                if let Some(format) = Format::of_log(&name)
                    && format.is_log(&self.root.join(&format!("{}{name}", at.prefix))?)?
                {
                    return Err(format.refuse(path.display()));
                }
            }
        }
        Ok(found)
    }

    fn entry(&self, entry: &DirEntry, at: &Position, found: &mut Vec<Found>) -> Result<()> {
        let raw_name = entry.file_name();
        let name = raw_name.to_string_lossy();
        if is_hidden(&name) || !self.pattern.admits(at.trail.len() - 1, &name) {
            return Ok(());
        }
        let Some(mut metadata) = unless_deleted(entry, entry.metadata())? else { return Ok(()) };
        let behind_link = at.behind_link || metadata.is_symlink();
        if metadata.is_symlink() {
            metadata = fs::metadata(entry.path()).map_err(|error| {
                let reason = format!("cannot follow this link ({error}); mend it or remove it");
                Error::io(entry.path().display(), io::Error::new(error.kind(), reason))
            })?;
        }
        let mut name = [at.prefix.as_str(), &name].concat();
        let before = found.len();
        if metadata.is_file() && self.pattern.matches(&name) {
            if raw_name.to_str().is_some() || is_parquet(&entry.path()) {
                found.push(Found { name, identity: identity_of(&metadata), behind_link });
            }
        } else if metadata.is_dir() {
            let (id, path) = (folder_id(&metadata), entry.path());
            if self.index == Some(id) || at.trail.contains(&id) {
                return Ok(());
            }
            let Some(entries) = unless_deleted(entry, fs::read_dir(&path))? else { return Ok(()) };
            name.push('/');
            let inside = Position { prefix: name, trail: [&at.trail[..], &[id]].concat(), behind_link };
            found.extend(self.folder(&path, entries, &inside)?);
        }
        if raw_name.to_str().is_none() && found.len() > before {
            return Err(Error::Settings(format!("the name of {:?} is not UTF-8; rename it", entry.path())));
        }
        Ok(())
    }
}

fn unless_deleted<T>(entry: &DirEntry, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| Error::io(entry.path().display(), error)),
    }
}

fn folder_id(metadata: &Metadata) -> FolderId {
    (metadata.dev(), metadata.ino())
}

fn is_parquet(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"PAR1"
}
