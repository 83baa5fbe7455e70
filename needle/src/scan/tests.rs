use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Fields};
use formats::file::{ColumnId, Constant, Scalar};
use formats::json::{JsonOptions, RowWriter};
use formats::schema::{Binding, MappedName, unify};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use serde_json::{Value, json};

use super::*;
use crate::store::mock::{Fault, MockS3};
use crate::store::{Location, Stores};
use crate::{Error, Result};

pub const BY_NAME: Binding = Binding::ByName { binary_as_string: false };

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

pub fn parquet_with(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn parquet(batch: &RecordBatch) -> Vec<u8> {
    parquet_with(batch, WriterProperties::builder())
}

pub fn save(path: &Path, bytes: &[u8]) -> Location {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
    Stores::with_options([]).locate(path.to_str().unwrap()).unwrap()
}

pub fn open(location: &Location) -> Result<ParquetFile> {
    ParquetFile::open(location, &location.stat()?.unwrap())
}

pub fn rows_of(batch: &RecordBatch) -> Vec<Value> {
    let writer = RowWriter::new(batch, JsonOptions::default()).unwrap();
    let rows = (0..batch.num_rows()).map(|row| {
        let mut out = Vec::new();
        writer.write_object(row, &mut out);
        serde_json::from_slice(&out).unwrap()
    });
    rows.collect()
}

fn rows_as(file: &ParquetFile, binding: &Binding, wanted: &Fields, constants: &[Constant]) -> Result<Vec<Value>> {
    let batches = file.batches(binding, wanted, constants)?.collect::<Result<Vec<_>>>()?;
    Ok(batches.iter().flat_map(rows_of).collect())
}

pub fn all_rows(file: &ParquetFile) -> Result<Vec<Value>> {
    rows_as(file, &BY_NAME, file.schema(&BY_NAME)?.fields(), &[])
}

/// An open file stays readable when its folder is gone.
fn opened(bytes: &[u8]) -> Result<ParquetFile> {
    open(&save(&tempfile::tempdir().unwrap().path().join("f.parquet"), bytes))
}

fn numbered(id: i32, name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true).with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())].into())
}

fn structure(members: Vec<(Field, ArrayRef)>) -> StructArray {
    StructArray::from(members.into_iter().map(|(field, column)| (Arc::new(field), column)).collect::<Vec<_>>())
}

/// Row `i` has `i % 7` entries in its list and its map, and every 11th row is null.
pub fn nested_rows(rows: i64) -> RecordBatch {
    let mut list = ListBuilder::new(StringBuilder::new());
    let mut map = MapBuilder::new(None, Int64Builder::new(), StringBuilder::new());
    for row in 0..rows {
        for entry in (0..row % 7).filter(|_| row % 11 != 0) {
            list.values().append_value(format!("item {row}"));
            map.keys().append_value(entry);
            map.values().append_option((entry != 2).then(|| row.to_string()));
        }
        list.append(row % 11 != 0);
        map.append(row % 11 != 0).unwrap();
    }
    batch([("k", ints(0..rows)), ("list", Arc::new(list.finish())), ("map", Arc::new(map.finish()))])
}

#[test]
fn a_scan_gives_every_row_in_order() {
    let source = nested_rows(3_000);
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let properties = WriterProperties::builder().set_writer_version(version).set_dictionary_enabled(false);
        let properties = properties.set_max_row_group_row_count(Some(2_900)).set_data_page_size_limit(1_000);
        assert_eq!(all_rows(&opened(&parquet_with(&source, properties)).unwrap()).unwrap(), rows_of(&source));
    }
}

#[test]
fn p4_columns_are_matched_by_name_at_every_depth() {
    let field = |name, data_type| Field::new(name, data_type, false);
    let first = structure(vec![(field("x", DataType::Int64), ints([1])), (field("y", DataType::Int64), ints([2]))]);
    let second = structure(vec![(field("z", DataType::Int64), ints([3])), (field("x", DataType::Utf8), texts(["a"]))]);
    let files = [
        batch([
            ("city", texts(["Oslo"])),
            ("team", texts(["red"])),
            ("at", Arc::new(first.clone())),
            ("odd", ints([5])),
        ]),
        batch([("odd", Arc::new(first)), ("at", Arc::new(second)), ("city", texts(["Lima"]))]),
    ];
    let files = files.map(|batch| opened(&parquet(&batch)).unwrap());
    let schemas = files.each_ref().map(|file| file.schema(&BY_NAME).unwrap());
    let all = unify(schemas.iter().map(|schema| schema.fields()));
    let read = |wanted: &Fields| files.each_ref().map(|file| rows_as(file, &BY_NAME, wanted, &[]).unwrap().remove(0));
    let expected = [
        json!({"city": "Oslo", "team": "red", "at": {"x": "1", "y": 2, "z": null}, "odd": "5"}),
        json!({"city": "Lima", "team": null, "at": {"x": "a", "y": null, "z": 3}, "odd": "{\"x\":1,\"y\":2}"}),
    ];
    assert_eq!(read(&all), expected);
    assert_eq!(read(&all[1..2].into()), [json!({"team": "red"}), json!({"team": null})]);
    let only_y = Field::new_struct("at", vec![Field::new("y", DataType::Int64, true)], true);
    assert_eq!(read(&vec![only_y].into()), [json!({"at": {"y": 2}}), json!({"at": {"y": null}})]);
}

#[test]
fn i2_i4_columns_follow_field_ids_with_promotions_and_defaults() {
    let inner = structure(vec![
        (numbered(4, "note", DataType::Utf8), texts(["secret"])),
        (numbered(5, "who", DataType::Binary), Arc::new(BinaryArray::from_vec(vec![b"ann"]))),
    ]);
    let old = structure(vec![
        (numbered(1, "k", DataType::Int32), Arc::new(Int32Array::from(vec![1]))),
        (numbered(2, "note", DataType::Utf8), texts(["secret"])),
        (numbered(3, "s", inner.data_type().clone()), Arc::new(inner)),
    ]);
    let text = |id, name| numbered(id, name, DataType::Utf8);
    let table = vec![
        numbered(1, "key", DataType::Int64),
        text(6, "note"),
        numbered(3, "s", DataType::Struct(vec![text(5, "owner"), text(7, "note"), text(8, "tier")].into())),
        text(9, "zone"),
        numbered(10, "added", DataType::Struct(vec![text(11, "tier")].into())),
    ];
    let constants = [(8, "free"), (9, "north"), (11, "free"), (5, "unused")];
    let constants = constants.map(|(id, text)| Constant { column: ColumnId::Id(id), value: Scalar::Text(text.into()) });
    let (file, by_id) = (opened(&parquet(&old.into())).unwrap(), Binding::ById { name_mapping: Vec::new() });
    assert_eq!(
        rows_as(&file, &by_id, &table.into(), &constants).unwrap(),
        [
            json!({"key": 1, "note": null, "s": {"owner": "ann", "note": null, "tier": "free"}, "zone": "north", "added": null})
        ]
    );
    let error = rows_as(&file, &by_id, &vec![numbered(2, "note", DataType::Int64)].into(), &[]).unwrap_err();
    assert!(error.to_string().contains("\"note\" holds Utf8"), "{error}");
}

#[test]
fn i3_a_name_mapping_gives_ids_to_a_file_without_them() {
    let point = structure(vec![(Field::new("x", DataType::Int64, true), ints([3]))]);
    let item = Arc::new(Field::new("item", point.data_type().clone(), true));
    let points = ListArray::new(item, arrow::buffer::OffsetBuffer::from_lengths([1]), Arc::new(point), None);
    let file = opened(&parquet(&batch([("pos", Arc::new(points))]))).unwrap();
    let mapped = |id, name: &str, children| vec![MappedName { id: Some(id), names: vec![name.into()], children }];
    let name_mapping = mapped(1, "pos", mapped(2, "element", mapped(3, "x", Vec::new())));
    let element = numbered(2, "element", DataType::Struct(vec![numbered(3, "east", DataType::Int64)].into()));
    let table = vec![numbered(1, "place", DataType::List(element.into()))].into();
    assert_eq!(
        rows_as(&file, &Binding::ById { name_mapping }, &table, &[]).unwrap(),
        [json!({"place": [{"east": 3}]})]
    );
}

#[test]
fn files_that_cannot_be_opened_say_why() {
    let whole = parquet(&nested_rows(3));
    let ending = |end: &[u8]| [&whole[..whole.len() - end.len()], end].concat();
    let cases = [
        (Vec::new(), "0 bytes"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (ending(b"PARE"), "encryption"),
        (ending(b"\xff\xff\xff\x7fPAR1"), "footer is damaged"),
    ];
    for (bytes, reason) in cases {
        let error = opened(&bytes).err().unwrap();
        assert!(matches!(error, Error::Unreadable { .. }) && error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn parquet_is_known_by_its_first_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let known = [&b"PAR1 and the rest"[..], b"PARE", b"notes", b""].map(|bytes| {
        let location = save(&folder.path().join("f"), bytes);
        is_parquet(&location, &location.stat().unwrap().unwrap()).unwrap()
    });
    assert_eq!(known, [true, true, false, false]);
}

#[test]
fn f5_any_damaged_byte_gives_rows_or_an_error() {
    let properties = WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0);
    let properties =
        properties.set_column_dictionary_enabled(vec!["list".into(), "list".into(), "item".into()].into(), false);
    let whole = parquet_with(&nested_rows(9), properties.set_column_encoding("k".into(), Encoding::PLAIN));
    let folder = tempfile::tempdir().unwrap();
    let mut errors = 0;
    for (at, flip) in (0..whole.len()).flat_map(|at| [(at, 0x01), (at, 0xff)]) {
        let mut damaged = whole.clone();
        damaged[at] ^= flip;
        match open(&save(&folder.path().join("f.parquet"), &damaged)).and_then(|file| all_rows(&file)) {
            Ok(_) => {}
            Err(Error::Unreadable { path, .. }) if path.ends_with("f.parquet") => errors += 1,
            Err(other) => panic!("byte {at}: {other}"),
        }
    }
    assert!(errors > 500, "{errors}");
}

#[test]
fn f5_a_panic_becomes_an_error_that_names_the_file() {
    let error = guarded::<()>("f.parquet", || panic!("offset {} is out of bounds", 7)).unwrap_err();
    assert_eq!(error.to_string(), "cannot read f.parquet: the decoder gave up on it (offset 7 is out of bounds)");
}

#[test]
fn f3_a_file_cut_during_a_scan_is_stale_not_unreadable() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bytes) = (folder.path().join("f.parquet"), parquet(&batch([("k", ints(0..50_000))])));
    let file = open(&save(&path, &bytes)).unwrap();
    for length in [bytes.len() / 2, 0] {
        fs::File::options().write(true).open(&path).unwrap().set_len(length as u64).unwrap();
        assert!(matches!(all_rows(&file), Err(Error::Stale(_))));
    }
}

#[test]
fn a_store_is_read_in_few_requests_and_its_errors_keep_their_kind() {
    let s3 = MockS3::start();
    let location = Stores::with_options(s3.options()).locate("s3://lake/f.parquet").unwrap();
    for (rows, requests) in [(100, 1), (30_000, 2)] {
        let source = batch([("a", ints(0..rows)), ("b", ints(5..rows + 5)), ("c", ints(9..rows + 9))]);
        let properties = WriterProperties::builder().set_compression(Compression::UNCOMPRESSED);
        s3.put("f.parquet", parquet_with(&source, properties.set_data_page_row_count_limit(1_000)));
        let identity = location.stat().unwrap().unwrap();
        s3.script([]);
        assert_eq!(all_rows(&ParquetFile::open(&location, &identity).unwrap()).unwrap(), rows_of(&source));
        assert_eq!(s3.state().requests.len(), requests);
    }
    let file = open(&location).unwrap();
    s3.script([Fault::Refuse(403, "AccessDenied")]);
    assert!(matches!(all_rows(&file), Err(Error::Io { .. })));
    s3.put("f.parquet", "replaced");
    assert!(matches!(all_rows(&file), Err(Error::Stale(_))));
}
