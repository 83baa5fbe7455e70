//! What one file holds, in table types.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use parquet::arrow::{PARQUET_FIELD_ID_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::schema::types::{PrimitiveTypeBuilder, SchemaDescPtr, SchemaDescriptor, Type};

use super::stored::{decode_file_schema, redeclare};
use super::{Binding, MappedName, SchemaError, children, field_id};

/// A file's schema, bound to a table's way of naming columns.
#[derive(Clone, Debug)]
pub struct FileSchema {
    pub(super) declared: SchemaDescPtr,
    descriptor: SchemaDescPtr,
    fields: Fields,
    pub(super) columns: Vec<Node>,
    pub(super) by_id: bool,
}

/// A field of a file, at any depth.
#[derive(Clone, Debug)]
pub(super) struct Node {
    /// Its name, id and table type.
    pub field: FieldRef,
    /// The leaf columns under it.
    pub leaves: Range<usize>,
    pub stored: Stored,
    pub children: Vec<Node>,
}

/// How a leaf comes out of the decoder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stored {
    /// In its table type.
    Ready,
    /// As the twelve bytes of an INT96.
    Int96,
    /// As the twelve bytes of an INTERVAL.
    Interval,
    /// As binary that is to be read as text.
    Bytes,
}

impl FileSchema {
    /// Reads what [`encode_file_schema`](super::encode_file_schema) wrote.
    pub fn decode(bytes: &[u8], binding: &Binding) -> Result<Self, SchemaError> {
        let declared = decode_file_schema(bytes)?;
        let descriptor = redeclare(&declared, &decodable)?;
        let mapping = match binding {
            Binding::ByName { .. } => &[][..],
            Binding::ById { name_mapping } => name_mapping,
        };
        let mut binder = Binder { declared: &declared, binding, next_leaf: 0 };
        let columns = binder.siblings(parquet_to_arrow_schema(&descriptor, None)?.fields(), mapping);
        if binder.next_leaf != declared.num_columns() {
            return Err(SchemaError::Invalid("a map has keys or values with no columns".into()));
        }
        let by_id = matches!(binding, Binding::ById { .. });
        // Every value would be null, and every row lost.
        if by_id && mapping.is_empty() && columns.iter().all(|column| field_id(&column.field).is_none()) {
            return Err(SchemaError::NoIds);
        }
        Ok(FileSchema { declared, descriptor, fields: fields_of(&columns), columns, by_id })
    }

    /// The schema to decode pages with. It has the file's leaves and levels, but INT96 and INTERVAL are plain
    /// FIXED_LEN_BYTE_ARRAY(12), the same bytes on disk: the Parquet library would wrap the years 1 and 9999 around,
    /// and drop an interval's months.
    pub fn descriptor(&self) -> &SchemaDescPtr {
        &self.descriptor
    }

    /// What the file contributes, in table types. A name that repeats among its siblings gains `_1`, `_2`, ...
    pub fn fields(&self) -> &Fields {
        &self.fields
    }
}

impl Node {
    /// A field whose values are in table types already.
    pub(super) fn ready(field: &FieldRef) -> Node {
        let children = children(field.data_type()).iter().map(Node::ready).collect();
        Node { field: field.clone(), leaves: 0..1, stored: Stored::Ready, children }
    }
}

pub(super) fn decodable(leaf: &Type) -> Option<PrimitiveTypeBuilder<'_>> {
    let declare = |physical| Type::primitive_type_builder(leaf.name(), physical);
    match (leaf.get_physical_type(), leaf.get_basic_info().converted_type()) {
        (Physical::INT96, _) | (_, ConvertedType::INTERVAL) => {
            Some(declare(Physical::FIXED_LEN_BYTE_ARRAY).with_length(12))
        }
        (_, ConvertedType::ENUM | ConvertedType::JSON) => {
            Some(declare(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)))
        }
        // The Parquet library fails on a repeated leaf for which it has an extension type: JSON or UUID.
        (physical, _) if leaf.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid) => {
            Some(declare(physical).with_length(16))
        }
        _ => None,
    }
}

fn fields_of(nodes: &[Node]) -> Fields {
    nodes.iter().map(|node| node.field.clone()).collect()
}

/// Walks the fields that the decoder gives, in step with the file's leaves.
struct Binder<'a> {
    declared: &'a SchemaDescriptor,
    binding: &'a Binding,
    next_leaf: usize,
}

impl Binder<'_> {
    fn siblings(&mut self, decoded: &Fields, mapping: &[MappedName]) -> Vec<Node> {
        let mut taken: HashSet<String> = decoded.iter().map(|field| field.name().clone()).collect();
        let mut seen = HashSet::new();
        let nodes = decoded.iter().map(|field| {
            let mut name = field.name().clone();
            if !seen.insert(field.name()) {
                let mut candidates = (1..).map(|n: usize| format!("{}_{n}", field.name()));
                name = candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or(name);
            }
            self.node(&name, true, field, mapping)
        });
        nodes.collect()
    }

    fn node(&mut self, name: &str, nullable: bool, decoded: &Field, mapping: &[MappedName]) -> Node {
        let mapped = mapping.iter().find(|mapped| mapped.names.iter().any(|known| known == name));
        let inner = mapped.map_or(&[][..], |mapped| &mapped.children);
        let first_leaf = self.next_leaf;
        let nested = |data_type, children| (Field::new(name, data_type, nullable), Stored::Ready, children);
        let (mut field, stored, children) = match (decoded.data_type(), children(decoded.data_type())) {
            (DataType::Struct(fields), _) => {
                let members = self.siblings(fields, inner);
                nested(DataType::Struct(fields_of(&members)), members)
            }
            (DataType::List(_), [element]) => {
                let element = self.node("element", true, element, inner);
                nested(DataType::List(element.field.clone()), vec![element])
            }
            (DataType::Map(..), [entries]) => {
                let roles = [("key", false), ("value", true)].into_iter().zip(children(entries.data_type()));
                let pair: Vec<_> =
                    roles.map(|((role, nullable), field)| self.node(role, nullable, field, inner)).collect();
                let field = Arc::new(Field::new_struct("key_value", fields_of(&pair), false));
                let entries = Node { field, leaves: first_leaf..self.next_leaf, stored: Stored::Ready, children: pair };
                nested(DataType::Map(entries.field.clone(), false), vec![entries])
            }
            (data_type, _) => {
                let (field, stored) = self.leaf(Field::new(name, data_type.clone(), nullable));
                (field, stored, Vec::new())
            }
        };
        if let (Binding::ById { .. }, Some(id)) = (self.binding, field_id(decoded).or(mapped.and_then(|m| m.id))) {
            field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.into(), id.to_string());
        }
        Node { field: Arc::new(field), leaves: first_leaf..self.next_leaf, stored, children }
    }

    fn leaf(&mut self, field: Field) -> (Field, Stored) {
        let leaf = self.declared.column(self.next_leaf);
        self.next_leaf += 1;
        let binary = matches!(field.data_type(), DataType::Binary | DataType::FixedSizeBinary(_));
        if leaf.physical_type() == Physical::INT96 {
            (field.with_data_type(DataType::Timestamp(TimeUnit::Nanosecond, None)), Stored::Int96)
        } else if leaf.converted_type() == ConvertedType::INTERVAL {
            (field.with_data_type(DataType::Interval(IntervalUnit::MonthDayNano)), Stored::Interval)
        } else if leaf.logical_type_ref() == Some(&LogicalType::Uuid) {
            (field.with_extension_type(arrow_schema::extension::Uuid), Stored::Ready)
        } else if binary && *self.binding == (Binding::ByName { binary_as_string: true }) {
            (field.with_data_type(DataType::Utf8), Stored::Bytes)
        } else {
            (field, Stored::Ready)
        }
    }
}
