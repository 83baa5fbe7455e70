//! A column, or a field inside struct columns.

use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use serde::{Deserialize, Serialize};

use super::field_id;

/// The way to a field that has one value in each row. It displays as a dotted path.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ColumnPath {
    /// The top-level name, then those of struct children.
    pub names: Vec<String>,
    /// The field's Iceberg id, which outlives its names.
    pub id: Option<i32>,
}

impl ColumnPath {
    /// The field at a dotted path. A name that itself has dots wins over a way through structs.
    pub fn find(fields: &Fields, dotted: &str) -> Option<Self> {
        if let Some((_, field)) = fields.find(dotted) {
            return Some(Self::to(field));
        }
        fields.iter().find_map(|field| {
            let rest = dotted.strip_prefix(field.name().as_str())?.strip_prefix('.')?;
            Some(Self::find(members(field)?, rest)?.under(field))
        })
    }

    /// The same field in a newer schema: by id if it has one, else by names.
    pub fn follow(&self, fields: &Fields) -> Option<Self> {
        if self.id.is_none() {
            return Some(ColumnPath { names: self.names.clone(), id: field_id(self.field(fields)?) });
        }
        fields.iter().find_map(|field| match field_id(field) == self.id {
            true => Some(Self::to(field)),
            false => Some(self.follow(members(field)?)?.under(field)),
        })
    }

    /// The field that has these names.
    pub fn field<'a>(&self, fields: &'a Fields) -> Option<&'a FieldRef> {
        let (top, inner) = self.names.split_first()?;
        inner.iter().try_fold(fields.find(top)?.1, |field, name| Some(members(field)?.find(name)?.1))
    }

    /// Its values in `batch`, null where a struct above it is null.
    pub fn column(&self, batch: &RecordBatch) -> Option<ArrayRef> {
        let (top, inner) = self.names.split_first()?;
        inner.iter().try_fold(batch.column_by_name(top)?.clone(), |parent, name| {
            let child = parent.as_struct_opt()?.column_by_name(name)?;
            if parent.null_count() == 0 || child.data_type().is_null() {
                return Some(child.clone());
            }
            let nulls = NullBuffer::union(parent.nulls(), child.nulls());
            child.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
        })
    }

    fn to(field: &FieldRef) -> Self {
        ColumnPath { names: vec![field.name().clone()], id: field_id(field) }
    }

    fn under(mut self, parent: &FieldRef) -> Self {
        self.names.insert(0, parent.name().clone());
        self
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names.join("."))
    }
}

fn members(field: &FieldRef) -> Option<&Fields> {
    if let DataType::Struct(fields) = field.data_type() { Some(fields) } else { None }
}
