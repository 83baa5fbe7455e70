//! A table's key fragments, and the list by which a snapshot names them.
//!
//! Every data file of a snapshot is in exactly one of its fragments. A list that falls short of that is damage: a
//! lookup then fails, and the fragments are built again.

use std::collections::HashMap;

use formats::file::Identity;
use formats::wire::checksum;
use iceberg::spec::DataFile;
use needle::origin::ListedFile;
use needle::parts::{FragmentPart, PartWriter};
use needle::store::Location;
use needle::{Error, Result};
use serde::{Deserialize, Serialize};

use super::committed::{Committed, TOTAL_FILES};
use super::layout::{self, Staged, check_format, unique_name};
use super::shape::Shape;

const FORMAT: i64 = 1;
/// The summary's entry that names the list, from the table's folder.
pub(super) const LIST: &str = "needle.fragments";
const LIST_CHECKSUM: &str = "needle.fragments-xxh3";
/// Bounds the memory of building or merging one fragment.
const MEMORY: usize = 32 << 20;
/// Files are indexed about this many rows to a fragment.
const FRAGMENT_ROWS: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct List {
    format: i64,
    key_fields: Vec<String>,
    fragments: Vec<FragmentPart>,
}

/// Where the fragments of the table at `table` are.
pub(super) fn folder(table: &Location) -> Result<Location> {
    table.join("keys")
}

pub(super) fn writer<'a>(folder: &'a Location, shape: &'a Shape) -> PartWriter<'a> {
    PartWriter { folder, table: &shape.keyed, memory: MEMORY }
}

/// Indexes `files` of the table at `table` by the keys of `shape`.
pub(super) fn build(
    table: &Location,
    shape: &Shape,
    mut files: &[&DataFile],
    staged: &mut Staged,
) -> Result<Vec<FragmentPart>> {
    let listed = |file: &&DataFile| {
        let location = table.join(file.file_path())?;
        // These files never change, so their size is enough, and they survive a restore.
        let identity = Identity { size: file.file_size_in_bytes(), mtime_ns: None, etag: None };
        let path = location.relative_to(table).unwrap_or(file.file_path()).to_owned();
        Ok(ListedFile { path, identity, constants: Vec::new(), revision: 0 })
    };
    let (folder, mut parts) = (folder(table)?, Vec::new());
    while !files.is_empty() && !shape.keyed.keys.is_empty() {
        let (mut count, mut rows) = (0, 0);
        while count < files.len() && rows < FRAGMENT_ROWS {
            (count, rows) = (count + 1, rows + files[count].record_count());
        }
        let listed = files[..count].iter().map(listed).collect::<Result<Vec<_>>>()?;
        if let Some(part) = writer(&folder, shape).build(table, &listed, rows)? {
            staged.add(part.location(&folder)?);
            parts.push(part);
        }
        files = &files[count..];
    }
    Ok(parts)
}

/// Writes the list of `parts`, and gives the entries by which a snapshot's summary names it.
pub(super) fn write_list(
    table: &Location,
    shape: &Shape,
    parts: &[FragmentPart],
    staged: &mut Staged,
) -> Result<HashMap<String, String>> {
    if parts.is_empty() {
        return Ok(HashMap::new());
    }
    let list =
        List { format: FORMAT, key_fields: shape.config.doc_mapping.key_fields.clone(), fragments: parts.into() };
    let name = format!("keys/{}.json", unique_name());
    let bytes = serde_json::to_vec(&list).map_err(|error| Error::io(&name, error))?;
    layout::put(&staged.add(table.join(&name)?), &bytes)?;
    Ok(HashMap::from([(LIST.into(), name), (LIST_CHECKSUM.into(), checksum(&bytes).to_string())]))
}

pub(super) fn read_list(table: &Committed) -> Result<Vec<FragmentPart>> {
    let (key_fields, files) = (&table.shape.config.doc_mapping.key_fields, table.total(TOTAL_FILES));
    if key_fields.is_empty() || table.snapshot.is_none() {
        return Ok(Vec::new());
    }
    let unnamed = || Error::damaged(&table.row.metadata_location, "its snapshot names no fragments");
    let file = table.folder.join(table.summary(LIST).ok_or_else(unnamed)?)?;
    let (bytes, _) = file.read_all()?.ok_or_else(|| Error::damaged(&file, "it is missing"))?;
    if checksum(&bytes) != table.total(LIST_CHECKSUM) {
        return Err(Error::damaged(&file, "it fails its checksum"));
    }
    let list: List = serde_json::from_slice(&bytes).map_err(|error| Error::damaged(&file, error))?;
    check_format(&file, list.format, FORMAT)?;
    if list.key_fields != *key_fields || list.fragments.iter().map(FragmentPart::live_files).sum::<u64>() != files {
        return Err(Error::damaged(&file, "it does not cover the snapshot's files"));
    }
    Ok(list.fragments)
}
