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
            (lake.ingest, "POST /orders/_doc", "{}"),
            (lake.query, "GET /api/v1/indexes/orders", ""),
            (lake.query, "GET /api/v1/indexes/orders/status", ""),
            (lake.query, "PUT /api/v1/indexes/orders", &config),
            (lake.query, "DELETE /api/v1/index-templates/all", ""),
            (lake.query, "DELETE /api/v1/indexes/orders", ""),
        ];
        let lists = [
            (lake.lookups, "GET /v1/indexes", "orders"),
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
        let mut stream = other.lake.ingest.connect();
        write!(stream, "GET /api/v1/stream HTTP/1.1\r\nHost: needle\r\n{}\r\n\r\n", other.headers[0]).unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        one.store("auto", 1);
        other.store("auto", 2);
        let event = lines.find_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        assert_eq!(event.unwrap()["n"], 2);
    });
}
