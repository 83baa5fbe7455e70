//! Comparing a listing with the index: which files are already in it, and what the others' footers say.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use arrow::datatypes::{Field, Fields};
use bytes::Bytes;
use formats::file::ColumnId;
use formats::key::KeyForm;
use formats::schema::{Binding, ColumnPath, FileSchema, Projection, unify};
use formats::time::is_timestamp;
use formats::wire::checksum;
use rayon::prelude::*;

use super::{FileProblem, Indexer, threads_for};
use crate::origin::{Columns, ListedFile, Listing};
use crate::registry::NamedColumns;
use crate::scan::{ParquetFile, is_parquet};
use crate::source::LiveFragment;
use crate::table::Table;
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
    schema: u64,
}

/// The Parquet files of a listing, in its order.
pub(super) struct Survey<'a> {
    pub files: Vec<DataFile<'a>>,
    pub not_parquet: Vec<String>,
    pub unreadable: Vec<FileProblem>,
    /// Each distinct schema, by its checksum: encoded, and bound.
    schemas: HashMap<u64, (Bytes, FileSchema)>,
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
            let must_be_parquet = matches!(listing.columns, Columns::Declared { .. })
                || listed.path.rsplit_once('.').is_some_and(|(_, suffix)| suffix.eq_ignore_ascii_case("parquet"));
            let file = match ParquetFile::open(&location, &listed.identity) {
                Err(Error::Unreadable { .. }) if !must_be_parquet && !is_parquet(&location, &listed.identity)? => {
                    return Ok(None);
                }
                file => file?,
            };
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

impl Survey<'_> {
    fn fields_of(&self, file: &DataFile) -> &Fields {
        self.schemas[&file.schema].1.fields()
    }

    /// The columns of the rows, unless only files could tell and there are none.
    pub fn fields(&self, columns: &Columns) -> Option<Fields> {
        let folders = match columns {
            Columns::Declared { fields, .. } => return Some(fields.clone()),
            Columns::Inferred { .. } if self.files.is_empty() => return None,
            Columns::Inferred { folders } => folders,
        };
        let supplies = |name: &String, file: &DataFile| {
            let named = |column: &ColumnId| matches!(column, ColumnId::Name(folder) if folder == name);
            file.listed.constants.iter().any(|constant| named(&constant.column))
                && self.fields_of(file).find(name).is_none()
        };
        let folders = folders.iter().filter(|folder| self.files.iter().any(|file| supplies(folder.name(), file)));
        let folders: Fields = folders.cloned().collect();
        let schemas = |with_rows| self.one_of_each_schema(with_rows).map(|file| self.fields_of(file));
        let (filled, empty) = (unify(schemas(true).chain([&folders])), unify(schemas(false)));
        // A writer with no rows often has to guess their types, as pandas does, so those must not change a column's.
        let only_in_empty = empty.iter().filter(|field| filled.find(field.name()).is_none());
        Some(filled.iter().chain(only_in_empty).cloned().collect())
    }

    /// The first file of each schema, among those that have rows or those that have none.
    fn one_of_each_schema(&self, with_rows: bool) -> impl Iterator<Item = &DataFile<'_>> {
        let mut seen = HashSet::new();
        self.files.iter().filter(move |file| (file.rows > 0) == with_rows && seen.insert(file.schema))
    }

    /// Fails if files store a key in types whose union is text that spells one value in two ways: 7 and 7.0, or a string
    /// and the hex of its bytes. A lookup would miss some of the key's rows, and a forgotten key would show.
    pub fn check_key_types(&self, columns: &Columns, named: &NamedColumns) -> Result<()> {
        let Columns::Inferred { .. } = columns else { return Ok(()) };
        let distinct: Vec<_> = self.one_of_each_schema(true).collect();
        for name in named.key.iter().chain(&named.secondary) {
            let stored = distinct.iter().filter_map(|file| {
                let fields = self.fields_of(file);
                let field =
                    ColumnPath::find(fields, name)?.field(fields).filter(|field| !field.data_type().is_null())?;
                Some((KeyForm::of(field).ok(), format!("{} in {}", field.data_type(), file.listed.path)))
            });
            let stored: Vec<_> = stored.collect();
            let first = |test: fn(Option<KeyForm>) -> bool| stored.iter().find(|(form, _)| test(*form));
            let clashes = [
                (first(|form| form.is_none()), first(|form| form.is_some()), "rewrite or remove the first file"),
                (
                    first(|form| form == Some(KeyForm::Binary)),
                    first(|form| form == Some(KeyForm::Text)),
                    "pass --binary-as-string if the bytes are text",
                ),
            ];
            for clash in clashes {
                if let (Some((_, odd)), Some((_, other)), remedy) = clash {
                    return Err(Error::Settings(format!(
                        "the key column {name:?} is {odd} but {other}, so equal keys would not match; {remedy}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Fails if a file's type for the default time or sum column of the `old` table would leave the `new` one without.
    pub fn check_columns_are_kept(&self, old: &Table, new: &Table) -> Result<()> {
        let check = |role: &str, lost: Option<&ColumnPath>, fits: fn(&Field) -> bool| {
            let Some(column) = lost else { return Ok(()) };
            let misfit = self.one_of_each_schema(true).find_map(|file| {
                let fields = self.fields_of(file);
                let field = column.follow(fields)?.field(fields)?;
                (!fits(field) && !field.data_type().is_null()).then(|| (field.data_type(), &file.listed.path))
            });
            let Some((kind, path)) = misfit else { return Ok(()) };
            Err(Error::Settings(format!(
                "the {role} column \"{column}\" is {kind} in {path}; rewrite or remove that file, \
                 or pass --rebuild to go on with no {role} column"
            )))
        };
        let time = old.time.as_ref().filter(|_| new.time.is_none()).map(|time| &time.column);
        let sum = old.sum.as_ref().filter(|_| new.sum.is_none()).map(|sum| &sum.column);
        check("time", time, is_timestamp)?;
        check("sum", sum, |field| field.data_type().is_numeric())
    }

    /// Whether `file` has every column of the primary key, stored or constant.
    pub fn has_key(&self, file: &DataFile, table: &Table) -> bool {
        table.keys[0].columns.iter().all(|path| {
            let is_it = |column: &ColumnId| match column {
                ColumnId::Name(name) => path.names == [name.clone()],
                ColumnId::Id(id) => path.id == Some(*id),
            };
            path.follow(self.fields_of(file)).is_some()
                || file.listed.constants.iter().any(|constant| is_it(&constant.column))
        })
    }

    /// Whether the indexed columns are the same leaves of each file as they were under the `old` binding.
    pub fn binds_as(&self, old: &Binding, table: &Table) -> bool {
        let wanted = table.project(&table.indexed_columns());
        let leaves =
            |schema: &FileSchema| Projection::new(schema, wanted.fields()).ok().map(|found| found.leaves().to_vec());
        match (old, &table.binding) {
            (old, new) if old == new => true,
            (Binding::ById { .. }, Binding::ById { .. }) => self.schemas.values().all(|(encoded, bound)| {
                FileSchema::decode(encoded, old).is_ok_and(|before| leaves(&before) == leaves(bound))
            }),
            _ => false,
        }
    }
}
