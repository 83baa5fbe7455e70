//! Damaged index and data files give the right rows or an error, never other rows.

use std::fs;

use arrow::array::RecordBatch;
use needle::{Control, Error, Index, Query, RefreshOptions, Settings, Silent};
use parquet::basic::Encoding;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;

use crate::lake::*;
use crate::random_files::write_random_file;

fn small_lake() -> Lake {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x y x", 0);
    lake.write_keys("b.parquet", "z x", 3);
    lake.refresh(&keyed_by("k"));
    lake
}

/// Whether the index is found to be damaged. If not, it has to give the right rows.
fn is_refused(index: &needle::Result<Index>, damaged: &std::path::Path) -> bool {
    let names_it =
        |error: &Error| matches!(error, Error::Damaged { path, .. } if damaged == std::path::Path::new(path));
    let Ok(index) = index.as_ref().inspect_err(|error| assert!(names_it(error), "{error}")) else { return true };
    let answer = index.snapshot().lookup(&["x", "y", "z", "w"], &Query::default(), &Control::default());
    answer
        .map(|answer| assert_eq!(ns(&answer), [0, 2, 4, 1, 3]))
        .inspect_err(|error| assert!(names_it(error), "{error}"))
        .is_err()
}

#[test]
fn f4_every_flipped_byte_and_every_cut_of_an_index_is_caught() {
    let lake = small_lake();
    for file in [lake.parts().remove(0), lake.path("index/registry.json")] {
        let (good, mut unnoticed) = (fs::read(&file).unwrap(), 0);
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1 << (at % 8);
            overwrite(&file, &flipped);
            if !is_refused(&lake.open(uncached()), &file) {
                unnoticed += 1;
                assert_eq!(lake.indexer().verify(&Silent).unwrap().problems.len(), 1, "byte {at}");
            }
            overwrite(&file, &good[..at]);
            assert!(is_refused(&lake.open(uncached()), &file), "cut at {at}");
        }
        assert!(unnoticed < 24, "only the header and an upper bound go unread, not {unnoticed} bytes");
        overwrite(&file, &good);
    }
}

#[test]
fn f4_a_fragment_cut_or_replaced_while_mapped_is_an_error() {
    let (lake, other) = (small_lake(), small_lake());
    let file = lake.parts().remove(0);
    for bytes in [fs::read(&other.parts()[0]).unwrap(), Vec::new()] {
        let (good, index) = (fs::read(&file).unwrap(), lake.open(uncached()));
        assert!(!is_refused(&index, &file));
        overwrite(&file, &bytes);
        assert!(is_refused(&index, &file));
        overwrite(&file, &good);
    }
}

#[test]
fn f4_a_refresh_repairs_a_damaged_index_and_compaction_refuses_it() {
    let lake = small_lake();
    let file = lake.parts().remove(0);
    let mut bytes = fs::read(&file).unwrap();
    bytes[20] ^= 1;
    lake.write_keys("c.parquet", "x", 5);
    lake.refresh(&Settings::default());
    overwrite(&file, &bytes);
    assert!(matches!(lake.indexer().compact(&Silent), Err(Error::Damaged { .. })));
    assert_eq!(lake.refresh(&Settings::default()).files_added, 2);
    assert_eq!(lake.ns("x"), [0, 2, 4, 5]);

    overwrite(&lake.path("index/registry.json"), b"{");
    lake.refresh(&keyed_by("k"));
    assert_eq!(lake.ns("x"), [0, 2, 4, 5]);
}

#[test]
fn a_damaged_registry_does_not_bring_forgotten_keys_back_unasked() {
    let lake = small_lake();
    lake.indexer().forget(&lake.origin(), "x", false, &Silent).unwrap();
    overwrite(&lake.path("index/registry.json"), b"");
    let refusal = lake.try_refresh(&keyed_by("k"), &RefreshOptions::default()).unwrap_err();
    assert!(refusal.to_string().contains("forgotten"), "{refusal}");
    lake.try_refresh(&keyed_by("k"), &RefreshOptions { rebuild: true, ..RefreshOptions::default() }).unwrap();
    assert_eq!(lake.ns("y"), [1]);
}

#[test]
fn f3_no_byte_changed_after_indexing_reaches_a_row() {
    for seed in 0..4 {
        let (lake, mut rng) = (Lake::new(), StdRng::seed_from_u64(seed));
        write_random_file(&lake, &mut rng, &[7; 40]);
        lake.refresh(&keyed_by("k"));
        let (file, snapshot) = (lake.path("data/f.parquet"), lake.open(uncached()).unwrap().snapshot());
        let lookup =
            || snapshot.lookup(&["7"], &Query::default(), &Control::default()).map(|answer| json(&answer.rows));
        let (good, rows, mut caught) = (fs::read(&file).unwrap(), lookup().unwrap(), 0);
        for _ in 0..300 {
            let mut flipped = good.clone();
            *flipped.choose_mut(&mut rng).unwrap() ^= 0x10;
            overwrite(&file, &flipped);
            match lookup() {
                Err(Error::Stale(stale)) if stale.bad_checksum => caught += 1,
                found => assert_eq!(found.unwrap(), rows),
            }
        }
        assert!(caught > 0);
    }
}

#[test]
fn f3_verify_finds_every_change_that_a_lookup_would_though_size_and_time_are_kept() {
    for seed in 0..4 {
        let (lake, mut rng) = (Lake::new(), StdRng::seed_from_u64(seed));
        write_random_file(&lake, &mut rng, &[7; 40]);
        lake.refresh(&keyed_by("k"));
        assert_eq!(lake.indexer().verify(&Silent).unwrap().problems, []);
        let (file, mut caught) = (lake.path("data/f.parquet"), 0);
        let good = fs::read(&file).unwrap();
        for _ in 0..40 {
            let mut flipped = good.clone();
            *flipped.choose_mut(&mut rng).unwrap() ^= 0x10;
            overwrite(&file, &flipped);
            if lake.lookup("7", &Query::default()).is_err() {
                let problems = lake.indexer().verify(&Silent).unwrap().problems;
                assert!(matches!(&problems[..], [one] if one.path == "f.parquet" && one.reason.contains("--rebuild")));
                assert_eq!(lake.indexer().verify_identities(&Silent).unwrap().problems, []);
                caught += 1;
            }
        }
        assert!(caught > 0);
    }
}

#[test]
fn f5_a_corrupt_file_fails_only_its_own_build_or_lookup() {
    let rounds = std::env::var("NEEDLE_TEST_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap());
    let mut refused = 0;
    for seed in 0..rounds {
        let (lake, mut rng) = (Lake::new(), StdRng::seed_from_u64(seed));
        write_random_file(&lake, &mut rng, &[7; 200]);
        let file = lake.path("data/f.parquet");
        let good = fs::read(&file).unwrap();
        for _ in 0..25 {
            let (mut bytes, at) = (good.clone(), rng.random_range(0..good.len() * 3 / 4));
            bytes[at..at + rng.random_range(1..4)].fill(*[0, 0xff, 0x7f, rng.random()].choose(&mut rng).unwrap());
            fs::write(&file, bytes).unwrap();
            let built =
                lake.try_refresh(&keyed_by("k"), &RefreshOptions { rebuild: true, ..RefreshOptions::default() });
            match built.and_then(|_| lake.lookup("7", &Query::default())) {
                Err(Error::Unreadable { path, .. }) if path.ends_with("f.parquet") => refused += 1,
                Ok(_) | Err(Error::Settings(_)) => {}
                Err(error) => panic!("seed {seed}, byte {at}: {error}"),
            }
        }
    }
    assert!(refused > rounds);
}

#[test]
fn f5_a_delta_page_that_claims_trillions_of_values_fails_only_its_lookup() {
    for encoding in [Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY] {
        let lake = Lake::new();
        let rows = RecordBatch::try_from_iter([("k", texts(["x", "y"])), ("v", texts(["some words", "more text"]))]);
        let properties =
            WriterProperties::builder().set_dictionary_enabled(false).set_column_encoding("v".into(), encoding);
        lake.write_with("f.parquet", &rows.unwrap(), properties.build());
        let file = lake.path("data/f.parquet");
        let mut bytes = fs::read(&file).unwrap();
        // Blocks of 128 values in 4 miniblocks, and then the number of values.
        let count = bytes.windows(4).position(|header| header == [0x80, 1, 4, 2]).unwrap() + 3;
        bytes[count..count + 7].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0f]);
        fs::write(&file, bytes).unwrap();
        lake.refresh(&keyed_by("k"));
        let error = lake.lookup("x", &Query::default()).unwrap_err().to_string();
        assert!(error.contains("f.parquet") && error.contains("claims more values"), "{error}");
    }
}
