//! Plain files as an origin: one file, a folder or a glob, on a disk or a store.
//!
//! A file left out of a listing is dropped from the index, so whatever cannot be listed is an error.

mod disk;
mod hive;
mod pattern;
mod tables;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use formats::file::Identity;
use pattern::Pattern;

use crate::origin::{Checkpoint, Columns, Listing, Origin, OriginSpec};
use crate::store::{Location, Stores};
use crate::{Error, Result};

/// Files by relative name, sorted.
type Files = Vec<(String, Identity)>;

/// The data files that a path, glob or URL names.
#[derive(Debug)]
pub struct Folder {
    data: Location,
    exclude: Option<Location>,
    allow_empty: bool,
    /// Looking for a table around the data takes several requests, so it is done until it passes once.
    outside_tables: AtomicBool,
}

impl Folder {
    /// The files that `data` names, but for those under `exclude`, which is the index. Reads nothing yet.
    pub fn new(stores: &Stores, data: &str, exclude: Option<&Location>) -> Result<Self> {
        let data = stores.locate(data)?;
        if exclude == Some(&data) {
            return Err(Error::Settings(format!("the index needs a folder of its own, such as {data}/_index")));
        }
        Ok(Folder { data, exclude: exclude.cloned(), allow_empty: false, outside_tables: AtomicBool::new(false) })
    }

    /// Whether a name with no object under it is an empty folder. A store cannot tell that from a missing one.
    pub fn allow_empty(self, allow_empty: bool) -> Self {
        Folder { allow_empty, ..self }
    }

    /// The root, and the files under it.
    fn find(&self) -> Result<(Location, Files)> {
        let (root, pattern) = Pattern::split(&self.data)?;
        let may_be_file = pattern.is_everything();
        // Trying the likelier first saves a request, and a single file needs no right to list.
        let file_first = root.as_local().is_some() || root.is_http() || root.name().ends_with(".parquet");
        if may_be_file
            && file_first
            && let Some(found) = single_file(&root)?
        {
            return Ok(found);
        }
        if let Some(path) = root.as_local() {
            let files = disk::walk(&root, path, &pattern, self.exclude.as_ref().and_then(Location::as_local))?;
            return Ok((root, files));
        }
        let objects = root.list()?;
        if !objects.is_empty() {
            let files = self.data_files(&root, objects, &pattern)?;
            return Ok((root, files));
        }
        let found = if may_be_file && !file_first { single_file(&root)? } else { None };
        let reason = "no such file or folder; if all its files were deleted on purpose, pass --allow-empty";
        let found = found.or_else(|| self.allow_empty.then(|| (root.clone(), Files::new())));
        found.ok_or_else(|| Error::io(&root, io::Error::new(ErrorKind::NotFound, reason)))
    }

    fn data_files(&self, root: &Location, mut objects: Files, pattern: &Pattern) -> Result<Files> {
        let index = self.exclude.as_ref().and_then(|index| index.relative_to(root)).map(|index| format!("{index}/"));
        let tables = tables::among(objects.iter().map(|(name, _)| name.as_str()));
        objects.retain(|(name, _)| {
            let in_index = index.as_ref().is_some_and(|index| name.starts_with(index));
            !in_index && !name.split('/').any(is_hidden) && pattern.matches(name)
        });
        for (folder, format) in tables {
            if pattern.is_everything() || objects.iter().any(|(name, _)| name.starts_with(&folder)) {
                return Err(format.refuse(root.join(&folder)?));
            }
        }
        // The marker of an empty folder called `x.parquet/` is listed like a broken file.
        let mut files = Vec::with_capacity(objects.len());
        for (name, identity) in objects {
            if identity.size > 0 || !name.ends_with(".parquet") || root.join(&name)?.stat()?.is_some() {
                files.push((name, identity));
            }
        }
        Ok(files)
    }
}

impl Origin for Folder {
    fn spec(&self) -> OriginSpec {
        OriginSpec::Folder { data: self.data.to_string() }
    }

    fn list(&self, _previous: Option<&Checkpoint>) -> Result<Option<Listing>> {
        let (root, files) = self.find()?;
        // A single file may come from a plain web server, which cannot be asked what lies around it.
        let on_the_web = root.is_http() && self.data.relative_to(&root) == files.first().map(|(name, _)| name.as_str());
        if !on_the_web && !self.outside_tables.load(Relaxed) {
            tables::refuse_around(&root)?;
            self.outside_tables.store(true, Relaxed);
        }
        let (files, folders) = hive::read_folders(files);
        Ok(Some(Listing { root, files, columns: Columns::Inferred { folders }, checkpoint: None }))
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

fn single_file(file: &Location) -> Result<Option<(Location, Files)>> {
    let identity = match file.stat() {
        // A web server may answer for a folder with any error, or with a page.
        Err(_) if file.is_http() && !file.name().ends_with(".parquet") => None,
        Ok(Some(found)) if file.is_http() && !file.name().ends_with(".parquet") => {
            let magic = file.open(Some(&found))?.read(0..4);
            magic.is_ok_and(|magic| magic == b"PAR1"[..]).then_some(found)
        }
        found => found?,
    };
    Ok(identity.zip(file.parent()).map(|(identity, folder)| (folder, vec![(file.name().to_owned(), identity)])))
}
