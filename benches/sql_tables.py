"""The same access logs in Needle, ClickHouse and DuckDB. Each is made once and kept."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

import access_logs
from bench import Bench
from lake_daemon import Client, LakeDaemon
from timing import warm

Rows = list[list[Any]]
Sql = Callable[[str], Rows]

TABLE = "logs"
# With no sweep, a kept lake stays as it is, and no merge runs beside a race.
SETTINGS = {"SIGLAKE_QUERY_RESULT_CACHE": "off", "NEEDLE_SWEEP_SECS": "3600"}
QUIET_SECONDS = 11


def kept(bench: Bench, name: str, make: Callable[[Path], object]) -> Path:
    """A lake records where it is, so a folder is filled in place and marked once it is whole."""
    folder = bench.cache("sql") / name
    if not (whole := folder.with_suffix(".whole")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        whole.touch()
    warm(folder)
    return folder


def settle(daemon: LakeDaemon) -> None:
    """Wait until compaction has made no snapshot for two sweeps."""
    snapshots: list[int] = []
    while snapshots[-QUIET_SECONDS:] != snapshots[-1:] * QUIET_SECONDS or not snapshots:
        snapshots.append(daemon.manage("GET", f"indexes/{TABLE}/status")["snapshot_id"])
        time.sleep(1)


def logs_in_needle(bench: Bench, rows: int) -> LakeDaemon:
    def make(folder: Path) -> None:
        with LakeDaemon(folder, {"NEEDLE_SNAPSHOT_RETAIN_SECS": 1}) as daemon:
            daemon.create(TABLE)
            client = daemon.writer()
            for number, batch in enumerate(access_logs.batches(rows, bench.seed), 1):
                commit = "auto" if number * access_logs.BATCH_ROWS < rows else "force"
                client.bulk(TABLE, access_logs.bulk(batch), commit)
            settle(daemon)

    return bench.running.enter_context(LakeDaemon(kept(bench, f"needle-{rows}", make), SETTINGS))


def needle(daemon: LakeDaemon) -> Sql:
    client = Client(daemon.query_port)

    def sql(query: str) -> Rows:
        return list(json.loads(client.send("POST", "/api/v1/sql", json.dumps({"query": query}).encode()))["rows"])

    return sql


def parquet_copy(bench: Bench, rows: int) -> Path:
    """As DuckDB writes it, with zstd."""
    import duckdb

    def make(folder: Path) -> None:
        schema = next(access_logs.batches(1, bench.seed)).schema
        tables = access_logs.batches(rows, bench.seed)
        stream = pa.RecordBatchReader.from_batches(schema, (part for table in tables for part in table.to_batches()))
        duckdb.connect().from_arrow(stream).write_parquet(str(folder / "logs.parquet"), compression="zstd")

    return kept(bench, f"parquet-{rows}", make) / "logs.parquet"


def duckdb(bench: Bench, rows: int) -> Sql:
    import duckdb

    db = bench.running.enter_context(duckdb.connect())
    db.execute(f"SET parquet_metadata_cache = true; CREATE VIEW {TABLE} AS FROM '{parquet_copy(bench, rows)}'")
    db.execute(r"CREATE MACRO match_terms(t, word) AS regexp_matches(t, '(?i)\b' || word || '\b')")
    return lambda query: [list(row.values()) for row in db.sql(query).to_arrow_table().to_pylist()]


def clickhouse(bench: Bench, rows: int) -> Sql:
    """A MergeTree ordered by time, merged into one part, with no other index."""
    import chdb

    def make(folder: Path) -> None:
        columns = ", ".join(f"{name} {types[1]}" for name, types in access_logs.COLUMNS.items())
        with closing(chdb.connect(str(folder))) as db:
            db.query("SET session_timezone = 'UTC'")
            db.query(f"CREATE TABLE {TABLE} ({columns}) ENGINE MergeTree ORDER BY timestamp")
            db.query(f"INSERT INTO {TABLE} SELECT * FROM file('{parquet_copy(bench, rows)}')")
            db.query(f"OPTIMIZE TABLE {TABLE} FINAL")

    db = bench.running.enter_context(closing(chdb.connect(str(kept(bench, f"clickhouse-{rows}", make)))))
    db.query("SET date_time_output_format = 'iso', output_format_json_quote_64bit_integers = 0")
    db.query("CREATE OR REPLACE FUNCTION match_terms AS (t, word) -> hasTokenCaseInsensitive(t, word)")
    return lambda query: list(json.loads(db.query(query, "JSONCompact").bytes())["data"])
