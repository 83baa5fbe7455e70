"""SQL spread over workers, where cores are scarce and where requests to the store are."""

import json
import os
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import access_logs
from bench import Bench
from figures import Figure
from lake_daemon import Client, LakeDaemon
from slow_s3 import SlowS3, slow_s3

RUNS = 7
FILE_ROWS = 100_000
DELAY = 0.030
REQUESTS_AT_ONCE = 2
AGGREGATE = """SELECT host, status, count(*), sum(latency_us), max(length(message)) FROM logs
    GROUP BY host, status ORDER BY host, status"""
SHUFFLE = """SELECT user_id, count(*) AS n, sum(latency_us) FROM logs
    GROUP BY user_id ORDER BY n DESC, user_id LIMIT 10"""
NARROW = "SELECT status, count(*), sum(latency_us) FROM logs GROUP BY status ORDER BY status"


class Cluster:
    """Processes that share one lake and one catalog, compact nothing, and cache neither results nor data."""

    def __init__(self, bench: Bench, lake: Path | str) -> None:
        self.bench, self.lake = bench, lake
        self.flags = ["--lake-catalog", f"sqlite://{bench.new_path()}", "--peer-token", "race", "--cache-bytes", "0"]

    def start(self, *flags: str, store: SlowS3 | None = None) -> LakeDaemon:
        settings: dict[str, object] = {"SIGLAKE_QUERY_RESULT_CACHE": "off", "NEEDLE_COMMIT_SECS": 3600}
        if store:
            settings |= {name.upper(): value for name, value in store.options.items()}
        own = ["--data-dir", str(self.bench.new_path()), "--roles", "ingest,query", "--wal-mirror", "off", *flags]
        return self.bench.running.enter_context(LakeDaemon(self.lake, settings, *self.flags, *own))

    def coordinator(self, workers: list[LakeDaemon], store: SlowS3 | None = None) -> LakeDaemon:
        peers = ",".join(f"http://127.0.0.1:{worker.query_port}" for worker in workers)
        return self.start("--query-peers", peers, store=store)

    def fill(self, rows: int, store: SlowS3 | None = None) -> None:
        writer = self.start(store=store)
        writer.manage("POST", "indexes", {"index_id": "logs", "doc_mapping": access_logs.MAPPING | {"key_fields": []}})
        client, written = writer.writer(), 0
        for batch in access_logs.batches(rows, self.bench.seed):
            written += len(batch)
            ends_file = written % FILE_ROWS == 0 or written == rows
            client.bulk("logs", access_logs.bulk(batch), "force" if ends_file else "auto")
        writer.process.kill()


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """A process that is started meanwhile keeps to `core`."""
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, everywhere)


def timed(query: str, routes: Mapping[str, tuple[LakeDaemon, str]]) -> dict[str, float]:
    """Median milliseconds, taken in turns after one run that is not counted. All answers must be equal."""
    body = json.dumps({"query": query}).encode()
    millis: dict[str, list[float]] = {name: [] for name in routes}
    answers: list[Any] = []
    for _ in range(1 + RUNS):
        for name, (daemon, route) in routes.items():
            started = time.perf_counter()
            answers.append(json.loads(Client(daemon.query_port).send("POST", f"/api/v1/sql/{route}", body))["rows"])
            millis[name].append((time.perf_counter() - started) * 1000)
            if not answers[-1] or answers[-1] != answers[0]:
                raise RuntimeError(f"{name} gave another answer to {query}")
    return {name: statistics.median(times[1:]) for name, times in millis.items()}


def own_cores(bench: Bench) -> Iterator[Figure]:
    cluster, workers = Cluster(bench, bench.new_path()), []
    cluster.fill(bench.rows)
    first, second, *_ = sorted(os.sched_getaffinity(0))
    for core in (first, second):
        with on_core(core):
            workers.append(cluster.start())
    routes = {
        "1 worker": (cluster.coordinator(workers[:1]), "distributed"),
        "2 workers": (cluster.coordinator(workers), "distributed"),
        "that worker alone": (workers[0], "local"),
    }
    for name, query, bound in [("Large aggregate", AGGREGATE, 1.6), ("A group for each user", SHUFFLE, None)]:
        ms = timed(query, routes)
        yield Figure(f"{name}, 2 workers", ms["2 workers"], "ms", "1 worker", ms["1 worker"], bound=bound)
        yield Figure(f"{name}, 1 worker", ms["1 worker"], "ms", "that worker alone", ms["that worker alone"], "within")
    ms = timed("SELECT count(*) FROM logs", routes)
    yield Figure("A fan-out with nothing to read, 2 workers", ms["2 workers"], "ms")


def slow_store(bench: Bench) -> Iterator[Figure]:
    """Each worker reaches the same bucket through an endpoint of its own, which is what caps its requests."""
    shared = bench.running.enter_context(slow_s3(bench.scratch))
    capped = [bench.running.enter_context(slow_s3(bench.scratch, REQUESTS_AT_ONCE)) for _ in range(4)]
    cluster = Cluster(bench, shared.url(bench.new_path()))
    cluster.fill(bench.rows // 2, shared)
    workers = [cluster.start(store=store) for store in capped]
    routes = {
        "1 worker": (cluster.coordinator(workers[:1], shared), "distributed"),
        "2 workers": (cluster.coordinator(workers[:2], shared), "distributed"),
        "4 workers": (cluster.coordinator(workers, shared), "distributed"),
    }
    for store in [shared, *capped]:
        store.set_delay(DELAY)
    ms = timed(NARROW, routes)
    yield Figure("Aggregate, 1 worker", ms["1 worker"], "ms")
    for name in ["2 workers", "4 workers"]:
        yield Figure(f"Aggregate, {name}", ms[name], "ms", "1 worker", ms["1 worker"])
    for store in capped:
        store.take_requests()
    routes["4 workers"][0].manage("POST", "sql/distributed", {"query": NARROW})
    yield Figure("Requests to the store, 4 workers", sum(len(store.take_requests()) for store in capped), "")
