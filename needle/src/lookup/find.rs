//! From keys to their entries and files, in the index alone.

use std::ops::Range;

use formats::fragment::{Cover, Postings, Runs, TimeSpan};

use super::Covering;
use super::bounds::too_many;
use crate::fragment::Prefetch;
use crate::read::{Halt, Holder, Holding};
use crate::source::{IndexedFile, Source};
use crate::table::Table;
use crate::{Control, Result};

/// What [`Covering::file`] calls rows that are in no file yet.
const IN_MEMORY: &str = "wal";

/// One key's entries in one fragment.
pub(super) struct Found {
    key: usize,
    fragment: usize,
    pub postings: Postings,
}

/// One key's rows in one holder.
pub(super) struct Hit<'a> {
    pub holder: usize,
    pub covering: Covering,
    /// Holds the times of its rows, and is as tight as the index knows.
    pub times: TimeSpan,
    /// The rows that still count, and how many they are.
    pub rows: Rows<'a>,
    pub count: u64,
}

/// Ascending ranges of rows. They are left encoded until a filter needs to change them.
pub(super) enum Rows<'a> {
    Stored(Runs<'a>),
    Listed(Vec<Range<u64>>),
}

impl Hit<'_> {
    pub fn runs(&self) -> impl Iterator<Item = Holding> {
        let (stored, listed) = match &self.rows {
            Rows::Stored(runs) => (Some(runs.clone()), &[][..]),
            Rows::Listed(runs) => (None, &runs[..]),
        };
        stored.into_iter().flatten().chain(listed.iter().cloned()).map(|rows| Holding { holder: self.holder, rows })
    }
}

/// Searches every fragment for key number `table` with these canonical `keys`, whose entries may take `max_bytes`.
pub(super) fn find(
    source: &dyn Source,
    table: usize,
    keys: &[Option<Vec<u8>>],
    max_bytes: u64,
    control: &Control,
) -> Result<Vec<Found>> {
    /// Long postings past this are fetched only if they are the key's.
    const BUCKET_READ: u64 = 256 << 10;
    let hash = |(key, canonical): (usize, &Option<Vec<u8>>)| Some((key, source.table().hash(canonical.as_ref()?)));
    // Secondary tables are built without the rows of forgotten keys.
    let visible = |(_, hash): &(usize, u64)| table > 0 || !source.is_forgotten(*hash);
    let hashes: Vec<_> = keys.iter().enumerate().filter_map(hash).filter(visible).collect();
    let probes = source
        .fragments()
        .iter()
        .enumerate()
        .flat_map(|(number, live)| hashes.iter().map(move |&(key, hash)| (number, &*live.fragment, key, hash)));

    let (mut ahead, remote) = (Prefetch::default(), probes.clone().filter(|probe| probe.1.bytes.is_remote()));
    for (_, fragment, _, hash) in remote.clone() {
        ahead.add(fragment, fragment.bucket_slot(table, fragment.bucket_of(table, hash)?)?);
    }
    ahead.run(control)?;
    for (_, fragment, _, hash) in remote {
        let extent = fragment.bucket_extent(table, fragment.bucket_of(table, hash)?)?;
        ahead.add(fragment, extent.start..extent.end.min(extent.start + BUCKET_READ));
    }
    ahead.run(control)?;

    let (mut found, mut room) = (Vec::new(), max_bytes);
    for (number, fragment, key, hash) in probes {
        if let Some(postings) = fragment.find(table, hash)? {
            room = room.checked_sub(postings.bytes().len() as u64).ok_or_else(|| too_many("rows"))?;
            found.push(Found { key, fragment: number, postings });
        }
    }
    Ok(found)
}

/// The holders of some keys' rows, by path, and each key's hits in that order.
pub(super) struct Resolved<'a> {
    pub holders: Vec<Holder<'a>>,
    pub hits: Vec<Vec<Hit<'a>>>,
}

impl<'a> Resolved<'a> {
    pub fn new(
        source: &'a dyn Source,
        found: &'a [Found],
        keys: usize,
        layouts: bool,
        control: &Control,
    ) -> Result<Self> {
        let (fragments, mut entries) = (source.fragments(), Vec::new());
        for found in found {
            let live = &fragments[found.fragment];
            for entry in found.postings.entries() {
                let entry = live.fragment.checked(entry)?;
                if !live.dropped.contains(entry.file) {
                    entries.push(((found.fragment, entry.file), found.key, entry));
                }
            }
        }
        entries.sort_by_key(|(file, ..)| *file);
        let groups: Vec<_> = entries.chunk_by(|a, b| a.0 == b.0).collect();
        let numbers =
            groups.iter().map(|group| group[0].0).map(|(fragment, file)| (&*fragments[fragment].fragment, file));
        let files = IndexedFile::load(&numbers.collect::<Vec<_>>(), layouts, control)?;
        let mut files: Vec<_> = files.into_iter().zip(groups).collect();
        files.sort_by(|a, b| a.0.record.path.cmp(&b.0.record.path));

        let mut resolved = Resolved { holders: Vec::new(), hits: (0..keys).map(|_| Vec::new()).collect() };
        for (file, entries) in files {
            for (_, key, entry) in entries {
                resolved.hits[*key].push(Hit {
                    holder: resolved.holders.len(),
                    covering: covering(source.table(), file.record.path.clone(), entry.rows, entry.cover),
                    times: if source.table().covering { entry.cover.times } else { file.record.times },
                    rows: Rows::Stored(entry.runs.clone()),
                    count: entry.rows,
                });
            }
            resolved.holders.push(Holder::File(file));
        }
        Ok(resolved)
    }

    /// Gives each key that has rows in memory a last hit.
    pub fn add_memory(&mut self, source: &'a dyn Source, table: usize, keys: &[Option<Vec<u8>>]) -> Result<()> {
        for (hits, key) in self.hits.iter_mut().zip(keys) {
            let held = key.as_ref().map(|key| source.rows_in_memory(table, key)).unwrap_or_default();
            let count = held.iter().map(|part| part.rows.len() as u64).sum();
            if count == 0 {
                continue;
            }
            let (mut columns, mut covers, mut cover) = (Vec::new(), Vec::new(), Cover::default());
            source.table().add_columns(source.table().value_columns(), &mut columns);
            for part in &held {
                let values = part.take(0..part.rows.len(), &columns).map_err(|error| Halt::from(error).into_error())?;
                source.table().cover_rows(&values, &mut covers)?;
                covers.iter().for_each(|row| cover.add(row));
            }
            let (holder, covering) = (self.holders.len(), covering(source.table(), IN_MEMORY.into(), count, cover));
            let rows = Rows::Listed(std::iter::once(0..count).collect());
            hits.push(Hit { holder, covering, times: cover.times, rows, count });
            self.holders.push(Holder::Memory(held));
        }
        Ok(())
    }
}

fn covering(table: &Table, file: std::sync::Arc<str>, rows: u64, cover: Cover) -> Covering {
    let (min_ms, max_ms) = cover.times.bounds.filter(|_| table.covering).unzip();
    Covering { file, rows, sum: table.sum.as_ref().map_or(0, |sum| sum.whole(cover.sum)), min_ms, max_ms }
}
