"""A table after thousands of small commits, ingest beside compaction, and deleting one key."""

import json
import os
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable

import access_logs
from bench import Bench
from figures import Figure, at_most
from lake_daemon import Client, LakeDaemon
from races.ingest import CONNECTIONS, RUNS, send_all
from timing import bytes_under, files_under, in_turns, milliseconds

INDEX = "logs"
COMMIT_ROWS = 500
NO_COMPACTION = ("--roles", "ingest,query")
# Time runs 250 times as fast as by default: about one sweep a commit, and snapshots kept for 720 sweeps.
SWEEP_SECS = 0.02
HURRIED = {"NEEDLE_SWEEP_SECS": SWEEP_SECS, "NEEDLE_SNAPSHOT_RETAIN_SECS": 720 * SWEEP_SECS}
QUERIES = {
    "SQL, one key": "SELECT * FROM logs WHERE trace_id = '{key}'",
    "SQL, newest 100": "SELECT * FROM logs ORDER BY timestamp DESC LIMIT 100",
    "SQL, one minute": "SELECT level, count(*) FROM logs WHERE timestamp >= '2026-01-01T00:01:00Z' "
    "AND timestamp < '2026-01-01T00:02:00Z' GROUP BY level",
    "SQL, all rows": "SELECT host, avg(latency_us) FROM logs GROUP BY host",
}


def status(daemon: LakeDaemon) -> Any:
    return daemon.manage("GET", f"indexes/{INDEX}/status")


def table(daemon: LakeDaemon) -> StaticTable:
    return StaticTable.from_metadata(status(daemon)["metadata_location"])


def data_files(daemon: LakeDaemon) -> set[str]:
    return {task.file.file_path for task in table(daemon).scan().plan_files()}


def wait_until(condition: Callable[[], bool], pause: float = 0.2) -> None:
    deadline = time.monotonic() + 1200
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError("maintenance did not finish")
        time.sleep(pause)


def wait_for_rest(daemon: LakeDaemon) -> None:
    """Until the daemon has committed nothing and all but idled for longer than it takes a day to go quiet."""

    def state() -> tuple[str, int]:
        fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().split()
        return status(daemon)["metadata_location"], int(fields[13]) + int(fields[14])

    def rests() -> bool:
        version, ticks = state()
        time.sleep(100 * SWEEP_SECS)
        later_version, later_ticks = state()
        return version == later_version and later_ticks - ticks < 0.5 * os.sysconf("SC_CLK_TCK")

    wait_until(rests)


def load(daemon: LakeDaemon, bodies: Iterator[bytes]) -> None:
    daemon.create(INDEX)
    client, last = daemon.writer(), next(bodies)
    for body in bodies:
        client.bulk(INDEX, last)
        last = body
    client.bulk(INDEX, last, "force")


def start_and_look_up(folder: Path, key: str) -> None:
    with LakeDaemon(folder, None, *NO_COMPACTION) as daemon:
        if not daemon.lookup(INDEX, key):
            raise RuntimeError(f"{key} is lost")


def ask(client: Client, query: str, key: str) -> None:
    reply = client.send("POST", "/api/v1/sql", json.dumps({"query": query.format(key=key)}).encode())
    if not json.loads(reply)["rows"]:
        raise RuntimeError(f"no rows for {query}")


def against_one_load(bench: Bench, aged: Path, batches: list[Any], when: str, bound: float | None) -> Iterator[Figure]:
    folders = [aged, bench.new_path()]
    with LakeDaemon(folders[1], {"NEEDLE_COMMIT_SECS": 3600}, *NO_COMPACTION) as fresh:
        load(fresh, map(access_logs.bulk, batches))
    keys = [batch["trace_id"][row].as_py() for batch in batches for row in range(0, len(batch), 50)]
    keys = random.Random(bench.seed).sample(keys, min(len(keys), 2000))
    os.sync()
    times = {"Restart and one lookup": in_turns([partial(start_and_look_up, each) for each in folders], keys[:11])}
    settings = {**HURRIED, "SIGLAKE_QUERY_RESULT_CACHE": "off"}
    with LakeDaemon(aged, settings, *NO_COMPACTION) as one, LakeDaemon(folders[1], settings, *NO_COMPACTION) as other:
        daemons = [one, other]
        if any(one.lookup(INDEX, key) != other.lookup(INDEX, key) for key in keys[:100]):
            raise RuntimeError("the two tables differ")
        times["Lookup"] = in_turns([partial(daemon.lookup, INDEX) for daemon in daemons], keys[100:])
        for name, query in QUERIES.items():
            times[name] = in_turns([partial(ask, Client(daemon.query_port), query) for daemon in daemons], keys[:100])
        more = next(access_logs.batches(access_logs.BATCH_ROWS, bench.seed + (1 if bound else 2)))
        commits = [partial(daemon.writer().bulk, INDEX, commit="force") for daemon in daemons]
        times["Commit"] = in_turns(list(commits), islice(cycle(small_bodies(more)), 20))
    for name, (ours, loaded) in times.items():
        yield Figure(f"{name}, {when}", ours, "ms", "loaded at once", loaded, "within", bound)


def small_bodies(batch: Any) -> list[bytes]:
    return [access_logs.bulk(batch.slice(first, COMMIT_ROWS)) for first in range(0, len(batch), COMMIT_ROWS)]


def small_commits(bench: Bench) -> Iterator[Figure]:
    """5,000 commits at the usual size."""
    rows, folder = bench.rows // 4, bench.new_path()
    batches = list(access_logs.batches(rows, bench.seed))
    with LakeDaemon(folder, HURRIED) as daemon:
        daemon.create(INDEX)
        client = daemon.writer()
        for body in (body for batch in batches for body in small_bodies(batch)):
            client.bulk(INDEX, body, "force")
        compacted = daemon.metric("needle_lake_compacted_rows_total")
        yield Figure(f"Data files after {rows // COMMIT_ROWS:,} commits", len(data_files(daemon)), "")
    yield from against_one_load(bench, folder, batches, "while it is written", None)

    with LakeDaemon(folder, HURRIED) as daemon:
        location = Path(status(daemon)["location"])
        wait_for_rest(daemon)
        wait_until(lambda: len(table(daemon).snapshots()) == 1)
        time.sleep(HURRIED["NEEDLE_SNAPSHOT_RETAIN_SECS"] + 1)
        compacted += daemon.metric("needle_lake_compacted_rows_total")
        files = data_files(daemon)
    levels = [int(level[1]) for file in files if (level := re.search(r"-(\d+)s?\.parquet$", file))]
    yield at_most("Most rewrites of a row", max(levels), "", 5)
    yield Figure("Mean rewrites of a row", compacted / rows, "")
    yield Figure("Data files at rest", len(files), "")
    yield Figure("All files at rest", sum(1 for _ in files_under(location)), "")
    yield Figure("Metadata at rest", bytes_under(location / "metadata") / 1024, "KiB")
    yield from against_one_load(bench, folder, batches, "at rest", 1.5)


def beside_ingest(bench: Bench) -> Iterator[Figure]:
    """The same rows are sent ten times over, so every merge has to interleave its files."""
    bodies = [access_logs.bulk(batch) for batch in access_logs.batches(bench.rows // 10, bench.seed)] * 10
    settings = {"NEEDLE_SWEEP_SECS": 0.2, "NEEDLE_COMMIT_SECS": 0.2}
    folders = [bench.new_path() for _ in range(RUNS)]

    def run(folder: Path, *flags: str) -> tuple[float, float]:
        os.sync()
        with LakeDaemon(folder, settings, *flags) as daemon:
            daemon.create(INDEX)
            started = time.perf_counter()
            send_all([partial(daemon.writer().bulk, INDEX) for _ in range(CONNECTIONS)], bodies[:-1])
            daemon.writer().bulk(INDEX, bodies[-1], "force")
            return bench.rows / (time.perf_counter() - started), daemon.metric("needle_lake_compacted_rows_total")

    runs = [(run(bench.new_path()), run(folder, *NO_COMPACTION)) for folder in folders]
    (rate, compacted), (alone, _) = (sorted(each)[RUNS // 2] for each in zip(*runs, strict=True))
    yield Figure("Bulk while compacting", rate, "rows/s", "with no compaction", alone, "times", 0.75)
    yield Figure("Rows compacted meanwhile", compacted, "")
    with LakeDaemon(bench.new_path(), settings) as daemon:
        daemon.create(INDEX)
        client, started, pace = daemon.writer(), time.perf_counter(), alone / 4
        for number, body in enumerate(bodies):
            time.sleep(max(0, started + number * access_logs.BATCH_ROWS / pace - time.perf_counter()))
            client.bulk(INDEX, body)
        compacted = daemon.metric("needle_lake_compacted_rows_total")
        yield Figure("Rows compacted at a quarter of the rate", compacted, "", "written", bench.rows, "times")
        commits = len(table(daemon).snapshots())
        yield Figure("Data files at the end of that", len(data_files(daemon)), "", "snapshots", commits, "within")
    with LakeDaemon(folders[0], HURRIED) as daemon:
        before = len(data_files(daemon))
        wait_for_rest(daemon)
        name = f"Peak memory, merging {before} files into {len(data_files(daemon))}"
        yield at_most(name, daemon.peak_mib(), "MiB", 1024)


def delete_one_key(bench: Bench) -> Iterator[Figure]:
    """Twice the usual rows."""
    folder, keys = bench.new_path(), list[str]()

    def bodies() -> Iterator[bytes]:
        for batch in access_logs.batches(2 * bench.rows, bench.seed):
            keys.append(batch["trace_id"][0].as_py())
            yield access_logs.bulk(batch)

    with LakeDaemon(folder, None, *NO_COMPACTION) as daemon:
        load(daemon, bodies())
    with LakeDaemon(folder, {"NEEDLE_SWEEP_SECS": SWEEP_SECS}) as daemon:
        wait_for_rest(daemon)
        peer = SqlCatalog("peer", uri=f"sqlite:///{bench.new_path()}", warehouse=str(bench.new_path()))
        peer.create_namespace("db")
        start, chosen = status(daemon)["metadata_location"], random.Random(bench.seed).sample(keys, RUNS)
        files, ours, rewritten = len(data_files(daemon)), [], []
        for key in chosen:
            rows, before = daemon.lookup(INDEX, key), data_files(daemon)
            ours.append(milliseconds(partial(delete, daemon, key, rows)))
            wait_for_rest(daemon)
            rewritten.append(len(before - data_files(daemon)))
        peak_mib = daemon.peak_mib()
    # PyIceberg starts from the same version, whose files are kept for an hour, and deletes the same keys.
    copy = peer.register_table("db.logs", start)
    theirs = [milliseconds(partial(copy.delete, f"trace_id = '{key}'")) for key in chosen]
    if len(copy.scan(f"trace_id = '{chosen[0]}'", ("trace_id",)).to_arrow()):
        raise RuntimeError("PyIceberg deleted nothing")
    yield Figure("Delete one key", statistics.median(ours), "ms", "PyIceberg", statistics.median(theirs), "faster", 2)
    yield at_most(f"Files rewritten, of {files}", max(rewritten), "", 1)
    yield at_most("Peak memory, compacting and deleting", peak_mib, "MiB", 1024)


def delete(daemon: LakeDaemon, key: str, rows: int) -> None:
    task = daemon.manage("POST", "delete-tasks", {"index_id": INDEX, "predicate_sql": f"trace_id = '{key}'"})
    read = partial(daemon.manage, "GET", f"delete-tasks/{task['task_id']}")
    wait_until(lambda: read()["state"] in ("done", "failed"), pause=0.01)
    if read()["rows_deleted"] != rows or daemon.lookup(INDEX, key):
        raise RuntimeError(f"the task did not delete the {rows} rows of {key}: {read()}")
