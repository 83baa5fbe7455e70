"""Seeded access logs, about 300 bytes of JSON a row, as the request bodies of each ingest protocol."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

BATCH_ROWS = 5000
START_MICROS = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp()) * 10**6
MICROS_APART = 10_000
# Each column's type in Needle and in ClickHouse.
COLUMNS = {
    "timestamp": ("datetime", "DateTime64(6, 'UTC')"),
    "host": ("text", "LowCardinality(String)"),
    "level": ("text", "LowCardinality(String)"),
    "status": ("long", "Int64"),
    "latency_us": ("long", "Int64"),
    "trace_id": ("text", "String"),
    "user_id": ("text", "String"),
    "message": ("text", "String"),
}
MAPPING = {
    "timestamp_field": "timestamp",
    "key_fields": ["trace_id"],
    "field_mappings": [{"name": name, "type": types[0], "required": True} for name, types in COLUMNS.items()],
}
STATUSES, LEVELS = [200, 304, 404, 429, 500], ["info", "info", "warn", "warn", "error"]
SHARES = [0.85, 0.06, 0.05, 0.02, 0.02]
METHODS = ["GET"] * 7 + ["POST", "POST", "PUT", "DELETE"]
ROUTES = ["orders", "carts", "users", "search", "payments", "sessions", "products", "reviews", "invoices", "images"]


def joined(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*(part if isinstance(part, str) else part.cast("string") for part in parts), "")


def padded(numbers: Any, width: int) -> Any:
    return pc.utf8_lpad(pa.array(numbers.astype(np.int64)).cast("string"), width, "0")


def batches(rows: int, seed: int) -> Iterator[Any]:
    """Tables in time order. Hosts, users and words are skewed, and a trace has about four rows, all in one batch."""
    random = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]
    words = pa.array(["".join(random.choice(syllables, random.integers(2, 5))) for _ in range(15_000)])
    by_rank = 1 / np.arange(1, len(words) + 1)
    # Drawing from a table of ranks is far quicker than drawing by weight for each word.
    ranks = random.choice(len(words), 1 << 20, p=by_rank / by_rank.sum())
    for first in range(0, rows, BATCH_ROWS):
        count = min(BATCH_ROWS, rows - first)
        traces = count // 4 + 1
        ids = random.bytes(16 * traces).hex()
        trace, outcome = random.integers(traces, size=count), random.choice(len(SHARES), count, p=SHARES)
        ends = np.concatenate([[0], np.cumsum(random.integers(5, 17, count))])
        text = pc.binary_join(pa.ListArray.from_arrays(ends, words.take(random.choice(ranks, ends[-1]))), " ")
        method, route = (pa.array(names).take(random.integers(len(names), size=count)) for names in (METHODS, ROUTES))
        micros = np.arange(first, first + count) * MICROS_APART + random.integers(MICROS_APART, size=count)
        yield pa.table(
            {
                "timestamp": pa.array(START_MICROS + micros, pa.timestamp("us")),
                "host": joined("web-", padded(200 * random.random(count) ** 2, 3), ".eu-west"),
                "level": pa.array(LEVELS).take(outcome),
                "status": pa.array(STATUSES).take(outcome),
                "latency_us": random.lognormal(9.5, 1.2, count).astype(np.int64),
                "trace_id": pa.array([ids[at : at + 32] for at in range(0, len(ids), 32)]).take(trace),
                "user_id": joined("user-", padded(rows / 4 * random.random(traces) ** 3, 7)).take(trace),
                "message": joined(method, " /api/", route, "/", padded(1e5 * random.random(count), 1), " ", text),
            }
        )


def ndjson(batch: Any, before_each: str = "") -> bytes:
    """No value needs escaping."""
    time = joined(pc.replace_substring(batch["timestamp"].cast("string"), " ", "T"), "Z")
    parts = [before_each, '{"timestamp":"', time, '"']
    for name in batch.column_names[1:]:
        quote = '"' if COLUMNS[name][0] == "text" else ""
        parts += [f',"{name}":{quote}', batch[name], quote]
    return "".join(joined(*parts, "}\n").to_pylist()).encode()


def bulk(batch: Any) -> bytes:
    return ndjson(batch, '{"index":{}}\n')


def export_request(batch: Any) -> ExportLogsServiceRequest:
    """As a collector would send the rows: one resource for each host, and attributes for the other fields."""
    request = ExportLogsServiceRequest()
    records: dict[str, Any] = {}
    nanos = batch["timestamp"].cast("timestamp[ns]").cast("int64").to_pylist()
    for time, row in zip(nanos, batch.drop_columns("timestamp").to_pylist(), strict=True):
        if (host := row["host"]) not in records:
            resource = request.resource_logs.add()
            resource.resource.attributes.add(key="host.name").value.string_value = host
            records[host] = resource.scope_logs.add().log_records
        record = records[host].add(time_unix_nano=time, trace_id=bytes.fromhex(row["trace_id"]))
        record.severity_text, record.body.string_value = row["level"], row["message"]
        record.attributes.add(key="status").value.int_value = row["status"]
        record.attributes.add(key="latency_us").value.int_value = row["latency_us"]
        record.attributes.add(key="user_id").value.string_value = row["user_id"]
    return request


def otlp_protobuf(batch: Any) -> bytes:
    return bytes(export_request(batch).SerializeToString())


def otlp_json(batch: Any) -> bytes:
    """The same request. Filled in from the columns, since protobuf's own JSON writer would take minutes."""
    record = joined(
        *('{"timeUnixNano":"', batch["timestamp"].cast("timestamp[ns]").cast("int64")),
        *('","traceId":"', batch["trace_id"], '","severityText":"', batch["level"]),
        *('","body":{"stringValue":"', batch["message"]),
        *('"},"attributes":[{"key":"status","value":{"intValue":"', batch["status"]),
        *('"}},{"key":"latency_us","value":{"intValue":"', batch["latency_us"]),
        *('"}},{"key":"user_id","value":{"stringValue":"', batch["user_id"], '"}}]}'),
    )
    hosts = pa.table({"host": batch["host"], "record": record}).group_by("host").aggregate([("record", "list")])
    resources = joined(
        *('{"resource":{"attributes":[{"key":"host.name","value":{"stringValue":"', hosts["host"]),
        *('"}}]},"scopeLogs":[{"logRecords":[', pc.binary_join(hosts["record_list"], ","), "]}]}"),
    )
    return f'{{"resourceLogs":[{",".join(resources.to_pylist())}]}}'.encode()
