//! Iceberg tables that Spark wrote, moved from snapshot to snapshot under the commands and a following daemon.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../lake/testdata");
const METADATA: &str = "t/metadata/v8.metadata.json";
const BUILD: &str = "iceberg-index --table t --index idx --key-column k";
const FOLLOW: &str = "--table t --key-column k --refresh-secs 0.05";

/// A copy, in `t`, of the table with deletion vectors. It starts at its first snapshot.
struct Table {
    scratch: Scratch,
    snapshots: Vec<i64>,
    /// The rows that Spark read, by snapshot.
    rows: Value,
}

impl Table {
    fn new() -> Self {
        let (scratch, source) = (Scratch::new(), Path::new(TESTDATA).join("vectors"));
        for file in files_under(&source) {
            scratch.put(&format!("t/{}", file.strip_prefix(&source).unwrap().display()), fs::read(&file).unwrap());
        }
        let mut table = Table { scratch, snapshots: Vec::new(), rows: read_json(&source.with_extension("json")) };
        let metadata = read_json(&table.scratch.path(METADATA));
        let snapshots = metadata["snapshots"].as_array().unwrap();
        table.snapshots = snapshots.iter().map(|snapshot| snapshot["snapshot-id"].as_i64().unwrap()).collect();
        table.move_to(table.snapshots[0]);
        table
    }

    fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut metadata = read_json(&self.scratch.path(METADATA));
        change(&mut metadata);
        self.scratch.put(METADATA, metadata.to_string());
    }

    /// -1 is no snapshot.
    fn move_to(&self, snapshot: i64) {
        self.edit(|metadata| (metadata["current-snapshot-id"], metadata["refs"]) = (json!(snapshot), json!({})));
    }

    /// Waits until `daemon` serves `snapshot`, and holds every key's rows against Spark's.
    #[track_caller]
    fn assert_served(&self, daemon: &Daemon, snapshot: i64) {
        let snapshot = snapshot.to_string();
        eventually("the snapshot is served", || {
            let index = describe(daemon);
            index["snapshot"] == snapshot && index["last_error"].is_null()
        });
        // Spark read each snapshot in its own schema, so only the keys are compared.
        for key in 0..8 {
            let rows = self.rows[&snapshot].as_array().unwrap().iter().filter(|row| row["k"] == key).count();
            assert_has(&daemon.query(&format!("key={key}")), json!({"totals": {"rows": rows, "value_count": rows}}));
        }
        daemon.get("/ready").ok();
    }
}

fn read_json(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn describe(daemon: &Daemon) -> Value {
    daemon.get("/v1/indexes").ok()["indexes"][0].take()
}

fn current_columns(metadata: &mut Value) -> &mut Vec<Value> {
    let id = metadata["current-schema-id"].clone();
    let schema = metadata["schemas"].as_array_mut().unwrap().iter_mut().find(|schema| schema["schema-id"] == id);
    schema.unwrap()["fields"].as_array_mut().unwrap()
}

#[track_caller]
fn assert_fails_closed(daemon: &Daemon, code: &str, cause: &str) {
    eventually("lookups fail", || daemon.get("/v1/query?key=1").status != 200);
    let routes = ["query?key=1", "query?key=1&covering_only=1", "query?key=1&format=arrow", "explain?key=1"];
    let replies = routes.map(|route| daemon.get(&format!("/v1/{route}")));
    for reply in replies.iter().chain([&daemon.batch(json!({"keys": ["1"]}))]) {
        assert_mentions(reply.error(500, code)["message"].as_str().unwrap(), &[cause]);
    }
    assert_eq!((daemon.get("/ready").status, daemon.get("/health").status), (503, 200));
    assert!(daemon.metric(&format!("needled_errors_total{{code=\"{code}\"}}")) >= 5.0);
}

#[test]
fn a_daemon_follows_commits_and_rollbacks_even_to_no_rows() {
    let table = Table::new();
    let daemon = table.scratch.serve(FOLLOW);
    for &snapshot in table.snapshots.iter().chain(table.snapshots.iter().rev()) {
        table.move_to(snapshot);
        table.assert_served(&daemon, snapshot);
    }
    table.move_to(-1);
    eventually("the rows are gone", || daemon.rows("1") == json!([]));
    assert_has(&describe(&daemon), json!({"snapshot": null, "num_files": 0, "last_error": null}));
}

#[test]
fn deletes_that_cannot_be_applied_fail_every_lookup_until_they_can() {
    let table = Table::new();
    let (daemon, newest) = (table.scratch.serve(FOLLOW), *table.snapshots.last().unwrap());
    let mut vectors = files_under(&table.scratch.path("t/data"));
    vectors.retain(|file| file.extension().is_some_and(|extension| extension == "puffin"));
    vectors.iter().for_each(|file| fs::rename(file, file.with_extension("away")).unwrap());
    table.move_to(newest);
    assert_fails_closed(&daemon, "iceberg_unsupported_deletes", ".puffin");
    vectors.iter().for_each(|file| fs::rename(file.with_extension("away"), file).unwrap());
    table.assert_served(&daemon, newest);
}

#[test]
fn a_table_that_cannot_be_read_is_served_for_a_while_and_then_is_a_catalog_error() {
    let table = Table::new();
    let patient = Daemon::start(table.scratch.needled(&format!("--index other {FOLLOW}")));
    let strict = table.scratch.serve(&format!("{FOLLOW} --max-staleness-secs 0.2"));
    let whole = fs::read(table.scratch.path(METADATA)).unwrap();
    table.scratch.put(METADATA, &whole[..whole.len() / 2]);
    assert_fails_closed(&strict, "catalog_error", "v8.metadata.json");
    eventually("the failure shows", || describe(&patient)["last_error"].is_string());
    assert_eq!(patient.rows("1")[0]["k"], 1);
    table.scratch.put(METADATA, whole);
    table.assert_served(&strict, table.snapshots[0]);
}

#[test]
fn a_rebuild_never_reads_another_table_by_the_old_field_ids() {
    let table = Table::new();
    table.scratch.run(BUILD);
    table.edit(|metadata| metadata["table-uuid"] = json!("00000000-0000-4000-8000-000000000002"));
    for line in ["index --index idx --rebuild", &format!("{BUILD} --rebuild")] {
        assert_mentions(&table.scratch.fail(line), &["another UUID", "delete the index"]);
    }
    assert_eq!(table.scratch.json("query 1 --index idx")["rows"][0]["k"], 1);
}

#[test]
fn a_key_that_was_dropped_and_added_again_is_taken_up_only_by_a_rebuild_that_names_it() {
    let table = Table::new();
    table.scratch.run(BUILD);
    table.edit(|metadata| {
        let key = json!({"id": 90, "name": "k", "required": false, "type": "int", "initial-default": 77});
        *current_columns(metadata) = vec![key];
    });
    for line in [BUILD, "index --index idx --rebuild"] {
        assert_mentions(&table.scratch.fail(line), &["dropped", "--rebuild"]);
    }
    table.scratch.run(&format!("{BUILD} --rebuild"));
    assert_eq!(table.scratch.json("query 77 --index idx")["rows"][0], json!({"k": 77}));
    assert_eq!(table.scratch.json("query 1 --index idx")["rows"], json!([]));
}

#[test]
fn a_forgotten_key_stays_hidden_through_commits_compaction_and_an_emptied_table() {
    let table = Table::new();
    table.edit(|metadata| {
        let tag = json!({"id": 90, "name": "tag", "required": false, "type": "string", "initial-default": "all"});
        current_columns(metadata).push(tag);
    });
    let scratch = &table.scratch;
    scratch.run(&format!("{BUILD} --secondary-column tag"));
    let keys = |rows: &Value| -> Vec<i64> {
        let mut keys: Vec<_> = rows.as_array().unwrap().iter().map(|row| row["k"].as_i64().unwrap()).collect();
        keys.sort();
        keys
    };
    let shown = || keys(&scratch.json("query all --by tag --index idx")["rows"]);
    let hidden = shown()[0];
    scratch.run(&format!("forget --index idx --key {hidden}"));
    for snapshot in &table.snapshots {
        table.move_to(*snapshot);
        scratch.run("index --index idx");
        scratch.run("compact --index idx");
        let mut expected = keys(&table.rows[snapshot.to_string()]);
        expected.retain(|key| *key != hidden);
        assert_eq!(shown(), expected);
    }
    assert_eq!(scratch.json("verify --index idx")["problems"], json!([]));
    let other = shown()[0];
    table.move_to(-1);
    scratch.run(&format!("forget --index idx --key {other}"));
    assert_eq!(shown(), [0; 0]);
}
