//! The name of a file or folder, and what can be done with it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use formats::file::Identity;
use tempfile::NamedTempFile;

use super::bucket::Kind;
use super::local::{self, LocalFile};
use super::object::Object;
use super::reader::{Reader, RemoteFile, Source};
use super::{Stores, block_on, file_url_path, normalize, split_scheme};
use crate::{Error, Result};

/// A file or folder, which need not exist. Its text holds no secret, and [`Stores::locate`] reads it back.
#[derive(Clone)]
pub struct Location {
    pub(super) stores: Stores,
    pub(super) place: Place,
}

#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    Remote(Object),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Local(path) => path.display().fmt(f),
            Place::Remote(object) => object.fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.relative_to(other) == Some("")
    }
}

impl Location {
    fn at(&self, place: Place) -> Location {
        Location { stores: self.stores.clone(), place }
    }

    /// The bucket's URL, empty for the disk, and the literal name in it.
    fn parts(&self) -> (&str, &str) {
        match &self.place {
            Place::Local(path) => ("", path.to_str().unwrap_or_default().trim_start_matches('/')),
            Place::Remote(object) => (&object.bucket.url, object.path.as_ref()),
        }
    }

    /// What this folder holds under `path`, which is never decoded. An absolute path or a URL stands for itself.
    pub fn join(&self, path: &str) -> Result<Location> {
        if path.starts_with('/') || split_scheme(path).is_some() || file_url_path(path).is_some() {
            return self.stores.locate_literal(path);
        }
        Ok(self.at(match &self.place {
            Place::Local(folder) => {
                let mut joined = PathBuf::with_capacity(folder.as_os_str().len() + 1 + path.len());
                joined.extend([folder.as_path(), Path::new(path)]);
                Place::Local(joined)
            }
            Place::Remote(folder) => {
                Place::Remote(Object::new(folder.bucket.clone(), &format!("{}/{path}", folder.path))?)
            }
        }))
    }

    /// The folder that holds this one, unless it is the top of its disk or bucket.
    pub fn parent(&self) -> Option<Location> {
        Some(self.at(match &self.place {
            Place::Local(path) => Place::Local(path.parent()?.to_owned()),
            Place::Remote(object) => Place::Remote(Object { path: object.path.parent()?, ..object.clone() }),
        }))
    }

    /// The last part of the name; empty at the top of a disk or bucket.
    pub fn name(&self) -> &str {
        self.parts().1.rsplit('/').next().unwrap_or_default()
    }

    /// The name that `folder` joins to reach this location, judged by their names alone; empty if they are the same.
    pub fn relative_to(&self, folder: &Location) -> Option<&str> {
        let ((bucket, name), (folder_bucket, prefix)) = (self.parts(), folder.parts());
        let rest = name.strip_prefix(prefix).filter(|_| bucket == folder_bucket)?;
        if prefix.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// The path, if this is on a disk.
    pub fn as_local(&self) -> Option<&Path> {
        match &self.place {
            Place::Local(path) => Some(path),
            Place::Remote(_) => None,
        }
    }

    pub(crate) fn is_http(&self) -> bool {
        matches!(&self.place, Place::Remote(object) if object.bucket.kind == Kind::Http)
    }

    /// The stores that this location is reached through.
    pub fn stores(&self) -> &Stores {
        &self.stores
    }

    /// From now on reaches everything under this location with `options` laid over the stores' own.
    ///
    /// This is how a catalog's credentials are installed and renewed. It also holds for locations and readers that
    /// already exist. A folder on a disk needs no credentials, so there it does nothing.
    pub fn grant(&self, options: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        match &self.place {
            Place::Local(_) => Ok(()),
            Place::Remote(object) => object.bucket.grant(&object.path, &normalize(options)),
        }
    }

    /// Every file under this folder, hidden ones too, by relative name and sorted. A missing folder has none.
    pub fn list(&self) -> Result<Vec<(String, Identity)>> {
        match self.place.clone() {
            Place::Local(path) => local::list(&path),
            Place::Remote(object) => block_on(async move { object.list().await }),
        }
    }

    /// The names of some entries of this folder, at the cost of one request. Empty only if the folder is.
    ///
    /// On a store they may be at any depth, and the folder's own marker has the empty name.
    pub(crate) fn sample(&self) -> Result<Vec<String>> {
        match self.place.clone() {
            Place::Local(path) => local::names(&path),
            Place::Remote(object) => block_on(async move { object.sample().await }),
        }
    }

    /// The version that is there now, or `None` if there is no such file.
    pub fn stat(&self) -> Result<Option<Identity>> {
        match &self.place {
            Place::Local(path) => local::stat(path),
            Place::Remote(object) => {
                let object = object.clone();
                block_on(async move { object.stat().await })
            }
        }
    }

    /// The whole file and its version, or `None` if there is no such file.
    pub fn read_all(&self) -> Result<Option<(Bytes, Identity)>> {
        match self.place.clone() {
            Place::Local(path) => local::read_all(&path),
            Place::Remote(object) => block_on(async move { object.read_all().await }),
        }
    }

    /// Opens the `expected` version. A local file is checked now; an object is checked by each read, and not before.
    pub fn open(&self, expected: Option<&Identity>) -> Result<Reader> {
        Ok(Reader(match &self.place {
            Place::Local(path) => Source::Local(Arc::new(LocalFile::open(path, expected)?)),
            Place::Remote(object) => {
                Source::Remote(Arc::new(RemoteFile { object: object.clone(), expected: expected.cloned() }))
            }
        }))
    }

    /// Durably replaces the `previous` version, or creates the file if there is none; else [`Error::Conflict`].
    ///
    /// On a disk the check and the write are two steps, so writers must share a lock.
    pub fn put_if(&self, bytes: Bytes, previous: Option<&Identity>) -> Result<()> {
        match self.place.clone() {
            Place::Local(path) => local::put_if(&path, &bytes, previous),
            Place::Remote(object) => {
                let previous = previous.cloned();
                block_on(async move { object.put_if(bytes, previous).await })
            }
        }
    }

    /// A file to fill and pass to [`Self::put_file`]: `.tmp*` beside a local file, else in the system's temp folder.
    pub fn temp_file(&self) -> Result<NamedTempFile> {
        match &self.place {
            Place::Local(path) => local::temp_file(path),
            Place::Remote(_) => NamedTempFile::new().map_err(|error| Error::io(std::env::temp_dir().display(), error)),
        }
    }

    /// Durably publishes `file` here, whole or not at all.
    pub fn put_file(&self, file: NamedTempFile) -> Result<()> {
        match self.place.clone() {
            Place::Local(path) => local::put_file(&path, file),
            Place::Remote(object) => {
                let source = file.reopen().map_err(|error| Error::io(file.path().display(), error))?;
                block_on(async move { object.upload(source).await })
            }
        }
    }

    /// Deletes the file, if it is there.
    pub fn delete(&self) -> Result<()> {
        match self.place.clone() {
            Place::Local(path) => local::delete(&path),
            Place::Remote(object) => block_on(async move { object.delete().await }),
        }
    }
}
