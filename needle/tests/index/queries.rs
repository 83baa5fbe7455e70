//! Filters, order, paging and covering values.

use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch, StringArray};
use arrow::datatypes::TimeUnit;
use needle::{Budget, Control, Error, OpenOptions, Order, Query, Settings};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;

use crate::lake::*;

#[derive(Clone, Copy)]
struct Row {
    file: usize,
    key: &'static str,
    time: Option<i64>,
    n: i64,
}

/// The numbers of the rows that `query` gives for `key`, and how many there are before paging.
fn model(rows: &[Row], key: &str, query: &Query) -> (Vec<i64>, u64) {
    let own: Vec<Row> = rows.iter().copied().filter(|row| row.key == key).collect();
    let in_file = |row: &Row| own.iter().filter(|other| other.file == row.file).count() as u64;
    let in_bounds = |row: &Row| {
        query.since_ms.is_none_or(|since| row.time.is_some_and(|time| time >= since))
            && query.until_ms.is_none_or(|until| row.time.is_some_and(|time| time <= until))
    };
    let mut kept: Vec<Row> =
        own.iter().copied().filter(|row| in_file(row) >= query.min_rows && in_bounds(row)).collect();
    if let Some(order) = query.order {
        kept.sort_by_key(|row| row.time.map_or(i64::MAX, |time| if order == Order::Newest { -time } else { time }));
    }
    let page = kept.iter().skip(query.offset as usize).take(query.limit.map_or(usize::MAX, |limit| limit as usize));
    (page.map(|row| row.n).collect(), kept.len() as u64)
}

#[test]
fn bounds_order_and_paging_agree_with_a_model() {
    for seed in 0..6 {
        let (lake, mut rng, mut rows) = (Lake::new(), StdRng::seed_from_u64(seed), Vec::new());
        let settings = Settings { covering: Some(seed % 2 == 0), ..keyed_by("k") };
        for file in [2, 0, 4, 1, 3] {
            let (start, nulls) = (rng.random_range(-20..20), *[0.0, 0.0, 0.2, 1.0].choose(&mut rng).unwrap());
            let own: Vec<Row> = (0..12)
                .map(|n| Row {
                    file,
                    key: ["a", "a", "b", "c"].choose(&mut rng).unwrap(),
                    time: (!rng.random_bool(nulls)).then(|| start + rng.random_range(0..10)),
                    n: file as i64 * 100 + n,
                })
                .collect();
            let (k, n) = (texts(own.iter().map(|row| row.key)), numbers(own.iter().map(|row| row.n)));
            lake.write(
                &format!("{file}.parquet"),
                [("k", k), ("n", n), ("timestamp", times(own.iter().map(|row| row.time)))],
            );
            lake.refresh(&settings);
            rows.extend(own);
        }
        rows.sort_by_key(|row| row.n);
        let snapshot = lake.open(uncached()).unwrap().snapshot();
        for _ in 0..150 {
            let mut sometimes =
                |range| rng.random_bool(0.5).then(|| rng.random_range::<i64, std::ops::Range<i64>>(range));
            let query = Query {
                since_ms: sometimes(-25..25),
                until_ms: sometimes(-15..35),
                offset: sometimes(0..12).unwrap_or(0) as u64,
                limit: sometimes(0..12).map(|limit| limit as u64),
                min_rows: sometimes(0..6).unwrap_or(0) as u64,
                order: sometimes(0..2).map(|order| [Order::Newest, Order::Oldest][order as usize]),
                columns: Some(vec!["n".into()]),
                ..Query::default()
            };
            let keys = ["b", "a", "nobody", "b"];
            let answer = snapshot.lookup(&keys, &query, &Control::default()).unwrap();
            for (key, own) in keys.iter().zip(&answer.keys) {
                let found = (ns(&answer)[own.rows.clone()].to_vec(), own.value_count);
                assert_eq!(found, model(&rows, key, &query), "seed {seed}, {key}: {query:?}");
            }
            let (one, plan) =
                (lake.lookup("a", &query).unwrap(), snapshot.explain("a", &query, &Control::default()).unwrap());
            assert!(one.io.bytes_ranged <= plan.estimated_bytes && one.io.range_gets <= plan.estimated_range_gets);
        }
    }
}

#[test]
fn the_newest_rows_come_from_only_the_files_that_can_hold_them() {
    let lake = Lake::new();
    for day in 0..3 {
        let (n, at) = (numbers([day * 2, day * 2 + 1]), times([Some(day * 10), Some(day * 10 + 1)]));
        lake.write(&format!("{day}.parquet"), [("k", texts(["a", "a"])), ("n", n), ("timestamp", at)]);
    }
    lake.refresh(&keyed_by("k"));
    std::fs::remove_file(lake.path("data/0.parquet")).unwrap();
    let newest =
        |limit| lake.lookup("a", &Query { order: Some(Order::Newest), limit: Some(limit), ..Query::default() });
    assert_eq!(ns(&newest(4).unwrap()), [5, 4, 3, 2]);
    assert!(matches!(newest(5), Err(Error::Stale(_))));
}

#[test]
fn covering_values_floor_times_and_round_only_the_total() {
    let lake = Lake::new();
    let durations = Arc::new(Float64Array::from(vec![Some(0.4), Some(0.4), Some(f64::NAN), None]));
    lake.write("f.parquet", [("k", texts(["a"; 4])), ("at", numbers([-1, 999, 1999, 5])), ("duration_ms", durations)]);
    let without_unit = Settings { time_column: Some("at".into()), ..keyed_by("k") };
    let refusal = lake.try_refresh(&without_unit, &Default::default()).unwrap_err();
    assert!(refusal.to_string().contains("--time-unit"), "{refusal}");
    lake.refresh(&Settings { time_unit: Some(TimeUnit::Microsecond), ..without_unit });
    let answer = lake.lookup("a", &Query { covering_only: true, ..Query::default() }).unwrap();
    assert_eq!(
        answer.keys[0].entries[0].to_string(),
        "file=f.parquet listen_count=4 total_duration_ms=1 min_ts=-1 max_ts=1"
    );
    assert_eq!((answer.rows.num_rows(), answer.io.bytes_ranged), (0, 0));
}

#[test]
fn a_key_with_scattered_rows_in_many_batches_is_paged_whole() {
    let lake = Lake::new();
    lake.write("f.parquet", [("k", numbers((0..100_000).map(|n| n % 3))), ("n", numbers(0..100_000))]);
    lake.refresh(&keyed_by("k"));
    let page = |offset| ns(&lake.lookup("1", &Query { offset, limit: Some(10_000), ..Query::default() }).unwrap());
    assert!((0..4).flat_map(|number| page(number * 10_000)).eq((1..100_000).step_by(3)));
}

#[test]
fn rows_that_are_too_large_lower_the_limit_but_never_to_nothing() {
    let (lake, note) = (Lake::new(), "x".repeat(10_000));
    let notes = Arc::new(StringArray::from(vec![&note[..]; 500]));
    lake.write("f.parquet", [("k", texts(["a"; 500])), ("n", numbers(0..500)), ("note", notes)]);
    lake.refresh(&keyed_by("k"));
    for (max_bytes, rows) in [(1, 1), (100_000, 7), (10_000_000, 500)] {
        let answer =
            lake.lookup("a", &Query { max_bytes: Some(max_bytes), limit: Some(500), ..Query::default() }).unwrap();
        assert_eq!((ns(&answer), answer.limit), ((0..rows).collect(), Some(rows as u64)));
        assert_eq!(answer.keys[0].value_count, 500);
    }
}

#[test]
fn f22_a_lookup_stops_when_told_and_gives_its_memory_back() {
    let lake = Lake::new();
    lake.write_keys("f.parquet", "a b", 0);
    lake.refresh(&keyed_by("k"));
    let snapshot = lake.open(uncached()).unwrap().snapshot();
    let control = Control { budget: Budget::new(10), ..Control::default() };
    let lookup = || snapshot.lookup(&["a"], &Query::default(), &control);
    let others = control.budget.reserve(10).unwrap();
    assert!(matches!(lookup(), Err(Error::Busy)));
    drop(others);
    assert_eq!(ns(&lookup().unwrap()), [0]);
    control.cancel.cancel();
    assert!(matches!(lookup(), Err(Error::Stopped)));
    assert_eq!(control.budget.used(), 0);
}

#[test]
fn one_row_costs_at_most_a_compression_block_of_a_large_page() {
    let (lake, mut rng) = (Lake::new(), StdRng::seed_from_u64(6));
    let ids: Vec<String> = (0..20_000).map(|_| format!("{:032x}", rng.random::<u128>())).collect();
    let batch = RecordBatch::try_from_iter([("k", texts(ids.iter().map(String::as_str)))]).unwrap();
    for (codec, most) in [(Compression::SNAPPY, 66_000), (Compression::UNCOMPRESSED, 13_000)] {
        let properties = WriterProperties::builder().set_compression(codec).set_dictionary_enabled(false);
        lake.write_with("f.parquet", &batch, properties.build());
        lake.refresh(&keyed_by("k"));
        let reads = ids.iter().step_by(499).map(|id| lake.lookup(id, &Query::default()).unwrap().io.bytes_ranged);
        let mut reads: Vec<u64> = reads.collect();
        reads.sort_unstable();
        // A value near the end of a block takes a little of the next.
        assert!(reads[reads.len() * 3 / 4] <= most && reads[reads.len() - 1] <= most + 10_000, "{codec}: {reads:?}");
    }
}

#[test]
fn a_repeated_lookup_is_served_from_the_cache() {
    let lake = Lake::new();
    lake.write_keys("f.parquet", "a b", 0);
    lake.refresh(&keyed_by("k"));
    let snapshot = lake.open(OpenOptions::default()).unwrap().snapshot();
    let [first, second] = [(); 2].map(|()| snapshot.lookup(&["b"], &Query::default(), &Control::default()).unwrap());
    assert!(first.io.bytes_ranged > 0 && second.io.cache_hits > 0);
    assert_eq!((second.io.bytes_ranged, ns(&second)), (0, vec![1]));
}
