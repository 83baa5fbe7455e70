//! A table's key fragments, and the list by which a snapshot names them.
//!
//! Every data file of a snapshot is in exactly one of its fragments. A list that falls short of that is damage: a
//! lookup then fails, and the fragments are built again.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use formats::file::Identity;
use formats::key::parse_key;
use formats::wire::checksum;
use iceberg::spec::{DataFile, Snapshot};
use needle::fragment::{BlockCache, Fragment};
use needle::origin::ListedFile;
use needle::parts::{FragmentPart, PartWriter};
use needle::store::Location;
use needle::{Error, Result};
use roaring::RoaringBitmap;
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

/// The last part of a path, which is unique in its table.
pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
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

/// The list that `snapshot` names, if it names one.
fn list_of(table: &Location, snapshot: &Snapshot) -> Result<Option<(Location, List)>> {
    let summary = &snapshot.summary().additional_properties;
    let Some(file) = summary.get(LIST).map(|name| table.join(name)).transpose()? else { return Ok(None) };
    let (bytes, _) = file.read_all()?.ok_or_else(|| Error::damaged(&file, "it is missing"))?;
    if summary.get(LIST_CHECKSUM) != Some(&checksum(&bytes).to_string()) {
        return Err(Error::damaged(&file, "it fails its checksum"));
    }
    let list: List = serde_json::from_slice(&bytes).map_err(|error| Error::damaged(&file, error))?;
    check_format(&file, list.format, FORMAT).map(|()| Some((file, list)))
}

pub(super) fn read_list(table: &Committed) -> Result<Vec<FragmentPart>> {
    let (key_fields, files) = (&table.shape.config.doc_mapping.key_fields, table.total(TOTAL_FILES));
    let Some(snapshot) = table.snapshot.as_ref().filter(|_| !key_fields.is_empty() && files > 0) else {
        return Ok(Vec::new());
    };
    let unnamed = || Error::damaged(&table.row.metadata_location, "its snapshot names no fragments");
    let (file, list) = list_of(&table.folder, snapshot)?.ok_or_else(unnamed)?;
    if list.key_fields != *key_fields || list.fragments.iter().map(FragmentPart::live_files).sum::<u64>() != files {
        return Err(Error::damaged(&file, "it does not cover the snapshot's files"));
    }
    Ok(list.fragments)
}

/// The file names of a snapshot's list and fragments.
pub(super) fn named_by(table: &Location, snapshot: &Snapshot) -> Result<Vec<String>> {
    let Some((file, list)) = list_of(table, snapshot)? else { return Ok(Vec::new()) };
    Ok(list.fragments.into_iter().map(|part| part.id).chain([file.name().into()]).collect())
}

pub(super) fn name_in(fragment: &Fragment, file: u32) -> Result<String> {
    Ok(file_name(&fragment.file_record(&fragment.file_slot(file)?)?.path).into())
}

/// The names of the data files in which the key `field` may have one of `values`.
pub(super) fn files_with(
    table: &Committed,
    field: &str,
    values: &[String],
    blocks: &BlockCache,
) -> Result<HashSet<String>> {
    let (keyed, mut names) = (&table.shape.keyed, HashSet::new());
    let key = table.shape.config.doc_mapping.key_fields.iter().position(|key| key == field);
    let key = key.ok_or_else(|| Error::Settings(format!("{field} is not a key field")))?;
    let canonical = values.iter().filter_map(|value| parse_key(&keyed.keys[key].forms, value));
    let hashes: Vec<_> = canonical.map(|value| keyed.hash(&value)).collect();
    for live in table.fragments(blocks, &[])? {
        let (fragment, mut files) = (&*live.fragment, RoaringBitmap::new());
        for postings in hashes.iter().filter_map(|hash| fragment.find(key, *hash).transpose()) {
            for entry in postings?.entries() {
                files.insert(fragment.checked(entry)?.file);
            }
        }
        for file in files - &live.dropped {
            names.insert(name_in(fragment, file)?);
        }
    }
    Ok(names)
}

/// Marks data files as gone in whichever fragments have them. It searches each fragment once.
pub(super) struct Dropper<'a> {
    folder: Location,
    blocks: &'a BlockCache,
    names: HashSet<&'a str>,
    /// Their numbers in each fragment that has been searched.
    found: HashMap<String, RoaringBitmap>,
}

impl<'a> Dropper<'a> {
    pub fn new(table: &Committed, paths: impl Iterator<Item = &'a str>, blocks: &'a BlockCache) -> Result<Self> {
        let names = paths.map(file_name).collect();
        Ok(Dropper { folder: folder(&table.folder)?, blocks, names, found: HashMap::new() })
    }

    /// `parts`, which have all of the files, without them. A fragment that is left with none is left out.
    pub fn drop_from(&mut self, parts: &[FragmentPart]) -> Result<Vec<FragmentPart>> {
        let (mut parts, mut dropped) = (parts.to_vec(), 0);
        // Those that are known first, then the latest, since rewrites mostly take young files.
        let mut order: Vec<_> = parts.iter_mut().collect();
        order.sort_by_key(|part| (!self.found.contains_key(&part.id), Reverse(part.created_at)));
        for part in order {
            if dropped == self.names.len() as u64 {
                break;
            }
            if !self.found.contains_key(&part.id) {
                self.found.insert(part.id.clone(), self.search(part)?);
            }
            dropped += self.found[&part.id].difference_len(&part.dropped);
            part.dropped |= &self.found[&part.id];
        }
        if dropped != self.names.len() as u64 && !parts.is_empty() {
            return Err(Error::damaged(&self.folder, "its fragments do not cover the snapshot's files"));
        }
        parts.retain(|part| part.live_files() > 0);
        Ok(parts)
    }

    fn search(&self, part: &FragmentPart) -> Result<RoaringBitmap> {
        let (live, mut numbers) = (part.open(&self.folder, self.blocks)?, RoaringBitmap::new());
        for file in (0..part.descriptor.files).filter(|file| !part.dropped.contains(*file)) {
            if self.names.contains(&*name_in(&live.fragment, file)?) {
                numbers.insert(file);
            }
        }
        Ok(numbers)
    }
}
