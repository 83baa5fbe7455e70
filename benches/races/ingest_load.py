"""The lake under `wrk`: many writers, more than it can take, many indexes, lookups meanwhile, and a restart."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import access_logs
from bench import FULL_ROWS, Bench
from figures import Figure, at_most
from lake_daemon import LakeDaemon
from races.ingest import INDEX
from timing import bytes_under, evict, medians, milliseconds

SCRIPT = Path(__file__).with_name("post_bodies.lua")
MOST_MIB = 1024
SUSTAINED_SECONDS = 20


@dataclass(frozen=True)
class Load:
    """Counts of requests. `refused` had 503 with `Retry-After`; `failed` anything else but success."""

    seconds: float
    stored: int
    refused: int
    failed: int


def wrk(bench: Bench, daemon: LakeDaemon, rows: int, connections: int, seconds: int, indexes: int = 1) -> Load:
    body = bench.new_path()
    body.write_bytes(b"".join(map(access_logs.bulk, access_logs.batches(rows, bench.seed + 1))))
    flags = "--threads=1", f"--connections={connections}", f"--duration={seconds}s", "--timeout=60s"
    command = "wrk", *flags, f"--script={SCRIPT}", f"http://127.0.0.1:{daemon.ingest_port}", "--", body, str(indexes)
    return Load(**json.loads(subprocess.check_output(command).splitlines()[-1]))


def new_lake(bench: Bench, **settings: object) -> LakeDaemon:
    return LakeDaemon(bench.new_path(), settings)


def many_writers(bench: Bench) -> Iterator[Figure]:
    daemon = bench.running.enter_context(new_lake(bench))
    daemon.create(INDEX)
    one = wrk(bench, daemon, rows=1, connections=1, seconds=3)
    syncs = daemon.metric("needle_wal_syncs_total")
    many = wrk(bench, daemon, rows=1, connections=64, seconds=6)
    shared = many.stored / (daemon.metric("needle_wal_syncs_total") - syncs)
    rates = many.stored / many.seconds, one.stored / one.seconds
    yield Figure("64 writers of one row", rates[0], "requests/s", "1 writer", rates[1], "times")
    yield Figure("Requests for each fsync", shared, "", "unshared", 1, "times", 2)
    yield at_most("Errors", one.failed + many.failed + one.refused + many.refused, "", 0)


def overload(bench: Bench) -> Iterator[Figure]:
    """The clients never back off. The larger bodies are just under the cap of 16 MiB."""
    for rows, connections in [(5000, 256), (50_000, 64)]:
        with new_lake(bench) as daemon:
            daemon.create(INDEX)
            load = wrk(bench, daemon, rows, connections, SUSTAINED_SECONDS)
            title = f"{connections} connections, {rows:,} rows a request"
            yield at_most(f"{title}: peak memory", daemon.peak_mib(), "MiB", MOST_MIB)
            yield Figure(f"{title}: stored", load.stored * rows / load.seconds, "rows/s")
            yield Figure(f"{title}: refused with 503", 100 * load.refused / (load.stored + load.refused), "%")
            yield at_most(f"{title}: other errors", load.failed, "", 0)


def many_indexes(bench: Bench) -> Iterator[Figure]:
    indexes, rows = 1000, 100
    daemon = bench.running.enter_context(new_lake(bench))
    names = [f"logs-{number}" for number in range(indexes)]
    yield Figure("Creating 1,000 indexes", sum(milliseconds(partial(daemon.create, name)) for name in names) / 1e3, "s")
    load = wrk(bench, daemon, rows, 64, SUSTAINED_SECONDS, indexes)
    ended = time.perf_counter()
    for name in names:
        while daemon.uncommitted_rows(name):
            time.sleep(0.05)
    yield Figure("From the last write until all are committed", time.perf_counter() - ended, "s")
    yield Figure(f"Stored, {rows} rows a request", load.stored * rows / load.seconds, "rows/s")
    yield at_most("Peak memory", daemon.peak_mib(), "MiB", MOST_MIB)
    yield at_most("Errors other than 503", load.failed, "", 0)


def lookups(bench: Bench) -> Iterator[Figure]:
    rows = 2 * bench.rows
    daemon = bench.running.enter_context(new_lake(bench))
    daemon.create(INDEX)
    client, sampled = daemon.writer(), []
    for number, batch in enumerate(access_logs.batches(rows, bench.seed), 1):
        client.bulk(INDEX, access_logs.bulk(batch), "auto" if number * access_logs.BATCH_ROWS < rows else "force")
        sampled += batch["trace_id"].unique()[:25].to_pylist()
    # Ids are random, so in their own order they jump all over the table.
    keys, lookup = sorted(sampled), partial(daemon.lookup, INDEX)
    idle = medians({"Needle": lookup}, keys[::2])["Needle"]
    yield at_most(f"One trace of {rows:,} rows, idle", idle, "ms", 1)

    with ThreadPoolExecutor(1) as background:
        writing = background.submit(wrk, bench, daemon, access_logs.BATCH_ROWS, 2, 12)
        while not daemon.uncommitted_rows(INDEX) and not writing.done():
            time.sleep(0.01)
        millis = [milliseconds(partial(lookup, key)) for key in keys[1::2] if not writing.done()]
    load = writing.result()
    yield Figure("Under full ingest, median", statistics.median(millis), "ms")
    yield Figure("Under full ingest, p99", statistics.quantiles(millis, n=100)[-1], "ms")
    yield Figure("Ingest meanwhile", load.stored * access_logs.BATCH_ROWS / load.seconds, "rows/s")


def restart(bench: Bench) -> Iterator[Figure]:
    """The log is written with room for all of it in memory, and replayed with the default of 256 MiB."""
    wanted, keys = 2**30 * bench.rows // FULL_ROWS, {}
    with new_lake(bench, NEEDLE_COMMIT_SECS=3600, NEEDLE_WAL_BUFFER_BYTES=8 << 30) as first:
        first.create(INDEX)
        client = first.writer()
        for batch in access_logs.batches(bench.rows, bench.seed):
            client.bulk(INDEX, access_logs.bulk(batch), "auto")
            ids = batch["trace_id"].to_pylist()
            keys[ids[0]] = ids.count(ids[0])
            if first.metric("needle_wal_written_bytes_total") >= wanted:
                break
        rows = first.uncommitted_rows(INDEX)
    size = bytes_under(first.folder)
    evict(first.folder)
    started = time.perf_counter()
    with LakeDaemon(first.folder) as second:
        seconds = time.perf_counter() - started
        if size < wanted or any(second.lookup(INDEX, key) != count for key, count in keys.items()):
            raise RuntimeError(f"a log of {size} bytes did not give the rows that were sent")
        yield at_most(f"Ready after a kill, with {size / 2**30:.2f} GiB of log ({rows:,} rows)", seconds, "s", 10)
        yield at_most("Peak memory", second.peak_mib(), "MiB", MOST_MIB)
