"""Lookups on local files, against the peers."""

import json
import subprocess
from collections.abc import Iterator
from functools import partial

import peers
from bench import Bench
from figures import Figure, versus
from lakes import HOT_KEY
from product import binary
from timing import FEWEST_SAMPLES, WARM_UP, evict, medians, warm

TIMES_LANCE = {"clustered": 2, "unsorted": 3, "duckdb": 3}
BATCH_KEYS = 1_000


def one_key(name: str, bench: Bench) -> Iterator[Figure]:
    lake = bench.lake(name)
    engines = {peer: make(lake.folder, lake.column) for peer, make in peers.SCAN_ENGINES.items()}
    ms = medians(engines | {"Lance": bench.lance(lake).lookup, "Needle": bench.index_and_serve(lake).lookup}, lake.keys)
    yield versus("One key", ms, "Lance", bound=TIMES_LANCE.get(name))
    for rank, peer in enumerate(sorted(engines, key=ms.__getitem__)):
        yield versus("One key", ms, peer, bound=10 if name == "daily" and rank == 0 else None)


def shaped(name: str, bench: Bench) -> Iterator[Figure]:
    lake = bench.lake(name)
    engines = {"DuckDB": peers.duckdb_lookup(lake.folder, lake.column), "Lance": bench.lance(lake).lookup}
    ms = medians(engines | {"Needle": bench.index_and_serve(lake).lookup}, lake.keys)
    return (versus("One key", ms, peer) for peer in engines)


def batch(name: str, bench: Bench) -> Iterator[Figure]:
    lake = bench.lake(name)
    keys = lake.draw_keys(25 * BATCH_KEYS, bench.seed)
    batches = list(zip(*[iter(keys)] * BATCH_KEYS, strict=False))
    for title, data, bound in [("", lake, 1), (", optimized copy", bench.optimize(lake)[0], 2)]:
        ms = medians({"Lance": bench.lance(lake).batch, "Needle": bench.index_and_serve(data).batch}, batches)
        yield versus(f"{BATCH_KEYS:,} keys as Arrow{title}", ms, "Lance", bound=bound)


def hot_key(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("hot-key")
    db, lance, daemon = peers.duckdb_view(lake.folder), bench.lance(lake), bench.index_and_serve(lake)
    rows = daemon.json("/v1/query", key=HOT_KEY, limit=0)["totals"]["value_count"]

    def all_pages(key: str) -> int:
        seen = 0
        while seen < rows:
            seen += daemon.arrow_rows(f"/v1/query?key={key}&format=arrow&offset={seen}")
        return seen

    engines = {"DuckDB": peers.duckdb_lookup(lake.folder, lake.column), "Lance": lance.lookup}
    ms = medians(engines | {"Needle": all_pages}, [HOT_KEY] * (WARM_UP + FEWEST_SAMPLES))
    yield from (versus(f"All {rows:,} rows, paged, as Arrow", ms, peer) for peer in engines)

    matches = db.sql(f"FROM t WHERE {lake.column} = '{HOT_KEY}'")
    pagers = {
        "DuckDB": lambda offset: len(matches.limit(100, offset).to_arrow_table()),
        "Lance": lambda offset: lance.lookup(HOT_KEY, offset=offset, limit=100),
        "Needle": lambda offset: len(daemon.json("/v1/query", key=HOT_KEY, offset=offset, limit=100)["rows"]),
    }
    ms = medians(pagers, [n * 7919 * 101 % (rows - 100) for n in range(500)])
    yield from (versus("100 rows at any offset", ms, peer) for peer in engines)


def cold_cli(bench: Bench) -> Iterator[Figure]:
    lake = bench.lake("unsorted")
    index, _ = bench.build(lake.folder, lake.column)
    needle = binary("needle")

    def needle_query(key: str) -> int:
        return len(json.loads(subprocess.check_output([needle, "query", key, "--index", index, "--json"]))["rows"])

    def duckdb_query(key: str) -> int:
        sql = f"FROM '{lake.folder}/*.parquet' WHERE {lake.column} = '{key}'"
        return len(json.loads(subprocess.check_output([peers.DUCKDB_CLI, "-json", "-c", sql])))

    engines = {"DuckDB CLI": duckdb_query, "Needle": needle_query}
    yield versus("A new process", medians(engines, lake.keys), "DuckDB CLI")
    ms = medians(engines, lake.keys[::-1], before=partial(evict, lake.folder, index))
    yield versus("A new process, files not in the page cache", ms, "DuckDB CLI")
    warm(lake.folder)
