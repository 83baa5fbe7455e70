//! The query port, the roles, and lookups in a lake.

use super::*;

#[test]
fn the_query_port_words_every_error_alike_and_times_every_response() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let config = |index: &str| json!({"index_id": index, "doc_mapping": mapping()}).to_string();
    let cases = [
        ("GET /healthz", String::new(), 200),
        ("GET /api/v1/indexes/orders", String::new(), 200),
        ("PUT /api/v1/indexes/orders", config("orders"), 200),
        ("PUT /api/v1/indexes/orders", config("events"), 400),
        ("PUT /api/v1/indexes/absent", config("absent"), 404),
        ("POST /api/v1/indexes", config("orders"), 409),
        ("POST /api/v1/indexes", "{".into(), 400),
        ("GET /api/v1/indexes/..%2F..%2Fx/status", String::new(), 404),
        ("DELETE /api/v1/indexes/traces", String::new(), 400),
        ("DELETE /api/v1/indexes", String::new(), 405),
        ("PUT /api/v1/index-templates/t", "{}".into(), 400),
        ("DELETE /api/v1/index-templates/t", String::new(), 404),
        ("GET /elsewhere", String::new(), 404),
    ];
    for (request, body, status) in cases {
        let reply = lake.query.send(request, &[], body);
        assert_eq!(reply.status, status, "{request}: {}", reply.text());
        reply.headers["x-siglake-server-micros"].parse::<u64>().unwrap();
        assert!(status == 200 || (reply.json()["code"] == status && reply.json()["error"].is_string()), "{request}");
        assert!(!reply.headers.contains_key("retry-after"));
    }
}

#[test]
fn every_lookup_route_serves_a_table_and_needs_its_name() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("force", 0..2);
    let committed = lake.find("orders", "a")["totals"]["index_version"].take();
    lake.store("wait_for", 2..3);
    assert_ne!(lake.find("orders", "a")["totals"]["index_version"], committed);
    let get = |target| lake.lookups.get(target);
    assert_eq!(numbers(&get("/v1/query?index=orders&key=a&order=newest&limit=2").ok()), [2, 1]);
    assert_has(&get("/v1/explain?index=orders&key=a").ok(), json!({"num_entries": 2}));
    assert_has(&get("/v1/stats?index=orders").ok(), json!({"num_files": 1, "num_fragments": 1}));
    assert_has(&get("/v1/indexes").ok()["indexes"][1], json!({"name": "orders", "key_columns": ["k"]}));
    let batch = lake.lookups.send("POST /v1/batch?index=orders", &[JSON], r#"{"keys": ["a", "b"]}"#);
    assert_eq!(batch.status, 200);
    get("/ready").ok();
    get("/v1/query?key=a").error(400, "bad_request");
    get("/v1/query?index=orders&by=n&key=1").error(400, "bad_request");
    get("/v1/query?index=absent&key=a").error(404, "not_found");
}

#[test]
fn the_lookup_token_opens_lookups_alone() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--ingest-token w --query-token r1,r2 --token shared"));
    let statuses = |token: &str| {
        let header = format!("Authorization: Bearer {token}");
        let routes = [(lake.query, "GET /api/v1/indexes"), (lake.lookups, "GET /v1/query?index=events&key=0")];
        routes.map(|(port, request)| port.send(request, &[&header], "").status)
    };
    assert_eq!(["r2", "shared", "w"].map(statuses), [[200, 200], [401, 200], [401, 401]]);
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| lake.query.get(path).status), [200; 3]);
}

#[test]
fn a_start_that_cannot_work_names_its_flag() {
    let scratch = scratch_with(&[]);
    let cases = [
        ("--ingest-token w", "--query-token"),
        ("--token shared --ingest-token w", "--query-token"),
        ("--query-token r", "--ingest-token"),
        ("--roles serve", "--roles"),
        ("--key-column k", "--index"),
        ("--wal-buffer-bytes 0", "--wal-buffer-bytes"),
    ];
    for (flags, named) in cases {
        assert_mentions(&refusal(lake_command(&scratch, flags)), &[named]);
    }
    assert!(!scratch.path("lake").exists());
}

#[test]
fn a_role_that_is_off_binds_nothing_and_needs_no_token() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("wait_for", 0..2);
    drop(lake);
    let flags = "--roles query --query-token r --query-bind 127.0.0.1:0 --bind 127.0.0.1:0 --ingest-bind nowhere";
    let mut process = Running::start(scratch.needled(&format!("--lake lake {flags}")));
    eventually("it listens", || process.log().matches("listening on").count() == 2);
    process.terminate();
    assert!(process.wait().success());
    let is_data = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "parquet");
    assert!(!files_under(&scratch.path("lake")).iter().any(is_data), "only the ingest role commits");
    assert_eq!(Lake::start(&scratch).stored(), [0, 1]);
}
