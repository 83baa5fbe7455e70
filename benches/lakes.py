"""The lakes that the races read. Files have their writer's default settings, as users' files do."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import listens

FILES = 16
SAMPLED_KEYS = 2_000
HOT_KEY = "user_hot"

Files = Iterator[tuple[str, pa.Table]]


@dataclass(frozen=True)
class Lake:
    name: str
    folder: Path
    column: str
    keys: list[str]
    """Distinct keys in random order."""

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.rglob("*.parquet"))

    @property
    def rows(self) -> int:
        return sum(pq.read_metadata(file).num_rows for file in self.files)

    def draw_keys(self, count: int, seed: int) -> list[str]:
        """Up to `count` distinct keys, for races that need more than `keys` holds."""
        column = pq.read_table(self.folder, columns=[self.column])[0]
        rows = np.random.default_rng(seed).integers(0, len(column), count)
        return list(dict.fromkeys(column.take(rows).to_pylist()))


def slices(table: pa.Table, count: int, prefix: str = "") -> Files:
    step = -(-len(table) // count)
    for n in range(count):
        yield f"{prefix}part-{n:03d}.parquet", table.slice(n * step, step)


def unsorted(table: pa.Table, _: np.random.Generator) -> Files:
    return slices(table, FILES)


def clustered(table: pa.Table, _: np.random.Generator) -> Files:
    user = pc.utf8_slice_codeunits(table["user_id"], len("user_")).cast(pa.int64()).to_numpy()
    for n in range(FILES):
        yield f"part-{n:03d}.parquet", table.filter(user // 8 % FILES == n).sort_by("user_id")


def daily(table: pa.Table, _: np.random.Generator) -> Files:
    day = (table["timestamp"].cast(pa.int64()).to_numpy() - listens.START_MS) // listens.DAY_MS
    for n in range(listens.DAYS):
        yield f"day={n + 1}/part-0.parquet", table.filter(day == n).sort_by("user_id")


def tenfold(table: pa.Table, rng: np.random.Generator) -> Files:
    """Ten histories, made one at a time so that memory holds at most two."""
    for n in range(10):
        yield from slices(listens.history(len(table), rng) if n else table, FILES, f"{n}/")


def small_files(table: pa.Table, _: np.random.Generator) -> Files:
    for n, (_name, part) in enumerate(slices(table, 100)):
        yield from slices(part, len(part) // 100, f"{n:02d}/")


def arriving(table: pa.Table, _: np.random.Generator) -> Files:
    """A hundred files, and 1% more."""
    return slices(table, 101)


def wide(table: pa.Table, rng: np.random.Generator) -> Files:
    for name, part in slices(table.slice(0, len(table) // 10), 4):
        yield name, listens.widened(part, 200, rng)


def nested(table: pa.Table, rng: np.random.Generator) -> Files:
    for name, part in slices(table.slice(0, len(table) // 4), 4):
        yield name, listens.with_nested_columns(part, rng)


def hot_key(table: pa.Table, _: np.random.Generator) -> Files:
    """Every tenth row belongs to one user."""
    users = pc.if_else(np.arange(len(table)) % 10 == 0, HOT_KEY, table["user_id"])
    return slices(table.set_column(0, "user_id", users), FILES)


def long_keys(table: pa.Table, rng: np.random.Generator) -> Files:
    """The key is a URL of about 250 bytes, whose first 60 all keys share."""
    for name, part in slices(table.slice(0, len(table) // 4), 4):
        yield name, part.set_column(1, "event_id", listens.signed_urls(part, rng))


def quarter(table: pa.Table, _: np.random.Generator) -> Files:
    return slices(table.slice(0, len(table) // 4), 4)


def small(table: pa.Table, _: np.random.Generator) -> Files:
    return slices(table.slice(0, len(table) // 1000), 1)


def write_zstd(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, compression="zstd")


def write_gzip(table: pa.Table, path: Path) -> None:
    """At zlib's usual level, as Spark and Hive write it. pyarrow's own, 9, takes minutes."""
    pq.write_table(table, path, compression="gzip", compression_level=6)


def write_with_duckdb(table: pa.Table, path: Path) -> None:
    duckdb.from_arrow(table).write_parquet(str(path))


@dataclass(frozen=True)
class Layout:
    column: str
    files: Callable[[pa.Table, np.random.Generator], Files]
    write: Callable[[pa.Table, Path], None] = pq.write_table


LAYOUTS = {
    "clustered": Layout("user_id", clustered),
    "unsorted": Layout("event_id", unsorted),
    "duckdb": Layout("event_id", unsorted, write_with_duckdb),
    "daily": Layout("user_id", daily, write_zstd),
    "tenfold": Layout("event_id", tenfold),
    "small-files": Layout("event_id", small_files),
    "arriving": Layout("event_id", arriving),
    "wide": Layout("event_id", wide),
    "nested": Layout("event_id", nested),
    "hot-key": Layout("user_id", hot_key),
    "long-keys": Layout("event_id", long_keys),
    "skewed": Layout("track_uri", quarter),
    "gzip": Layout("event_id", quarter, write_gzip),
    "zstd": Layout("event_id", quarter, write_zstd),
    "small": Layout("event_id", small),
}


def write_lake(layout: Layout, folder: Path, rows: int, seed: int) -> list[str]:
    """Write the files, and return keys drawn uniformly from their rows."""
    rng = np.random.default_rng(seed)
    shutil.rmtree(folder, ignore_errors=True)
    keys: list[str] = []
    for name, part in layout.files(listens.history(rows, rng), rng):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        layout.write(part, folder / name)
        keys += [part[layout.column][row].as_py() for row in rng.integers(0, len(part), 1 + len(part) // 400)]
    return [keys[n] for n in rng.permutation(len(keys))[:SAMPLED_KEYS]]


def load_lake(root: Path, name: str, rows: int, seed: int) -> Lake:
    """The lake under `root`, written on first use. Its key sample is written last and marks it whole."""
    layout = LAYOUTS[name]
    sample = root / f"{name}.keys.json"
    if not sample.exists():
        print(f"writing the {name} lake", flush=True)
        sample_keys = write_lake(layout, root / name, rows, seed)
        sample.write_text(json.dumps({"column": layout.column, "keys": sample_keys}))
    keys = json.loads(sample.read_text())["keys"]
    return Lake(name, root / name, layout.column, list(dict.fromkeys(keys)))
