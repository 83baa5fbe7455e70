//! A running daemon whose index or data changes.

use std::fs;

use serde_json::json;

use crate::support::*;

const FOLLOW: &str = "--data data --key-column k";

#[test]
fn refreshes_and_compactions_go_live_with_no_failed_request() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let version = daemon.query("key=ada")["totals"]["index_version"].take();
    std::thread::scope(|threads| {
        let writer = threads.spawn(|| {
            for n in 5..9 {
                scratch.write_pairs(&format!("data/c{n}.parquet"), &[("ada", n)]);
                assert_has(&scratch.json("index --index idx"), json!({"files_added": 1, "rows_indexed": 1}));
                eventually("the new row shows", || daemon.numbers("key=ada").contains(&n));
            }
            assert_eq!(scratch.json("compact --index idx")["fragments_after"], 1);
            eventually("the compaction shows", || daemon.get("/v1/stats").ok()["num_fragments"] == 1);
        });
        let mut most = 5;
        while !writer.is_finished() {
            let rows = daemon.numbers("key=ada");
            assert!(rows.len() >= most && rows == Vec::from_iter(0..rows.len() as i64), "{rows:?}");
            most = rows.len();
        }
    });
    assert_ne!(daemon.query("key=ada")["totals"]["index_version"], version);
    assert!(daemon.metric("needled_index_reloads_total") >= 4.0);
}

#[test]
fn o2_a_file_replaced_by_one_of_equal_size_never_gives_mixed_rows() {
    let scratch = Scratch::new();
    let size = || scratch.path("data/f.parquet").metadata().unwrap().len();
    scratch.write_pairs("data/f.parquet", &[("a", 10), ("b", 20)]);
    let (daemon, first_size) = (scratch.index().serve(""), size());
    assert_eq!(daemon.numbers("key=a"), [10]);
    scratch.write_pairs("data/f.parquet", &[("b", 30), ("a", 40)]);
    assert_eq!(size(), first_size);
    for key in ["a", "b"] {
        daemon.get(&format!("/v1/query?key={key}")).error(500, "stale_file_identity");
    }
    scratch.run("index --index idx");
    assert_eq!([daemon.numbers("key=a"), daemon.numbers("key=b")], [[40], [30]]);
}

#[test]
fn a_forgotten_key_is_hidden_on_every_route_until_undone() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    assert_mentions(&scratch.run("forget --index idx --key ada"), &["5 rows", "data files still hold"]);
    scratch.write(
        "data/c.parquet",
        [("k", strings(["ada", "dee"])), ("n", integers([5, 6])), ("mail", strings(["ada@m", "d"]))],
    );
    scratch.run("index --index idx");
    scratch.run("compact --index idx");
    eventually("the refresh shows", || daemon.numbers("key=dee") == [6]);
    let nothing = json!({"rows": [], "covering": [], "totals": {"value_count": 0}});
    for parameters in ["key=ada", "key=ada&covering_only=1", "key=ada@m&by=mail", "key=ada@m&by=mail&covering_only=1"] {
        assert_has(&daemon.query(parameters), nothing.clone());
    }
    assert_has(&daemon.batch(json!({"keys": ["ada"]})).ok()["results"][0], nothing);
    assert_eq!(daemon.get("/v1/explain?key=ada").ok()["num_entries"], 0);
    let holds_key = |file| fs::read(file).unwrap().windows(5).any(|bytes| bytes == b"\"ada\"");
    assert!(!files_under(&scratch.path("idx")).into_iter().any(holds_key));

    scratch.run("forget --index idx --key ada --undo");
    eventually("the rows are back", || daemon.numbers("key=ada@m&by=mail") == [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_following_daemon_indexes_new_files_and_merges_its_fragments() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/00.parquet", &[("a", 0)]);
    let daemon = scratch.serve(&format!("{FOLLOW} --refresh-secs 0.02"));
    for n in 1..40 {
        scratch.write_pairs(&format!("data/{n:02}.parquet"), &[("a", n)]);
        eventually("the new file shows", || daemon.numbers("key=a") == Vec::from_iter(0..=n));
    }
    eventually("fragments are merged", || daemon.get("/v1/stats").ok()["num_fragments"].as_u64() < Some(30));
}

#[test]
fn f2_a_following_daemon_does_not_undo_a_move_to_other_data() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/f.parquet", &[("a", 1)]);
    scratch.write_pairs("copy/g.parquet", &[("a", 2)]);
    let daemon = scratch.serve(&format!("{FOLLOW} --refresh-secs 0.2"));
    scratch.run("index --index idx --data copy");
    scratch.write_pairs("copy/h.parquet", &[("a", 3)]);
    eventually("the new folder is followed", || daemon.numbers("key=a") == [2, 3]);
}

#[test]
fn remedies_and_reports_of_a_refresh_are_true() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/f.parquet", &[("before", 1)]);
    assert_mentions(&scratch.fail("index --index idx --data data/*.pq --key-column k"), &["data/*.pq has no data"]);
    scratch.index().tamper("data/f.parquet", b"before", b"behind");
    assert_mentions(&scratch.fail("query before --index idx"), &["checksum", "--rebuild"]);
    assert_mentions(&scratch.run("index --index idx --rebuild"), &["built anew"]);
    assert_eq!(numbers(&scratch.json("query behind --index idx")), [1]);
}

#[test]
fn a_file_still_being_written_is_shown_and_retried() {
    let scratch = Scratch::new();
    let whole = encode([("k", strings(["a"])), ("n", integers([2]))], None);
    scratch.write_pairs("data/1.parquet", &[("a", 1)]);
    scratch.put("data/2.parquet", &whole[..whole.len() / 2]);
    let daemon = scratch.serve(&format!("{FOLLOW} --refresh-secs 0.05"));
    let unreadable = || daemon.get("/v1/indexes").ok()["indexes"][0]["unreadable"].take();
    scratch.write_pairs("data/3.parquet", &[("a", 3)]);
    eventually("the later file shows", || daemon.numbers("key=a") == [1, 3]);
    assert_mentions(unreadable()[0]["path"].as_str().unwrap(), &["2.parquet"]);
    daemon.get("/ready").ok();
    scratch.put("data/2.parquet", whole);
    eventually("the finished file shows", || daemon.numbers("key=a") == [1, 2, 3] && unreadable() == json!([]));
    assert_eq!(daemon.process.log().matches("skipping").count(), 1);
}

#[test]
fn a_stale_file_brings_on_a_refresh_and_its_request_is_retried() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/f.parquet", &[("a", 1)]);
    let daemon = scratch.index().serve("--follow --refresh-secs 3600");
    // On a busy machine a refresh can outlast the request's wait, so go on until one is quick.
    let mut n = 1;
    eventually("a request is retried", || {
        n += 1;
        scratch.write_pairs("data/f.parquet", &[("b", 0), ("a", n)]);
        let reply = daemon.get("/v1/query?key=a");
        reply.status == 200 && numbers(&reply.ok()) == [n]
    });
    assert!(daemon.metric("needled_lookups_retried_total") >= 1.0);
}

#[test]
fn failing_refreshes_keep_the_index_and_end_readiness_until_one_works() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("--follow --refresh-secs 0.05 --max-staleness-secs 0.3");
    assert_eq!(daemon.get("/ready").ok(), json!({"ok": true}));
    fs::rename(scratch.path("data"), scratch.path("away")).unwrap();
    eventually("the daemon is not ready", || daemon.get("/ready").status == 503);
    let index = daemon.get("/v1/indexes").ok()["indexes"][0].take();
    assert_has(&index, json!({"ready": false, "following": true, "num_files": 2}));
    assert!(index["last_error"].is_string() && index["last_error_at"].as_str() > index["last_refresh"].as_str());
    assert_eq!(daemon.query("key=ada&covering_only=1")["totals"]["value_count"], 5);
    daemon.get("/health").ok();

    fs::rename(scratch.path("away"), scratch.path("data")).unwrap();
    eventually("the daemon is ready", || daemon.get("/ready").status == 200);
    assert_eq!(daemon.get("/v1/indexes").ok()["indexes"][0]["last_error"], json!(null));
}

#[test]
fn a_daemon_that_cannot_serve_says_why_and_exits() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let cases = [
        ("--index nowhere", "needle index"),
        ("--index idx --key-column k", "--data"),
        ("--index new --data data", "--key-column"),
        ("--index new --data nowhere --key-column k", "nowhere"),
        ("--index a=idx --index b=new --data data", "one --index"),
        ("--index idx --refresh-secs 0", "--refresh-secs"),
        ("--index idx --cache-bytes lots", "64MiB"),
    ];
    for (flags, remedy) in cases {
        assert_mentions(&scratch.fail(&format!("daemon --bind 127.0.0.1:0 {flags}")), &[remedy]);
    }
    assert_mentions(
        &scratch.fail(&format!("daemon --index idx --bind 127.0.0.1:{}", daemon.port)),
        &["in use", "--bind"],
    );
}
