"""Other engines, each with its session open and its metadata cached, returning Arrow.

As a program, `peers.py LAKE COPY COLUMN` makes Lance's indexed copy of a lake and prints the seconds it took.
"""

import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lance
import pyarrow.dataset as ds

from timing import Lookup

# The program itself: the `duckdb` on PATH is a Python launcher, whose start would count against DuckDB.
DUCKDB_CLI = Path(sysconfig.get_path("platlib"), "duckdb_cli/duckdb")
DUCKDB_EXTENSIONS = Path(sysconfig.get_path("platlib"), "duckdb_extension_httpfs")


def duckdb_view(folder: Path) -> Any:
    """A connection in which `t` is the lake."""
    import duckdb

    db = duckdb.connect()
    db.execute("SET parquet_metadata_cache = true")
    db.execute(f"CREATE VIEW t AS FROM read_parquet('{folder}/**/*.parquet')")
    return db


def duckdb_lookup(folder: Path, column: str) -> Lookup:
    db = duckdb_view(folder)
    return lambda key: len(db.sql(f"FROM t WHERE {column} = '{key}'").to_arrow_table())


def datafusion_lookup(folder: Path, column: str) -> Lookup:
    from datafusion import SessionConfig, SessionContext

    session = SessionContext(SessionConfig().set("datafusion.execution.parquet.pushdown_filters", "true"))
    session.register_parquet("t", f"{folder}/")
    return lambda key: sum(map(len, session.sql(f"SELECT * FROM t WHERE {column} = '{key}'").collect()))


def polars_lookup(folder: Path, column: str) -> Lookup:
    import polars as pl

    frame = pl.scan_parquet(f"{folder}/**/*.parquet")
    return lambda key: frame.filter(pl.col(column) == key).collect().height


def clickhouse_lookup(folder: Path, column: str) -> Lookup:
    from chdb import session

    db = session.Session()
    pattern = "*.parquet" if any(folder.glob("*.parquet")) else "*/*.parquet"
    source = f"file('{folder}/{pattern}', Parquet)"
    return lambda key: len(db.query(f"SELECT * FROM {source} WHERE {column} = '{key}'", "ArrowTable"))


SCAN_ENGINES: dict[str, Callable[[Path, str], Lookup]] = {
    "DuckDB": duckdb_lookup,
    "DataFusion": datafusion_lookup,
    "Polars": polars_lookup,
    "ClickHouse": clickhouse_lookup,
}


class Lance:
    """Lance on its own copy of a lake, with the key's B-tree in memory."""

    def __init__(self, copy: object, column: str, storage_options: dict[str, str] | None = None) -> None:
        self.column = column
        self.dataset = lance.dataset(copy, storage_options=storage_options)
        self.dataset.prewarm_index(f"{column}_idx")

    def lookup(self, key: str, **paging: int) -> int:
        return len(self.dataset.to_table(filter=f"{self.column} = '{key}'", **paging))

    def batch(self, keys: tuple[str, ...]) -> int:
        return len(self.dataset.to_table(filter=f"{self.column} IN {keys!r}"))


if __name__ == "__main__":
    started = time.perf_counter()
    lance.write_dataset(ds.dataset(sys.argv[1]), sys.argv[2]).create_scalar_index(sys.argv[3], "BTREE")
    print(time.perf_counter() - started)
