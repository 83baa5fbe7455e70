//! Rewrites that copy row groups as bytes, and rewrites of damaged files.

use std::fs;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::maintenance::{DAY_MS, keeping, maintained, put};
use super::*;
use crate::engine::data_file::ROW_GROUP_ROWS;

const GROUP: i64 = ROW_GROUP_ROWS as i64;

fn only_file(lake: &Fixture) -> Bytes {
    let [file] = &lake.view().files().unwrap()[..] else { panic!("there is not one file") };
    fs::read(file.file_path()).unwrap().into()
}

fn reader(file: &Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options).unwrap()
}

fn rows_of(reader: ParquetRecordBatchReaderBuilder<Bytes>) -> RecordBatch {
    let schema = reader.schema().clone();
    let batches: Vec<_> = reader.build().unwrap().map(|rows| rows.unwrap()).collect();
    arrow::compute::concat_batches(&schema, &batches).unwrap()
}

fn group_sizes(file: &Bytes) -> Vec<i64> {
    reader(file).metadata().row_groups().iter().map(|group| group.num_rows()).collect()
}

/// Whether `text` is in the file's bytes, and whether it is in a page once that is decompressed.
fn holds(file: &Bytes, text: &str) -> (bool, bool) {
    let has = |bytes: &[u8]| bytes.windows(text.len()).any(|bytes| bytes == text.as_bytes());
    let reader = SerializedFileReader::new(file.clone()).unwrap();
    let groups = (0..reader.num_row_groups()).map(|group| reader.get_row_group(group).unwrap());
    let chunks = groups.flat_map(|group| {
        (0..group.num_columns()).map(|leaf| group.get_column_page_reader(leaf).unwrap()).collect::<Vec<_>>()
    });
    (has(file), chunks.flatten().any(|page| has(page.unwrap().buffer())))
}

#[test]
fn a_delete_copies_the_row_groups_that_lose_no_row_and_equals_a_plain_filter() {
    const SECRET: &str = "zz-private";
    let (lake, end) = (maintained(|_| {}), 2 * GROUP + 5000);
    let key = |id: i64| match id {
        _ if id == GROUP + 9000 => SECRET,
        _ if id % GROUP == 4500 => "b",
        _ => "a",
    };
    put(&lake.lake, &(0..end).map(|id| (id, id, key(id))).collect::<Vec<_>>(), CommitMode::Force);
    let before = only_file(&lake);
    assert_eq!((group_sizes(&before), holds(&before, SECRET)), (vec![GROUP, GROUP, 5000], (true, true)));

    assert_eq!(lake.delete(SECRET).rows_deleted, Some(1));
    let after = only_file(&lake);
    // Encoding it all again would have filled the second row group.
    assert_eq!((group_sizes(&after), holds(&after, SECRET)), (vec![GROUP, GROUP - 1, 5000], (false, false)));
    let stays: arrow::array::BooleanArray = (0..end).map(|id| Some(key(id) != SECRET)).collect();
    let expected = arrow::compute::filter_record_batch(&rows_of(reader(&before)), &stays).unwrap();
    assert!(rows_of(reader(&after)) == expected);
    assert_eq!(look_up(&lake.view(), "k", "b").unwrap(), [4500, GROUP + 4500, 2 * GROUP + 4500]);
    assert!(look_up(&lake.view(), "k", SECRET).unwrap().is_empty());

    // The last row group has moved, and its second page is found through the offset index.
    let page = RowSelection::from_consecutive_ranges(std::iter::once(4500..4502), 5000);
    let found = rows_of(reader(&after).with_row_groups(vec![2]).with_row_selection(page));
    assert_eq!(ids(&found), [2 * GROUP + 4500, 2 * GROUP + 4501]);
    let [old, new] = [&before, &after].map(|file| reader(file).metadata().clone());
    for group in [0, 2] {
        assert_eq!(old.column_index().unwrap()[group], new.column_index().unwrap()[group]);
        for (old, new) in old.row_group(group).columns().iter().zip(new.row_group(group).columns()) {
            let [old, new] = [old, new].map(|chunk| chunk.statistics().unwrap());
            let facts = [old, new].map(|of| (of.min_bytes_opt(), of.max_bytes_opt(), of.null_count_opt()));
            assert_eq!(facts[0], facts[1]);
        }
    }
    let [file] = &lake.view().files().unwrap()[..] else { panic!("there is not one file") };
    assert!(file.data_file().upper_bounds().values().any(|bound| *bound == iceberg::spec::Datum::string("b")));

    // A file that lacks a column is encoded again.
    lake.lake.update_index(&tenant(), config("orders", &["k"], &["note"])).unwrap();
    assert_eq!(lake.delete("1 0 1").rows_deleted, Some(1));
    let widened = only_file(&lake);
    assert_eq!(group_sizes(&widened), [GROUP, GROUP, 4998]);
    assert_eq!(ids(&rows_of(reader(&widened))), ids(&expected)[1..]);
}

/// Copies of a file, each with a flipped bit that changes an `id` and still decodes.
fn silent_damage(file: &Bytes) -> Vec<Vec<u8>> {
    let sound = rows_of(reader(file));
    // The dictionary ends here, with values that zstd has stored as they are.
    let end = reader(file).metadata().row_group(0).column(2).data_page_offset() as usize;
    let flip = |at: usize| {
        let mut bytes = file.to_vec();
        bytes[at] ^= 1;
        assert_ne!(ids(&rows_of(reader(&bytes.clone().into()))), ids(&sound));
        bytes
    };
    (end - 3..end).map(flip).collect()
}

/// Ids that do not compress.
fn scattered(number: i64) -> i64 {
    formats::wire::checksum(&number.to_le_bytes()) as i64
}

#[test]
fn a_merge_refuses_damage_that_decodes_and_holds_up_no_other_day() {
    let lake = maintained(|_| {});
    let all = sorted((0..12).map(scattered).collect());
    for id in 0..6 {
        put(&lake.lake, &[(scattered(id), 0, "a"), (scattered(6 + id), DAY_MICROS, "a")], CommitMode::Force);
    }
    let path = lake.view().files().unwrap()[0].file_path().to_owned();
    let sound = Bytes::from(fs::read(&path).unwrap());
    for (damaged, days) in silent_damage(&sound).into_iter().zip(0..) {
        fs::write(&path, damaged).unwrap();
        let error = lake.lake.shared.tend_tables(now_ms() + days * DAY_MS).unwrap_err().to_string();
        assert!(error.contains(&path) && error.contains("checksums"), "{error}");
        assert_eq!(lake.view().files().unwrap().len(), 7);
    }
    fs::write(&path, sound).unwrap();
    lake.tend_at(now_ms() + 9 * DAY_MS);
    assert_eq!((lake.view().files().unwrap().len(), all_ids(&lake.view())), (2, all));
}

#[test]
fn damage_is_refused_in_a_table_with_no_key_and_after_it_gets_one() {
    let lake = maintained(|_| {});
    lake.lake.update_index(&tenant(), config("orders", &[], &[])).unwrap();
    put(
        &lake.lake,
        &(0..10).map(|n| (scattered(n), 0, if n == 9 { "b" } else { "a" })).collect::<Vec<_>>(),
        CommitMode::Force,
    );
    let (sound, path) = (only_file(&lake), lake.view().files().unwrap()[0].file_path().to_owned());
    fs::write(&path, silent_damage(&sound).remove(0)).unwrap();
    let predicate = format!("1 0 {}", (0..10).map(scattered).max().unwrap());
    assert_eq!(lake.delete(&predicate).state, TaskState::Failed);
    lake.lake.update_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    assert_eq!(lake.delete(&predicate).state, TaskState::Failed);
    fs::write(&path, sound).unwrap();
    assert_eq!(lake.delete(&predicate).rows_deleted, Some(9));
}

#[test]
fn a_delete_and_retention_refuse_damage_that_decodes() {
    let lake = maintained(|_| {});
    let rows: Vec<_> =
        (0..10).map(|day| (scattered(day), day * DAY_MICROS, if day == 9 { "b" } else { "a" })).collect();
    put(&lake.lake, &rows, CommitMode::Force);
    let (sound, path) = (only_file(&lake), lake.view().files().unwrap()[0].file_path().to_owned());
    let damaged = silent_damage(&sound).remove(0);
    fs::write(&path, &damaged).unwrap();

    assert_eq!(lake.delete("b").state, TaskState::Failed);
    // Only the first days have expired.
    let days = (now_ms() / DAY_MS - 4) as u64;
    lake.lake.update_index(&tenant(), keeping(days)).unwrap();
    assert!(lake.lake.shared.tend_tables(now_ms()).unwrap_err().to_string().contains("checksums"));
    assert_eq!(only_file(&lake), damaged);

    fs::write(&path, sound).unwrap();
    assert_eq!(lake.delete("b").rows_deleted, Some(1));
}
