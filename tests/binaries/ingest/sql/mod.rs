//! The SQL routes.

mod cache;
mod cookbook;
mod exact;
mod guards;
mod limits;
mod mended;
mod results;
mod statements;

use std::io::Write;

use super::*;

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";
const BY_ID: &str = "SELECT id FROM logs ORDER BY id";

impl Lake {
    /// Sends `request` to `/api/v1/sql` followed by `route`.
    #[track_caller]
    pub(super) fn try_sql(&self, route: &str, request: Value) -> Reply {
        self.query.send(&format!("POST /api/v1/sql{route}"), &[JSON], request.to_string())
    }

    /// The rows of a query that must succeed.
    #[track_caller]
    pub(super) fn sql(&self, query: &str) -> Value {
        self.try_sql("", json!({"query": query})).ok()["rows"].take()
    }

    /// A lake whose index `logs` has the ids below 300: 200 in two commits, and the rest in the WAL.
    #[track_caller]
    fn with_logs(scratch: &Scratch) -> Lake {
        let lake = Lake::start(scratch);
        lake.create_timed("logs", &[("id", "long"), ("host", "text")]);
        for (first, commit) in [(0, "force"), (100, "force"), (200, "wait_for")] {
            lake.write_logs(commit, first..first + 100);
        }
        lake
    }

    /// An index with a `timestamp`, keyed by its first field.
    #[track_caller]
    fn create_timed(&self, index: &str, fields: &[(&str, &str)]) {
        let mut mappings = vec![json!({"name": "timestamp", "type": "datetime", "required": true})];
        mappings.extend(fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})));
        let mapping = json!({"timestamp_field": "timestamp", "key_fields": [fields[0].0], "field_mappings": mappings});
        let config = json!({"index_id": index, "doc_mapping": mapping});
        let reply = self.query.send("POST /api/v1/indexes", &[JSON], config.to_string());
        assert_eq!(reply.status, 201, "{}", reply.text());
    }

    #[track_caller]
    fn write_documents(&self, index: &str, commit: &str, documents: impl IntoIterator<Item = Value>) {
        let reply = self.ingest.send(&format!("POST /{index}/_bulk?commit={commit}"), &[], bulk_body(documents));
        assert_eq!(reply.ok()["errors"], false, "{}", reply.text());
    }

    #[track_caller]
    fn write_logs(&self, commit: &str, ids: impl IntoIterator<Item = i64>) {
        let row = |id| json!({"timestamp": T0 + 1000 * second_of(id), "id": id, "host": format!("web-{}", id % 3)});
        self.write_documents("logs", commit, ids.into_iter().map(row));
    }

    /// Sends a request, and leaves its answer unread.
    fn begin_sql(&self, request: Value) -> TcpStream {
        let (mut stream, body) = (self.query.connect(), request.to_string());
        write!(stream, "POST /api/v1/sql HTTP/1.1\r\nHost: needle\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        stream
    }

    #[track_caller]
    fn trips(&self, breaker: &str) -> f64 {
        self.metric(&format!("siglake_query_breaker_trips_total{{breaker=\"{breaker}\"}}"))
    }

    #[track_caller]
    fn reserved_bytes(&self) -> u64 {
        self.query.get("/debug/memory-pool").ok()["reserved_bytes"].as_u64().unwrap()
    }

    /// Waits until the daemon uses no processor time.
    #[cfg(target_os = "linux")]
    #[track_caller]
    fn await_rest(&self) {
        let ticks = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
            stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
        };
        eventually("the daemon rests", || {
            let before = ticks();
            std::thread::sleep(std::time::Duration::from_millis(500));
            ticks() == before
        });
    }
}

/// Differs for each id below 1,000, and is not in their order.
fn second_of(id: i64) -> i64 {
    id * 377 % 1000
}

/// The body of a refusal with this status.
#[track_caller]
fn refused(reply: &Reply, status: u16) -> Value {
    let body = reply.json();
    assert_eq!((reply.status, &body["code"]), (status, &json!(status)), "{body}");
    assert_eq!(reply.headers.contains_key("retry-after"), [429, 503].contains(&status));
    assert!(reply.headers["x-siglake-server-micros"].parse::<u64>().is_ok() && body["error"].is_string());
    body
}

#[track_caller]
fn lines(reply: &Reply) -> Vec<Value> {
    assert_eq!((reply.status, &*reply.headers["content-type"]), (200, "application/x-ndjson"), "{}", reply.text());
    reply.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The rows of an Arrow stream, as objects.
#[track_caller]
fn arrow_rows(reply: &Reply) -> Vec<Value> {
    assert_eq!((reply.status, &*reply.headers["content-type"]), (200, "application/vnd.apache.arrow.stream"));
    let mut rows = Vec::new();
    for batch in arrow::ipc::reader::StreamReader::try_new(&reply.body[..], None).unwrap() {
        let batch = batch.unwrap();
        let writer = formats::json::RowWriter::new(&batch, Default::default()).unwrap();
        for row in 0..batch.num_rows() {
            let mut object = Vec::new();
            writer.write_object(row, &mut object);
            rows.push(serde_json::from_slice(&object).unwrap());
        }
    }
    rows
}
