//! A lake that version 0.1 wrote at `s3://lake/v1`, and that was killed with rows in its WAL.

use std::fs;
use std::path::Path;

use super::*;

#[test]
fn a_lake_of_version_1_opens_whole_and_takes_writes() {
    let (stored, mut scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../lake/testdata/v1"), scratch_with(&[]));
    for file in files_under(&stored) {
        let copy = scratch.path("").join(file.strip_prefix(&stored).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
    }
    Bucket::start(&mut scratch);
    let start = || Lake::run(scratch.needled(&format!("--lake s3://lake/v1 --data-dir data {ANY_PORTS}")));
    let lake = start();
    assert_eq!(lake.stored(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(lake.query.get("/api/v1/index-templates").ok()[0]["template_id"], "logs");

    lake.store("force", [6]);
    assert_eq!(lake.ingest.send("POST /logs-new/_bulk", &[], orders("a", [9])).ok()["errors"], false);
    drop(lake);
    let lake = start();
    assert_eq!((lake.stored(), lake.numbers("logs-new", "a")), (vec![0, 1, 2, 3, 4, 5, 6], vec![9]));
    assert_eq!(lake.status("orders")["wal_rows"], 0);
}
