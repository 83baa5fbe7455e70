//! Writing rows as Parquet files, and describing each for a manifest.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use chrono::DateTime;
use formats::schema::{CopySchema, field_id};
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, Struct};
use needle::store::Location;
use needle::write::{WriteOptions, Writer};
use needle::{Error, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use tempfile::NamedTempFile;

use super::data_name::{Level, Summed};
use super::layout::Staged;
use super::metadata::{BY_DAY, BY_TIME, UNPARTITIONED};
use super::shape::Shape;
use super::time_order::{self, DAY_MICROS, Row};

/// Rows of more days than this go to one unpartitioned file, so that bad clocks cannot make a flood of tiny ones.
const MOST_DAYS: usize = 8;
pub(super) const ROW_GROUP_ROWS: usize = 128 << 10;
/// The size in memory at which a row group ends sooner.
pub(super) const ROW_GROUP_BYTES: usize = 32 << 20;

/// Writes the data files of one commit.
pub(super) struct DataFiles<'a> {
    pub table: &'a Location,
    pub shape: &'a Shape,
    pub batches: &'a [&'a RecordBatch],
    pub encoders: &'a rayon::ThreadPool,
}

impl DataFiles<'_> {
    /// Writes a durable file for each day, in time order.
    pub fn write(&self, staged: &mut Staged) -> Result<Vec<DataFile>> {
        let rows = time_order::sorted(self.batches, self.shape.mapping.time_column());
        let (mut days, mut rest) = (Vec::new(), &rows[..]);
        while let Some(day) = rest.first().map(Row::day) {
            if days.len() == MOST_DAYS {
                return Ok(vec![self.write_file(None, &rows, staged)?]);
            }
            let (same, later) = rest.split_at(rest.partition_point(|row| row.day() == day));
            days.push((day, same));
            rest = later;
        }
        days.into_iter().map(|(day, rows)| self.write_file(Some(day), rows, staged)).collect()
    }

    fn write_file(&self, day: Option<i32>, rows: &[Row], staged: &mut Staged) -> Result<DataFile> {
        let gather = |rows: &&[Row]| Ok(time_order::stretches(self.batches, rows));
        let file = NewFile { table: self.table, shape: self.shape, day, level: Level::default() };
        file.write(staged, |writer| self.encoders.install(|| writer.write_row_groups(&self.row_groups(rows), gather)))
    }

    fn row_groups<'r>(&self, rows: &'r [Row]) -> Vec<&'r [Row]> {
        let row_bytes = |batch: &&RecordBatch| batch.get_array_memory_size() / batch.num_rows().max(1);
        let sizes: Vec<usize> = self.batches.iter().map(row_bytes).collect();
        let (mut groups, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (row, end) in rows.iter().zip(1..) {
            bytes += sizes[row.batch as usize];
            if end - start == ROW_GROUP_ROWS || bytes >= ROW_GROUP_BYTES || end == rows.len() {
                groups.push(&rows[start..end]);
                (start, bytes) = (end, 0);
            }
        }
        groups
    }
}

/// One data file to write.
pub(super) struct NewFile<'a> {
    pub table: &'a Location,
    pub shape: &'a Shape,
    /// Absent if its rows are of several days.
    pub day: Option<i32>,
    pub level: Level,
}

impl NewFile<'_> {
    /// Durably writes the rows that `fill` gives, which are in time order.
    pub fn write(
        &self,
        staged: &mut Staged,
        fill: impl FnOnce(&mut Writer<&mut BufWriter<Summed<NamedTempFile>>>) -> Result<()>,
    ) -> Result<DataFile> {
        let day = self.day;
        let date = day.and_then(|day| DateTime::from_timestamp_micros(i64::from(day).checked_mul(DAY_MICROS)?));
        let folder = date.map_or("mixed".into(), |time| time.date_naive().to_string());
        let draft = self.table.join(&format!("data/{folder}/new.parquet"))?;
        let failed = |error: &dyn std::error::Error| Error::io(&draft, io::Error::other(error.to_string()));

        let schema = CopySchema::of_fields(self.shape.schema().fields()).map_err(|error| failed(&error))?;
        let options = WriteOptions::new(self.shape.keyed.time.iter().map(|time| time.column.clone()).collect());
        let mut out = BufWriter::with_capacity(256 << 10, Summed { file: draft.temp_file()?, sum: Default::default() });
        let mut writer = Writer::new(&draft, &mut out, &schema, options)?;
        fill(&mut writer)?;
        let footer = writer.finish()?;
        let size =
            out.flush().and_then(|()| out.get_ref().file.as_file().metadata()).map_err(|error| failed(&error))?.len();
        let Summed { file, sum } = out.into_parts().0;
        let location = staged.add(self.table.join(&format!("data/{folder}/{}", self.level.file_name(sum.finish())))?);
        location.put_file(file)?;

        let mut file = DataFileBuilder::default();
        file.content(DataContentType::Data).file_format(DataFileFormat::Parquet).file_path(location.to_string());
        file.partition(day.map(Literal::date).map(Some).into_iter().collect::<Struct>());
        file.partition_spec_id(if day.is_some() { BY_DAY } else { UNPARTITIONED }).sort_order_id(BY_TIME);
        file.record_count(footer.row_groups().iter().map(|group| group.num_rows() as u64).sum());
        self.add_statistics(&footer, file.file_size_in_bytes(size));
        file.build().map_err(|error| failed(&error))
    }

    fn add_statistics(&self, footer: &ParquetMetaData, file: &mut DataFileBuilder) {
        let (mut sizes, mut values, mut nulls) = (HashMap::new(), HashMap::new(), HashMap::new());
        let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
        for (leaf, field) in self.shape.schema().fields().iter().enumerate() {
            let Some(id) = field_id(field) else { continue };
            let chunks = || footer.row_groups().iter().map(|group| group.column(leaf));
            sizes.insert(id, chunks().map(|chunk| chunk.compressed_size() as u64).sum());
            values.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
            let null_counts = chunks().map(|chunk| chunk.statistics()?.null_count_opt());
            nulls.extend(null_counts.clone().sum::<Option<u64>>().map(|count| (id, count)));

            let filled = chunks().zip(null_counts).filter(|(chunk, nulls)| *nulls != Some(chunk.num_values() as u64));
            let each: Option<Vec<_>> =
                filled.map(|(chunk, _)| bounds(chunk.statistics()?, field.data_type())).collect();
            let widen = |a: (Datum, Datum), b: (Datum, Datum)| {
                (if b.0 < a.0 { b.0 } else { a.0 }, if b.1 > a.1 { b.1 } else { a.1 })
            };
            if let Some((min, max)) = each.into_iter().flatten().reduce(widen) {
                lower.insert(id, min);
                upper.insert(id, max);
            }
        }
        file.column_sizes(sizes).value_counts(values).null_value_counts(nulls).lower_bounds(lower).upper_bounds(upper);
        let starts = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64);
        file.split_offsets(Some(starts.collect()));
    }
}

/// Bounds on a chunk's values. The writer has cut long texts in a way that keeps them bounds.
fn bounds(statistics: &Statistics, data_type: &DataType) -> Option<(Datum, Datum)> {
    fn both<T>(min: Option<&T>, max: Option<&T>, datum: impl Fn(&T) -> Option<Datum>) -> Option<(Datum, Datum)> {
        min.and_then(&datum).zip(max.and_then(&datum))
    }
    match (statistics, data_type) {
        (Statistics::Int64(of), DataType::Int64) => both(of.min_opt(), of.max_opt(), |n| Some(Datum::long(*n))),
        (Statistics::Int64(of), _) => both(of.min_opt(), of.max_opt(), |n| Some(Datum::timestamptz_micros(*n))),
        (Statistics::Boolean(of), _) => both(of.min_opt(), of.max_opt(), |flag| Some(Datum::bool(*flag))),
        (Statistics::Double(of), _) => both(of.min_opt(), of.max_opt(), |number| Some(Datum::double(*number))),
        (Statistics::ByteArray(of), DataType::Utf8) => {
            both(of.min_opt(), of.max_opt(), |text| text.as_utf8().ok().map(Datum::string))
        }
        _ => None,
    }
}
