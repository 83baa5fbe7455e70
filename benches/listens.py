"""A seeded listening history, and the variations on it that the races need."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ROWS_PER_USER = 50
TRACKS = 200_000
DAYS = 30
DAY_MS = 86_400_000
START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
COUNTRIES = pa.array(["SE", "US", "BR", "DE", "JP", "IN", "GB", "MX"])


def hex_ids(rng: np.random.Generator, count: int, width: int) -> pa.Array:
    digits = np.frombuffer(b"0123456789abcdef", dtype=np.uint8)
    text = digits[rng.integers(0, 16, count * width, dtype=np.uint8)]
    fixed = pa.FixedSizeBinaryArray.from_buffers(pa.binary(width), count, [None, pa.py_buffer(text)])
    return fixed.cast(pa.binary()).cast(pa.string())


def history(rows: int, rng: np.random.Generator) -> pa.Table:
    """Eight columns in time order. `event_id` is unique; a `user_id` has about 50 rows."""
    users = max(1, rows // ROWS_PER_USER)
    user = rng.integers(0, users, rows)
    millis = np.sort(rng.integers(0, DAYS * DAY_MS, rows))
    track_uris = pc.binary_join_element_wise("spotify:track:", hex_ids(rng, TRACKS, 22), "")
    track = np.minimum((TRACKS * rng.random(rows) ** 4).astype(np.int64), TRACKS - 1)
    return pa.table(
        {
            "user_id": pa.array([f"user_{n:07d}" for n in range(users)]).take(user),
            "event_id": hex_ids(rng, rows, 32),
            "timestamp": pa.array(START_MS + millis, pa.timestamp("ms", "UTC")),
            "track_uri": track_uris.take(track),
            "duration_ms": rng.integers(1_000, 420_000, rows),
            "country": COUNTRIES.take(user % 8),
            "rating": pa.array(np.round(rng.random(rows) * 5, 1), mask=rng.random(rows) < 0.7),
            "skipped": rng.random(rows) < 0.2,
        }
    )


def signed_urls(table: pa.Table, rng: np.random.Generator) -> pa.ChunkedArray:
    """A long, unique URL for each row."""
    site = "https://media.example.com/v2/catalog/audio/streams/ogg-vorbis/"
    parts = site, table["track_uri"], "?event=", table["event_id"], "&signature=", hex_ids(rng, len(table), 96)
    return pc.binary_join_element_wise(*parts, "")


def widened(table: pa.Table, columns: int, rng: np.random.Generator) -> pa.Table:
    """`table` padded to `columns` with counters, measurements, labels and flags."""
    rows = len(table)
    for n in range(len(table.columns), columns):
        kinds = [rng.integers(0, 1000, rows), rng.random(rows), COUNTRIES.take(rng.integers(0, 8, rows))]
        table = table.append_column(f"c{n}", pa.array([*kinds, rng.random(rows) < 0.5][n % 4]))
    return table


def with_nested_columns(table: pa.Table, rng: np.random.Generator) -> pa.Table:
    """`table` plus a list of strings, a struct and a list of structs."""
    rows = len(table)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 6, rows))]).astype(np.int32)
    items = int(offsets[-1])
    device = pa.StructArray.from_arrays([hex_ids(rng, rows, 2), rng.integers(0, 50, rows)], ["model", "version"])
    seeks = pa.StructArray.from_arrays([rng.integers(0, 420_000, items), rng.random(items)], ["at_ms", "volume"])
    return (
        table.append_column("tags", pa.ListArray.from_arrays(offsets, hex_ids(rng, items, 3)))
        .append_column("device", device)
        .append_column("seeks", pa.ListArray.from_arrays(offsets, seeks))
    )
