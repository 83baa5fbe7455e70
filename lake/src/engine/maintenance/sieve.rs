//! Taking some rows out of a file. Only the row groups that lose a row are decoded; the others are copied as bytes.

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Fields;
use iceberg::spec::DataFile;
use needle::write::Original;
use needle::{Error, Result};
use rayon::prelude::*;

use super::rows::{Ordered, Stored, identity};
use crate::engine::data_file::NewFile;
use crate::engine::layout::Staged;

/// A file, and which of its rows stay.
pub(super) struct Sieved<'a> {
    stored: Stored<'a>,
    /// For each row group.
    kept: Vec<BooleanArray>,
}

impl<'a> Sieved<'a> {
    /// Asks `keeps` about every row. It gets only `columns`, and gives no null.
    pub fn new(
        stored: Stored<'a>,
        columns: &Fields,
        keeps: impl Fn(&RecordBatch) -> Result<BooleanArray> + Sync,
    ) -> Result<Self> {
        let sift = |group: usize| {
            let mut kept = BooleanBufferBuilder::new(0);
            for rows in stored.read(group..group + 1, columns)? {
                kept.append_buffer(keeps(&rows?)?.values());
            }
            Ok(BooleanArray::new(kept.finish(), None))
        };
        let kept = (0..stored.row_groups()).into_par_iter().map(sift).collect::<Result<Vec<_>>>()?;
        Ok(Sieved { stored, kept })
    }

    pub fn loses_rows(&self) -> bool {
        self.kept.iter().any(|kept| kept.false_count() > 0)
    }

    /// Writes the rows that stay, unless there is none. `go_on` is asked before each batch or copy.
    pub fn write(&self, staged: &mut Staged, go_on: impl Fn() -> Result<()>) -> Result<Option<DataFile>> {
        let Stored { version, file, .. } = self.stored;
        let groups: Vec<usize> = (0..self.kept.len()).filter(|group| self.kept[*group].true_count() > 0).collect();
        if groups.is_empty() {
            return Ok(None);
        }
        let original = Original::open(&version.folder.join(&file.path)?, &identity(file))?;
        let new = NewFile { table: &version.folder, shape: &version.shape, day: file.day, level: file.level };
        let written = new.write(staged, |writer| {
            let can_copy = writer.can_copy(&original);
            let is_copied = |group: &usize| can_copy && self.kept[*group].false_count() == 0;
            // Neighbours that lose rows are encoded together, so that they fill their row groups again.
            for run in groups.chunk_by(|a, b| !is_copied(a) && !is_copied(b)) {
                go_on()?;
                if is_copied(&run[0]) {
                    writer.copy_row_group(&original, run[0])?;
                    continue;
                }
                let each = run.iter().map(|group| self.kept_rows(*group)).collect::<Result<Vec<_>>>()?;
                let rows = each.into_iter().flatten().map(|rows| go_on().and(rows));
                Ordered::new(version, rows).encode_until(i64::MAX, writer)?;
            }
            Ok(())
        });
        written.map(Some)
    }

    fn kept_rows(&self, group: usize) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (kept, path, mut start) = (self.kept[group].clone(), self.stored.file.path.clone(), 0);
        let batches = self.stored.read(group..group + 1, self.stored.version.shape.schema().fields())?;
        Ok(batches.map(move |rows| {
            let rows = rows?;
            let kept = kept.slice(start, rows.num_rows());
            start += rows.num_rows();
            filter_record_batch(&rows, &kept).map_err(|error| Error::unreadable(&path, error))
        }))
    }
}
