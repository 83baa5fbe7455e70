//! Credentials and tenants, on every listener of a lake.

mod isolation;
mod issuer;
mod oidc;
mod scope;

use super::*;
pub(super) use issuer::Issuer;

/// A lake, as seen by a client that sends these headers with every request.
struct Client<'a> {
    lake: &'a Lake,
    headers: Vec<String>,
}

impl Lake {
    fn sending(&self, headers: &[&str]) -> Client<'_> {
        Client { lake: self, headers: headers.iter().map(|header| header.to_string()).collect() }
    }

    fn bearing(&self, token: &str) -> Client<'_> {
        self.sending(&[&format!("Authorization: Bearer {token}")])
    }

    fn denials(&self, port: &str, reason: &str) -> f64 {
        self.metric(&format!(r#"siglake_{port}_tenant_denied_total{{reason="{reason}"}}"#))
    }
}

impl Client<'_> {
    fn scoped(&self, tenant: &str) -> Self {
        Client { lake: self.lake, headers: [&self.headers[..], &[format!("X-Scope-OrgID: {tenant}")]].concat() }
    }

    #[track_caller]
    fn send(&self, port: Port, request: &str, body: impl ToString) -> Reply {
        port.send(request, &self.headers.iter().map(String::as_str).collect::<Vec<_>>(), body.to_string())
    }

    #[track_caller]
    fn query(&self, request: &str, body: impl ToString) -> Reply {
        self.send(self.lake.query, request, body)
    }

    #[track_caller]
    fn write(&self) -> Reply {
        self.send(self.lake.ingest, "POST /events/_doc", json!({"trace_id": TRACE}))
    }

    /// Of a write, a request on the query port and a lookup.
    #[track_caller]
    fn statuses(&self) -> [u16; 3] {
        let lookup = || self.send(self.lake.lookups, "GET /v1/query?index=events&key=a", "");
        [self.write().status, self.query("GET /api/v1/indexes", "").status, lookup().status]
    }
}

const LET_IN: [u16; 3] = [201, 200, 200];

#[test]
fn a_browser_gets_only_what_a_tokenless_ports_own_page_asks_for() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let statuses = |headers: &[&str]| lake.sending(headers).statuses();
    assert_eq!(statuses(&["Host: page.example:8089", "Accept-Language: en"]), [403; 3]);
    assert_eq!(statuses(&["Host: page.example:8089", "Origin: http://page.example:8089"]), [403; 3]);
    assert_eq!(statuses(&["Host: localhost:8089", "Origin: http://localhost:3000"]), [403, 403, 200]);
    assert_eq!(statuses(&["Host: localhost:8089", "Origin: http://localhost:8089", "Accept-Language: en"]), LET_IN);
    assert_eq!(statuses(&["Host: needle.example"]), LET_IN);
    let rebound = lake.sending(&["Host: page.example:8088", "Accept-Language: en"]);
    assert_eq!(rebound.send(lake.ingest, "GET /api/v1/stream", "").status, 403);
}

#[test]
fn settings_that_cannot_work_name_their_flag() {
    let scratch = scratch_with(&[]);
    let cases = [
        ("--oidc-issuer http://127.0.0.1:1", "--oidc-audience"),
        ("--oidc-audience needle", "--oidc-issuer"),
        ("--oidc-tenant-claim org", "--oidc-issuer"),
        ("--oidc-issuer http://id.invalid --oidc-audience needle", "https://"),
        ("--allowed-tenants a,b/c", "--allowed-tenants"),
        ("--allowed-tenants ''", "--allowed-tenants"),
    ];
    for (flags, named) in cases {
        assert_mentions(&refusal(lake_command(&scratch, flags)), &[named]);
    }
}
