//! Which leaves of a file to read for a table's columns, and how to turn them into those columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::schema::types::SchemaDescPtr;

use super::constant::missing_column;
use super::convert::{Conversion, to_text};
use super::file::{FileSchema, Node};
use super::unify::widen;
use super::{Meaning, SchemaError, field_id};
use crate::file::Constant;

/// The plan for reading some of a table's columns from files of one schema.
#[derive(Clone, Debug)]
pub struct Projection {
    descriptor: SchemaDescPtr,
    leaves: Vec<usize>,
    levels: FieldLevels,
    wanted: SchemaRef,
    columns: Vec<Option<Member>>,
}

/// Where a wanted field is among its decoded siblings, and what it needs.
#[derive(Clone, Debug)]
struct Member {
    position: usize,
    step: Step,
}

#[derive(Clone, Debug)]
enum Step {
    Leaf(Conversion),
    /// Bring it to the file's own table field, then write that as text.
    Text(FieldRef, Box<Step>),
    Struct(Vec<Option<Member>>),
    /// A list's elements or a map's entries.
    Repeated(Box<Step>),
}

impl Projection {
    /// Plans the reading of `wanted`: top-level table fields, in any order. A struct may name only some children.
    pub fn new(file: &FileSchema, wanted: &Fields) -> Result<Self, SchemaError> {
        let descriptor = file.descriptor();
        let mut planner = Planner { by_id: file.by_id, read: vec![false; descriptor.num_columns()] };
        // A field's position depends on which siblings are read, and that is known only after one pass.
        planner.members(&file.columns, wanted, false)?;
        let columns = planner.members(&file.columns, wanted, false)?;
        let leaves: Vec<_> = (0..planner.read.len()).filter(|leaf| planner.read[*leaf]).collect();
        let mask = ProjectionMask::leaves(descriptor, leaves.iter().copied());
        let levels = parquet_to_arrow_field_levels(descriptor, mask, None)?;
        let wanted = Arc::new(Schema::new(wanted.clone()));
        Ok(Projection { descriptor: descriptor.clone(), leaves, levels, wanted, columns })
    }

    /// The file's [`FileSchema::descriptor`].
    pub fn descriptor(&self) -> &SchemaDescPtr {
        &self.descriptor
    }

    /// The leaf columns to read, ascending. There may be none.
    pub fn leaves(&self) -> &[usize] {
        &self.leaves
    }

    /// What the Parquet library needs to decode those leaves.
    pub fn levels(&self) -> &FieldLevels {
        &self.levels
    }

    /// The wanted fields.
    pub fn schema(&self) -> &SchemaRef {
        &self.wanted
    }

    /// Turns decoded columns into the wanted ones. A field that the file lacks is its constant, or else null.
    ///
    /// A timestamp that does not fit the wanted unit is never null or wrapped: in that batch, its column is text.
    pub fn apply(&self, decoded: &RecordBatch, constants: &[Constant]) -> Result<RecordBatch, SchemaError> {
        let rows = decoded.num_rows();
        let columns = apply_members(&self.columns, decoded.columns(), self.wanted.fields(), rows, constants, true)?;
        batch(&self.wanted, columns, rows)
    }
}

/// Joins batches that [`Projection::apply`] gave for `wanted`. Timestamps that are text in one are text in the result.
pub fn concat_rows(wanted: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch, SchemaError> {
    match batches {
        [] => return Ok(RecordBatch::new_empty(wanted.clone())),
        [only] => return Ok(only.clone()),
        _ => {}
    }
    if batches.iter().any(|batch| batch.num_columns() != wanted.fields().len()) {
        return Err(SchemaError::Invalid("batches with different columns cannot be joined".into()));
    }
    let columns = wanted.fields().iter().enumerate().map(|(position, field)| {
        let parts: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(position).as_ref()).collect();
        if parts.iter().all(|part| part.data_type() == field.data_type()) {
            return Ok(concat(&parts)?);
        }
        let variants: Vec<_> = batches.iter().map(|batch| &batch.schema_ref().fields()[position]).collect();
        let common = widen(&variants);
        let parts = batches.iter().zip(variants).map(|(batch, variant)| {
            let step = Planner { by_id: false, read: vec![true] }.step(&Node::ready(variant), &common)?;
            step.apply(batch.column(position), &common, &[])
        });
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    });
    batch(wanted, columns.collect::<Result<_, SchemaError>>()?, batches.iter().map(RecordBatch::num_rows).sum())
}

struct Planner {
    by_id: bool,
    /// For each leaf, whether it is read.
    read: Vec<bool>,
}

impl Planner {
    fn members(&mut self, nodes: &[Node], wanted: &Fields, in_order: bool) -> Result<Vec<Option<Member>>, SchemaError> {
        let mut positions = Vec::with_capacity(nodes.len());
        let mut decoded = 0;
        for node in nodes {
            positions.push(decoded);
            decoded += usize::from(self.reads(node));
        }
        let members = wanted.iter().enumerate().map(|(index, field)| {
            let found = match field_id(field).filter(|_| self.by_id) {
                _ if in_order => (index < nodes.len()).then_some(index),
                Some(id) => nodes.iter().position(|node| field_id(&node.field) == Some(id)),
                None => nodes.iter().position(|node| node.field.name() == field.name()),
            };
            found
                .map(|found| Ok(Member { position: positions[found], step: self.step(&nodes[found], field)? }))
                .transpose()
        });
        members.collect()
    }

    fn step(&mut self, node: &Node, wanted: &Field) -> Result<Step, SchemaError> {
        match (node.field.data_type(), wanted.data_type(), &node.children[..]) {
            (DataType::Struct(_), DataType::Struct(fields), children) => {
                let members = self.members(children, fields, false)?;
                // Only a leaf can tell a null struct from a struct of nulls.
                if let (false, Some(child)) = (self.reads(node), children.first()) {
                    self.read[child.leaves.clone()].fill(true);
                }
                Ok(Step::Struct(members))
            }
            (DataType::List(_), DataType::List(element), [child]) => {
                Ok(Step::Repeated(Box::new(self.step(child, element)?)))
            }
            (DataType::Map(..), DataType::Map(entries, _), [child])
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                Ok(Step::Repeated(Box::new(Step::Struct(self.members(&child.children, pair, true)?))))
            }
            (found, wanted_type, _) => {
                if let Some(conversion) = Conversion::plan(found, node.stored, wanted_type, self.by_id) {
                    self.read[node.leaves.clone()].fill(true);
                    Ok(Step::Leaf(conversion))
                } else if *wanted_type == DataType::Utf8 && !self.by_id {
                    Ok(Step::Text(node.field.clone(), Box::new(self.step(node, &node.field)?)))
                } else {
                    let (column, wanted) = (wanted.name().clone(), wanted_type.clone());
                    Err(SchemaError::Incompatible { column, found: found.to_string(), wanted })
                }
            }
        }
    }

    fn reads(&self, node: &Node) -> bool {
        self.read[node.leaves.clone()].contains(&true)
    }
}

impl Step {
    fn apply(&self, array: &ArrayRef, wanted: &Field, constants: &[Constant]) -> Result<ArrayRef, SchemaError> {
        Ok(match (self, wanted.data_type()) {
            (Step::Leaf(conversion), wanted) => conversion.apply(array, wanted)?,
            (Step::Text(own, step), _) => to_text(own, &step.apply(array, own, &[])?)?,
            (Step::Struct(members), DataType::Struct(fields)) => {
                let (array, rows) = (array.as_struct_opt().ok_or_else(unplanned)?, array.len());
                let columns = apply_members(members, array.columns(), fields, rows, constants, false)?;
                let fields = fit_all(fields, &columns).unwrap_or_else(|| fields.clone());
                Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), rows)?)
            }
            (Step::Repeated(step), DataType::List(element)) => {
                let list = array.as_list_opt::<i32>().ok_or_else(unplanned)?;
                let values = step.apply(list.values(), element, constants)?;
                let element = fit(element, &values);
                Arc::new(ListArray::try_new(element, list.offsets().clone(), values, list.nulls().cloned())?)
            }
            (Step::Repeated(step), DataType::Map(entries, sorted)) => {
                let map = array.as_map_opt().ok_or_else(unplanned)?;
                let values = step.apply(&(Arc::new(map.entries().clone()) as ArrayRef), entries, constants)?;
                let (entries, values) = (fit(entries, &values), values.as_struct().clone());
                Arc::new(MapArray::try_new(entries, map.offsets().clone(), values, map.nulls().cloned(), *sorted)?)
            }
            _ => return Err(unplanned()),
        })
    }
}

fn apply_members(
    members: &[Option<Member>],
    decoded: &[ArrayRef],
    wanted: &Fields,
    rows: usize,
    constants: &[Constant],
    top_level: bool,
) -> Result<Vec<ArrayRef>, SchemaError> {
    let mut columns = Vec::with_capacity(members.len());
    for (member, field) in members.iter().zip(wanted) {
        columns.push(match member {
            Some(member) => member.step.apply(decoded.get(member.position).ok_or_else(unplanned)?, field, constants)?,
            None => missing_column(field, rows, constants, top_level)?,
        });
    }
    Ok(columns)
}

fn batch(wanted: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, SchemaError> {
    let schema = fit_all(wanted.fields(), &columns).map_or_else(|| wanted.clone(), |fields| Schema::new(fields).into());
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// `wanted`, changed to suit `values` if timestamps in them fell back to text.
fn fit(wanted: &FieldRef, values: &ArrayRef) -> FieldRef {
    match (wanted.data_type(), values.data_type()) {
        (same, found) if same == found => wanted.clone(),
        (DataType::Timestamp(..), _) => Arc::new(Meaning::Timestamp.holder(wanted)),
        (_, found) => Arc::new(wanted.as_ref().clone().with_data_type(found.clone())),
    }
}

/// The same for siblings; `None` if they suit as they are.
fn fit_all(wanted: &Fields, columns: &[ArrayRef]) -> Option<Fields> {
    let pairs = || wanted.iter().zip(columns);
    let differ = pairs().any(|(field, column)| field.data_type() != column.data_type());
    differ.then(|| pairs().map(|(field, column)| fit(field, column)).collect())
}

pub(super) fn unplanned() -> SchemaError {
    SchemaError::Invalid("decoded columns are not the ones that were planned".into())
}
