//! `testdata/v1` is a log that version 1 wrote. It is never written again: every release must replay it.

use std::fs;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Float64Array, StringArray, TimestampMicrosecondArray};
use formats::wal::{Payload, SEGMENT_HEADER_LEN, Segment, SegmentHeader};

use super::*;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/v1");

fn every_type() -> RecordBatch {
    let times = TimestampMicrosecondArray::from(vec![-1, 0, 1_767_268_800_000_001]).with_timezone("UTC");
    let columns: [(&str, i32, ArrayRef); 7] = [
        ("at", 2, Arc::new(times)),
        ("text", 3, Arc::new(StringArray::from(vec![Some("disk é full"), None, Some("end")]))),
        ("long", 4, Arc::new(Int64Array::from(vec![Some(i64::MIN), Some(i64::MAX), None]))),
        ("double", 5, Arc::new(Float64Array::from(vec![2.5, -0.0, f64::INFINITY]))),
        ("bool", 6, Arc::new(BooleanArray::from(vec![None, Some(true), Some(false)]))),
        ("bytes", 7, Arc::new(BinaryArray::from(vec![&b"\0\xff"[..], b"", b"x"]))),
        ("attributes", 1, Arc::new(StringArray::new_null(3))),
    ];
    let fields: Vec<_> = columns.iter().map(|(name, id, array)| field(name, *id, array.data_type().clone())).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns.map(|(.., array)| array).into()).unwrap()
}

/// The first segment is sealed. The second is not, and ends in half a frame.
#[test]
fn a_log_of_version_1_replays() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(GOLDEN).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let expected = [
        (TABLE, 1, every_type()),
        (Uuid::max(), 2, rows([7, 8])),
        (TABLE, 2, every_type().slice(1, 2)),
        (Uuid::max(), 1, rows([9])),
    ];
    let (_wal, mut replay) = Wal::open(folder.path(), Options::default()).unwrap();
    for (table, seq, batch) in expected {
        let record = replay.next().unwrap().unwrap();
        assert_eq!((record.table, record.position.seq), (table, seq));
        assert_eq!(record.load(batch.schema_ref()).unwrap().0, batch);
    }
    assert!(replay.next().is_none());
}

/// If this must fail, the format has changed: raise its version, and keep the test above.
#[test]
fn this_release_writes_the_bytes_of_version_1() {
    let bytes = fs::read(Path::new(GOLDEN).join("000000000001.wal")).unwrap();
    let header = SegmentHeader::decode(&bytes).unwrap();
    let end = Segment { header: &header, bytes: &bytes }.frame(SEGMENT_HEADER_LEN).unwrap().end;
    let (payload, start) = (Payload::new(&[(TABLE, &every_type())]).unwrap(), SEGMENT_HEADER_LEN as u64);
    let mut written = header.encode();
    written.extend(payload.header(header.salt, start, 1, start));
    payload.pieces().for_each(|piece| written.extend(piece));
    assert_eq!(written, bytes[..end]);
}
