//! The files that are copied: what their footers say, and their rows.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use formats::key::KeyForm;
use formats::schema::{Binding, ColumnPath, CopySchema, Projection};
use parquet::file::metadata::KeyValue;
use rayon::prelude::*;

use super::metadata::CommonMetadata;
use crate::origin::{Columns, ListedFile, Listing};
use crate::scan::ParquetFile;
use crate::store::Location;
use crate::{Error, Progress, Result};

const BINDING: Binding = Binding::ByName { binary_as_string: false };
/// Row groups are read together until they have this many rows.
const PIECE_ROWS: u64 = 500_000;
/// How many files are open at once while footers are read.
const OPEN_FILES: usize = 64;

pub(super) struct Source {
    root: Location,
    pub files: Vec<ListedFile>,
    pub not_parquet: Vec<String>,
    pub pieces: Vec<Piece>,
    pub rows: u64,
    pub schema: CopySchema,
    /// For the copy's footers.
    pub metadata: Vec<KeyValue>,
    /// One for each distinct schema.
    projections: Vec<Arc<Projection>>,
}

/// Some row groups of one file.
pub(super) struct Piece {
    /// The rows that come before it, in all files.
    pub first_row: u64,
    file: usize,
    projection: usize,
    row_groups: Range<usize>,
}

impl Source {
    /// Reads every footer.
    pub fn survey(listing: Listing, progress: &dyn Progress) -> Result<Self> {
        let root = listing.root;
        let (mut files, mut not_parquet, mut pieces, mut rows) = (Vec::new(), Vec::new(), Vec::<Piece>::new(), 0_u64);
        let (mut schemas, mut schema_numbers, mut metadata) = (Vec::new(), HashMap::new(), CommonMetadata::default());
        let mut empty_schemas = Vec::new();
        progress.begin("reading footers", listing.files.len() as u64);
        for listed in listing.files.chunks(OPEN_FILES) {
            let open = |file: &ListedFile| ParquetFile::open_if_parquet(&root.join(&file.path)?, &file.identity);
            let opened = listed.par_iter().map(open).collect::<Result<Vec<_>>>().map_err(changed)?;
            progress.advance(listed.len() as u64);
            for (listed, opened) in listed.iter().zip(opened) {
                let Some(opened) = opened else {
                    not_parquet.push(listed.path.clone());
                    continue;
                };
                // A writer with no rows often has to guess their types, which must not turn the copy's into text.
                if opened.num_rows() == 0 {
                    if schemas.is_empty() {
                        empty_schemas.push(opened.schema(&BINDING)?);
                    }
                    files.push(listed.clone());
                    continue;
                }
                let projection = *schema_numbers.entry(opened.schema_bytes().to_vec()).or_insert(schemas.len());
                if projection == schemas.len() {
                    schemas.push(opened.schema(&BINDING)?);
                }
                metadata.add(opened.metadata().file_metadata());
                let file = files.len();
                for (number, group) in opened.metadata().row_groups().iter().enumerate() {
                    match pieces.last_mut() {
                        Some(last) if last.file == file && rows - last.first_row < PIECE_ROWS => {
                            last.row_groups.end += 1
                        }
                        _ => pieces.push(Piece { first_row: rows, file, projection, row_groups: number..number + 1 }),
                    }
                    rows = rows.saturating_add(group.num_rows().unsigned_abs());
                }
                files.push(listed.clone());
            }
        }
        if files.is_empty() {
            return Err(Error::Settings(format!("found no Parquet file to copy in {root}")));
        }
        let schemas = if schemas.is_empty() { empty_schemas } else { schemas };
        let folders = if let Columns::Inferred { folders } = listing.columns { folders } else { Fields::empty() };
        let unreadable = |error| Error::unreadable(&root, error);
        let schema = CopySchema::of_files(&schemas, &folders).map_err(unreadable)?;
        let projections = schemas.iter().map(|file| Projection::new(file, &schema.carried).map(Arc::new));
        let projections = projections.collect::<Result<_, _>>().map_err(unreadable)?;
        let metadata = metadata.for_copy(&schema);
        Ok(Source { root, files, not_parquet, pieces, rows, schema, metadata, projections })
    }

    /// The columns with these names, if an index could have them as its key.
    pub fn key_columns(&self, names: &[String]) -> Result<Vec<ColumnPath>> {
        let table = &self.schema.table;
        let refuse = |problem: &str| {
            let columns: Vec<_> = table.iter().map(|field| field.name()).collect();
            Error::Settings(format!("{problem}; give `--key-column` one of {columns:?}"))
        };
        if names.is_empty() {
            return Err(refuse("there is no key column to cluster by"));
        }
        let columns = names.iter().map(|name| {
            let found = ColumnPath::find(table, name).and_then(|path| Some((path.field(table)?, path)));
            let (field, path) = found.ok_or_else(|| refuse(&format!("no file has the column {name:?}")))?;
            KeyForm::of(field).map(|_| path).map_err(|error| Error::Settings(error.to_string()))
        });
        columns.collect()
    }

    /// A piece's rows, in the copy's columns.
    pub fn read(&self, piece: &Piece) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let listed = &self.files[piece.file];
        let location = self.root.join(&listed.path)?;
        let file = ParquetFile::open(&location, &listed.identity).map_err(changed)?;
        let batches =
            file.scan(self.projections[piece.projection].clone(), piece.row_groups.clone(), &listed.constants);
        Ok(batches.map(move |batch| {
            let batch = batch.map_err(changed)?;
            match self.schema.carried.iter().zip(batch.schema_ref().fields()).find(|(wanted, given)| wanted != given) {
                None => Ok(batch),
                Some((field, _)) => Err(Error::Settings(format!(
                    "files differ in the unit of column {:?}, and {location} has a time that the finest cannot hold; \
                     copy the files of each unit separately",
                    field.name()
                ))),
            }
        }))
    }
}

/// There is no index here to bring up to date, so a stale file needs another remedy.
fn changed(error: Error) -> Error {
    match error {
        Error::Stale(stale) => {
            Error::unreadable(stale.path, "it changed while it was being copied; run the command again")
        }
        other => other,
    }
}
