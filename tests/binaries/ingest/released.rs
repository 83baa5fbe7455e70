//! Lakes that released versions wrote, 0.1 at `s3://lake/v1` and 0.2 at `s3://lake/v2`. Each was killed with rows in
//! its WAL.

use std::fs;
use std::path::Path;

use parquet::file::metadata::ParquetMetaDataReader;
use sqlx::{Connection, Executor, SqliteConnection};

use super::*;

const JOB: &str = "/api/v1/jobs/01a2d789-08a1-71af-81d7-3d6a5dd97f68";

/// A scratch folder with a copy of a stored lake, and a bucket that serves it.
fn restored(version: &str) -> Scratch {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lake/testdata").join(version);
    let mut scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.1")]);
    for file in files_under(&stored) {
        let copy = scratch.path("").join(file.strip_prefix(&stored).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
    }
    Bucket::start(&mut scratch);
    scratch
}

fn open(scratch: &Scratch, version: &str) -> Lake {
    Lake::run(scratch.needled(&format!("--lake s3://lake/{version} --data-dir data {ANY_PORTS}")))
}

/// A job expires a day after its end.
#[tokio::main(flavor = "current_thread")]
async fn end_jobs_now(scratch: &Scratch) {
    let url = format!("sqlite://{}", scratch.path("data/catalog.sqlite").display());
    let mut catalog = SqliteConnection::connect(&url).await.unwrap();
    catalog.execute("UPDATE needle_jobs SET ended_ms = unixepoch() * 1000").await.unwrap();
}

/// Each delete task's state and count, once all have ended.
fn ended_tasks(lake: &Lake) -> Value {
    let tasks = || lake.query.get("/api/v1/delete-tasks").ok().as_array().unwrap().clone();
    eventually("the tasks end", || tasks().iter().all(|task| task["state"] == "done" || task["state"] == "failed"));
    tasks().iter().map(|task| json!([task["state"], task["rows_deleted"]])).collect()
}

#[test]
fn a_lake_of_version_1_opens_whole_and_takes_writes() {
    let scratch = restored("v1");
    let start = || open(&scratch, "v1");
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

/// Rows 0 to 5 are in a compacted file, from which a task has deleted 100. Another task is pending for 101, which is
/// committed. 6 and 7 are in the WAL.
#[test]
fn a_lake_of_version_2_opens_whole_with_its_job_and_tasks_and_takes_writes() {
    let scratch = restored("v2");
    end_jobs_now(&scratch);
    let lake = open(&scratch, "v2");
    assert_has(
        &lake.query.get(JOB).ok(),
        json!({"status": "succeeded", "query": "SELECT count(*), sum(n) FROM orders"}),
    );
    assert_eq!(lake.query.get(&format!("{JOB}/result")).ok()["rows"], json!([[6, 15]]));
    assert_eq!(ended_tasks(&lake), json!([["done", 1], ["done", 1]]));
    assert_eq!(lake.stored(), Vec::from_iter(0..8));

    // These make a tier, which is merged with the WAL's rows.
    (8..14).for_each(|n| lake.store("force", [n]));
    eventually("files are merged", || lake.metric("needle_lake_compactions_total") > 0.0);
    assert_eq!(lake.ingest.send("POST /logs-new/_bulk", &[], orders("a", [9])).ok()["errors"], false);
    drop(lake);
    let lake = open(&scratch, "v2");
    assert_eq!((lake.stored(), lake.numbers("logs-new", "a")), (Vec::from_iter(0..14), vec![9]));
    let total = json!({"query": "SELECT count(*), sum(n) FROM orders"}).to_string();
    assert_eq!(lake.query.send("POST /api/v1/sql", &[JSON], total).ok()["rows"], json!([[14, 91]]));
}

#[test]
fn a_file_with_no_checksum_in_its_name_is_checked_by_the_key_index_before_a_rewrite() {
    let scratch = restored("v2");
    let is_compacted = |file: &PathBuf| file.to_str().unwrap().ends_with("-1.parquet");
    let file = files_under(&scratch.path("lake")).into_iter().find(is_compacted).unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(&file).unwrap()).unwrap();
    // In the column `k`, which the predicate does not read.
    let (start, len) = footer.row_group(0).column(1).byte_range();
    let lake = open(&scratch, "v2");
    let flip_and_delete = || {
        let mut bytes = fs::read(&file).unwrap();
        bytes[(start + len - 1) as usize] ^= 1;
        fs::write(&file, bytes).unwrap();
        let task = json!({"index_id": "orders", "predicate_sql": "n = 3"}).to_string();
        assert_eq!(lake.query.send("POST /api/v1/delete-tasks", &[JSON], task).status, 201);
        ended_tasks(&lake)
    };
    assert_eq!(flip_and_delete()[2], json!(["failed", null]));
    assert_mentions(&lake.process.log(), &["fails its checksums"]);
    assert_eq!(flip_and_delete()[3], json!(["done", 1]));
}
