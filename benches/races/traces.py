"""Jaeger's routes over twice the usual number of rows."""

import json
from collections.abc import Iterator

import numpy as np

from bench import Bench
from figures import Figure, at_most
from lake_daemon import Client, LakeDaemon
from timing import medians, warm

BATCH_SPANS = 5000
TRACE_SPANS = 10
FIRST_MICROS = 1_767_225_600_000_000
MICROS_APART = 2000
DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
# Each run of one capital letter is filled with digits.
DOCUMENT = {
    "timestamp": "T" * 16,
    "trace_id": "I" * 32,
    "span_id": "J" * 16,
    "parent_span_id": "Q" * 16,
    "service": "service-Y",
    "name": "operation-ZZ",
    "duration_nanos": "1LLLLLLLL",
    "resource": {"host.name": "host-HH"},
    "http.route": "/items/XXXXXX",
}
LINES = b'{"index":{}}\n' + json.dumps(DOCUMENT).encode() + b"\n"


def spans(rng: np.random.Generator, first: int) -> tuple[bytes, str]:
    """A bulk body in which each trace's spans are scattered, and the id of one of the traces."""
    template = np.frombuffer(LINES, np.uint8)
    lines = np.tile(template, (BATCH_SPANS, 1))
    for letter, base in [("J", 16), ("Q", 16), ("Y", 10), ("Z", 10), ("L", 10), ("H", 10), ("X", 10)]:
        places = template == ord(letter)
        lines[:, places] = DIGITS[rng.integers(base, size=(BATCH_SPANS, places.sum()), dtype=np.uint8)]
    ids = DIGITS[rng.integers(16, size=(BATCH_SPANS // TRACE_SPANS, 32))]
    lines[:, template == ord("I")] = ids[rng.permutation(BATCH_SPANS) // TRACE_SPANS]
    times = FIRST_MICROS + MICROS_APART * np.arange(first, first + BATCH_SPANS)
    lines[:, template == ord("T")] = times.astype("S16").view(np.uint8).reshape(-1, 16)
    return lines.tobytes(), ids[0].tobytes().decode()


def jaeger(bench: Bench) -> Iterator[Figure]:
    total, rng, ids = 2 * bench.rows, np.random.default_rng(bench.seed), []
    folder = bench.new_path()
    with LakeDaemon(folder) as daemon:
        writer = daemon.writer()
        for first in range(0, total, BATCH_SPANS):
            body, id = spans(rng, first)
            writer.bulk("traces", body, "auto" if first + BATCH_SPANS < total else "force")
            ids.append(id)
    # With no sweep, no compaction competes for the cores.
    settings = {"SIGLAKE_QUERY_RESULT_CACHE": "off", "NEEDLE_SWEEP_SECS": 3600}
    client = Client(bench.running.enter_context(LakeDaemon(folder, settings)).query_port)
    warm(folder)

    def trace(id: str) -> int:
        [found] = json.loads(client.send("GET", f"/api/traces/{id}"))["data"]
        if len(found["spans"]) != TRACE_SPANS:
            raise RuntimeError(f"the trace {id} has {len(found['spans'])} spans")
        return TRACE_SPANS

    def count(path: str) -> int:
        return int(json.loads(client.send("GET", path))["total"])

    yield at_most(f"One trace of {total:,} spans", medians({"Needle": trace}, sorted(ids))["Needle"], "ms", 2)
    searches = [f"/api/traces?service=service-{n % 10}&operation=operation-{n:02}" for n in range(100)]
    yield Figure("The newest 20 traces of one operation", medians({"Needle": count}, searches)["Needle"], "ms")
    yield Figure("All services, not cached", medians({"Needle": count}, ["/api/services"] * 10)["Needle"], "ms")
