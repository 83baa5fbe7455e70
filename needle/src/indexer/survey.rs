//! Comparing a listing with the index: which files are already in it, and what the others' footers say.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use formats::schema::{Binding, FileSchema};
use formats::wire::checksum;
use rayon::prelude::*;

use super::{FileProblem, Indexer, threads_for};
use crate::origin::{Columns, ListedFile, Listing};
use crate::scan::ParquetFile;
use crate::source::LiveFragment;
use crate::{Error, Progress, Result};

/// A file's place in the index: its fragment, and its number there.
pub(super) type Place = (usize, u32);

/// A file's rows and the checksum of its schema, or `None` if it is not Parquet.
type Footer = Option<(u64, u64)>;

/// A listed Parquet file.
pub(super) struct DataFile<'a> {
    pub listed: &'a ListedFile,
    /// Where the index has a file of this path.
    pub indexed: Option<Place>,
    /// Whether that is to stay as it is.
    pub current: bool,
    pub rows: u64,
    /// The checksum of its schema.
    pub schema: u64,
}

/// The Parquet files of a listing, in its order.
pub(super) struct Survey<'a> {
    pub files: Vec<DataFile<'a>>,
    pub not_parquet: Vec<String>,
    pub unreadable: Vec<FileProblem>,
    /// Each distinct schema, by its checksum: encoded, and bound.
    pub schemas: HashMap<u64, (Bytes, FileSchema)>,
}

/// What to do about a file that cannot be read.
#[derive(Clone, Copy)]
pub(super) struct Tolerance<'a> {
    pub skip: bool,
    /// Whether an older version of it stays in the index.
    pub keep_older: bool,
    /// Files that must be read again now, even if they are current.
    pub required: &'a HashSet<String>,
}

impl Tolerance<'_> {
    /// The problem to report if `error` only rules out this file; otherwise the error.
    pub fn excuse(&self, listed: &ListedFile, error: Error) -> Result<FileProblem> {
        let denied = matches!(&error, Error::Io { source, path } if source.kind() == std::io::ErrorKind::PermissionDenied && path.starts_with('/') && path.ends_with(&listed.path));
        let its_own = denied || matches!(error, Error::Unreadable { .. } | Error::Stale(_));
        if self.skip && its_own && !self.required.contains(&listed.path) {
            Ok(FileProblem::new(&listed.path, error))
        } else {
            Err(error)
        }
    }
}

/// What the index has of a file.
struct Known {
    place: Place,
    current: bool,
    rows: u64,
    schema: u64,
}

impl Indexer {
    /// `fragments` are those that can still be read.
    pub(super) fn survey<'a>(
        &self,
        listing: &'a Listing,
        fragments: &[LiveFragment],
        binding: &Binding,
        tolerance: Tolerance,
        progress: &dyn Progress,
    ) -> Result<Survey<'a>> {
        let mut encoded = HashMap::new();
        let known = known_files(listing, fragments, &mut encoded)?;
        let mut not_parquet = self.not_parquet.lock();
        let was_foreign = std::mem::take(&mut *not_parquet);
        let is_foreign = |listed: &ListedFile| was_foreign.contains(&(listed.path.clone(), listed.identity.clone()));
        let is_new = |(listed, known): &(&ListedFile, &Option<Known>)| {
            !known.as_ref().is_some_and(|known| known.current) && !is_foreign(listed)
        };
        let new: Vec<_> = listing.files.iter().zip(&known).filter(is_new).map(|(listed, _)| listed).collect();
        let mut footers = self.read_footers(listing, &new, &mut encoded, progress)?.into_iter();

        let mut survey =
            Survey { files: Vec::new(), not_parquet: Vec::new(), unreadable: Vec::new(), schemas: HashMap::new() };
        for (listed, known) in listing.files.iter().zip(&known) {
            let indexed = known.as_ref().map(|known| known.place);
            let current = !tolerance.required.contains(&listed.path);
            let as_indexed = known.as_ref().map(|known| (known.rows, known.schema, current));
            let footer = is_new(&(listed, known)).then(|| footers.next()).flatten();
            let found = match footer {
                None if !is_foreign(listed) => as_indexed,
                Some(Ok(Some((rows, schema)))) => Some((rows, schema, false)),
                None | Some(Ok(None)) => {
                    not_parquet.insert((listed.path.clone(), listed.identity.clone()));
                    survey.not_parquet.push(listed.path.clone());
                    None
                }
                Some(Err(error)) => {
                    survey.unreadable.push(tolerance.excuse(listed, error)?);
                    as_indexed.filter(|_| tolerance.keep_older)
                }
            };
            let Some((rows, schema, current)) = found else { continue };
            if let Entry::Vacant(new) = survey.schemas.entry(schema) {
                match FileSchema::decode(&encoded[&schema], binding) {
                    Ok(bound) => _ = new.insert((encoded[&schema].clone(), bound)),
                    Err(error) => {
                        survey.unreadable.push(tolerance.excuse(listed, Error::unreadable(&listed.path, error))?);
                        continue;
                    }
                }
            }
            survey.files.push(DataFile { listed, indexed, current, rows, schema });
        }
        Ok(survey)
    }

    /// Reads each file's footer, and adds its schema to `schemas`.
    fn read_footers(
        &self,
        listing: &Listing,
        files: &[&ListedFile],
        schemas: &mut HashMap<u64, Bytes>,
        progress: &dyn Progress,
    ) -> Result<Vec<Result<Footer>>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        progress.begin("Reading footers", files.len() as u64);
        let schemas = parking_lot::Mutex::new(schemas);
        let read = |listed: &&ListedFile| {
            progress.advance(1);
            let location = listing.root.join(&listed.path)?;
            let file = match listing.columns {
                Columns::Declared { .. } => Some(ParquetFile::open(&location, &listed.identity)?),
                Columns::Inferred { .. } => ParquetFile::open_if_parquet(&location, &listed.identity)?,
            };
            let Some(file) = file else { return Ok(None) };
            let schema = checksum(file.schema_bytes());
            let mut schemas = schemas.lock();
            schemas.entry(schema).or_insert_with(|| Bytes::copy_from_slice(file.schema_bytes()));
            Ok(Some((file.num_rows(), schema)))
        };
        // A store that is down ends the run at its first failure, not after one for each file.
        let read_or_stop = |listed| match read(listed) {
            Err(error @ Error::Io { .. }) if listing.root.as_local().is_none() => Err(error),
            footer => Ok(footer),
        };
        self.on_threads(threads_for(&listing.root), || files.par_iter().map(read_or_stop).collect())
    }
}

/// What `fragments` have of each listed file. Their schemas are added to `schemas`.
fn known_files(
    listing: &Listing,
    fragments: &[LiveFragment],
    schemas: &mut HashMap<u64, Bytes>,
) -> Result<Vec<Option<Known>>> {
    let mut known: Vec<Option<Known>> = listing.files.iter().map(|_| None).collect();
    for (number, live) in fragments.iter().enumerate() {
        for file in live.files()? {
            let record = &file.record;
            let Ok(at) = listing.files.binary_search_by(|listed| listed.path.as_str().cmp(&record.path)) else {
                continue;
            };
            let (listed, schema) = (&listing.files[at], record.schema.checksum());
            if let Entry::Vacant(new) = schemas.entry(schema) {
                new.insert(live.fragment.schema(record)?);
            }
            let current = record.identity.matches(&listed.identity)
                && (record.revision, &record.constants) == (listed.revision, &listed.constants);
            known[at] = Some(Known { place: (number, file.number), current, rows: record.rows, schema });
        }
    }
    Ok(known)
}
