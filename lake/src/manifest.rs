//! Reads the live entries of a manifest.
//!
//! The `iceberg` crate's reader finds partition values by name, so it gives null for any field whose name Avro had to
//! change (`my app`, `pos.x`), and deletes would then reach other partitions. Here they are taken by position.

use std::borrow::Cow;

use apache_avro::types::Value;
use formats::file::Scalar;
use iceberg::spec::{ManifestContentType, ManifestFile};
use serde::{Deserialize, Serialize};

const ADDED: i64 = 1;
const DELETED: i64 = 2;
const SYNC_MARKER_BYTES: usize = 16;

/// A data or delete file of a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// As written.
    pub path: String,
    pub size: u64,
    /// The data sequence number, which orders rows and deletes.
    pub sequence: i64,
    /// The snapshot that added it.
    pub added_by: i64,
    pub spec_id: i32,
    /// One value for each field of the partition spec, the same whatever the width of its type.
    pub partition: Vec<Scalar>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    Data,
    /// `targets` are the data files that it deletes from; `None` until the file has been read to learn them.
    Positions {
        targets: Option<Vec<String>>,
    },
    Vector {
        target: String,
        offset: u64,
        length: u64,
    },
    Equality {
        ids: Vec<i32>,
    },
    /// A file that cannot be read, and why not.
    Unsupported {
        is_data: bool,
        reason: String,
    },
}

pub(crate) fn parse(bytes: &[u8], manifest: &ManifestFile) -> Result<Vec<Entry>, String> {
    let bytes = without_uuid_type(bytes);
    let mut entries = Vec::new();
    for record in apache_avro::Reader::new(&bytes[..]).map_err(|error| error.to_string())? {
        let record = record.map_err(|error| error.to_string())?;
        if field(&record, "status").and_then(integer) != Some(DELETED) {
            entries.push(entry(&record, manifest).ok_or("an entry lacks a field that it must have")?);
        }
    }
    // An Avro file cut between two blocks is still valid.
    let counted = manifest.added_files_count.zip(manifest.existing_files_count);
    match counted.map(|(added, existing)| added as usize + existing as usize) {
        Some(counted) if entries.len() < counted => Err(format!("it has {} of {counted} entries", entries.len())),
        _ => Ok(entries),
    }
}

fn entry(record: &Value, manifest: &ManifestFile) -> Option<Entry> {
    let file = field(record, "data_file")?;
    let Value::Record(partition) = field(file, "partition")? else { return None };
    let inherits = integer(field(record, "status")?)? == ADDED || manifest.sequence_number == 0;
    Some(Entry {
        path: text(file, "file_path")?.to_owned(),
        size: size(file, "file_size_in_bytes")?,
        sequence: field(record, "sequence_number").and_then(integer).or(inherits.then_some(manifest.sequence_number))?,
        added_by: field(record, "snapshot_id").and_then(integer).unwrap_or(manifest.added_snapshot_id),
        spec_id: manifest.partition_spec_id,
        partition: partition.iter().map(|(_, value)| scalar(value)).collect::<Option<_>>()?,
        content: content(file, manifest)?,
    })
}

fn content(file: &Value, manifest: &ManifestFile) -> Option<Content> {
    let kind = field(file, "content").and_then(integer).unwrap_or(0);
    let is_data = manifest.content == ManifestContentType::Data && kind == 0;
    let unsupported = |reason: String| Content::Unsupported { is_data, reason };
    let target = text(file, "referenced_data_file").map(str::to_owned);
    Some(match (kind, text(file, "file_format")?.to_ascii_uppercase().as_str()) {
        _ if field(file, "key_metadata").is_some_and(|key| *key != Value::Bytes(Vec::new())) => {
            unsupported("it is encrypted".into())
        }
        (0, "PARQUET") if is_data => Content::Data,
        (1, "PARQUET") => Content::Positions { targets: target.map(|target| vec![target]) },
        (1, "PUFFIN") => Content::Vector {
            target: target?,
            offset: size(file, "content_offset")?,
            length: size(file, "content_size_in_bytes")?,
        },
        (2, "PARQUET") => match field(file, "equality_ids") {
            Some(Value::Array(ids)) if !ids.is_empty() => {
                Content::Equality { ids: ids.iter().map(|id| integer(id)?.try_into().ok()).collect::<Option<_>>()? }
            }
            _ => unsupported("it names no columns to compare".into()),
        },
        (_, "PARQUET") => unsupported(format!("its content is of the unknown kind {kind}")),
        (_, format) => unsupported(format!("it is {format}, and Needle reads only Parquet")),
    })
}

/// The field, unless it is absent or null.
fn field<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Record(fields) = record else { return None };
    let value = match &fields.iter().find(|(known, _)| known == name)?.1 {
        Value::Union(_, value) => value,
        value => value,
    };
    Some(value).filter(|value| !matches!(value, Value::Null))
}

fn text<'a>(record: &'a Value, name: &str) -> Option<&'a str> {
    if let Value::String(text) = field(record, name)? { Some(text) } else { None }
}

fn size(record: &Value, name: &str) -> Option<u64> {
    integer(field(record, name)?)?.try_into().ok()
}

fn integer(value: &Value) -> Option<i64> {
    use Value::*;
    match value {
        Int(number) | Date(number) => Some((*number).into()),
        Long(number) | TimeMicros(number) | TimestampMicros(number) | TimestampNanos(number) => Some(*number),
        LocalTimestampMicros(number) | LocalTimestampNanos(number) => Some(*number),
        _ => None,
    }
}

fn scalar(value: &Value) -> Option<Scalar> {
    Some(match value {
        Value::Union(_, value) => scalar(value)?,
        Value::Null => Scalar::Null,
        Value::Boolean(value) => Scalar::Bool(*value),
        Value::Float(value) => Scalar::Float((*value).into()),
        Value::Double(value) => Scalar::Float(*value),
        Value::String(text) => Scalar::Text(text.clone()),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Scalar::Bytes(bytes.clone()),
        Value::Decimal(decimal) => {
            let bytes = Vec::<u8>::try_from(decimal).ok().filter(|bytes| bytes.len() <= 16)?;
            let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
            Scalar::Int(bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte)))
        }
        value => Scalar::Int(integer(value)?.into()),
    })
}

/// Renames the `uuid` logical type in the header's schema. `apache_avro` expects a length before each UUID, where
/// Iceberg writes 16 bare bytes; a logical type that it does not know, it reads as the bytes they are.
fn without_uuid_type(file: &[u8]) -> Cow<'_, [u8]> {
    let find = |haystack: &[u8], needle: &[u8]| haystack.windows(needle.len()).position(|window| window == needle);
    // The header ends with the same marker as the file.
    let header_end = file.last_chunk::<SYNC_MARKER_BYTES>().and_then(|marker| find(file, marker)).unwrap_or(0);
    let mut file = Cow::Borrowed(file);
    for spelling in [&br#""logicalType":"uuid"#[..], br#""logicalType": "uuid"#] {
        while let Some(start) = find(&file[..header_end], spelling) {
            file.to_mut()[start + spelling.len() - 1] = b'_';
        }
    }
    file
}
