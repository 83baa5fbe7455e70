//! What an index knows of its rows: their columns, and which of them are keys, time and sum.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema, SchemaRef, TimeUnit};
use formats::fragment::Covered;
use formats::key::{KeyForm, for_each_key, parse_key};
use formats::schema::{Binding, ColumnPath};
use formats::wire::key_hash;
use serde::{Deserialize, Serialize};

use crate::read::Decoders;
use crate::{Error, Result};

/// The shape of an index. Two fragments can serve together only if they were built for the same one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Random, so that nobody can choose keys that collide.
    pub seed: u64,
    /// The columns of the rows.
    #[serde(with = "stored_schema")]
    pub schema: SchemaRef,
    /// How a file's columns are matched to those.
    pub binding: Binding,
    /// The primary key, then the secondary ones.
    pub keys: Vec<Key>,
    /// What time bounds and ordering apply to.
    pub time: Option<TimeColumn>,
    /// What covering values total.
    pub sum: Option<SumColumn>,
    /// Whether entries hold more than counts.
    pub covering: bool,
    #[serde(skip)]
    pub(crate) decoders: Decoders,
}

/// One or more columns that rows are looked up by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    /// The columns.
    pub columns: Vec<ColumnPath>,
    /// How each one's text is read.
    pub forms: Vec<KeyForm>,
}

/// The column that gives a row's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeColumn {
    /// The column.
    pub column: ColumnPath,
    /// What it counts, if it is an integer.
    #[serde(with = "stored_unit")]
    pub unit: Option<TimeUnit>,
}

/// The column that covering values total.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SumColumn {
    /// The column.
    pub column: ColumnPath,
    /// Whether it has fractions, so that totals are kept in millionths.
    pub fractional: bool,
}

impl Table {
    /// A table whose files carry field ids, with a key for each of the columns `keys`, and a timestamp column `time`.
    pub fn with_field_ids(seed: u64, schema: SchemaRef, keys: &[String], time: &str) -> Result<Table> {
        let fields = schema.fields();
        let missing = |name: &str| Error::Settings(format!("there is no column {name:?}; there are {}", names(fields)));
        let find = |name: &str| ColumnPath::find(fields, name).ok_or_else(|| missing(name));
        let key = |name: &String| {
            let column = find(name)?;
            let form = KeyForm::of(column.field(fields).ok_or_else(|| missing(name))?);
            Ok(Key { columns: vec![column], forms: vec![form.map_err(|error| Error::Settings(error.to_string()))?] })
        };
        let keys = keys.iter().map(key).collect::<Result<_>>()?;
        let time = Some(TimeColumn { column: find(time)?, unit: None });
        let binding = Binding::ById { name_mapping: Vec::new() };
        Ok(Table { seed, schema, binding, keys, time, sum: None, covering: true, decoders: Decoders::default() })
    }

    pub(crate) fn fields(&self) -> &Fields {
        self.schema.fields()
    }

    pub(crate) fn covered(&self) -> Covered {
        Covered { sum: self.covering && self.sum.is_some(), time: self.covering && self.time.is_some() }
    }

    /// The time column, then the sum column.
    pub(crate) fn value_columns(&self) -> impl Iterator<Item = &ColumnPath> {
        self.time.iter().map(|time| &time.column).chain(self.sum.iter().map(|sum| &sum.column))
    }

    /// The hash of a key's canonical bytes.
    pub fn hash(&self, canonical: &[u8]) -> u64 {
        key_hash(self.seed, canonical)
    }

    /// The number of the key that `by` names; the primary key is 0.
    pub(crate) fn key_number(&self, by: Option<&str>) -> Result<usize> {
        let Some(by) = by else { return Ok(0) };
        self.keys.iter().position(|key| key.names().join(",") == by).ok_or_else(|| {
            let keys: Vec<_> = self.keys.iter().map(|key| key.names().join(",")).collect();
            Error::BadQuery(format!("by: {by:?} is not a key of this index; its keys are {keys:?}"))
        })
    }

    /// Adds the numbers of the top-level columns that hold `paths` to `columns`, unless they are there.
    pub(crate) fn add_columns<'a>(&self, paths: impl IntoIterator<Item = &'a ColumnPath>, columns: &mut Vec<usize>) {
        for (number, _) in paths.into_iter().filter_map(|path| self.fields().find(path.names.first()?)) {
            if !columns.contains(&number) {
                columns.push(number);
            }
        }
    }

    /// The numbers of the columns that entries are made from.
    pub(crate) fn indexed_columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.add_columns(self.keys.iter().flat_map(|key| &key.columns).chain(self.value_columns()), &mut columns);
        columns
    }

    /// The schema of the columns with these numbers.
    pub(crate) fn project(&self, columns: &[usize]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(|&number| self.fields()[number].clone()).collect::<Fields>()))
    }
}

impl Key {
    /// The dotted names of its columns.
    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(ToString::to_string).collect()
    }

    /// The canonical bytes of `text`, if it is a value of this key.
    pub(crate) fn parse(&self, text: &str) -> Option<Vec<u8>> {
        parse_key(&self.forms, text)
    }

    /// Gives each row's canonical bytes to `each`, or `None` for a null key.
    pub fn for_each(&self, batch: &RecordBatch, each: impl FnMut(usize, Option<&[u8]>)) -> Result<()> {
        let columns = self.columns.iter().map(|path| crate::values::column(path, batch)).collect::<Result<Vec<_>>>()?;
        for_each_key(&self.forms, &columns, each).map_err(|error| Error::Settings(error.to_string()))
    }
}

/// The names of `fields`, for a message.
pub(crate) fn names(fields: &Fields) -> String {
    fields.iter().map(|field| format!("{:?}", field.name())).collect::<Vec<_>>().join(", ")
}

/// A schema as the hex of its Arrow IPC form.
mod stored_schema {
    use serde::{Deserializer, Serializer, de::Error};

    use super::*;

    pub fn serialize<S: Serializer>(schema: &SchemaRef, to: S) -> Result<S::Ok, S::Error> {
        hex::serialize(formats::schema::encode_fields(schema.fields()), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SchemaRef, D::Error> {
        let fields = formats::schema::decode_fields(&hex::deserialize::<_, Vec<u8>>(from)?);
        Ok(Arc::new(Schema::new(fields.map_err(D::Error::custom)?)))
    }
}

/// A unit as its length in nanoseconds.
pub(crate) mod stored_unit {
    use formats::time::nanos_per;
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(unit: &Option<TimeUnit>, to: S) -> Result<S::Ok, S::Error> {
        unit.map(nanos_per).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<TimeUnit>, D::Error> {
        let nanos = Option::<i64>::deserialize(from)?;
        let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
        Ok(units.into_iter().find(|unit| Some(nanos_per(*unit)) == nanos))
    }
}
