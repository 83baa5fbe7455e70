//! The registry: the one file of an index that changes. It names the live fragments, and is swapped atomically.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use formats::file::Identity;
use formats::fragment::Descriptor;
use formats::wire::checksum;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::fragment::{BlockCache, FragmentBytes};
use crate::origin::OriginSpec;
use crate::source::LiveFragment;
use crate::store::Location;
use crate::table::Table;
use crate::{Error, Result};

pub(crate) const REGISTRY: &str = "registry.json";
/// The folder of the immutable files that registries name.
pub(crate) const PARTS: &str = "parts";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    /// Of the format's digits, then the text of `index`.
    checksum: u64,
    #[serde(borrow)]
    index: &'a RawValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registry {
    /// Changes whenever readers have something new to see.
    pub version: String,
    /// Changes at every write, so that a store's ETag does too.
    pub nonce: u64,
    pub updated_at: DateTime<Utc>,
    pub origin: OriginSpec,
    pub root: Root,
    pub named: NamedColumns,
    pub table: Table,
    pub snapshot: Option<String>,
    /// The origin's own state.
    pub state: Option<StatePart>,
    pub fragments: Vec<FragmentPart>,
    /// The hashes of hidden primary keys.
    pub forgotten: BTreeSet<u64>,
    /// Parts that running readers may still need.
    pub retired: Vec<RetiredPart>,
}

/// The columns as the user named them, which in a table may since have been renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NamedColumns {
    pub key: Vec<String>,
    pub secondary: Vec<String>,
    pub time: Option<String>,
    pub sum: Option<String>,
    #[serde(with = "crate::table::stored_unit")]
    pub time_unit: Option<arrow::datatypes::TimeUnit>,
}

/// Where the data is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Root {
    pub location: String,
    /// The real paths of the index and of the data when this was written, if both are local.
    pub real_paths: Option<(PathBuf, PathBuf)>,
}

/// A stored fragment, as whatever names it records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FragmentPart {
    /// The name of its file.
    pub id: String,
    /// When it was written.
    pub created_at: DateTime<Utc>,
    /// Where its parts are.
    pub descriptor: Descriptor,
    /// The numbers of its files that have since changed or gone.
    #[serde(with = "stored_bitmap")]
    pub dropped: RoaringBitmap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StatePart {
    pub id: String,
    pub checksum: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RetiredPart {
    pub id: String,
    pub at: DateTime<Utc>,
}

/// A new name for a part or a version.
pub(crate) fn new_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub(crate) fn is_id(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn part(index: &Location, id: &str) -> Result<Location> {
    if !is_id(id) {
        return Err(Error::damaged(index.join(REGISTRY)?, "it names a part wrongly"));
    }
    index.join(&format!("{PARTS}/{id}"))
}

fn sum_of(format: u32, index: &RawValue) -> u64 {
    checksum(format!("{format}{index}").as_bytes())
}

/// Whether this is sound JSON that was never a registry. A damaged registry is replaced, and this must not be.
fn is_foreign(bytes: &[u8]) -> bool {
    let ours = |json: Value| ["format", "checksum", "index"].iter().filter(|name| json.get(**name).is_some()).count();
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice::<Value>(text).is_ok_and(|json| ours(json) < 2)
}

impl Registry {
    /// The registry's bytes and their version, unless there is no index.
    pub fn fetch(index: &Location) -> Result<Option<(Bytes, Identity)>> {
        index.join(REGISTRY)?.read_all()
    }

    pub fn read(index: &Location) -> Result<Registry> {
        let (bytes, _) = Registry::fetch(index)?.ok_or_else(|| Error::NoIndex(index.to_string()))?;
        Registry::decode(&bytes, index)
    }

    /// Reads the registry of the index that is now at `index`.
    pub fn decode(bytes: &[u8], index: &Location) -> Result<Registry> {
        let location = index.join(REGISTRY)?;
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(|error| match is_foreign(bytes) {
            true => {
                Error::Settings(format!("{location} is another program's file; give the index a folder of its own"))
            }
            false => Error::damaged(&location, error),
        })?;
        if envelope.checksum != sum_of(envelope.format, envelope.index) {
            return Err(Error::damaged(location, "it fails its checksum"));
        }
        if envelope.format != FORMAT {
            let found = envelope.format;
            return Err(Error::Settings(format!("{location} has format {found}, not {FORMAT}; upgrade Needle")));
        }
        let mut registry: Registry =
            serde_json::from_str(envelope.index.get()).map_err(|error| Error::damaged(&location, error))?;
        if registry.table.keys.is_empty() {
            return Err(Error::damaged(location, "it has no key"));
        }
        registry.follow_move(index);
        Ok(registry)
    }

    pub fn encode(&self) -> serde_json::Result<Bytes> {
        let index = serde_json::value::to_raw_value(self)?;
        Ok(serde_json::to_vec(&Envelope { format: FORMAT, checksum: sum_of(FORMAT, &index), index: &index })?.into())
    }

    pub fn file_count(&self) -> u64 {
        self.fragments.iter().map(FragmentPart::live_files).sum()
    }

    pub fn index_bytes(&self) -> u64 {
        self.fragments.iter().map(|part| part.descriptor.size).sum()
    }

    /// The ids of the parts in use.
    pub fn live_parts(&self) -> impl Iterator<Item = &String> {
        self.fragments.iter().map(|fragment| &fragment.id).chain(self.state.iter().map(|state| &state.id))
    }

    /// If the index has moved and a folder's data has come along, points at the data's new place.
    fn follow_move(&mut self, index: &Location) {
        let moved = self.root.after_move(index, |folder| self.has_files_in(index, folder));
        let (OriginSpec::Folder { data }, Some(moved)) = (&mut self.origin, moved) else { return };
        if let Some(pattern) = data.strip_prefix(&self.root.location) {
            *data = format!("{moved}{pattern}");
        }
        self.root.location = moved;
    }

    /// Whether `folder` has a file by the name of an indexed one, unless there is no name to try.
    fn has_files_in(&self, index: &Location, folder: &Path) -> Option<bool> {
        const MOST_TRIES: usize = 1000;
        let blocks = BlockCache::new(0);
        let fragments = self.fragments.iter().rev().filter_map(|part| part.open(index, &blocks).ok());
        let records = fragments.flat_map(|LiveFragment { fragment, .. }| {
            let numbers = (0..fragment.descriptor.files).rev();
            numbers.filter_map(move |file| fragment.file_record(&fragment.file_slot(file).ok()?).ok())
        });
        let mut records = records.take(MOST_TRIES).peekable();
        records.peek()?;
        Some(records.any(|record| folder.join(&*record.path).is_file()))
    }
}

fn real_path(location: &Location) -> Option<PathBuf> {
    location.as_local()?.canonicalize().ok().filter(|path| path.to_str().is_some())
}

impl Root {
    pub fn new(index: &Location, root: &Location) -> Root {
        Root { location: root.to_string(), real_paths: real_path(index).zip(real_path(root)) }
    }

    fn after_move(&self, index: &Location, has_files: impl Fn(&Path) -> Option<bool>) -> Option<String> {
        let (old_index, old_root) = self.real_paths.as_ref()?;
        let new_index = real_path(index).filter(|new| new != old_index)?;
        let mut pairs = old_index.ancestors().zip(new_index.ancestors());
        let moved = |(old, new): (&Path, &Path)| Some(new.join(old_root.strip_prefix(old).ok()?));
        let new_root: PathBuf = pairs.find_map(moved).filter(|root| root.is_dir())?.components().collect();
        let came_along = match has_files(&new_root) {
            Some(true) => true,
            // An index that was inside its data has some folder above it wherever it goes.
            Some(false) if old_index.starts_with(old_root) => false,
            _ => !old_root.is_dir(),
        };
        new_root.to_str().filter(|_| came_along).map(String::from)
    }
}

impl FragmentPart {
    /// Its file, under the folder `index`.
    pub fn location(&self, index: &Location) -> Result<Location> {
        part(index, &self.id)
    }

    /// Opens it for lookups.
    pub fn open(&self, index: &Location, cache: &BlockCache) -> Result<LiveFragment> {
        let fragment = FragmentBytes::open(self.location(index)?, self.descriptor.clone(), cache)?;
        Ok(LiveFragment { fragment: Arc::new(fragment), dropped: self.dropped.clone() })
    }

    /// How many of its files are not dropped.
    pub fn live_files(&self) -> u64 {
        u64::from(self.descriptor.files).saturating_sub(self.dropped.len())
    }
}

impl StatePart {
    pub fn read(&self, index: &Location) -> Result<Bytes> {
        let location = part(index, &self.id)?;
        let bytes = location.read_all()?.map(|(bytes, _)| bytes).filter(|bytes| checksum(bytes) == self.checksum);
        bytes.ok_or_else(|| Error::damaged(location, "it is missing or fails its checksum"))
    }
}

/// A bitmap as the hex of Roaring's portable form.
mod stored_bitmap {
    use roaring::RoaringBitmap;
    use serde::{Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(bitmap: &RoaringBitmap, to: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        bitmap.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        hex::serialize(bytes, to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<RoaringBitmap, D::Error> {
        RoaringBitmap::deserialize_from(&hex::deserialize::<_, Vec<u8>>(from)?[..]).map_err(de::Error::custom)
    }
}
