//! Equality delete files: rows of values, which delete the older rows that have the same. Null equals null.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields};
use arrow::row::{RowConverter, Rows, SortField};
use formats::file::Constant;
use formats::schema::{Binding, ColumnPath, FileSchema};
use iceberg::spec::{NestedFieldRef, TableMetadata, Type};
use needle::scan::ParquetFile;
use needle::{Error, Result};
use roaring::RoaringTreemap;

use super::{Memo, identity, mark, unsupported, while_reading};
use crate::columns;
use crate::manifest::Entry;
use crate::paths::Paths;

/// The equality delete files of one scope that compare the same columns.
pub(super) struct EqualityDeletes {
    /// Newest first, each with the sum of the marks of itself and those before it.
    files: Vec<(Entry, u64)>,
    compared: Compared,
    /// Each deleted tuple of values, and the newest sequence number that deletes it.
    tuples: Memo<HashMap<Box<[u8]>, i64>>,
}

/// The columns that are compared, and how to read them from any file.
struct Compared {
    binding: Binding,
    /// For each column, the top-level field that leads to it and to nothing else.
    wanted: Fields,
    columns: Vec<ColumnPath>,
    defaults: Vec<Constant>,
    converter: RowConverter,
}

impl EqualityDeletes {
    pub fn new(table: &TableMetadata, ids: &[i32], mut files: Vec<Entry>) -> Result<Self> {
        let compared = Compared::new(table, ids, &files[0].path)?;
        files.sort_by_key(|file| std::cmp::Reverse(file.sequence));
        let files = files.into_iter().scan(0u64, |sum, file| {
            *sum = sum.wrapping_add(mark(&file));
            Some((file, *sum))
        });
        Ok(EqualityDeletes { files: files.collect(), compared, tuples: Memo::default() })
    }

    /// The sum of the marks of the files that are newer than `sequence`, if any is.
    pub fn marks_after(&self, sequence: i64) -> Option<u64> {
        let newer = self.files.partition_point(|(file, _)| file.sequence > sequence);
        self.files[..newer].last().map(|(_, sum)| *sum)
    }

    pub fn rows(&self, paths: &Paths, data: &Entry, constants: &[Constant]) -> Result<RoaringTreemap> {
        let tuples = self.tuples.get(|| {
            let mut tuples = HashMap::new();
            for (file, _) in &self.files {
                self.load(paths, file, &mut tuples).map_err(while_reading(file))?;
            }
            Ok(tuples)
        })?;
        let parquet = ParquetFile::open(&paths.locate(&data.path)?, &identity(data))?;
        let constants = [constants, &self.compared.defaults].concat();
        let (mut deleted, mut position) = (RoaringTreemap::new(), 0);
        for batch in parquet.batches(&self.compared.binding, &self.compared.wanted, &constants)? {
            for tuple in &self.compared.tuples(&batch?, data)? {
                if tuples.get(tuple.as_ref()).is_some_and(|sequence| *sequence > data.sequence) {
                    deleted.insert(position);
                }
                position += 1;
            }
        }
        Ok(deleted)
    }

    pub fn release(&self) {
        self.tuples.clear();
    }

    fn load(&self, paths: &Paths, file: &Entry, tuples: &mut HashMap<Box<[u8]>, i64>) -> Result<()> {
        let Compared { binding, wanted, columns, .. } = &self.compared;
        let parquet = ParquetFile::open(&paths.locate(&file.path)?, &identity(file))?;
        // A column that the file lacks would read as null, and delete the wrong rows.
        let schema = FileSchema::decode(parquet.schema_bytes(), binding);
        let schema = schema.map_err(|error| Error::unreadable(&file.path, error))?;
        if columns.iter().any(|column| column.follow(schema.fields()).is_none()) {
            return Err(unsupported(&file.path, "it lacks a column that it compares"));
        }
        for batch in parquet.batches(binding, wanted, &[])? {
            for tuple in &self.compared.tuples(&batch?, file)? {
                tuples.entry(tuple.as_ref().into()).or_insert(file.sequence);
            }
        }
        Ok(())
    }
}

impl Compared {
    fn new(table: &TableMetadata, ids: &[i32], path: &str) -> Result<Self> {
        // A column that has been dropped is still compared, in the widest type it reached.
        let mut schemas: Vec<_> = table.schemas_iter().collect();
        schemas.sort_by_key(|schema| (schema.schema_id() != table.current_schema_id(), -schema.schema_id()));
        let (mut wanted, mut columns, mut defaults, mut types) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (number, id) in ids.iter().enumerate() {
            let trail = schemas.iter().find_map(|schema| trail_to(schema.as_struct().fields(), *id));
            let Some((leaf, parents)) = trail.as_deref().and_then(<[_]>::split_first) else {
                return Err(unsupported(path, &format!("it compares field {id}, which is no column of the table")));
            };
            defaults.extend(columns::defaults(std::slice::from_ref(leaf))?);
            let mut field = columns::field(leaf)?;
            types.push(SortField::new(field.data_type().clone()));
            let mut names = Vec::new();
            for parent in parents {
                names.insert(0, field.name().clone());
                field =
                    columns::with_id(Field::new(&parent.name, DataType::Struct(vec![field].into()), true), parent.id);
            }
            // Two columns may share a parent, so the top-level fields are numbered.
            names.insert(0, number.to_string());
            wanted.push(field.with_name(number.to_string()));
            columns.push(ColumnPath { names, id: Some(*id) });
        }
        let converter = RowConverter::new(types).map_err(|error| unsupported(path, &error.to_string()))?;
        let binding = Binding::ById { name_mapping: columns::name_mapping(table)? };
        Ok(Compared { binding, wanted: wanted.into(), columns, defaults, converter })
    }

    /// Each row's values, as bytes that are equal if the values are.
    fn tuples(&self, batch: &RecordBatch, file: &Entry) -> Result<Rows> {
        let values: Vec<_> = self.columns.iter().filter_map(|column| column.column(batch)).collect();
        self.converter.convert_columns(&values).map_err(|error| Error::unreadable(&file.path, error))
    }
}

/// The field with this id, then the structs around it from the innermost out.
fn trail_to(fields: &[NestedFieldRef], id: i32) -> Option<Vec<NestedFieldRef>> {
    fields.iter().find_map(|field| {
        let mut trail = match &*field.field_type {
            _ if field.id == id => Vec::new(),
            Type::Struct(members) => trail_to(members.fields(), id)?,
            _ => return None,
        };
        trail.push(field.clone());
        Some(trail)
    })
}
