//! The error codes, and the order of the checks.

use std::fs;
use std::io::Read;

use serde_json::json;

use crate::support::*;

#[test]
fn a_bad_parameter_is_named() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let cases = [
        ("", "key"),
        ("key=", "key"),
        ("key=%FF", "key"),
        ("key=a&key=a", "key"),
        ("key=a&limit=-1", "limit"),
        ("key=a&limit=", "limit"),
        ("key=a&offset=18446744073709551616", "offset"),
        ("key=a&since_ms=1.5", "since_ms"),
        ("key=a&until_ms=2026-01-01", "until_ms"),
        ("key=a&min_listens=x", "min_listens"),
        ("key=a&verify=flase", "verify"),
        ("key=a&verify", "verify"),
        ("key=a&covering_only=2", "covering_only"),
        ("key=a&covering=maybe", "covering"),
        ("key=a&order=latest", "order"),
        ("key=a&format=csv", "format"),
        ("key=a&columns=n,nope", "nope"),
        ("key=a&by=duration_ms", "duration_ms"),
    ];
    for (parameters, name) in cases {
        for route in ["query", "explain"] {
            let body = daemon.get(&format!("/v1/{route}?{parameters}")).error(400, "bad_request");
            assert_mentions(body["message"].as_str().unwrap(), &[name]);
        }
    }
}

#[test]
fn times_need_a_time_column() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/f.parquet", &[("a", 1)]);
    let daemon = scratch.index().serve("");
    for parameter in ["since_ms=0", "until_ms=0", "order=newest"] {
        daemon.get(&format!("/v1/query?key=a&{parameter}")).error(400, "bad_request");
    }
    let body = daemon.query("key=a");
    assert_eq!(body["covering"], json!(["file=f.parquet listen_count=1 total_duration_ms=0"]));
    assert_has(&body["covering_values"][0], json!({"min_ts": null, "max_ts": null}));
}

#[test]
fn checks_run_in_the_order_404_405_401_400() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("--token t");
    daemon.send("POST /v1/query/", &[], b"").error(404, "not_found");
    let paths = ["/health", "/ready", "/metrics", "/v1/query", "/v1/explain", "/v1/stats", "/v1/indexes"];
    for (request, allowed) in
        paths.map(|path| (format!("POST {path}"), "GET")).into_iter().chain([("GET /v1/batch".into(), "POST")])
    {
        let reply = daemon.send(&request, &[], b"");
        assert_eq!(reply.error(405, "method_not_allowed")["message"], "method not allowed");
        assert_eq!(reply.headers["allow"], allowed);
    }
    daemon.get("/v1/query?index=nope").error(401, "unauthenticated");
    daemon.send("GET /v1/query", &["Authorization: Bearer t"], b"").error(400, "bad_request");
}

#[test]
fn an_oversized_or_unparseable_head_gets_no_json_and_a_close() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let start = "GET /health HTTP/1.1\r\nConnection: close\r\nX: ";
    let padded = |bytes: usize| format!("{start}{}\r\n\r\n", "a".repeat(bytes - start.len() - 4));
    let cases = [
        (padded(64 << 10), 200),
        (padded((64 << 10) + 1), 431),
        (padded(8 << 20), 431),
        (format!("GET /v1/query?key={} HTTP/1.1\r\n\r\n", "a".repeat(70_000)), 431),
        ("\x01\x02 nonsense\r\n\r\n".into(), 400),
    ];
    for (request, status) in cases {
        let mut stream = daemon.begin(&request);
        let reply = read_reply(&stream).unwrap();
        assert_eq!((reply.status, reply.body.is_empty()), (status, status != 200), "{} bytes", request.len());
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_changed_or_missing_file_fails_closed_even_when_cached() {
    let scratch = Scratch::listens();
    let (daemon, path) = (scratch.serve(""), scratch.path("data/b.parquet"));
    assert_eq!(daemon.numbers("key=cy"), [8]);
    let bytes = fs::read(&path).unwrap();
    scratch.put("data/b.parquet", &bytes);
    let body = daemon.get("/v1/query?key=cy").error(500, "stale_file_identity");
    let version = json!({"etag": null, "size": bytes.len()});
    assert_has(&body, json!({"stored": version, "live": version}));
    assert!(body["path"].as_str().unwrap().ends_with("b.parquet"));
    assert!(body["stored"]["mtime_ms"].as_i64().unwrap() <= body["live"]["mtime_ms"].as_i64().unwrap());
    assert_eq!(daemon.numbers("key=cy&verify=0"), [8]);

    fs::remove_file(path).unwrap();
    assert_has(&daemon.get("/v1/query?key=cy").error(500, "stale_file_identity"), json!({"live": null}));
    assert_eq!(daemon.numbers("key=bob"), [7]);
}

#[test]
fn a_change_that_keeps_size_and_time_fails_its_checksum() {
    let scratch = Scratch::listens();
    scratch.tamper("data/b.parquet", b"cy@m", b"xx@m");
    scratch.serve("").get("/v1/query?key=cy").error(500, "stale_file_identity");
}

#[test]
fn a_damaged_index_is_named_in_the_log_and_not_to_the_client() {
    let scratch = Scratch::new();
    scratch.write("data/f.parquet", [("k", integers(0..20_000))]);
    scratch.index();
    let fragment =
        files_under(&scratch.path("idx")).into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&fragment).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle - 10_000..middle + 10_000].fill(0xa5);
    fs::write(&fragment, bytes).unwrap();

    let daemon = scratch.serve("");
    let reply = daemon.batch(json!({"keys": Vec::from_iter(0..10_000)}));
    reply.error(500, "internal");
    let name = fragment.file_name().unwrap().to_str().unwrap();
    assert!(!reply.text().contains(name) && daemon.process.log().contains(name));
    assert_eq!(daemon.get("/health").ok(), json!({"ok": true}));
}
