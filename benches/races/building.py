"""The cost of building an index, of keeping it up to date, and of rewriting a lake."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

import peers
from bench import Bench
from figures import Figure, at_most, versus
from lakes import Lake
from product import needle
from timing import FEWEST_SAMPLES, WARM_UP, bytes_under, medians

ROUNDS = 3


def build(name: str, bench: Bench) -> Iterator[Figure]:
    lake = bench.lake(name)
    copy, lance = min((bench.build_lance(lake) for _ in range(ROUNDS)), key=lambda run: run[1].seconds)
    index, ours = min((bench.build(lake.folder, lake.column) for _ in range(ROUNDS)), key=lambda run: run[1].seconds)
    counts_only, _ = bench.build(lake.folder, lake.column, "--no-covering")
    yield Figure("Build", ours.seconds, "s", "Lance", lance.seconds, "faster", 2)
    yield Figure("Peak memory", ours.peak_mib, "MiB", "Lance", lance.peak_mib, "at most", 1024)
    lance_bytes = bytes_under(copy) / lake.rows
    for title, folder, bound in [("Disk", index, 24), ("Disk with --no-covering", counts_only, 12)]:
        size = bytes_under(folder) / lake.rows
        yield Figure(title, size, "bytes/row", "Lance", lance_bytes, "at most", bound if name == "unsorted" else None)


def add_files(folder: Path, files: list[Path]) -> None:
    folder.mkdir(exist_ok=True)
    for file in files:
        (folder / file.name).hardlink_to(file)


def one_percent_more(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("arriving")
    builds, refreshes = [], []
    for _ in range(ROUNDS):
        data = bench.new_path()
        add_files(data, lake.files[:100])
        index, cost = bench.build(data, lake.column)
        add_files(data, lake.files[100:])
        builds.append(cost.seconds * 1000)
        refreshes.append(needle("index", "--index", index).seconds * 1000)
    ms = {"Needle": statistics.median(refreshes), "full build": statistics.median(builds)}
    yield versus("Adding 1 file to 100", ms, "full build", "within", 0.05)


def fragments(bench: Bench) -> Iterator[Figure]:
    lake, data = bench.lake("arriving"), bench.new_path()
    add_files(data, lake.files[:2])
    index, _ = bench.build(data, lake.column)
    for file in lake.files[2:]:
        add_files(data, [file])
        needle("index", "--index", index)
    count = json.loads(needle("stats", "--index", index).output)["num_fragments"]
    ms = medians({"1 fragment": bench.index_and_serve(lake).lookup, "Needle": bench.serve(index).lookup}, lake.keys)
    yield versus(f"One key, {count} fragments", ms, "1 fragment", "within", 1.5)
    yield Figure("Compacting them", needle("compact", "--index", index).seconds, "s")


def full_scan_ms(lake: Lake) -> float:
    db = peers.duckdb_view(lake.folder)
    scan = {"DuckDB": lambda _: len(db.sql("SELECT sum(hash(COLUMNS(*))) FROM t").fetchall())}
    return medians(scan, range(WARM_UP + FEWEST_SAMPLES))["DuckDB"]


def optimize_daily(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("daily")
    copy, cost = bench.optimize(lake)
    ms = medians({"Lance": bench.lance(lake).lookup, "Needle": bench.index_and_serve(copy).lookup}, lake.keys)
    yield Figure("Rewrite", cost.seconds, "s")
    yield versus("One key", ms, "Lance", bound=10)
    sizes = [bytes_under(data.folder) / 2**20 for data in (copy, lake)]
    yield Figure("Size of the files", sizes[0], "MiB", "original", sizes[1], "within", 1.3)
    yield Figure("DuckDB's full scan", full_scan_ms(copy), "ms", "original", full_scan_ms(lake), "within", 1.2)


def optimize_tenfold(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("tenfold")
    copy, cost = bench.optimize(lake)
    yield Figure(f"Rewrite of {copy.rows:,} rows", cost.seconds, "s")
    yield at_most("Peak memory", cost.peak_mib, "MiB", 2048)
