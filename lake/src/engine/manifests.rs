//! Reading and writing manifests. Small ones are merged in tiers, so that a snapshot has few however old it is.

use std::sync::Arc;

use iceberg::io::OutputFile;
use iceberg::spec::{
    DataFile, DataFileBuilder, FormatVersion, Manifest, ManifestEntry, ManifestEntryRef, ManifestFile, ManifestList,
    ManifestListWriter, ManifestWriter, ManifestWriterBuilder, Snapshot, TableMetadata, UNASSIGNED_SEQUENCE_NUMBER,
};
use needle::store::{Location, block_on};
use needle::{Error, Result};

use super::commit::Removed;
use super::committed::TOTAL_FILES;
use super::error::iceberg_failed;
use super::layout::{self, Staged, unique_name};
use super::metadata::{BY_DAY, UNPARTITIONED};

/// This many manifests of one tier become one of the next.
const FAN_IN: u32 = 16;
/// Manifests of this tier, which have at least 4,096 files, are left alone.
const LAST_TIER: u32 = 3;
/// The most files that one commit adds to one manifest.
const MOST_ADDED: usize = 4096;
/// What is left of a manifest joins a rewrite's new files if it is at most this, since the next rewrite copies it again.
const FEW_FILES: u32 = 64;

/// The manifests of a snapshot of the table at `table`.
pub(super) fn read_list(table: &Location, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let file = table.join(snapshot.manifest_list())?;
    let list = ManifestList::parse_with_version(&layout::read(&file)?, FormatVersion::V2);
    let list: Vec<_> = list.map_err(iceberg_failed(&file))?.consume_entries().into_iter().collect();
    let files: u64 = list.iter().map(|manifest| u64::from(live_files(manifest))).sum();
    let is_whole = snapshot.summary().additional_properties.get(TOTAL_FILES) == Some(&files.to_string());
    is_whole.then_some(list).ok_or_else(|| Error::unreadable(file, "it is cut short"))
}

/// The live entries of a manifest of the table at `table`.
pub(super) fn read(table: &Location, manifest: &ManifestFile) -> Result<Arc<[ManifestEntryRef]>> {
    if live_files(manifest) == 0 {
        return Ok(Arc::default());
    }
    let file = table.join(&manifest.manifest_path)?;
    let (mut entries, _) = Manifest::parse_avro(&layout::read(&file)?).map_err(iceberg_failed(&file))?.into_parts();
    entries.retain(|entry| entry.is_alive());
    // An Avro file cut between two blocks is still valid.
    if entries.len() != live_files(manifest) as usize {
        return Err(Error::unreadable(file, "it is cut short"));
    }
    Ok(entries.into())
}

fn live_files(manifest: &ManifestFile) -> u32 {
    manifest.added_files_count.unwrap_or(0) + manifest.existing_files_count.unwrap_or(0)
}

/// The manifests of a snapshot in the making, oldest first.
pub(super) struct Manifests<'a> {
    pub table: &'a Location,
    /// What the snapshot will be added to.
    pub metadata: &'a TableMetadata,
    pub snapshot_id: i64,
    pub list: Vec<ManifestFile>,
    pub staged: &'a mut Staged,
}

/// The data and file sequence numbers of an entry. An added one leaves them to its manifest.
fn sequences(entry: &ManifestEntry, manifest: &ManifestFile) -> [i64; 2] {
    [entry.sequence_number, entry.file_sequence_number].map(|number| number.unwrap_or(manifest.sequence_number))
}

fn keep(writer: &mut ManifestWriter, entry: &ManifestEntry, manifest: &ManifestFile) -> iceberg::Result<()> {
    let (snapshot, [data, file]) =
        (entry.snapshot_id.unwrap_or(manifest.added_snapshot_id), sequences(entry, manifest));
    writer.add_existing_file(entry.data_file.clone(), snapshot, data, Some(file))
}

/// Records a file's removal without its bounds, which may be values that were to be deleted.
fn strike(writer: &mut ManifestWriter, entry: &ManifestEntry, manifest: &ManifestFile) -> iceberg::Result<()> {
    let (old, [data, file], mut bare) = (&entry.data_file, sequences(entry, manifest), DataFileBuilder::default());
    bare.content(old.content_type()).file_format(old.file_format()).file_path(old.file_path().into());
    bare.partition(old.partition().clone()).partition_spec_id(manifest.partition_spec_id);
    bare.record_count(old.record_count()).file_size_in_bytes(old.file_size_in_bytes());
    let bare = bare.build().map_err(|error| iceberg::Error::new(iceberg::ErrorKind::Unexpected, error.to_string()))?;
    writer.add_delete_file(bare, data, Some(file))
}

impl Manifests<'_> {
    /// Takes files out and puts others in, and gives the paths of the manifests that this replaces.
    pub fn change(&mut self, removed: &Removed, added: &[DataFile]) -> Result<Vec<String>> {
        // A record of removals alone is for its own snapshot only.
        let spent = self.list.extract_if(.., |manifest| live_files(manifest) == 0);
        let mut replaced: Vec<_> = spent.map(|manifest| manifest.manifest_path).collect();
        let holders: Vec<_> =
            self.list.extract_if(.., |manifest| removed.manifests.contains(&manifest.manifest_path)).collect();
        replaced.extend(self.merge()?);
        for spec in [BY_DAY, UNPARTITIONED] {
            let holders = holders.iter().filter(|manifest| manifest.partition_spec_id == spec);
            let mut few = self.remove(spec, holders, removed)?;
            let of_spec = |file: &&DataFile| file.partition().fields().is_empty() == (spec == UNPARTITIONED);
            for files in added.iter().filter(of_spec).collect::<Vec<_>>().chunks(MOST_ADDED) {
                let mut writer = few.take().map_or_else(|| self.writer(spec), Ok)?;
                let added =
                    files.iter().try_for_each(|&file| writer.add_file(file.clone(), UNASSIGNED_SEQUENCE_NUMBER));
                added.map_err(iceberg_failed(self.table))?;
                self.finish(writer)?;
            }
            few.map_or(Ok(()), |writer| self.finish(writer))?;
        }
        replaced.extend(holders.into_iter().map(|manifest| manifest.manifest_path));
        Ok(replaced)
    }

    /// Writes `holders` again without the removed files. What is left of small ones is given back, unfinished.
    fn remove<'m>(
        &mut self,
        spec: i32,
        holders: impl Iterator<Item = &'m ManifestFile>,
        removed: &Removed,
    ) -> Result<Option<ManifestWriter>> {
        let (mut few, mut struck, failed) = (None, None, iceberg_failed(self.table));
        for manifest in holders {
            let (entries, mut many) = (read(self.table, manifest)?, None);
            let left = if live_files(manifest) <= FEW_FILES { &mut few } else { &mut many };
            for entry in entries.iter() {
                let written = match removed.paths.contains(entry.file_path()) {
                    true => strike(self.begun(&mut struck, spec)?, entry, manifest),
                    false => keep(self.begun(left, spec)?, entry, manifest),
                };
                written.map_err(&failed)?;
            }
            many.map_or(Ok(()), |writer| self.finish(writer))?;
        }
        struck.map_or(Ok(()), |writer| self.finish(writer))?;
        Ok(few)
    }

    fn begun<'w>(&mut self, writer: &'w mut Option<ManifestWriter>, spec: i32) -> Result<&'w mut ManifestWriter> {
        match writer {
            Some(writer) => Ok(writer),
            None => Ok(writer.insert(self.writer(spec)?)),
        }
    }

    /// Merges each tier that is full, and gives the paths of the manifests that this replaces.
    fn merge(&mut self) -> Result<Vec<String>> {
        let mut replaced = Vec::new();
        for (spec, tier) in (0..LAST_TIER).flat_map(|tier| [(BY_DAY, tier), (UNPARTITIONED, tier)]) {
            let in_tier = |manifest: &ManifestFile| {
                manifest.partition_spec_id == spec && live_files(manifest).max(1).ilog(FAN_IN) == tier
            };
            if self.list.iter().filter(|manifest| in_tier(manifest)).count() < FAN_IN as usize {
                continue;
            }
            let mut writer = self.writer(spec)?;
            for manifest in self.list.extract_if(.., |manifest| in_tier(manifest)) {
                for entry in read(self.table, &manifest)?.iter() {
                    keep(&mut writer, entry, &manifest).map_err(iceberg_failed(self.table))?;
                }
                replaced.push(manifest.manifest_path);
            }
            self.finish(writer)?;
        }
        Ok(replaced)
    }

    /// Writes the manifest list, and gives its path with what it holds.
    pub fn write_list(mut self) -> Result<(String, Vec<ManifestFile>)> {
        let (id, parent) = (self.snapshot_id, self.metadata.current_snapshot_id());
        let (output, list) = (self.output(&format!("snap-{id}"))?, self.list.clone());
        let (path, sequence) = (output.location().to_owned(), self.metadata.next_sequence_number());
        let write = async move {
            let mut writer = ManifestListWriter::v2(output.writer().await?, id, parent, sequence);
            writer.add_manifests(list.into_iter())?;
            writer.close().await
        };
        block_on(write).map_err(iceberg_failed(&path))?;
        Ok((path, self.list))
    }

    fn output(&mut self, name: &str) -> Result<OutputFile> {
        let file = self.staged.add(self.table.join(&format!("metadata/{name}.avro"))?);
        crate::file_io(file.stores()).new_output(file.to_string()).map_err(iceberg_failed(file))
    }

    fn writer(&mut self, spec: i32) -> Result<ManifestWriter> {
        let unknown = || Error::unreadable(self.table, format!("its metadata lacks partition spec {spec}"));
        let spec = self.metadata.partition_spec_by_id(spec).ok_or_else(unknown)?.as_ref().clone();
        let (output, schema) = (self.output(&unique_name())?, self.metadata.current_schema().clone());
        Ok(ManifestWriterBuilder::new(output, Some(self.snapshot_id), schema, spec).build_v2_data())
    }

    fn finish(&mut self, writer: ManifestWriter) -> Result<()> {
        let mut manifest = block_on(writer.write_manifest_file()).map_err(iceberg_failed(self.table))?;
        manifest.sequence_number = self.metadata.next_sequence_number();
        if manifest.min_sequence_number == UNASSIGNED_SEQUENCE_NUMBER {
            manifest.min_sequence_number = manifest.sequence_number;
        }
        self.list.push(manifest);
        Ok(())
    }
}
