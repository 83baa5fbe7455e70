"""The OpenTelemetry SDK's exporters, over HTTP and gRPC."""

import json

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_spans
from opentelemetry.logs import SeverityNumber
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.trace import Link, SpanKind, StatusCode

RESOURCE = Resource({"service.name": "shop", "host.name": "web-1"})
TRACE = bytes(range(1, 17))


def exporters(lake, transport, compression="NoCompression", **options):
    """One for spans and one for logs."""
    if transport == "grpc":
        options |= {"endpoint": lake.url["grpc"], "compression": grpc.Compression[compression]}
        return grpc_spans.OTLPSpanExporter(**options), grpc_logs.OTLPLogExporter(**options)
    options |= {"compression": Compression[compression]}
    url = lake.url["ingest"]
    return http_spans.OTLPSpanExporter(f"{url}/v1/traces", **options), http_logs.OTLPLogExporter(
        f"{url}/v1/logs", **options
    )


def logs_stub(lake):
    return LogsServiceStub(grpc.insecure_channel(lake.url["grpc"].removeprefix("http://")))


def log_request(*bodies):
    records = [{"trace_id": TRACE, "body": {"string_value": body}} for body in bodies]
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


@pytest.mark.parametrize("compression", ["NoCompression", "Gzip", "Deflate"])
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_trace_and_its_logs_are_found_by_trace_id(open_lake, transport, compression):
    lake = open_lake("--ingest-token", "in", "--query-token", "out")
    lake.headers = {"Authorization": "Bearer out"}
    span_exporter, log_exporter = exporters(lake, transport, compression, headers={"authorization": "Bearer in"})
    traces, logs = TracerProvider(resource=RESOURCE), LoggerProvider(resource=RESOURCE)
    traces.add_span_processor(BatchSpanProcessor(span_exporter))
    logs.add_log_record_processor(BatchLogRecordProcessor(log_exporter))
    tracer, attributes = traces.get_tracer("checkout"), {"sizes": [1, 2], "big": 2**63 - 1, "paid": False}
    with tracer.start_as_current_span("order", kind=SpanKind.SERVER) as parent:
        with tracer.start_span("pay", links=[Link(parent.context)], attributes=attributes) as span:
            span.add_event("retry", {"after": 0.5})
            span.set_status(StatusCode.ERROR, "declined")
        for n in range(600):
            logs.get_logger("cart").emit(body=f"é {n}", severity_number=SeverityNumber.WARN, attributes={"n": n})
    traces.shutdown()
    logs.shutdown()

    trace_id, parent_id = f"{parent.context.trace_id:032x}", f"{parent.context.span_id:016x}"
    order, pay = sorted(lake.rows("traces", trace_id), key=lambda row: row["name"])
    assert (order["span_id"], order["kind"], order["service"]) == (parent_id, "SPAN_KIND_SERVER", "shop")
    assert (pay["parent_span_id"], pay["status_message"]) == (parent_id, "declined")
    assert (pay["timestamp_ns"], pay["duration_nanos"]) == (span.start_time, span.end_time - span.start_time)
    assert json.loads(pay["attributes"]) == attributes
    assert [event["attributes"] for event in json.loads(pay["events"])] == [{"after": 0.5}]
    assert [link["span_id"] for link in json.loads(pay["links"])] == [parent_id]
    rows = lake.rows("events", trace_id)
    assert sorted((json.loads(row["attributes"])["n"], row["raw"]) for row in rows) == [
        (n, f"é {n}") for n in range(600)
    ]
    assert {(r["host"], r["source"], r["span_id"], r["severity_number"]) for r in rows} == {
        ("web-1", "shop", parent_id, 13)
    }


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_an_exporter_s_own_retries_get_every_span_past_the_rate_limit_once(open_lake, transport):
    lake = open_lake(NEEDLE_INGEST_RATE="2")
    traces = TracerProvider()
    traces.add_span_processor(SimpleSpanProcessor(exporters(lake, transport, timeout=30)[0]))
    tracer = traces.get_tracer("checkout")
    with tracer.start_as_current_span("4") as parent:
        for n in range(4):
            tracer.start_span(str(n)).end()
    traces.shutdown()
    assert sorted(row["name"] for row in lake.rows("traces", f"{parent.context.trace_id:032x}")) == list("01234")


def test_grpc_s_own_types_read_the_retry_info(open_lake):
    stub = logs_stub(open_lake(NEEDLE_INGEST_RATE="1"))
    with pytest.raises(grpc.RpcError) as refusal:
        [stub.Export(log_request("x"), timeout=30) for _ in range(100)]
    status, retry = Status.FromString(dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]), RetryInfo()
    assert (refusal.value.code(), status.code, status.message) == (
        grpc.StatusCode.UNAVAILABLE,
        14,
        refusal.value.details(),
    )
    assert status.details[0].Unpack(retry)
    assert retry.retry_delay.seconds >= 1


def test_grpc_takes_large_concurrent_messages_and_refuses_one_past_the_cap(open_lake):
    lake = open_lake()
    stub, mebibyte = logs_stub(lake), "x" * 2**20
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Export(log_request(*[mebibyte] * 17), timeout=60)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    for call in [stub.Export.future(log_request(*[mebibyte] * 5), timeout=60) for _ in range(4)]:
        call.result()
    assert lake.status("events")["wal_rows"] == 20
