//! Making sure that a WAL's rows are for this lake, since replay skips those of a table that the catalog lacks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use needle::{Error, Result};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use uuid::Uuid;

use super::Shared;
use super::layout::check_format;

const FILE: &str = "wal-lake.json";
const FORMAT: i64 = 1;

/// Which lake a data folder's WAL serves.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Binding {
    format: i64,
    wal_id: Uuid,
    lake_id: String,
}

impl Binding {
    /// Absent if the folder is new, or was last used by version 0.2 or earlier.
    pub fn read(data_dir: &Path) -> Result<Option<Binding>> {
        let path = data_dir.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| Error::io(path.display(), error))?,
        };
        let binding: Binding =
            serde_json::from_slice(&bytes).map_err(|error| Error::unreadable(path.display(), error))?;
        check_format(path.display(), binding.format, FORMAT).map(|()| Some(binding))
    }

    pub fn write(&self, data_dir: &Path) -> Result<()> {
        let path = data_dir.join(FILE);
        let write = || {
            let mut file = NamedTempFile::new_in(data_dir)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(data_dir)?.sync_all()
        };
        write().map_err(|error| Error::io(path.display(), error))
    }

    /// Whether it gives the same WAL to another lake.
    pub fn contradicts(&self, other: &Binding) -> bool {
        self.wal_id == other.wal_id && self.lake_id != other.lake_id
    }
}

impl Shared {
    /// That of this WAL to this lake.
    pub(super) fn binding(&self) -> Result<Binding> {
        let catalog_id = self.catalog.owner()?.map(|owner| owner.id).unwrap_or_default();
        // A catalog that is moved gets a suffix.
        let lake_id = catalog_id.split('.').next().unwrap_or_default().into();
        Ok(Binding { format: FORMAT, wal_id: self.wal.id(), lake_id })
    }

    /// Refuses rows for a table that the catalog lacks, unless it shows that the WAL is its own.
    pub(super) fn check_log_is_ours(&self) -> Result<()> {
        // Version 0.1 listed no WAL, and kept its catalog beside it.
        let is_beside_its_catalog = !self.shares_catalog() && self.catalog.has_tables()?;
        if is_beside_its_catalog || self.is_listed()? { Ok(()) } else { Err(self.foreign_rows()) }
    }

    pub(super) fn foreign_rows(&self) -> Error {
        Error::Settings(format!(
            "{} holds rows of another lake; start with the --lake and --lake-catalog that it was written with, \
             use another --data-dir, or move it away to give them up",
            self.wal_folder().display()
        ))
    }

    pub(super) fn stale_copy(&self) -> Error {
        Error::Settings(format!(
            "{} is an old copy of a log that has since stopped with all of its rows committed; \
             move it away, as replaying it could repeat them",
            self.wal_folder().display()
        ))
    }

    pub(super) fn wal_folder(&self) -> PathBuf {
        self.options.data_dir.join("wal")
    }
}
