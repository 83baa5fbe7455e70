//! Reading and writing manifests. Small ones are merged in tiers, so that a snapshot has few however old it is.

use std::sync::Arc;

use iceberg::io::OutputFile;
use iceberg::spec::{
    DataFile, FormatVersion, Manifest, ManifestEntryRef, ManifestFile, ManifestList, ManifestListWriter,
    ManifestWriter, ManifestWriterBuilder, TableMetadata, UNASSIGNED_SEQUENCE_NUMBER,
};
use needle::store::{Location, block_on};
use needle::{Error, Result};

use super::error::iceberg_failed;
use super::layout::{self, Staged, unique_name};
use super::metadata::{BY_DAY, UNPARTITIONED};

/// This many manifests of one tier become one of the next.
const FAN_IN: u32 = 16;
/// Manifests of this tier, which have at least 4,096 files, are left alone.
const LAST_TIER: u32 = 3;

pub(super) fn read_list(file: &Location) -> Result<Vec<ManifestFile>> {
    let list = ManifestList::parse_with_version(&layout::read(file)?, FormatVersion::V2);
    Ok(list.map_err(iceberg_failed(file))?.consume_entries().into_iter().collect())
}

/// The live entries of a manifest of the table at `table`.
pub(super) fn read(table: &Location, manifest: &ManifestFile) -> Result<Arc<[ManifestEntryRef]>> {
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

impl Manifests<'_> {
    /// Merges each tier that is full, and gives the paths of the manifests that this replaces.
    pub fn merge(&mut self) -> Result<Vec<String>> {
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
                    // An added entry leaves these to its manifest.
                    let snapshot = entry.snapshot_id.unwrap_or(manifest.added_snapshot_id);
                    let [data, file] = [entry.sequence_number, entry.file_sequence_number]
                        .map(|number| number.unwrap_or(manifest.sequence_number));
                    let added = writer.add_existing_file(entry.data_file.clone(), snapshot, data, Some(file));
                    added.map_err(iceberg_failed(self.table))?;
                }
                replaced.push(manifest.manifest_path);
            }
            self.finish(writer)?;
        }
        Ok(replaced)
    }

    pub fn add(&mut self, files: &[DataFile]) -> Result<()> {
        let spec = |file: &DataFile| if file.partition().fields().is_empty() { UNPARTITIONED } else { BY_DAY };
        for files in files.chunk_by(|a, b| spec(a) == spec(b)) {
            let mut writer = self.writer(spec(&files[0]))?;
            let added = files.iter().try_for_each(|file| writer.add_file(file.clone(), UNASSIGNED_SEQUENCE_NUMBER));
            added.map_err(iceberg_failed(self.table))?;
            self.finish(writer)?;
        }
        Ok(())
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
