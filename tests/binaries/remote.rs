//! Data on an object store: its error codes, and lookups that take too long.

use std::sync::Arc;

use serde_json::json;

use crate::support::*;

pub const QUERY: &str = "GET /v1/query?key=a HTTP/1.1\r\n\r\n";

/// An index of one object, in which key `a` has `n` 10.
pub fn remote() -> (Scratch, Arc<Bucket>) {
    let mut scratch = Scratch::new();
    let bucket = Bucket::start(&mut scratch);
    scratch.write_pairs("lake/t/f.parquet", &[("a", 10), ("before", 20)]);
    scratch.run("index --data s3://lake/t --index idx --key-column k");
    (scratch, bucket)
}

#[test]
fn f3_an_object_replaced_while_its_read_is_in_flight_is_a_mismatch() {
    let (scratch, bucket) = remote();
    let daemon = scratch.serve("");
    bucket.hold(true);
    let request = daemon.begin(QUERY);
    bucket.await_read();
    scratch.write_pairs("lake/t/f.parquet", &[("before", 30), ("a", 40)]);
    bucket.hold(false);
    let body = read_reply(request).unwrap().error(500, "s3_identity_mismatch");
    assert_eq!(body["path"], "s3://lake/t/f.parquet");
    assert_ne!(body["stored"]["etag"].as_str().unwrap(), body["live"]["etag"].as_str().unwrap());

    std::fs::remove_file(scratch.path("lake/t/f.parquet")).unwrap();
    assert_has(&daemon.get("/v1/query?key=a").error(500, "s3_identity_mismatch"), json!({"live": null}));
}

#[test]
fn o2_cached_bytes_of_an_object_are_trusted_for_refresh_secs_only() {
    let (scratch, _bucket) = remote();
    let (trusting, wary) = (scratch.serve("--refresh-secs 3600"), scratch.serve("--refresh-secs 0.2"));
    assert_eq!([&trusting, &wary].map(|daemon| daemon.numbers("key=a")), [[10], [10]]);
    scratch.write_pairs("lake/t/f.parquet", &[("before", 30), ("a", 40)]);
    eventually("the change is noticed", || wary.get("/v1/query?key=a").json()["error"] == "s3_identity_mismatch");
    assert_eq!(trusting.numbers("key=a"), [10]);
    scratch.run("index --index idx");
    eventually("the refresh shows", || trusting.numbers("key=a") == [40]);
}

#[test]
fn wrong_bytes_under_the_right_etag_are_a_checksum_mismatch() {
    let (scratch, _bucket) = remote();
    scratch.tamper("lake/t/f.parquet", b"before", b"after!");
    scratch.serve("").get("/v1/query?key=a").error(500, "s3_checksum_mismatch");
}

#[test]
fn a_lookup_past_its_timeout_is_503_and_its_reads_stop() {
    let (scratch, bucket) = remote();
    let daemon = scratch.serve("--timeout-secs 0.5");
    bucket.hold(true);
    daemon.get("/v1/query?key=a").assert_overloaded("--timeout-secs");
    eventually("the reads stop", || bucket.held() == 0 && daemon.metric("needled_inflight_bytes") == 0.0);
    bucket.hold(false);
    eventually("lookups work again", || daemon.get("/v1/query?key=a").status == 200);
}
