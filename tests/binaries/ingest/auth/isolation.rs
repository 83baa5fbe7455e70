//! No route shows one tenant anything of another's. The two tenants here differ only by case.

use std::io::{BufRead, BufReader, Write};

use super::*;

/// Runs `test` as the tenants `acme` and `Acme`.
fn with_two_tenants(test: impl FnOnce(&Client, &Client)) {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    let lake = Lake::run(lake_command(&scratch, &issuer.flags()));
    let claims = |org| json!({"org": org, "sub": format!("user-of-{org}"), "email": format!("{org}@example.com")});
    let [one, other] = ["acme", "Acme"].map(|org| lake.bearing(&issuer.token(claims(org))));
    test(&one, &other);
}

impl Client<'_> {
    #[track_caller]
    fn make_orders(&self) {
        let config = json!({"index_id": "orders", "doc_mapping": mapping()});
        assert_eq!(self.query("POST /api/v1/indexes", config).status, 201);
    }

    #[track_caller]
    fn store(&self, commit: &str, n: i64) {
        let reply = self.send(self.lake.ingest, &format!("POST /orders/_bulk?commit={commit}"), orders("a", [n]));
        assert_eq!(reply.ok()["errors"], false);
    }

    #[track_caller]
    fn stored(&self) -> Vec<i64> {
        numbers(&self.send(self.lake.lookups, "GET /v1/query?index=orders&key=a", "").ok())
    }
}

#[test]
fn another_tenants_indexes_and_templates_do_not_exist() {
    with_two_tenants(|owner, other| {
        let (lake, config) = (owner.lake, json!({"index_id": "orders", "doc_mapping": mapping()}).to_string());
        owner.make_orders();
        owner.store("force", 1);
        let template =
            json!({"template_id": "all", "index_id_patterns": ["*"], "priority": 0, "doc_mapping": mapping()});
        owner.query("PUT /api/v1/index-templates/all", template).ok();
        let requests = [
            (lake.lookups, "GET /v1/query?index=orders&key=a", ""),
            (lake.lookups, "GET /v1/explain?index=orders&key=a", ""),
            (lake.lookups, "GET /v1/stats?index=orders", ""),
            (lake.lookups, "POST /v1/batch?index=orders", r#"{"keys": ["a"]}"#),
            (lake.query, "GET /ui/v1/query?index=orders&key=a", ""),
            (lake.ingest, "POST /orders/_doc", "{}"),
            (lake.query, "GET /api/v1/indexes/orders", ""),
            (lake.query, "GET /api/v1/indexes/orders/status", ""),
            (lake.query, "PUT /api/v1/indexes/orders", &config),
            (lake.query, "DELETE /api/v1/index-templates/all", ""),
            (lake.query, "DELETE /api/v1/indexes/orders", ""),
        ];
        let lists = [
            (lake.lookups, "GET /v1/indexes", "orders"),
            (lake.query, "GET /ui/v1/indexes", "orders"),
            (lake.query, "GET /api/v1/indexes", "orders"),
            (lake.query, "GET /api/v1/index-templates", "all"),
        ];
        for (port, request, name) in lists {
            let has_it = |client: &Client| client.send(port, request, "").ok().to_string().contains(name);
            assert_eq!([owner, other].map(has_it), [true, false], "{request}");
        }
        for (port, request, body) in requests {
            assert_eq!(other.send(port, request, body).status, 404, "{request}");
            assert_eq!(lake.sending(&[]).send(port, request, body).status, 401, "{request}");
            assert!(owner.send(port, request, body).status < 300, "{request}");
        }
    });
}

#[test]
fn f24_tenants_with_the_same_table_and_key_share_no_cached_rows() {
    with_two_tenants(|one, other| {
        for (client, n) in [(one, 1), (other, 2)] {
            client.make_orders();
            client.store("force", n);
        }
        assert_eq!([one, one, other, other].map(Client::stored), [[1], [1], [2], [2]]);
        assert_eq!(one.query("DELETE /api/v1/indexes/orders", "").status, 204);
        assert_eq!(other.stored(), [2]);
    });
}

#[test]
fn a_stream_has_only_its_own_tenants_rows() {
    with_two_tenants(|one, other| {
        one.make_orders();
        other.make_orders();
        for (port, path) in [(other.lake.ingest, "/api/v1/stream"), (other.lake.query, "/ui/stream")] {
            let mut stream = port.connect();
            write!(stream, "GET {path} HTTP/1.1\r\nHost: needle\r\n{}\r\n\r\n", other.headers[0]).unwrap();
            let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
            assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
            one.store("auto", 1);
            other.store("auto", 2);
            let event = lines.find_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
            assert_eq!(event.unwrap()["n"], 2);
        }
    });
}

#[test]
fn f24_tenants_with_the_same_table_and_sql_share_no_cached_result() {
    with_two_tenants(|one, other| {
        one.make_orders();
        one.store("force", 1);
        let query = json!({"query": "SELECT n FROM orders WHERE k = 'a'"});
        let ask = |client: &Client| client.query("POST /api/v1/sql", &query);
        assert_eq!([one, one].map(|client| ask(client).ok()["stats"]["served_by"] == "cache"), [false, true]);
        for route in ["", "/local", "/explain", "/shard"] {
            let status = |client: &Client| client.query(&format!("POST /api/v1/sql{route}"), &query).status;
            assert_eq!([status(other), status(&one.lake.sending(&[]))], [400, 401], "{route}");
        }
        for table in ["acme.orders", r#""acme".public.orders"#, r#""../acme/orders""#] {
            assert_eq!(other.query("POST /api/v1/sql", json!({"query": format!("SELECT n FROM {table}")})).status, 400);
        }

        other.make_orders();
        other.store("force", 2);
        assert_eq!([other, one].map(|client| ask(client).ok()["rows"][0][0].as_i64()), [Some(2), Some(1)]);
    });
}

#[test]
fn jobs_and_audit_rows_are_their_tenants_alone() {
    with_two_tenants(|owner, other| {
        let accepted = owner.query("POST /api/v1/sql", json!({"query": "SELECT 1", "priority": "batch"})).json();
        let job = accepted["status_url"].as_str().unwrap();
        eventually("it has a result", || owner.query(&format!("GET {job}/result"), "").status == 200);
        for request in [format!("GET {job}"), format!("GET {job}/result"), format!("DELETE {job}")] {
            assert_eq!([other, &owner.lake.sending(&[])].map(|client| client.query(&request, "").status), [404, 401]);
        }
        for (client, org) in [(other, "Acme"), (owner, "acme")] {
            let query = json!({"query": "SELECT DISTINCT subject, email FROM query_audit"});
            let rows = || client.query("POST /api/v1/sql", &query).ok()["rows"].take();
            eventually("its queries are recorded", || rows() != json!([]));
            assert_eq!(rows(), json!([[format!("user-of-{org}"), format!("{org}@example.com")]]));
        }
    });
}

#[test]
fn f24_jaeger_shows_each_tenant_its_own_services_and_traces() {
    with_two_tenants(|owner, other| {
        let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "anvils"}}]});
        let spans = json!([{"spans": [{"traceId": TRACE, "spanId": &TRACE[..16], "name": "forge"}]}]);
        let export = json!({"resourceSpans": [{"resource": resource, "scopeSpans": spans}]}).to_string();
        owner.lake.ingest.send("POST /v1/traces?commit=force", &[JSON, &owner.headers[0]], export).ok();
        for root in ["", "/api/v1/jaeger/traces"] {
            for path in ["services", "services/anvils/operations", "traces", &format!("traces/{TRACE}")] {
                let request = format!("GET {root}/api/{path}");
                let total = |client: &Client| client.query(&request, "").json()["total"].as_u64().unwrap();
                assert_eq!([owner, owner, other].map(total), [1, 1, 0], "{request}");
                assert_eq!(owner.lake.sending(&[]).query(&request, "").status, 401);
            }
        }
    });
}

#[test]
fn a_delete_task_is_seen_by_its_tenant_alone_and_takes_no_other_tenants_rows() {
    with_two_tenants(|owner, other| {
        owner.make_orders();
        owner.store("force", 1);
        let task = json!({"index_id": "orders", "predicate_sql": "k = 'a'"});
        assert_eq!(other.query("POST /api/v1/delete-tasks", &task).status, 404);
        other.make_orders();
        other.store("force", 2);
        let id = owner.query("POST /api/v1/delete-tasks", &task).json()["task_id"].take();
        let request = format!("GET /api/v1/delete-tasks/{}", id.as_str().unwrap());
        assert_eq!([other, &owner.lake.sending(&[])].map(|client| client.query(&request, "").status), [404, 401]);
        for list in ["GET /api/v1/delete-tasks", "GET /api/v1/delete-tasks?index_id=orders"] {
            assert_eq!(other.query(list, "").ok(), json!([]));
        }
        eventually("the task is done", || owner.query(&request, "").ok()["state"] == "done");
        assert_eq!([owner, other].map(Client::stored), [vec![], vec![2]]);
    });
}
