"""Throughput under wrk, which shares the machine with the daemon."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from figures import Figure, at_most

SCRIPT = Path(__file__).with_name("random_keys.lua")


def wrk(url: str, connections: int, keys: Path) -> dict[str, float]:
    command = ["wrk", "--threads=1", f"--connections={connections}", "--duration=5s", f"--script={SCRIPT}", url]
    return dict(json.loads(subprocess.check_output([*command, "--", str(keys)]).splitlines()[-1]))


def tls_flags(bench: Bench) -> list[object]:
    cert, key = bench.new_path(), bench.new_path()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    return ["--tls-cert", cert, "--tls-key", key]


def many_connections(name: str, bench: Bench) -> Iterator[Figure]:
    lake = bench.lake(name)
    index, _ = bench.build(lake.folder, lake.column)
    keys = bench.new_path()
    keys.write_text("\n".join(lake.draw_keys(100_000, bench.seed)))
    for scheme, flags in {"http": [], "https": tls_flags(bench)}.items():
        url = f"{scheme}://127.0.0.1:{bench.serve(index, *flags).port}"
        one, many = wrk(url, 1, keys), wrk(url, 64, keys)
        title = f"{scheme.upper()}, 64 connections"
        yield Figure(title, many["per_second"], "lookups/s", "1 connection", one["per_second"], "times", 1.5)
        yield Figure(f"{title}, p99", many["p99_ms"], "ms", "1 connection", one["p99_ms"], "within")
        yield at_most(f"{scheme.upper()}, errors", one["errors"] + many["errors"], "", 0)
