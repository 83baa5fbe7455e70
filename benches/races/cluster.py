"""Ingesters that share one table, on Postgres and MinIO: how fairly they commit, and what a commit costs."""

import re
import shlex
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

import access_logs
from bench import Bench
from figures import Figure, at_most
from lake_daemon import LakeDaemon
from races.ingest import INDEX
from relay import Relay
from timing import milliseconds

SCRIPT = Path(__file__).parents[2] / "scripts/local-cluster"
SECONDS = 10
STORE_LATENCY = 0.03
ROWS = 100
REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) \S+ HTTP/1\.1")


class Counted(Relay):
    """Delays and counts HTTP requests by method, and counts other messages as "sent"."""

    def __init__(self, url: str, delay: float) -> None:
        super().__init__(port := urlsplit(url).port or 0)
        self.url, self.delay = url.replace(f":{port}", f":{self.server_address[1]}"), delay
        self.seen: list[str] = []

    def take(self) -> Counter[str]:
        seen, self.seen = self.seen, []
        return Counter(seen)

    def relay_requests(self, client: socket.socket, upstream: socket.socket) -> None:
        for end in (client, upstream):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := client.recv(1 << 16):
            request = REQUEST.match(chunk)
            self.seen.append(request[1].decode() if request else "sent")
            if request:
                time.sleep(self.delay)
            upstream.sendall(chunk)
        upstream.shutdown(socket.SHUT_RDWR)


@contextmanager
def servers() -> Iterator[dict[str, str]]:
    """The variables that reach a new Postgres and MinIO."""
    with subprocess.Popen([SCRIPT, "--servers-only"], stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout
            lines = takewhile(lambda line: line.startswith("export "), script.stdout)
            yield dict(shlex.split(line)[1].split("=", 1) for line in lines)
        finally:
            script.terminate()


def write_for(daemon: LakeDaemon, body: bytes, commit: str) -> list[float]:
    """The seconds that each request took."""
    client, waits, end = daemon.writer(), [], time.perf_counter() + SECONDS
    while (started := time.perf_counter()) < end:
        client.bulk(INDEX, body, commit)
        waits.append(time.perf_counter() - started)
    return waits


def ingesters(bench: Bench) -> Iterator[Figure]:
    """Each forces one commit after another, which is the most contention that a table can have."""
    env = bench.running.enter_context(servers())
    store = bench.running.enter_context(Counted(env["AWS_ENDPOINT"], STORE_LATENCY).running())
    catalog = bench.running.enter_context(Counted(env["NEEDLE_LAKE_CATALOG"], 0).running())
    env |= {"AWS_ENDPOINT": store.url, "NEEDLE_LAKE_CATALOG": catalog.url, "NEEDLE_COMMIT_SECS": "3600"}
    body = b"".join(map(access_logs.bulk, access_logs.batches(ROWS, bench.seed)))

    def start() -> LakeDaemon:
        flags = "--data-dir", bench.new_path(), "--roles", "ingest,query", "--wal-mirror", "off"
        return bench.running.enter_context(LakeDaemon(env["LAKE"], env, *flags))

    daemons = [start()]
    daemons[0].create(INDEX)
    catalog.take()
    time.sleep(SECONDS)
    yield Figure("An idle process: catalog round trips", catalog.take().total() / SECONDS, "a second")
    for count in (1, 4):
        daemons += [start() for _ in range(count - len(daemons))]
        store.take()
        catalog.take()
        with ThreadPoolExecutor(count) as pool:
            waits = list(pool.map(lambda daemon: write_for(daemon, body, "force"), daemons))
        requests, trips, commits = store.take(), catalog.take().total(), [len(each) for each in waits]
        title = f"{count} on one table"
        yield Figure(f"{title}: commits", sum(commits) / SECONDS, "a second")
        yield Figure(f"{title}: fewest commits of one", min(commits), "", "most", max(commits), "times")
        yield at_most(f"{title}: longest wait", max(map(max, waits)), "s", 30)
        yield Figure(f"{title}: store GETs", requests["GET"] / sum(commits), "a commit")
        yield Figure(f"{title}: store PUTs", requests["PUT"] / sum(commits), "a commit")
        yield Figure(f"{title}: catalog round trips, polling included", trips / sum(commits), "a commit")


def acknowledgement(bench: Bench) -> Iterator[Figure]:
    """With a shared catalog, each write also asks Postgres whether its table is still there."""
    env = bench.running.enter_context(servers())
    body = access_logs.bulk(next(access_logs.batches(1, bench.seed)))
    daemons = [bench.running.enter_context(LakeDaemon(bench.new_path(), settings)) for settings in (env, {})]
    for daemon in daemons:
        daemon.create(INDEX)
    writes = [partial(daemon.writer().bulk, INDEX, body) for daemon in daemons]
    shared, alone = map(statistics.median, zip(*(list(map(milliseconds, writes)) for _ in range(3000)), strict=True))
    yield Figure("One row, acknowledged on Postgres", shared, "ms", "with a catalog of its own", alone, "within")
