//! From the user's settings and the data's columns to the shape of the index.

use std::collections::HashSet;
use std::mem::discriminant;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use formats::key::KeyForm;
use formats::schema::{Binding, ColumnPath};
use formats::time::is_timestamp;

use super::Settings;
use crate::registry::{NamedColumns, Registry};
use crate::table::{self, Key, SumColumn, Table, TimeColumn};
use crate::{Error, Result};

const DEFAULT_TIME: &str = "timestamp";
const DEFAULT_SUM: &str = "duration_ms";

impl Settings {
    /// The columns that the user has named, now or before.
    pub(super) fn named(&self, old: Option<&Registry>) -> Result<NamedColumns> {
        let old = old.map(|old| old.named.clone()).unwrap_or_default();
        // A unit belongs to the column that it was given for.
        let same_time =
            self.time_column.as_ref().is_none_or(|name| name == old.time.as_deref().unwrap_or(DEFAULT_TIME));
        let mut named = NamedColumns {
            key: if self.key_columns.is_empty() { old.key } else { self.key_columns.clone() },
            secondary: self.secondary_columns.clone().unwrap_or(old.secondary),
            time: self.time_column.clone().or(old.time),
            sum: self.sum_column.clone().or(old.sum),
            time_unit: self.time_unit.or(old.time_unit.filter(|_| same_time)),
        };
        if named.key.is_empty() {
            return Err(Error::Settings("a new index needs a key; name it with --key-column".into()));
        }
        let mut seen = HashSet::new();
        named.key.retain(|name| seen.insert(name.clone()));
        seen.clear();
        named.secondary.retain(|name| named.key != [name.clone()] && seen.insert(name.clone()));
        Ok(named)
    }

    pub(super) fn binary_as_string(&self, old: Option<&Registry>) -> bool {
        let before = old.is_some_and(|old| old.table.binding == Binding::ByName { binary_as_string: true });
        self.binary_as_string.unwrap_or(before)
    }

    fn names(&self, column: &str) -> bool {
        let keys = self.key_columns.iter().chain(self.secondary_columns.iter().flatten());
        keys.chain(&self.time_column).chain(&self.sum_column).any(|name| name == column)
    }

    /// Whether these ask for nothing that `old` does not have.
    pub(super) fn agree_with(&self, old: &Registry) -> Result<bool> {
        Ok(self.named(Some(old))? == old.named && self.covering.is_none_or(|covering| covering == old.table.covering))
    }
}

/// Finds columns by name, or by following those that the index already has through renames.
struct Columns<'a> {
    fields: &'a Fields,
    known: Vec<(&'a str, &'a ColumnPath)>,
}

impl<'a> Columns<'a> {
    fn new(fields: &'a Fields, old: Option<&'a Registry>) -> Self {
        let mut known = Vec::new();
        if let Some(Registry { named, table, .. }) = old {
            let names = named.key.iter().chain(&named.secondary).map(String::as_str);
            known.extend(names.zip(table.keys.iter().flat_map(|key| &key.columns)));
            known.extend(table.time.iter().map(|time| (named.time.as_deref().unwrap_or(DEFAULT_TIME), &time.column)));
            known.extend(table.sum.iter().map(|sum| (named.sum.as_deref().unwrap_or(DEFAULT_SUM), &sum.column)));
        }
        Columns { fields, known }
    }

    fn get(&self, name: &str) -> Option<(ColumnPath, &'a FieldRef)> {
        let path = match self.known.iter().find(|(known, _)| *known == name) {
            Some((_, path)) => path.follow(self.fields),
            None => ColumnPath::find(self.fields, name),
        }?;
        path.field(self.fields).map(|field| (path, field))
    }

    fn require(&self, role: &str, name: &str) -> Result<(ColumnPath, &'a FieldRef)> {
        self.get(name).ok_or_else(|| {
            let dropped = self.known.iter().any(|(known, path)| *known == name && path.id.is_some());
            let what = if dropped {
                "has been dropped from the table (name columns anew, with --rebuild)"
            } else if role == "key" && name.contains(',') {
                "does not exist (for several columns, repeat the flag)"
            } else {
                "does not exist"
            };
            Error::Settings(format!("the {role} column {name:?} {what}; the columns are {}", table::names(self.fields)))
        })
    }

    fn key(&self, names: &[String]) -> Result<Key> {
        let part = |name: &String| {
            let (path, field) = self.require("key", name)?;
            Ok((path, KeyForm::of(field).map_err(|error| Error::Settings(error.to_string()))?))
        };
        let (columns, forms) = names.iter().map(part).collect::<Result<(Vec<_>, Vec<_>)>>()?;
        Ok(Key { columns, forms })
    }

    fn time(&self, name: Option<&str>, unit: Option<TimeUnit>) -> Result<Option<TimeColumn>> {
        let Some(name) = name.or(unit.map(|_| DEFAULT_TIME)) else {
            let usable = self.get(DEFAULT_TIME).filter(|(_, field)| is_timestamp(field));
            return Ok(usable.map(|(column, _)| TimeColumn { column, unit: None }));
        };
        let (column, field) = self.require("time", name)?;
        let refuse =
            |why: &str| Err(Error::Settings(format!("the time column {name:?} is {}, {why}", field.data_type())));
        match field.data_type() {
            kind if is_timestamp(field) || *kind == DataType::Date32 => Ok(Some(TimeColumn { column, unit: None })),
            kind if !kind.is_integer() => refuse("not a timestamp, a date or an integer"),
            _ if unit.is_none() => refuse("so it needs --time-unit to say what it counts"),
            _ => Ok(Some(TimeColumn { column, unit })),
        }
    }

    fn sum(&self, name: Option<&str>) -> Result<Option<SumColumn>> {
        let found = name.map_or(Ok(self.get(DEFAULT_SUM)), |name| self.require("sum", name).map(Some))?;
        match (found, name) {
            (Some((column, field)), _) if field.data_type().is_numeric() => {
                let whole = field.data_type().is_integer();
                Ok(Some(SumColumn { column, fractional: !whole }))
            }
            (Some((_, field)), Some(name)) => {
                Err(Error::Settings(format!("the sum column {name:?} is {}, not a number", field.data_type())))
            }
            _ => Ok(None),
        }
    }
}

/// The shape of an index over rows with these `fields`. With none, because there is no file, it has only its keys.
pub(super) fn resolve(
    fields: Option<Fields>,
    binding: Binding,
    named: &NamedColumns,
    settings: &Settings,
    rebuild: bool,
    old: Option<&Registry>,
) -> Result<Table> {
    let has_files = fields.is_some();
    let as_text = |name: &String| Field::new(name, DataType::Utf8, true);
    let fields = fields.unwrap_or_else(|| match old {
        Some(old) if old.named == *named => old.table.fields().clone(),
        _ => named.key.iter().chain(&named.secondary).map(as_text).collect(),
    });
    // A table's field ids mean nothing in a folder.
    let same_kind = |old: &&Registry| discriminant(&old.table.binding) == discriminant(&binding);
    let mut columns = Columns::new(&fields, old.filter(same_kind));
    // A name that is given for a rebuild means the column that has it now.
    columns.known.retain(|(name, _)| !(rebuild && settings.names(name) && ColumnPath::find(&fields, name).is_some()));
    let keys = std::iter::once(&named.key[..]).chain(named.secondary.chunks(1));
    let (time, sum) = (columns.time(named.time.as_deref(), named.time_unit), columns.sum(named.sum.as_deref()));
    Ok(Table {
        seed: old.map_or_else(rand::random, |old| old.table.seed),
        keys: keys.map(|names| columns.key(names)).collect::<Result<_>>()?,
        time: if has_files { time? } else { time.unwrap_or(None) },
        sum: if has_files { sum? } else { sum.unwrap_or(None) },
        covering: settings.covering.or(old.map(|old| old.table.covering)).unwrap_or(true),
        schema: Arc::new(Schema::new(fields)),
        binding,
        decoders: Default::default(),
    })
}

fn is_same_column(a: &ColumnPath, b: &ColumnPath) -> bool {
    a.id == b.id && (a.id.is_some() || a.names == b.names)
}

fn all_same<T>(a: &[T], b: &[T], same: impl Fn(&T, &T) -> bool) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
}

impl Table {
    /// Whether fragments that were built for `old` serve this table too.
    pub(super) fn keeps_fragments_of(&self, old: &Table) -> bool {
        let same_key = |a: &Key, b: &Key| a.forms == b.forms && all_same(&a.columns, &b.columns, is_same_column);
        let same_time = |a: &TimeColumn, b: &TimeColumn| a.unit == b.unit && is_same_column(&a.column, &b.column);
        let same_sum =
            |a: &SumColumn, b: &SumColumn| a.fractional == b.fractional && is_same_column(&a.column, &b.column);
        self.covering == old.covering
            && all_same(&self.keys, &old.keys, same_key)
            && all_same(self.time.as_slice(), old.time.as_slice(), same_time)
            && all_same(self.sum.as_slice(), old.sum.as_slice(), same_sum)
    }

    /// Whether a primary key has the hash here that it had in `old`, so that forgotten keys stay hidden.
    pub(super) fn keeps_hashes_of(&self, old: &Table) -> bool {
        let same_text = |new: &KeyForm, old: &KeyForm| {
            use KeyForm::{Decimal, Integer, Text};
            // An integer is the same digits in all three forms.
            new == old || matches!((old, new), (Integer, Text | Decimal) | (Text | Decimal, Integer))
        };
        let (new, old) = (&self.keys[0], &old.keys[0]);
        all_same(&new.columns, &old.columns, is_same_column) && all_same(&new.forms, &old.forms, same_text)
    }
}
