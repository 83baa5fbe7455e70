"""Race Needle against its peers and targets. docs/benchmarks.md gives the method."""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import report
from bench import FULL_ROWS, Bench
from figures import Figure
from races import (
    building,
    cluster,
    distributed,
    ingest,
    ingest_load,
    interfaces,
    load,
    lookups,
    maintenance,
    remote,
    scale,
    soak,
    sql,
    tables,
    traces,
)

Race = Callable[[Bench], Iterator[Figure]]
FOUR_LAKES = ["clustered", "unsorted", "duckdb", "daily"]
PEERS = ["pylance", "duckdb", "duckdb-cli", "datafusion", "polars", "chdb", "pyiceberg", "pyarrow"]


def on_each(group: str, race: Callable[[str, Bench], Iterator[Figure]], lakes: list[str]) -> dict[str, Race]:
    return {f"{group}-{lake}": partial(race, lake) for lake in lakes}


RACES: dict[str, Race] = {
    **on_each("lookup", lookups.one_key, FOUR_LAKES),
    **on_each("load", load.many_connections, ["clustered", "unsorted"]),
    **on_each("build", building.build, ["clustered", "unsorted"]),
    **on_each("scale", scale.larger, ["tenfold", "small-files"]),
    **on_each("shape", lookups.shaped, ["wide", "nested", "long-keys", "skewed", "gzip", "zstd", "small"]),
    "shape-hot-key": lookups.hot_key,
    "cli": lookups.cold_cli,
    **on_each("s3", remote.data_on_store, FOUR_LAKES),
    "s3-index": remote.index_on_store,
    "refresh-one-percent": building.one_percent_more,
    "refresh-fragments": building.fragments,
    **on_each("batch", lookups.batch, ["clustered", "unsorted"]),
    "optimize-daily": building.optimize_daily,
    "optimize-tenfold": building.optimize_tenfold,
    "iceberg-deletes": tables.with_deletes,
    "iceberg-commit": tables.one_commit,
    "ingest-bulk": ingest.bulk,
    "ingest-otlp": ingest.otlp,
    "ingest-one-row": ingest.acknowledgement,
    "ingest-writers": ingest_load.many_writers,
    "ingest-lookups": ingest_load.lookups,
    "ingest-overload": ingest_load.overload,
    "ingest-indexes": ingest_load.many_indexes,
    "ingest-restart": ingest_load.restart,
    "sql-logs": sql.usual,
    "sql-tenfold": sql.tenfold,
    "sql-others": sql.others,
    "sql-others-tenfold": sql.others_tenfold,
    "sql-lookups": sql.beside_heavy_queries,
    "interfaces-sql": interfaces.sql_results,
    "interfaces-index": interfaces.index_commands,
    "interfaces-auth": interfaces.credentials,
    "interfaces-stream": interfaces.stream,
    "jaeger": traces.jaeger,
    "cluster-ingesters": cluster.ingesters,
    "cluster-one-row": cluster.acknowledgement,
    "maintenance-commits": maintenance.small_commits,
    "maintenance-ingest": maintenance.beside_ingest,
    "maintenance-delete": maintenance.delete_one_key,
    "distributed-cores": distributed.own_cores,
    "distributed-s3": distributed.slow_store,
    "soak": soak.soak,
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB"


def run(name: str, args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=args.work) as scratch:
        bench = Bench(args.work, Path(scratch), args.rows, args.seed)
        with bench.running:
            figures = list(RACES[name](bench))
    print(report.table(name, figures), flush=True)
    result = {
        "machine": machine(),
        "versions": {peer: version(peer) for peer in PEERS},
        "rows": args.rows,
        "seed": args.seed,
        "figures": [asdict(figure) | {"ratio": figure.ratio, "met": figure.met} for figure in figures],
    }
    results = report.load(args.results) | {name: result}
    args.results.write_text(json.dumps({race: results[race] for race in RACES if race in results}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser("benches/run", description=__doc__, epilog=f"races: {', '.join(RACES)}")
    parser.add_argument("races", nargs="*", help="names, or their beginnings (default: all)")
    parser.add_argument("--work", type=Path, default=Path(__file__).parents[1] / "target/bench", help="for the data")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rows", type=int, default=FULL_ROWS, help="of the usual lake; targets assume the default")
    parser.add_argument("--results", type=Path, help="JSON file to update (default: results.json in the work folder)")
    parser.add_argument("--publish", action="store_true", help="then put the results into docs/benchmarks.md")
    args = parser.parse_args()
    if unknown := [start for start in args.races if not any(name.startswith(start) for name in RACES)]:
        parser.error(f"no race begins with {unknown[0]!r}; --help lists them")
    args.work = args.work.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    args.results = args.results or args.work / "results.json"
    # The S3 races name their own endpoint and credentials; the user's must not override them.
    for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
        del os.environ[variable]

    failed = []
    for name in (name for name in RACES if name.startswith(tuple(args.races or [""]))):
        try:
            run(name, args)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"could not finish: {', '.join(failed)}")
    if args.publish:
        report.publish(args.results)


if __name__ == "__main__":
    main()
