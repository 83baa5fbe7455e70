//! `needled --lake`, from its ports.

mod auth;
mod bulk;
mod cluster;
mod deletes;
mod durability;
mod grpc;
mod jaeger;
mod jobs;
mod kills;
mod limits;
mod management;
mod otlp;
mod port;
mod released;
mod spliced;
#[cfg(target_os = "linux")]
mod spread;
mod sql;
mod sql_command;
mod tables;

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const TRACE: &str = "000c1d2e3f405162738495a6b7c8d9ea";
const JSON: &str = "Content-Type: application/json";
const PROTOBUF: &str = "Content-Type: application/x-protobuf";
const ANY_PORTS: &str = "--ingest-bind 127.0.0.1:0 --query-bind 127.0.0.1:0 --bind 127.0.0.1:0 --grpc-bind 127.0.0.1:0";

/// A scratch folder whose lakes commit only when they are made to, unless `settings` say otherwise.
fn scratch_with(settings: &[(&'static str, &str)]) -> Scratch {
    let mut scratch = Scratch::new();
    let settings = [("NEEDLE_COMMIT_SECS", "3600")].iter().chain(settings);
    scratch.env.extend(settings.map(|(name, value)| (*name, value.to_string())));
    scratch
}

fn lake_command(scratch: &Scratch, flags: &str) -> Command {
    scratch.needled(&format!("--lake lake {ANY_PORTS} {flags}"))
}

#[derive(Clone, Copy)]
struct Port(u16);

impl Port {
    fn try_connect(self) -> Option<TcpStream> {
        let stream = TcpStream::connect(("127.0.0.1", self.0)).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Some(stream)
    }

    fn connect(self) -> TcpStream {
        self.try_connect().unwrap()
    }

    /// None if the server ends before it answers.
    fn try_send(self, request: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Option<Reply> {
        exchange(self.try_connect()?, request, headers, body.as_ref())
    }

    #[track_caller]
    fn send(self, request: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Reply {
        self.try_send(request, headers, body).expect("no reply")
    }

    #[track_caller]
    fn get(self, target: &str) -> Reply {
        self.send(&format!("GET {target}"), &[], "")
    }
}

/// A running lake.
struct Lake {
    process: Running,
    ingest: Port,
    query: Port,
    lookups: Port,
    grpc: Port,
}

impl Lake {
    #[track_caller]
    fn start(scratch: &Scratch) -> Lake {
        Lake::run(lake_command(scratch, ""))
    }

    #[track_caller]
    fn run(command: Command) -> Lake {
        let mut process = Running::start(command);
        let [ingest, query, lookups, grpc] = ["ingest", "query", "lookup", "grpc"].map(|name| {
            let mut port = None;
            eventually("the lake listens", || {
                assert!(!process.has_ended(), "the lake ended");
                let log = process.log();
                let rest = log.split_once(&format!("{name} port: listening on http://127.0.0.1:"));
                port = rest.and_then(|(_, rest)| rest.split_once('\n')?.0.parse().ok());
                port.is_some()
            });
            Port(port.unwrap())
        });
        Lake { process, ingest, query, lookups, grpc }
    }

    /// A lake with the index `orders`.
    #[track_caller]
    fn with_orders(scratch: &Scratch) -> Lake {
        let lake = Lake::start(scratch);
        lake.create("orders");
        lake
    }

    #[track_caller]
    fn crash_and_restart(self, scratch: &Scratch) -> Lake {
        drop(self);
        Lake::start(scratch)
    }

    #[track_caller]
    fn create(&self, index: &str) {
        let config = json!({"index_id": index, "doc_mapping": mapping()});
        let reply = self.query.send("POST /api/v1/indexes", &[JSON], config.to_string());
        assert_eq!(reply.status, 201, "{}", reply.text());
    }

    #[track_caller]
    fn status(&self, index: &str) -> Value {
        self.query.get(&format!("/api/v1/indexes/{index}/status")).ok()
    }

    /// Stores rows of `orders` that have the key `a`.
    #[track_caller]
    fn store(&self, commit: &str, ns: impl IntoIterator<Item = i64>) {
        let reply = self.ingest.send(&format!("POST /orders/_bulk?commit={commit}"), &[], orders("a", ns));
        assert_eq!(reply.ok()["errors"], false, "{}", reply.text());
    }

    #[track_caller]
    fn find(&self, index: &str, key: &str) -> Value {
        self.lookups.get(&format!("/v1/query?index={index}&key={key}")).ok()
    }

    /// The key's values of `n`, sorted.
    #[track_caller]
    fn numbers(&self, index: &str, key: &str) -> Vec<i64> {
        let mut numbers = numbers(&self.find(index, key));
        numbers.sort();
        numbers
    }

    /// The rows of `orders` that [`Lake::store`] wrote.
    #[track_caller]
    fn stored(&self) -> Vec<i64> {
        self.numbers("orders", "a")
    }

    #[track_caller]
    fn rows(&self, index: &str, key: &str) -> Vec<Value> {
        serde_json::from_value(self.find(index, key)["rows"].take()).unwrap()
    }

    #[track_caller]
    fn metric(&self, series: &str) -> f64 {
        let reply =
            if series.contains("_total") { self.ingest.get("/metrics") } else { self.lookups.get("/debug/metrics") };
        let value = reply.text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {}", reply.text())).parse().unwrap()
    }
}

/// A time, a text key `k` and a number `n`.
fn mapping() -> Value {
    json!({"timestamp_field": "at", "key_fields": ["k"], "field_mappings": [
        {"name": "at", "type": "datetime", "required": true}, {"name": "k", "type": "text"}, {"name": "n", "type": "long"},
    ]})
}

fn bulk_body(documents: impl IntoIterator<Item = Value>) -> String {
    documents.into_iter().map(|document| format!("{{\"index\":{{}}}}\n{document}\n")).collect()
}

fn orders(key: &str, ns: impl IntoIterator<Item = i64>) -> String {
    bulk_body(ns.into_iter().map(|n| json!({"at": T0 + n, "k": key, "n": n})))
}

/// An OTLP export of log records, as JSON.
fn logs(records: Value) -> Value {
    json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
}

fn logs_as_protobuf(records: Value) -> Vec<u8> {
    use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
    prost::Message::encode_to_vec(&serde_json::from_value::<ExportLogsServiceRequest>(logs(records)).unwrap())
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A text column that holds JSON.
fn parsed(text: &Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

/// The log's segments, oldest first.
fn segments(scratch: &Scratch) -> Vec<PathBuf> {
    let is_segment = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "wal");
    files_under(&scratch.path("lake")).into_iter().filter(is_segment).collect()
}

#[track_caller]
fn assert_retryable(reply: &Reply, status: u16) {
    assert_eq!(reply.status, status, "{}", reply.text());
    assert!(reply.headers["retry-after"].parse::<u64>().unwrap() > 0);
}

/// Runs a lake that must not start, and gives its log.
#[track_caller]
fn refusal(command: Command) -> String {
    let mut process = Running::start(command);
    let (status, log) = (process.wait(), process.log());
    assert!(matches!(status.code(), Some(1 | 2)) && !log.contains("panic"), "{status}, {log}");
    log
}
