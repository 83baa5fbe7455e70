//! An index that a released version wrote opens, whole, in this one. Never regenerate these files; add a folder.
//!
//! `testdata/v1` has rows `n` from 0 to 2999 in three files (Snappy, zstd, uncompressed), keyed by `user-{n % 100}` and
//! by `n`. Its index has two fragments, a dropped file, and the forgotten key `user-100`.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use needle::{Query, Settings, Silent};

use crate::lake::*;

fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        fs::read_dir(from).unwrap().flatten().for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
    } else {
        fs::copy(from, to).unwrap();
        File::open(to).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1_767_225_600)).unwrap();
    }
}

#[test]
fn a_version_1_index_is_read_refreshed_and_compacted() {
    let lake = Lake::new();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/v1"), &lake.path(""));
    let check = || {
        assert!((0..100).all(|user| lake.ns(&format!("user-{user}")).into_iter().eq((user..3000).step_by(100))));
        let answer = lake.lookup("1502", &Query { by: Some("n".into()), ..Query::default() }).unwrap();
        let row = r#"{"k":"user-2","n":1502,"timestamp":"1970-01-01T00:00:01.502Z","duration_ms":4,"tags":["t","t"],"day":2}"#;
        assert_eq!(json(&answer.rows), [row]);
        let covering = "file=day=2/f.parquet listen_count=1 total_duration_ms=4 min_ts=1502 max_ts=1502";
        assert_eq!(answer.keys[0].entries[0].to_string(), covering);
    };
    check();
    assert_eq!(lake.indexer().verify(&Silent).unwrap().problems, []);
    lake.write_keys("day=4/f.parquet", "user-100 new", 3000);
    assert_eq!(lake.refresh(&Settings::default()).files_added, 1);
    lake.indexer().compact(&Silent).unwrap();
    check();
    assert_eq!([lake.ns("user-100"), lake.ns("new")], [vec![], vec![3001]]);
}
