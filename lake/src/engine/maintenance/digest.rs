//! The little that planning needs of a manifest. It is cached, so that a sweep reads only the manifests that are new.

use std::ops::RangeInclusive;
use std::sync::Arc;

use iceberg::spec::{DataFile, Literal, ManifestFile, PrimitiveLiteral};
use needle::Result;
use quick_cache::Weighter;

use super::tiers;
use crate::engine::committed::Committed;
use crate::engine::data_name::{DataName, Level};
use crate::engine::manifests;
use crate::engine::time_order::DAY_MICROS;

/// How many files' briefs are kept, over all tables. Each takes about 300 bytes.
const CACHED_BRIEFS: u64 = 256 << 10;

/// A data file of some version of a table.
#[derive(Clone, Debug)]
pub(super) struct Brief {
    pub path: Arc<str>,
    /// The manifest that has it in that version.
    pub manifest: Arc<str>,
    /// Absent if it is unpartitioned.
    pub day: Option<i32>,
    pub times: RangeInclusive<i64>,
    pub bytes: u64,
    pub rows: u64,
    pub level: Level,
    pub written_ms: i64,
}

impl Brief {
    pub fn new(version: &Committed, manifest: &Arc<str>, file: &DataFile) -> Self {
        let shape = &version.shape;
        let time = formats::schema::field_id(shape.schema().field(shape.mapping.time_column()));
        let [first, last] =
            [file.lower_bounds(), file.upper_bounds()].map(|bounds| match bounds.get(&time?)?.literal() {
                PrimitiveLiteral::Long(micros) => Some(*micros),
                _ => None,
            });
        let day = match file.partition().fields() {
            [Some(Literal::Primitive(PrimitiveLiteral::Int(day)))] => Some(*day),
            _ => None,
        };
        let DataName { level, written_ms, .. } = DataName::of(file.file_path());
        Brief {
            path: file.file_path().into(),
            manifest: manifest.clone(),
            day,
            times: first.unwrap_or(i64::MIN)..=last.unwrap_or(i64::MAX),
            bytes: file.file_size_in_bytes(),
            rows: file.record_count(),
            level,
            written_ms,
        }
    }

    /// Every file of `manifest`.
    pub fn all(version: &Committed, manifest: &ManifestFile) -> Result<Vec<Brief>> {
        let (entries, path) = (manifests::read(&version.folder, manifest)?, manifest.manifest_path.as_str().into());
        Ok(entries.iter().map(|entry| Brief::new(version, &path, entry.data_file())).collect())
    }

    /// Retention acts once it keeps no time before this: the whole file has expired, or a row has for a day.
    pub fn expires(&self) -> i64 {
        self.times.end().saturating_add(1).min(self.times.start().saturating_add(DAY_MICROS))
    }
}

pub(super) struct Digest {
    /// The files that compaction may take.
    pub mergeable: Vec<Brief>,
    /// The first [`Brief::expires`] of all files.
    pub expires: i64,
}

pub(super) struct Digests(quick_cache::sync::Cache<String, Arc<Digest>, ByBriefs>);

#[derive(Clone)]
struct ByBriefs;

impl Weighter<String, Arc<Digest>> for ByBriefs {
    fn weight(&self, _: &String, digest: &Arc<Digest>) -> u64 {
        digest.mergeable.len() as u64 + 1
    }
}

impl Default for Digests {
    fn default() -> Self {
        Digests(quick_cache::sync::Cache::with_weighter(64, CACHED_BRIEFS, ByBriefs))
    }
}

impl Digests {
    pub fn of(&self, version: &Committed, manifest: &ManifestFile) -> Result<Arc<Digest>> {
        self.0.get_or_insert_with(&manifest.manifest_path, || {
            let files = Brief::all(version, manifest)?;
            let expires = files.iter().map(Brief::expires).min().unwrap_or(i64::MAX);
            Ok(Arc::new(Digest {
                mergeable: files.iter().filter(|file| tiers::is_mergeable(file)).cloned().collect(),
                expires,
            }))
        })
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}
