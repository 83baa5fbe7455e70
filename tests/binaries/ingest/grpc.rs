//! OTLP over gRPC, as bytes on HTTP/2. The interop suite has the official exporters.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use super::*;

const LOGS: &str = "opentelemetry.proto.collector.logs.v1.LogsService/Export";
const TRACES: &str = "opentelemetry.proto.collector.trace.v1.TraceService/Export";

struct Answer {
    /// Headers and trailers.
    metadata: HeaderMap,
    data: Vec<u8>,
}

impl Answer {
    fn code(&self) -> u8 {
        self.metadata["grpc-status"].to_str().unwrap().parse().unwrap()
    }
}

fn framed(compressed: bool, message: &[u8]) -> Vec<u8> {
    [&[compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn one_record() -> Vec<u8> {
    logs_as_protobuf(json!([{"traceId": TRACE}]))
}

#[tokio::main(flavor = "current_thread")]
async fn call(lake: &Lake, method: &str, metadata: &[(&str, &str)], body: &[u8]) -> Answer {
    let stream = tokio::net::TcpStream::connect(("127.0.0.1", lake.grpc.0)).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(format!("http://needle/{method}")).header("content-type", "application/grpc");
    let request = metadata.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (response, mut sending) = client.send_request(request.body(()).unwrap(), false).unwrap();
    sending.send_data(Bytes::copy_from_slice(body), true).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    assert_eq!((head.status.as_u16(), head.headers["content-type"].to_str().unwrap()), (200, "application/grpc"));
    let mut answer = Answer { metadata: head.headers, data: Vec::new() };
    if !answer.metadata.contains_key("grpc-status") {
        while let Some(data) = body.data().await {
            answer.data.extend(data.unwrap());
        }
        answer.metadata.extend(body.trailers().await.unwrap().unwrap());
    }
    answer
}

#[test]
fn both_services_store_their_records_and_count_the_rejected() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let spans = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": TRACE, "spanId": &TRACE[..16]}]}]}]});
    let spans = serde_json::from_value::<ExportTraceServiceRequest>(spans).unwrap().encode_to_vec();
    let answer = call(&lake, TRACES, &[("x-siglake-commit", "force")], &framed(false, &spans));
    assert_eq!((answer.code(), answer.data), (0, framed(false, b"")));
    assert_eq!((lake.rows("traces", TRACE).len(), lake.status("traces")["wal_rows"].as_u64()), (1, Some(0)));

    let mixed = logs_as_protobuf(json!([{"traceId": TRACE}, {"traceId": "abcd"}]));
    let answer = call(&lake, LOGS, &[], &framed(false, &mixed));
    let partial = ExportLogsServiceResponse::decode(&answer.data[5..]).unwrap().partial_success.unwrap();
    assert_eq!((answer.code(), partial.rejected_log_records), (0, 1));
    assert_eq!(call(&lake, LOGS, &[], &framed(false, b"")).code(), 0);
    assert_eq!(lake.rows("events", TRACE).len(), 1);
}

#[test]
fn g6_each_message_says_whether_it_is_compressed() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    for body in [framed(true, &gzip(one_record())), framed(false, &one_record())] {
        assert_eq!(call(&lake, LOGS, &[("grpc-encoding", "gzip")], &body).code(), 0);
    }
    assert_eq!(lake.rows("events", TRACE).len(), 2);
}

#[test]
fn refusals_have_their_code_and_a_message_and_store_nothing() {
    let scratch = scratch_with(&[("NEEDLE_INGEST_MAX_BODY_BYTES", "1000")]);
    let lake = Lake::run(lake_command(&scratch, "--ingest-token in --query-token out"));
    let (good, zipped) = (framed(false, &one_record()), framed(true, &gzip(one_record())));
    let cases = [
        ("unknown method", "grpc.health.v1.Health/Check", None, good.clone(), 12),
        ("unknown index", LOGS, Some(("x-siglake-index", "absent")), good.clone(), 5),
        ("unknown commit mode", LOGS, Some(("x-siglake-commit", "soon")), good.clone(), 3),
        ("another tenant", LOGS, Some(("x-scope-orgid", "other")), good.clone(), 7),
        ("no message", LOGS, None, Vec::new(), 3),
        ("cut short", LOGS, None, good[..good.len() - 1].to_vec(), 3),
        ("two messages", LOGS, None, good.repeat(2), 3),
        ("unknown flag", LOGS, None, [&[2], &good[1..]].concat(), 3),
        ("not protobuf", LOGS, None, framed(false, b"\xff\xff"), 3),
        ("unnamed compression", LOGS, None, zipped.clone(), 3),
        ("unknown compression", LOGS, Some(("grpc-encoding", "snappy")), zipped, 12),
        ("too large", LOGS, None, framed(false, &[0; 1001]), 8),
        ("too large inflated", LOGS, Some(("grpc-encoding", "gzip")), framed(true, &gzip([0; 1001])), 8),
    ];
    for (name, method, metadata, body, code) in cases {
        let metadata: Vec<_> = metadata.into_iter().chain([("authorization", "Bearer in")]).collect();
        let answer = call(&lake, method, &metadata, &body);
        assert_eq!(answer.code(), code, "{name}");
        assert!(!answer.metadata["grpc-message"].is_empty(), "{name}");
        assert!(!answer.metadata.contains_key("grpc-status-details-bin"), "{name}: there is no use in retrying");
    }
    for metadata in [&[][..], &[("authorization", "Bearer out")]] {
        assert_eq!(call(&lake, LOGS, metadata, &good).code(), 16);
    }
    assert_eq!(lake.metric("needle_wal_appends_total"), 0.0);
    assert_eq!(call(&lake, LOGS, &[("authorization", "Bearer in")], &good).code(), 0);
}

#[test]
fn the_rate_limit_is_unavailable_with_retry_info() {
    let scratch = scratch_with(&[("NEEDLE_INGEST_RATE", "1")]);
    let lake = Lake::start(&scratch);
    let mut answers = (0..1000).map(|_| call(&lake, LOGS, &[], &framed(false, &one_record())));
    let refused = answers.find(|answer| answer.code() != 0).unwrap();
    let status = BASE64_STANDARD_NO_PAD.decode(&refused.metadata["grpc-status-details-bin"]).unwrap();
    assert_eq!((refused.code(), &status[..2]), (14, &[8, 14][..]));
    assert!(status.ends_with(b"type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08\x01"), "{status:?}");
}

#[test]
fn an_http_exporter_on_this_port_is_sent_to_the_right_one() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let reply = lake.grpc.send("POST /v1/logs", &[PROTOBUF], one_record());
    assert_eq!(reply.status, 415);
    assert_mentions(reply.json()["text"].as_str().unwrap(), &["--ingest-bind"]);
}
