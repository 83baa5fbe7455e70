use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use rand::prelude::*;
use uuid::Uuid;

use super::*;
use crate::wire::checksum;

const HEADER: SegmentHeader = SegmentHeader { wal: Uuid::from_u128(7), number: 3, epoch: 2, salt: 99 };

fn with_ids(columns: impl IntoIterator<Item = (i32, ArrayRef)>) -> RecordBatch {
    let field = |id: i32, array: &ArrayRef| {
        let metadata = [(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())];
        Field::new(format!("c{id}"), array.data_type().clone(), true).with_metadata(metadata.into())
    };
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().map(|(id, array)| (field(id, &array), array)).unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()
}

/// Every type, with none, some or all of its values null, sliced at any bit.
fn random_rows(rng: &mut StdRng) -> RecordBatch {
    let rows = rng.random_range(0..40);
    let mut values = || {
        let present = *[0.0, 0.5, 1.0].choose(rng).unwrap();
        (0..rows).map(|_| rng.random_bool(present).then(|| rng.random::<i64>())).collect::<Vec<_>>().into_iter()
    };
    let batch = with_ids((1..).zip([
        Arc::new(TimestampMicrosecondArray::from_iter(values()).with_timezone("UTC")) as ArrayRef,
        Arc::new(StringArray::from_iter(values().map(|n| n.map(|n| "é".repeat(n as usize % 5))))),
        Arc::new(BinaryArray::from_iter(values().map(|n| n.map(i64::to_le_bytes)))),
        Arc::new(Int64Array::from_iter(values())),
        Arc::new(Float64Array::from_iter(values().map(|n| n.map(|n| f64::from_bits(n as u64))))),
        Arc::new(BooleanArray::from_iter(values().map(|n| n.map(|n| n > 0)))),
    ]));
    let start = rng.random_range(0..=rows);
    batch.slice(start, rng.random_range(0..=rows - start))
}

fn push_frame(segment: &mut Vec<u8>, parts: &[(Uuid, &RecordBatch)], seq: u64, synced: usize) {
    let payload = Payload::new(parts).unwrap();
    let start = segment.len() as u64;
    segment.extend(payload.header(HEADER.salt, start, seq, synced as u64));
    payload.pieces().for_each(|piece| segment.extend(piece));
    assert_eq!(segment.len() as u64, start + payload.frame_len());
}

fn view(bytes: &[u8]) -> Segment<'_> {
    Segment { header: &HEADER, bytes }
}

fn stored(batch: &RecordBatch) -> Vec<u8> {
    let mut bytes = HEADER.encode();
    push_frame(&mut bytes, &[(Uuid::nil(), batch)], 1, 0);
    view(&bytes).frame(SEGMENT_HEADER_LEN).unwrap().parts[0].rows.to_vec()
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=bytes.len());
        let end = bytes.len().min(at + rng.random_range(1..9));
        match rng.random_range(0..6) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => bytes.extend_from_within(at..),
            3 => bytes[at..end].fill(*[0, 0x7f, 0xff].choose(rng).unwrap()),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
        }
    }
}

#[test]
fn frames_of_any_rows_round_trip() {
    let mut rng = StdRng::seed_from_u64(1);
    for seq in 0..300 {
        let batches: Vec<_> = (0..seq % 4).map(|_| random_rows(&mut rng)).collect();
        let parts: Vec<_> = batches.iter().map(|batch| (Uuid::from_u128(rng.random()), batch)).collect();
        let mut bytes = HEADER.encode();
        push_frame(&mut bytes, &parts, seq, 17);
        let frame = view(&bytes).frame(SEGMENT_HEADER_LEN).unwrap();
        assert_eq!((frame.seq, frame.synced, frame.end, frame.parts.len()), (seq, 17, bytes.len(), parts.len()));
        for (part, (table, batch)) in frame.parts.iter().zip(parts) {
            assert_eq!((part.table, &decode_rows(part.rows, batch.schema_ref()).unwrap()), (table, batch));
        }
    }
}

#[test]
fn a_payload_shares_its_batch_s_buffers() {
    let text = StringArray::from(vec!["a", "b"]);
    let address = text.values().as_ptr();
    let payload = Payload::new(&[(Uuid::nil(), &with_ids([(1, Arc::new(text) as ArrayRef)]))]).unwrap();
    assert_eq!(payload.pieces().last().unwrap().as_ptr(), address);
}

#[test]
fn columns_are_bound_by_field_id() {
    let long = |value: Option<i64>| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
    let bytes = stored(&with_ids([(2, long(Some(20))), (1, long(Some(10)))]));
    let grown = with_ids([(2, long(Some(20))), (3, long(None)), (1, long(Some(10)))]);
    assert_eq!(decode_rows(&bytes, grown.schema_ref()), Ok(grown));

    let retyped = with_ids([(2, long(None)), (1, Arc::new(Float64Array::from(vec![1.0])) as ArrayRef)]);
    for other in [retyped, with_ids([(2, long(None))])] {
        assert_eq!(decode_rows(&bytes, other.schema_ref()), Err(RowsError::UnknownField(1)));
    }
}

#[test]
fn a_column_without_a_stored_form_is_refused() {
    let narrow = with_ids([(1, Arc::new(Int8Array::from(vec![1])) as ArrayRef)]);
    let nameless = RecordBatch::try_from_iter([("c1", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
    for batch in [narrow, nameless] {
        assert_eq!(Payload::new(&[(Uuid::nil(), &batch)]).err(), Some(RowsError::Unsupported("c1".into())));
    }
}

#[test]
fn a_frame_is_valid_only_where_it_was_written() {
    let mut bytes = HEADER.encode();
    push_frame(&mut bytes, &[], 0, 1000);
    bytes.extend_from_within(SEGMENT_HEADER_LEN..);
    assert!(view(&bytes).frame(SEGMENT_HEADER_LEN).is_ok());
    assert_eq!(view(&bytes).next_frame_after(SEGMENT_HEADER_LEN), None);
    assert!(Segment { header: &SegmentHeader { salt: 1, ..HEADER }, bytes: &bytes }.frame(SEGMENT_HEADER_LEN).is_err());
}

#[test]
fn a_hole_is_a_torn_tail_unless_a_later_frame_knows_it_was_synced() {
    let batch = random_rows(&mut StdRng::seed_from_u64(2));
    for known in [false, true] {
        let mut bytes = HEADER.encode();
        push_frame(&mut bytes, &[(Uuid::nil(), &batch)], 1, SEGMENT_HEADER_LEN);
        let end = bytes.len();
        push_frame(&mut bytes, &[(Uuid::nil(), &batch)], 2, if known { end } else { SEGMENT_HEADER_LEN });
        bytes[SEGMENT_HEADER_LEN..end].fill(0);
        assert_eq!(view(&bytes).survey().ok().map(|survey| survey.intact), (!known).then_some(SEGMENT_HEADER_LEN));
    }
}

#[test]
fn a_newer_version_is_told_from_damage() {
    let mut bytes = HEADER.encode();
    bytes[8] = 2;
    assert!(matches!(SegmentHeader::decode(&bytes), Err(ReadError::Damaged { offset: 0, .. })));
    bytes.truncate(SEGMENT_HEADER_LEN - 8);
    bytes.extend(checksum(&bytes).to_le_bytes());
    assert_eq!(SegmentHeader::decode(&bytes), Err(ReadError::Version(2)));
}

#[test]
fn a_manifest_round_trips_and_shows_any_cut_or_flip() {
    let segments = [None, Some(0), Some(1 << 40)].map(|sealed_len| SegmentEntry { header: HEADER, sealed_len });
    let manifest = Manifest { wal: HEADER.wal, epoch: 5, next_segment: 9, segments: segments.into() };
    let bytes = manifest.encode();
    assert_eq!(Manifest::decode(&[bytes.as_slice(), b"padding"].concat()), Ok(manifest));
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(Manifest::decode(&flipped).is_err() && Manifest::decode(&bytes[..at]).is_err(), "byte {at}");
    }
}

#[test]
fn fuzzed_segments_give_only_frames_that_were_written() {
    let mut rng = StdRng::seed_from_u64(3);
    let mut written = HEADER.encode();
    for seq in 1..6 {
        let synced = written.len();
        push_frame(&mut written, &[(Uuid::max(), &random_rows(&mut rng))], seq, synced);
    }
    let (mut refused, mut cut) = (0, 0);
    for _ in 0..3000 {
        let mut bytes = written.clone();
        mutate(&mut bytes, &mut rng);
        match view(&bytes).survey() {
            Ok(Survey { intact, synced }) => {
                assert!(synced <= intact && bytes[..intact] == written[..intact]);
                cut += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100 && cut > 100, "{refused} refused, {cut} cut");
}

/// Checksums stop nearly all of the test above, so here they are made to fit the mutated bytes.
#[test]
fn fuzzed_payloads_with_good_checksums_give_valid_rows_or_an_error() {
    let mut rng = StdRng::seed_from_u64(4);
    let schema: SchemaRef = random_rows(&mut rng).schema();
    let mut decoded = 0;
    for _ in 0..10_000 {
        let payload = Payload::new(&[(Uuid::max(), &random_rows(&mut rng))]).unwrap();
        let mut payload = payload.pieces().collect::<Vec<_>>().concat();
        mutate(&mut payload, &mut rng);
        let mut bytes = [b"NFRM".as_slice(), &(payload.len() as u32).to_le_bytes(), &[0; 16]].concat();
        bytes.extend(checksum(&payload).to_le_bytes());
        bytes.extend(crate::wire::key_hash(HEADER.salt, &bytes).to_le_bytes());
        bytes.extend(&payload);
        let parts = view(&bytes).frame(0).map(|frame| frame.parts).unwrap_or_default();
        for batch in parts.iter().filter_map(|part| decode_rows(part.rows, &schema).ok()) {
            assert!(batch.num_rows() <= 8 * payload.len());
            batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
            decoded += 1;
        }
    }
    assert!(decoded > 500, "only {decoded} inputs got past the framing");
}
