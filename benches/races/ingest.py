"""Rows a second and bytes a row of each ingest protocol, and the time of one acknowledgement."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import grpc

import access_logs
from bench import Bench
from figures import Figure
from lake_daemon import LakeDaemon
from timing import bytes_under, milliseconds

Body = TypeVar("Body")
Send = Callable[[bytes, str], None]
"""Sends one body in a commit mode."""

CONNECTIONS = 2
RUNS = 3
INDEX = "logs-0"
EXPORT = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"


def send_all(senders: Sequence[Callable[[Body], object]], bodies: Sequence[Body]) -> None:
    """Each sender has a thread, and takes the next body when its last is acknowledged."""
    waiting = iter(bodies)
    with ThreadPoolExecutor(len(senders)) as pool:
        list(pool.map(lambda send: [send(body) for body in waiting], senders))


def bulk_sender(index: str, daemon: LakeDaemon) -> Send:
    return partial(daemon.writer().bulk, index)


def otlp_sender(kind: str, daemon: LakeDaemon) -> Send:
    client = daemon.writer()

    def send(body: bytes, commit: str) -> None:
        if (reply := client.send("POST", f"/v1/logs?commit={commit}", body, kind)) not in (b"", b"{}"):
            raise RuntimeError(f"records were refused: {reply!r}")

    return send


def grpc_sender(daemon: LakeDaemon) -> Send:
    channel = grpc.insecure_channel(f"127.0.0.1:{daemon.grpc_port}", [("grpc.use_local_subchannel_pool", 1)])
    export = channel.unary_unary(EXPORT)

    def send(body: bytes, commit: str) -> None:
        while True:
            try:
                if reply := export(body, metadata=[("x-siglake-commit", commit)]):
                    raise RuntimeError(f"records were refused: {reply!r}")
                return
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE or daemon.process.poll() is not None:
                    raise
                time.sleep(0.02)

    return send


@dataclass(frozen=True)
class Run:
    rows_per_second: float
    bytes_per_row: float
    peak_mib: float = 0


def median_runs(*ways: Callable[[], Run]) -> list[Run]:
    """The ways take turns, so that the machine's moods reach them alike."""
    rounds = [[run() for run in ways] for _ in range(RUNS)]
    return [sorted(runs, key=lambda run: run.rows_per_second)[RUNS // 2] for runs in zip(*rounds, strict=True)]


class Logs:
    """A fifth of the usual rows."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.rows = bench.rows // 5
        self.batches = list(access_logs.batches(self.rows, bench.seed))

    def bodies(self, encode: Callable[[Any], bytes]) -> list[bytes]:
        return [encode(batch) for batch in self.batches]

    def needle_run(self, bodies: list[bytes], index: str, connect: Callable[[LakeDaemon], Send]) -> Run:
        os.sync()
        with LakeDaemon(self.bench.new_path()) as daemon:
            daemon.create(INDEX)
            senders = [connect(daemon) for _ in range(CONNECTIONS)]
            started = time.perf_counter()
            send_all([partial(lambda send, body: send(body, "wait_for"), send) for send in senders], bodies[:-1])
            senders[0](bodies[-1], "force")
            seconds = time.perf_counter() - started
            if daemon.uncommitted_rows(index):
                raise RuntimeError("rows are outside the table after commit=force")
            for ids in (batch["trace_id"].to_pylist() for batch in self.batches):
                if daemon.lookup(index, ids[0]) != ids.count(ids[0]):
                    raise RuntimeError(f"the rows of {ids[0]} are not the ones sent")
            table = Path(daemon.manage("GET", f"indexes/{index}/status")["location"].removeprefix("file://"))
            return Run(self.rows / seconds, bytes_under(table) / self.rows, daemon.peak_mib())

    def clickhouse_run(self, inserts: list[str]) -> Run:
        import chdb

        os.sync()
        folder = str(self.bench.new_path())
        connections = [chdb.connect(folder) for _ in range(CONNECTIONS)]
        run = connections[0].query
        columns = ", ".join(f"{name} {types[1]}" for name, types in access_logs.COLUMNS.items())
        run(f"CREATE TABLE t ({columns}) ENGINE MergeTree ORDER BY timestamp SETTINGS fsync_after_insert = 1")
        for connection in connections:
            connection.query("SET async_insert = 0, date_time_input_format = 'best_effort'")
        started = time.perf_counter()
        send_all([connection.query for connection in connections], inserts)
        seconds = time.perf_counter() - started
        run("OPTIMIZE TABLE t FINAL")
        parts = run("SELECT sum(rows), sum(bytes_on_disk) FROM system.parts WHERE table = 't' AND active", "CSV")
        rows, size = map(int, parts.bytes().split(b","))
        for connection in connections:
            connection.close()
        if rows != self.rows:
            raise RuntimeError(f"ClickHouse has {rows} rows, not {self.rows}")
        return Run(rows / seconds, size / rows)


def bulk(bench: Bench) -> Iterator[Figure]:
    logs = Logs(bench)
    inserts = [f"INSERT INTO t FORMAT JSONEachRow\n{rows.decode()}" for rows in logs.bodies(access_logs.ndjson)]
    [peer] = median_runs(partial(logs.clickhouse_run, inserts))
    [ours] = median_runs(partial(logs.needle_run, logs.bodies(access_logs.bulk), INDEX, partial(bulk_sender, INDEX)))
    title = "Bulk, until committed and indexed"
    yield Figure(title, ours.rows_per_second, "rows/s", "ClickHouse", peer.rows_per_second, "times", 1)
    yield Figure(
        "Disk, with the key index", ours.bytes_per_row, "bytes/row", "ClickHouse", peer.bytes_per_row, "within", 1
    )
    yield Figure("Peak memory", ours.peak_mib, "MiB")


def otlp(bench: Bench) -> Iterator[Figure]:
    logs = Logs(bench)
    documents, protobuf, json = map(logs.bodies, [access_logs.bulk, access_logs.otlp_protobuf, access_logs.otlp_json])
    mapped, same_table, *exports = median_runs(
        partial(logs.needle_run, documents, INDEX, partial(bulk_sender, INDEX)),
        partial(logs.needle_run, documents, "events", partial(bulk_sender, "events")),
        partial(logs.needle_run, protobuf, "events", partial(otlp_sender, "x-protobuf")),
        partial(logs.needle_run, protobuf, "events", grpc_sender),
        partial(logs.needle_run, json, "events", partial(otlp_sender, "json")),
    )
    for name, bound, run in zip(["OTLP protobuf", "OTLP over gRPC", "OTLP JSON"], [1, 1, 0.5], exports, strict=True):
        for peer, theirs in [("bulk to a managed index", mapped), ("bulk to `events`", same_table)]:
            yield Figure(name, run.rows_per_second, "rows/s", peer, theirs.rows_per_second, "times", bound)


def acknowledgement(bench: Bench) -> Iterator[Figure]:
    """The three timings take turns, so that the disk's moods reach them alike."""
    body = access_logs.bulk(next(access_logs.batches(1, bench.seed)))
    daemon = bench.running.enter_context(LakeDaemon(bench.new_path()))
    daemon.create(INDEX)
    client = daemon.writer()
    with bench.new_path().open("wb", buffering=0) as file:

        def append_and_sync() -> None:
            file.write(body)
            os.fdatasync(file.fileno())

        write, ping = partial(client.bulk, INDEX, body), partial(client.send, "GET", "/healthz")
        os.sync()
        rounds = [(milliseconds(write), milliseconds(append_and_sync), milliseconds(ping)) for _ in range(3000)]
    ours, fsync, round_trip = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("One row, acknowledged", ours, "ms", "an fsync and a round trip", fsync + round_trip, "within", 1.5)
    yield Figure("One fsync", fsync, "ms")
