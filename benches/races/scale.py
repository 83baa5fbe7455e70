"""Ten times the rows, and very many files, against the unsorted lake."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from figures import Figure, at_most
from product import Daemon
from timing import FEWEST_SAMPLES, bytes_under, medians, warm

USUAL_DESCRIPTOR_LIMIT = 1024


def first_answer_ms(index: Path, key: str) -> float:
    started = time.perf_counter()
    with Daemon(index) as daemon:
        if not daemon.lookup(key):
            raise RuntimeError(f"no rows for {key}")
        return (time.perf_counter() - started) * 1000


def larger(name: str, bench: Bench) -> Iterator[Figure]:
    lake = bench.lake(name)
    rows = lake.rows
    index, cost = bench.build(lake.folder, lake.column)
    yield Figure(f"Build, {rows:,} rows in {len(lake.files):,} files", cost.seconds, "s")
    yield at_most("Peak memory of the build", cost.peak_mib, "MiB", 1024)
    yield Figure("Disk", bytes_under(index) / rows, "bytes/row")
    ready = statistics.median(first_answer_ms(index, key) for key in lake.keys[-FEWEST_SAMPLES:])
    yield at_most("From starting the daemon to its first rows", ready, "ms", 100)

    usual = bench.lake("unsorted")
    usual_ms = medians({"Needle": bench.index_and_serve(usual).lookup}, usual.keys)["Needle"]
    daemon = bench.serve(index)
    # The kernel may have dropped part of a large lake since the build read it.
    warm(lake.folder, index)
    ms = medians({"Needle": daemon.lookup}, lake.keys[:-FEWEST_SAMPLES])["Needle"]
    yield Figure("One key", ms, "ms", "unsorted lake", usual_ms, "within", 1.5)
    yield at_most("Open descriptors afterwards", daemon.open_descriptors(), "", USUAL_DESCRIPTOR_LIMIT)
