"""Timing of calls and of whole programs."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)
Lookup = Callable[[str], int]
"""Fetches every column of a key's rows, and returns how many rows there were."""

WARM_UP = 3
FEWEST_SAMPLES = 5
SECONDS = 3.0


def medians(
    engines: Mapping[str, Callable[[Key], int]], keys: Sequence[Key], before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """Each engine's median milliseconds, one call at a time, on the same keys. Row counts must agree."""
    row_counts: dict[Key, int] = {}
    result = {}
    for name, lookup in engines.items():
        for key in keys[:WARM_UP]:
            lookup(key)
        millis: list[float] = []
        deadline = time.perf_counter() + SECONDS
        for key in keys[WARM_UP:]:
            before()
            started = time.perf_counter()
            rows = lookup(key)
            millis.append((time.perf_counter() - started) * 1000)
            if rows == 0 or row_counts.setdefault(key, rows) != rows:
                raise RuntimeError(f"{name} gave {rows} rows for {key!r:.80}; another gave {row_counts.get(key)}")
            if started > deadline and len(millis) >= FEWEST_SAMPLES:
                break
        result[name] = statistics.median(millis)
    return result


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def in_turns(calls: list[Callable[[Any], object]], arguments: Iterable[Any]) -> list[float]:
    """Each call's median milliseconds. They take turns, so that the machine's moods reach them alike."""
    rounds = [[milliseconds(partial(call, argument)) for call in calls] for argument in arguments]
    return [statistics.median(times[len(times) // 10 :]) for times in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float
    output: str


def cost_of(*command: object) -> Cost:
    # Linux starts a child's peak memory at its parent's, so a small parent, GNU time, stands in between.
    with tempfile.NamedTemporaryFile("r") as report:
        timed = ["time", "--format=%M", f"--output={report.name}", *map(str, command)]
        started = time.perf_counter()
        done = subprocess.run(timed, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            raise RuntimeError(f"{command} failed: {done.stderr}")
        return Cost(seconds, int(report.read()) / 1024, done.stdout)


def files_under(*folders: Path) -> Iterable[Path]:
    return (path for folder in folders for path in folder.rglob("*") if path.is_file())


def bytes_under(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_under(folder))


def warm(*folders: Path) -> None:
    """Bring files into the page cache."""
    with Path(os.devnull).open("wb") as sink:
        for path in files_under(*folders):
            with path.open("rb") as file:
                while os.sendfile(sink.fileno(), file.fileno(), None, 1 << 30):
                    pass


def evict(*folders: Path) -> None:
    """Drop files from the page cache."""
    for path in files_under(*folders):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
