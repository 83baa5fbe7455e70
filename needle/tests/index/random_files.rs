//! Lookups against a full scan by the `parquet` crate, over random schemas and writer settings.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};
use needle::{Control, OpenOptions, Query};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use rand::prelude::*;

use crate::lake::{Lake, json, keyed_by, numbers, uncached};

/// Text that compresses well, badly or not at all, and is sometimes longer than a compression block.
fn text(rng: &mut StdRng, seed: u64, style: u8) -> String {
    let mut own = SmallRng::seed_from_u64(seed);
    match style {
        0 if rng.random_ratio(1, 2000) => own.random_iter::<u64>().take(6000).map(|n| format!("{n:x}")).collect(),
        0 => format!("{:x}", own.random::<u128>()),
        1 => "repeat ".repeat(seed as usize % 9),
        _ => (0..seed % 40).map(|_| own.random_range(' '..='~')).collect(),
    }
}

fn column(rng: &mut StdRng, len: usize, depth: u32) -> ArrayRef {
    let null_share = *[0.0, 0.0, 0.01, 0.5, 0.97, 1.0].choose(rng).unwrap();
    let nulls: NullBuffer = (0..len).map(|_| !rng.random_bool(null_share)).collect();
    let distinct = *[1, 5, 3000, u64::MAX].choose(rng).unwrap();
    let seeds: Vec<_> = nulls.iter().map(|valid| valid.then(|| rng.random_range(0..distinct))).collect();
    let seeds = || seeds.iter().copied();
    let field = |name: &str, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), true));
    let lengths = nulls.iter().map(|valid| if valid { rng.random_range(0..4) } else { 0 });
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths.collect::<Vec<_>>());
    let items = offsets[len] as usize;
    match rng.random_range(0..if depth < 2 { 14 } else { 9 }) {
        0 => Arc::new(seeds().map(|seed| seed.map(|n| n % 2 == 0)).collect::<BooleanArray>()),
        1 => Arc::new(seeds().map(|seed| seed.map(|n| n as i32)).collect::<Int32Array>()),
        2 => Arc::new(seeds().collect::<UInt64Array>()),
        3 => Arc::new(seeds().map(|seed| seed.map(|n| n as f32 / 8.0)).collect::<Float32Array>()),
        4 => Arc::new(seeds().map(|seed| seed.map(f64::from_bits)).collect::<Float64Array>()),
        5 => {
            let decimals: Decimal128Array = seeds().map(|seed| seed.map(|n| i128::from(n as i64))).collect();
            Arc::new(decimals.with_precision_and_scale(25, 3).unwrap())
        }
        6 => Arc::new(seeds().map(|seed| seed.map(u64::to_le_bytes)).collect::<BinaryArray>()),
        7 | 8 => {
            let style = rng.random_range(0..3);
            Arc::new(seeds().map(|seed| seed.map(|n| text(rng, n, style))).collect::<StringArray>())
        }
        9..12 => {
            let values = column(rng, items, depth + 1);
            Arc::new(ListArray::new(field("item", &values), offsets, values, Some(nulls)))
        }
        12 => {
            let children = vec![column(rng, len, depth + 1), column(rng, len, depth + 1)];
            let fields = Fields::from(vec![field("a", &children[0]), field("b", &children[1])]);
            Arc::new(StructArray::new(fields, children, Some(nulls)))
        }
        _ => {
            let (keys, values) = (numbers(0..items as i64), column(rng, items, depth + 1));
            let fields = vec![Arc::new(Field::new("key", DataType::Int64, false)), field("value", &values)];
            let pairs = StructArray::new(fields.into(), vec![keys, values], None);
            let entries = Arc::new(Field::new("entries", pairs.data_type().clone(), false));
            Arc::new(MapArray::new(entries, offsets, pairs, Some(nulls), false))
        }
    }
}

fn properties(rng: &mut StdRng, batch: &RecordBatch) -> WriterProperties {
    use Compression::*;
    use Encoding::*;
    let (zstd, gzip, brotli) = (ZSTD(Default::default()), GZIP(Default::default()), BROTLI(Default::default()));
    let codecs = [UNCOMPRESSED, UNCOMPRESSED, SNAPPY, SNAPPY, SNAPPY, SNAPPY, zstd, zstd, gzip, brotli, LZ4, LZ4_RAW];
    let mut builder = WriterProperties::builder()
        .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(rng).unwrap())
        .set_max_row_group_row_count(Some(*[700, 1 << 20].choose(rng).unwrap()))
        .set_data_page_size_limit(*[1000, 50_000, 1 << 22].choose(rng).unwrap())
        .set_dictionary_page_size_limit(*[500, 1 << 20].choose(rng).unwrap())
        .set_write_batch_size(*[37, 1024].choose(rng).unwrap())
        .set_statistics_enabled(*[EnabledStatistics::None, EnabledStatistics::Page].choose(rng).unwrap());
    for leaf in ArrowSchemaConverter::new().convert(&batch.schema()).unwrap().columns() {
        let encodings: &[Encoding] = match leaf.physical_type() {
            Type::BOOLEAN => &[PLAIN, RLE],
            Type::INT32 | Type::INT64 => &[PLAIN, PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
            Type::BYTE_ARRAY => &[PLAIN, PLAIN, PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
            _ => &[PLAIN, BYTE_STREAM_SPLIT],
        };
        builder = builder
            .set_column_compression(leaf.path().clone(), *codecs.choose(rng).unwrap())
            .set_column_dictionary_enabled(leaf.path().clone(), rng.random())
            .set_column_encoding(leaf.path().clone(), *encodings.choose(rng).unwrap());
    }
    builder.build()
}

pub fn write_random_file(lake: &Lake, rng: &mut StdRng, keys: &[i64]) {
    let mut columns = vec![("k".to_owned(), numbers(keys.iter().copied()))];
    columns.extend((0..3).map(|n| (format!("c{n}"), column(rng, keys.len(), 0))));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    lake.write_with("f.parquet", &batch, properties(rng, &batch));
}

#[test]
fn p3_lookups_equal_a_full_scan() {
    let rounds = std::env::var("NEEDLE_TEST_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let (lake, mut rng) = (Lake::new(), StdRng::seed_from_u64(seed));
        let rows = *[1, 9, 2000, 12_000].choose(&mut rng).unwrap();
        let distinct = *[3, rows / 20 + 1, rows].choose(&mut rng).unwrap();
        let mut keys: Vec<i64> = (0..rows).map(|_| rng.random_range(0..distinct)).collect();
        if rng.random() {
            keys.sort_unstable();
        }
        write_random_file(&lake, &mut rng, &keys);
        lake.refresh(&keyed_by("k"));
        let file = std::fs::File::open(lake.path("data/f.parquet")).unwrap();
        let scanned = ParquetRecordBatchReader::try_new(file, keys.len()).unwrap().next().unwrap().unwrap();
        let scanned = json(&scanned);
        let rows_of = |key: &i64| {
            keys.iter().zip(&scanned).filter(|row| row.0 == key).map(|row| row.1.clone()).collect::<Vec<_>>()
        };

        let mut asked: Vec<i64> = keys.choose_multiple(&mut rng, distinct.min(10) as usize - 1).copied().collect();
        asked.extend([keys[0], -1, keys[keys.len() - 1]]);
        let texts: Vec<String> = asked.iter().map(i64::to_string).collect();
        let (query, control) = (Query::default(), Control::default());
        for options in [uncached(), OpenOptions::default(), OpenOptions { whole_pages: true, ..uncached() }] {
            let snapshot = lake.open(options).unwrap().snapshot();
            for (key, text) in asked.iter().zip(&texts) {
                let (answer, plan) =
                    (snapshot.lookup(&[text], &query, &control), snapshot.explain(text, &query, &control));
                let (answer, plan) = (answer.unwrap_or_else(|error| panic!("seed {seed}: {error}")), plan.unwrap());
                assert!(json(&answer.rows) == rows_of(key), "seed {seed}, key {key}");
                assert!(answer.io.bytes_ranged <= plan.estimated_bytes, "seed {seed}, key {key}");
                assert!(answer.io.range_gets <= plan.estimated_range_gets, "seed {seed}, key {key}");
            }
            let batch = snapshot.lookup(&texts, &query, &control).unwrap();
            assert!(json(&batch.rows) == asked.iter().flat_map(rows_of).collect::<Vec<_>>(), "seed {seed}");
        }
    }
}
