//! Recognizes the folders of table formats, whose files also hold rows that were deleted.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;

use rayon::prelude::*;

use super::is_hidden;
use crate::store::Location;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Format {
    Iceberg,
    Delta,
    Hudi,
}

/// The folder in which each format keeps its log.
const LOGS: [(&str, Format); 3] =
    [("metadata", Format::Iceberg), ("_delta_log", Format::Delta), (".hoodie", Format::Hudi)];

impl Format {
    /// The format whose log folder has this name.
    pub fn of_log(name: &str) -> Option<Format> {
        LOGS.iter().find(|(log, _)| *log == name).map(|(_, format)| *format)
    }

    /// Whether a log folder with this file in it is really the format's: `metadata` is a common name.
    fn is_proved_by(self, file: &str) -> bool {
        let endings = [".metadata.json", ".metadata.json.gz", "version-hint.text"];
        // A store lists thousands of manifests, named `<uuid>-m0.avro`, before a Hadoop table's `v1.metadata.json`.
        let manifest = file.strip_suffix(".avro").and_then(|stem| stem.rsplit('/').next()?.split_at_checked(36));
        !matches!(self, Format::Iceberg)
            || endings.iter().any(|ending| file.ends_with(ending))
            || manifest.is_some_and(|(_, rest)| rest.strip_prefix("-m").is_some_and(|n| n.parse::<u32>().is_ok()))
    }

    /// Whether `log` is a log folder of this format. What may not be looked into is taken not to be.
    pub fn is_log(self, log: &Location) -> Result<bool> {
        match log.sample() {
            Ok(files) => Ok(files.iter().any(|file| self.is_proved_by(file))),
            Err(Error::Io { source, .. }) if log.is_http() || source.kind() == ErrorKind::PermissionDenied => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn refuse(self, table: impl Display) -> Error {
        let (name, remedy) = match self {
            Format::Iceberg => ("an Iceberg", "index it with `needle iceberg-index`"),
            Format::Delta => ("a Delta", "export its rows to plain Parquet and index that"),
            Format::Hudi => ("a Hudi", "export its rows to plain Parquet and index that"),
        };
        Error::Settings(format!("{table} is {name} table, whose files also hold deleted rows; {remedy}"))
    }
}

/// The visible tables that a recursive listing shows, by folder: empty for the root, else ending in a slash.
pub(super) fn among<'a>(paths: impl Iterator<Item = &'a str>) -> BTreeMap<String, Format> {
    let mut tables = BTreeMap::new();
    for path in paths {
        let mut start = 0;
        for folder in path.split_inclusive('/').filter_map(|part| part.strip_suffix('/')) {
            if let Some(format) = Format::of_log(folder).filter(|format| format.is_proved_by(path)) {
                tables.insert(path[..start].to_owned(), format);
            }
            if is_hidden(folder) {
                break;
            }
            start += folder.len() + 1;
        }
    }
    tables
}

/// Fails if `folder` is a table or lies in one, by its own name or behind a link.
pub(super) fn refuse_around(folder: &Location) -> Result<()> {
    let real = folder.as_local().and_then(|path| path.canonicalize().ok());
    let real = real.and_then(|path| folder.join(path.to_str()?).ok()).filter(|real| real != folder);
    let starts = [Some(folder.clone()), real];
    let around: Vec<_> = starts.into_iter().flat_map(|start| std::iter::successors(start, Location::parent)).collect();
    around.par_iter().try_for_each(|folder| {
        LOGS.par_iter().try_for_each(|(log, format)| match format.is_log(&folder.join(log)?)? {
            true => Err(format.refuse(folder)),
            false => Ok(()),
        })
    })
}
