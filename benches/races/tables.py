"""Iceberg tables made from the lakes' own files."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.table import Table
from pyiceberg.typedef import Record

from bench import Bench
from figures import Figure, at_most, versus
from lakes import Lake
from product import needle
from timing import FEWEST_SAMPLES, medians

FILE_PATH_ID, POSITION_ID = 2147483546, 2147483545
POSITION_DELETES = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {"PARQUET:field_id": str(FILE_PATH_ID)}),
        pa.field("pos", pa.int64(), False, {"PARQUET:field_id": str(POSITION_ID)}),
    ]
)


class DeleteManifestWriter(ManifestWriterV2):
    """PyIceberg reads merge-on-read deletes, but has no writer for their manifests."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def create_table(bench: Bench, files: list[Path]) -> Table:
    catalog = SqlCatalog("main", uri=f"sqlite:///{bench.scratch}/catalog.db", warehouse=bench.new_path().as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", pq.read_schema(files[0]))
    append(table, files)
    return table


def append(table: Table, files: list[Path]) -> None:
    table.add_files([file.as_uri() for file in files], check_duplicate_files=False)


def index_table(bench: Bench, column: str) -> tuple[Path, float]:
    index = bench.new_path()
    catalog = "--catalog", "sql", "--catalog-uri", f"sqlite://{bench.scratch}/catalog.db", "--catalog-name", "main"
    table = "--namespace", "db", "--table-name", "t"
    return index, needle("iceberg-index", *catalog, *table, "--index", index, "--key-column", column).seconds


def delete_one_percent(bench: Bench, table: Table, lake: Lake) -> set[str]:
    """Commit a position-delete file for each data file, and return the deleted keys."""
    rng = np.random.default_rng(bench.seed)
    deleted: set[str] = set()
    with (
        patch("pyiceberg.manifest.ManifestWriterV2", DeleteManifestWriter),
        table.transaction() as transaction,
        transaction.update_snapshot().fast_append() as commit,
    ):
        for file in lake.files:
            keys = pq.read_table(file, columns=[lake.column])[0]
            positions = np.flatnonzero(rng.random(len(keys)) < 0.01)
            deleted.update(keys.take(positions).to_pylist())
            path = bench.new_path().with_suffix(".parquet")
            pq.write_table(pa.table([[file.as_uri()] * len(positions), positions], POSITION_DELETES), path)
            bounds = {FILE_PATH_ID: file.as_uri().encode()}
            delete_file = DataFile.from_args(
                content=DataFileContent.POSITION_DELETES,
                file_path=path.as_uri(),
                file_format=FileFormat.PARQUET,
                partition=Record(),
                record_count=len(positions),
                file_size_in_bytes=path.stat().st_size,
                lower_bounds=bounds,
                upper_bounds=bounds,
            )
            commit.append_data_file(delete_file)
    return deleted


def with_deletes(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("unsorted")
    table = create_table(bench, lake.files)
    deleted = delete_one_percent(bench, table, lake)
    index, seconds = index_table(bench, lake.column)
    daemon, frame = bench.serve(index), pl.scan_iceberg(table)
    scans = {
        "PyIceberg": lambda key: len(table.scan(f"{lake.column} = '{key}'").to_arrow()),
        "Polars": lambda key: frame.filter(pl.col(lake.column) == key).collect().height,
    }
    ours = {"plain files": bench.index_and_serve(lake).lookup, "Needle": daemon.lookup}
    ms = medians(scans | ours, [key for key in lake.keys if key not in deleted])
    yield Figure("Build", seconds, "s")
    yield versus("One key", ms, "plain files", "within", 1.2)
    yield from (versus("One key", ms, peer, bound=200) for peer in scans)
    yield at_most("Rows found for 1,000 deleted keys", sum(map(daemon.lookup, sorted(deleted)[:1000])), "", 0)


def one_commit(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("small-files")
    files = lake.files
    count = len(files) // 10
    table = create_table(bench, files[:count])
    index, seconds = index_table(bench, lake.column)
    yield Figure(f"Build, {count:,} files", seconds, "s")
    refreshes = []
    for file in files[count : count + FEWEST_SAMPLES]:
        # With the old manifests gone, a refresh that reads any of them fails the race.
        for manifest in Path(table.location().removeprefix("file://")).glob("metadata/*-m0.avro"):
            manifest.unlink()
        append(table, [file])
        refreshes.append(needle("index", "--index", index).seconds)
        if not bench.serve(index).lookup(pq.read_table(file)[lake.column][0].as_py()):
            raise RuntimeError(f"the refresh missed {file}")
    yield at_most("Following a commit of one file, from its manifest alone", statistics.median(refreshes), "s", 1)
