"""Half an hour of writes, lookups, SQL, deletes and maintenance, on two lakes. One is killed at random."""

import http.client
import itertools
import json
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import FULL_ROWS, Bench
from figures import Figure, at_most
from lake_daemon import LakeDaemon

SECONDS = 1800
BATCH_ROWS = 100
SECONDS_BETWEEN_KILLS = 20
# Five times the usual pace of commits and sweeps, and files that expire well within the run.
SETTINGS = {
    "NEEDLE_COMMIT_SECS": 1,
    "NEEDLE_SWEEP_SECS": 1,
    "NEEDLE_SNAPSHOT_RETAIN_SECS": 30,
    "NEEDLE_LEASE_SECS": 10,
}
FIELDS = {"timestamp": "datetime", "batch": "long", "id": "long", "text": "text"}
MAPPING = {
    "timestamp_field": "timestamp",
    "key_fields": ["batch"],
    "field_mappings": [{"name": name, "type": kind, "required": True} for name, kind in FIELDS.items()],
}
CUT_OFF = (OSError, http.client.HTTPException)


@dataclass
class Soaked:
    """A lake, and what its client knows of each batch. A request that a kill cut off has no known outcome."""

    daemon: LakeDaemon
    kept: list[int] = field(default_factory=list)
    deleted: set[int] = field(default_factory=set)
    unsure: set[int] = field(default_factory=set)
    wrong_reads: int = 0
    kills: int = 0
    samples: list[tuple[float, int]] = field(default_factory=list)
    """Memory in MiB, and descriptors."""

    def sql(self, query: str) -> Any:
        return self.daemon.manage("POST", "sql", {"query": query})["rows"]

    def write(self, batch: int, rng: random.Random) -> None:
        ids = range(batch * BATCH_ROWS, (batch + 1) * BATCH_ROWS)
        rows = ({"batch": batch, "id": id, "text": rng.randbytes(24).hex()} for id in ids)
        body = "".join(f'{{"index":{{}}}}\n{json.dumps(row)}\n' for row in rows).encode()
        self.unsure.add(batch)
        self.daemon.writer().bulk("soak", body)
        self.unsure.remove(batch)
        self.kept.append(batch)

    def delete(self, rng: random.Random) -> None:
        batch = self.kept.pop(rng.randrange(len(self.kept)))
        self.unsure.add(batch)
        self.daemon.manage("POST", "delete-tasks", {"index_id": "soak", "predicate_sql": f"batch = {batch}"})
        self.unsure.remove(batch)
        self.deleted.add(batch)

    def step(self, batch: int, rng: random.Random) -> None:
        self.write(batch, rng)
        self.wrong_reads += self.daemon.lookup("soak", str(rng.choice(self.kept))) != BATCH_ROWS
        if batch % 10 == 0:
            recent = f"SELECT count(*), count(DISTINCT id) FROM soak WHERE id >= {(batch - 200) * BATCH_ROWS}"
            [[rows, distinct]] = self.sql(recent)
            self.wrong_reads += rows != distinct or rows % BATCH_ROWS != 0
            self.wrong_reads += self.sql("SELECT batch FROM soak LIMIT 1") != [[batch]]
            self.sample()
        if batch % 300 == 299:
            self.daemon.manage("POST", "sql", {"query": "SELECT max(text) FROM soak", "priority": "batch"})
            self.delete(rng)

    def sample(self) -> None:
        process = Path(f"/proc/{self.daemon.process.pid}")
        self.samples.append((self.daemon.status_mib("RssAnon"), len(list((process / "fd").iterdir()))))

    def run(self, seconds: float, rng: random.Random, killer: ThreadPoolExecutor | None) -> None:
        end = time.monotonic() + seconds
        doom = None
        for batch in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            if killer and not doom:
                doom = killer.submit(self.kill_after, min(rng.expovariate(1 / SECONDS_BETWEEN_KILLS), 60))
            try:
                self.step(batch, rng)
            except CUT_OFF:
                if not doom:
                    raise
                doom = doom.result()
                self.restart()
            time.sleep(0.1)
        if doom:
            doom.result()
            self.restart()

    def kill_after(self, seconds: float) -> None:
        time.sleep(seconds)
        if self.daemon.process.poll() is not None:
            raise RuntimeError("needled exited by itself")
        self.daemon.__exit__()
        self.kills += 1

    def restart(self) -> None:
        self.daemon = LakeDaemon(self.daemon.folder, SETTINGS).__enter__()

    def wrong_batches(self) -> int:
        deadline = time.monotonic() + 120
        while any(task["state"] != "done" for task in self.daemon.manage("GET", "delete-tasks")):
            if time.monotonic() > deadline:
                raise RuntimeError("a delete task did not finish")
            time.sleep(1)
        counted = self.sql("SELECT batch, count(*), count(DISTINCT id) FROM soak GROUP BY batch")
        torn = sum(counts != [BATCH_ROWS, BATCH_ROWS] for _, *counts in counted)
        return torn + len(({batch for batch, *_ in counted} - self.unsure) ^ set(self.kept))


def soak(bench: Bench) -> Iterator[Figure]:
    steady, killed = lakes = [Soaked(LakeDaemon(bench.new_path(), SETTINGS)) for _ in range(2)]
    for lake in lakes:
        bench.running.callback(lambda lake: lake.daemon.__exit__(), lake)
        lake.daemon.__enter__().manage("POST", "indexes", {"index_id": "soak", "doc_mapping": MAPPING})
    seconds = SECONDS * bench.rows / FULL_ROWS
    with ThreadPoolExecutor(3) as pool:
        beside = pool.submit(steady.run, seconds, random.Random(bench.seed), None)
        killed.run(seconds, random.Random(bench.seed + 1), pool)
        beside.result()

    yield Figure(
        f"Rows acknowledged in {seconds / 60:g} minutes", sum(len(lake.kept) for lake in lakes) * BATCH_ROWS, ""
    )
    yield Figure("Kills", killed.kills, "")
    yield Figure("Delete tasks", sum(len(lake.deleted) for lake in lakes), "")
    yield at_most("Batches lost, repeated, torn or brought back", sum(lake.wrong_batches() for lake in lakes), "", 0)
    yield at_most("Wrong answers meanwhile", sum(lake.wrong_reads for lake in lakes), "", 0)
    third = len(steady.samples) // 3
    for column, (name, unit) in enumerate([("Memory", "MiB"), ("Descriptors", "")]):
        middle, last = (
            statistics.median(s[column] for s in steady.samples[at : at + third]) for at in (third, 2 * third)
        )
        yield Figure(f"{name} in the last third", last, unit, "middle third", middle, "within", 1.2)
