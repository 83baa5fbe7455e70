//! Position delete files: rows of a data file's path and a position in it.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use formats::schema::Binding;
use needle::Result;
use needle::scan::ParquetFile;
use roaring::RoaringTreemap;

use super::{identity, unsupported, while_reading};
use crate::manifest::Entry;
use crate::paths::Paths;

/// Deleted positions, by the data file's path as written.
pub(super) type ByFile = BTreeMap<String, RoaringTreemap>;

pub(super) fn read(paths: &Paths, file: &Entry) -> Result<ByFile> {
    let read = || {
        // The specification fixes these names as well as their ids, and not every writer stores ids.
        let columns = [("file_path", DataType::Utf8), ("pos", DataType::Int64)];
        let wanted: Fields = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
        let parquet = ParquetFile::open(&paths.locate(&file.path)?, &identity(file))?;
        let invalid = || unsupported(&file.path, "a row has no valid file_path and pos");
        let mut deleted = ByFile::new();
        for batch in parquet.batches(&Binding::ByName { binary_as_string: true }, &wanted, &[])? {
            let batch = batch?;
            let targets = batch.column(0).as_string_opt::<i32>().filter(|c| c.null_count() == 0).ok_or_else(invalid)?;
            let positions = batch.column(1).as_primitive_opt::<Int64Type>().ok_or_else(invalid)?;
            let rows: Vec<_> = targets.iter().flatten().zip(positions).collect();
            for run in rows.chunk_by(|a, b| a.0 == b.0) {
                let of_target = deleted.entry(run[0].0.to_owned()).or_default();
                for (_, position) in run {
                    of_target.insert(position.and_then(|position| position.try_into().ok()).ok_or_else(invalid)?);
                }
            }
        }
        Ok(deleted)
    };
    read().map_err(while_reading(file))
}
