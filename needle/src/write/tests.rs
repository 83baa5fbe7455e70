use arrow::array::Int64Array;
use bytes::Bytes;
use formats::schema::field_id;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::column::page::Page;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::*;
use crate::scan::tests::{batch, ints, texts};

fn by(name: &str) -> WriteOptions {
    WriteOptions::new(vec![ColumnPath { names: vec![name.into()], id: None }])
}

fn written(fields: &Fields, options: WriteOptions, batches: &[RecordBatch]) -> (Bytes, ParquetMetaData) {
    let mut bytes = Vec::new();
    let mut writer = Writer::new("f", &mut bytes, &CopySchema::of_fields(fields).unwrap(), options).unwrap();
    writer.sort_and_write(batches).unwrap();
    let footer = writer.finish().unwrap();
    (bytes.into(), footer)
}

#[test]
fn rows_are_sorted_stably_with_nulls_last_and_keep_their_field_ids() {
    let times = |values: Vec<Option<i64>>| Arc::new(Int64Array::from(values));
    let batches = [
        batch([("n", ints(0..3)), ("time", times(vec![None, Some(5), Some(-1)]))]),
        batch([("n", ints(3..5)), ("time", times(vec![Some(5), None]))]),
    ];
    let with_id = |(field, id): (&FieldRef, i32)| {
        field.as_ref().clone().with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())].into())
    };
    let fields = batches[0].schema_ref().fields().iter().zip([7, 9]).map(with_id).collect();
    let (bytes, footer) = written(&fields, by("time"), &batches);
    let read = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap().next().unwrap().unwrap();
    assert_eq!(read.column(0), &ints([2, 1, 3, 0, 4]));
    assert_eq!(field_id(read.schema_ref().field(1)), Some(9));
    let sorting = SortingColumn { column_idx: 1, descending: false, nulls_first: false };
    assert_eq!(footer.row_group(0).sorting_columns(), Some(&vec![sorting]));
}

#[test]
fn pages_dictionaries_and_row_groups_are_bounded_and_indexed() {
    let rows =
        batch([("k", ints((0..12_000).map(|n| n / 50))), ("text", texts((0..12_000).map(|n| format!("{n:060}"))))]);
    let options = WriteOptions { row_group_rows: 5_000, ..by("k") };
    let (bytes, footer) = written(rows.schema_ref().fields(), options.clone(), std::slice::from_ref(&rows));
    assert_eq!(footer.row_groups().iter().map(|group| group.num_rows()).collect::<Vec<_>>(), [5_000, 5_000, 2_000]);
    let file = SerializedFileReader::new(bytes).unwrap();
    for (group, leaf) in (0..3).flat_map(|group| [(group, 0), (group, 1)]) {
        let chunk = footer.row_group(group).column(leaf);
        assert!(chunk.offset_index_offset().is_some() && chunk.column_index_offset().is_some());
        for page in file.get_row_group(group).unwrap().get_column_page_reader(leaf).unwrap().map(Result::unwrap) {
            assert!(page.buffer().len() < options.page_bytes.max(options.dictionary_bytes) * 5 / 4);
            assert!(matches!(page, Page::DictionaryPage { .. }) || page.num_values() as usize <= options.page_rows);
        }
    }
}

#[test]
fn row_groups_encoded_in_parallel_give_the_same_file() {
    let rows = batch([("k", ints(0..6400)), ("text", texts((0..6400).map(|n| format!("{n:060}"))))]);
    let (fields, options) = (rows.schema_ref().fields(), WriteOptions { row_group_rows: 320, ..by("k") });
    let mut bytes = Vec::new();
    let mut writer = Writer::new("f", &mut bytes, &CopySchema::of_fields(fields).unwrap(), options.clone()).unwrap();
    let starts: Vec<usize> = (0..6400).step_by(320).collect();
    writer.write_row_groups(&starts, |start| Ok(vec![rows.slice(*start, 64), rows.slice(start + 64, 256)])).unwrap();
    writer.finish().unwrap();
    assert!(bytes == written(fields, options, std::slice::from_ref(&rows)).0);
}

#[test]
fn rows_with_other_columns_are_refused() {
    let schema = CopySchema::of_fields(batch([("k", ints([1]))]).schema_ref().fields()).unwrap();
    let mut writer = Writer::new("f", io::sink(), &schema, by("k")).unwrap();
    assert!(matches!(writer.write(&batch([("k", texts(["a"]))])), Err(Error::Settings(_))));
}

#[test]
fn a_full_disk_is_an_io_error() {
    let rows = batch([("k", ints(0..10))]);
    let (schema, mut disk) = (CopySchema::of_fields(rows.schema_ref().fields()).unwrap(), [0; 16]);
    let mut writer = Writer::new("f", &mut disk[..], &schema, by("k")).unwrap();
    writer.write(&rows).unwrap();
    assert!(matches!(writer.finish(), Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::WriteZero));
}
