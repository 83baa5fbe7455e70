"""Lookups on S3 with 30 ms added to every request."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from unittest.mock import patch

import peers
from bench import Bench
from figures import Figure, at_most, versus
from lakes import Lake
from product import Daemon
from slow_s3 import SlowS3, slow_s3
from timing import FEWEST_SAMPLES, Lookup, medians

DELAY = 0.030
NO_REFRESH = "--refresh-secs", 3600
METADATA_WARM_UP = 200


def start_store(bench: Bench) -> SlowS3:
    store = bench.running.enter_context(slow_s3(bench.work))
    bench.running.enter_context(patch.dict(os.environ, {name.upper(): text for name, text in store.options.items()}))
    return store


def duckdb_lookup(bench: Bench, store: SlowS3, lake: Lake) -> Lookup:
    """DuckDB with metadata cached but, like the others, no data."""
    command = [str(peers.DUCKDB_CLI), "-bail", "-jsonlines"]
    db = bench.running.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )

    def run(sql: str) -> int:
        assert db.stdin
        assert db.stdout
        print(f"{sql};\nSELECT 1 AS done;", file=db.stdin, flush=True)
        for rows, line in enumerate(filter(str.strip, db.stdout)):
            if line.startswith('{"done"'):
                return rows
        raise RuntimeError(f"DuckDB stopped at: {sql}")

    [httpfs] = peers.DUCKDB_EXTENSIONS.rglob("httpfs.duckdb_extension")
    files = [store.url(file) for file in lake.files]
    run(f"""
        SET autoinstall_known_extensions = false; LOAD '{httpfs}';
        SET parquet_metadata_cache = true; SET enable_http_metadata_cache = true;
        SET enable_external_file_cache = false; SET threads = 32;
        CREATE SECRET (
            TYPE s3, KEY_ID 'dummy', SECRET 'dummy', ENDPOINT '{store.address}', URL_STYLE path, USE_SSL false);
        CREATE VIEW t AS FROM read_parquet({files})""")
    return lambda key: run(f"FROM t WHERE {lake.column} = '{key}'")


def data_on_store(name: str, bench: Bench) -> Iterator[Figure]:
    lake, store = bench.lake(name), start_store(bench)
    daemon = bench.serve(bench.build(store.url(lake.folder), lake.column)[0], *NO_REFRESH)
    lance = peers.Lance(store.url(bench.lance_copy(lake)), lake.column, store.options)
    duckdb = duckdb_lookup(bench, store, lake)
    keys, spare = lake.keys[METADATA_WARM_UP:], lake.keys[:METADATA_WARM_UP]
    for key in spare:  # Lance reads each file's metadata when it first meets the file.
        lance.lookup(key)

    store.set_delay(DELAY)
    ms = medians({"one GET": store.get_first_byte}, lake.files[:1] * 30)
    ms |= medians({"DuckDB": duckdb, "Lance": lance.lookup, "Needle": daemon.lookup}, keys)
    yield versus("One key", ms, "one GET", "within", 1.3)
    yield versus("One key", ms, "DuckDB", bound=2)
    yield versus("One key", ms, "Lance", bound=1)

    store.take_requests()
    traces = [store.take_requests() for key in spare[:20] if daemon.lookup(key)]
    yield Figure("Requests for one key", statistics.median(map(len, traces)), "")
    yield Figure("Bytes for one key", statistics.median(sum(r.length for r in t) for t in traces) / 1024, "KiB")
    yield at_most("Waves for one key", statistics.median(map(store.waves, traces)), "", 1)
    wasted = sum(request.method != "GET" or request.reads_footer for trace in traces for request in trace)
    yield at_most("HEAD requests and footer reads", wasted, "", 0)
    daemon.lookup("absent")
    daemon.json("/v1/query", key=keys[0], covering_only=1)
    yield at_most("Requests for an absent key and covering_only", len(store.take_requests()), "", 0)


def index_on_store(bench: Bench) -> Iterator[Figure]:
    store = start_store(bench)
    for lake in map(bench.lake, ["clustered", "unsorted"]):
        store.set_delay(0)
        index, _ = bench.build(store.url(lake.folder), lake.column)
        store.set_delay(DELAY)
        millis, waves = [], []
        for key in lake.keys[:FEWEST_SAMPLES]:
            with Daemon(store.url(index), *NO_REFRESH) as daemon:
                daemon.json("/v1/stats")
                store.take_requests()
                started = time.perf_counter()
                if not daemon.lookup(key):
                    raise RuntimeError(f"no rows for {key}")
                millis.append((time.perf_counter() - started) * 1000)
                waves.append(store.waves(store.take_requests()))
        yield at_most(f"Waves of a new replica's first lookup, {lake.name}", max(waves), "", 3)
        yield Figure(f"Its time, {lake.name}", statistics.median(millis), "ms")
