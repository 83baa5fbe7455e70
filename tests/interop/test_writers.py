"""A key's rows equal what the file's own writer reads back, whatever the codec, encoding and page layout."""

from collections import defaultdict
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 12_000
PLAIN_IN_JSON = ["id", "k", "small", "unsigned", "real", "flag", "text", "label", "nothing", "tags", "point", "visits"]


@pytest.fixture(scope="module")
def source():
    """Enough rows for a page to hold several Snappy blocks. A key's rows are partly a run, partly scattered."""
    rng = np.random.default_rng(1)

    def column(values, kind=None):
        return pa.array([None if rng.random() < 0.15 else value for value in values], kind)

    def numbers(low, high):
        return rng.integers(low, high, ROWS).tolist()

    return pa.table(
        {
            "id": range(ROWS),
            "k": [f"é {row // 8 if row % 3 else other}" for row, other in enumerate(numbers(0, ROWS // 8))],
            "small": column(numbers(-128, 128), pa.int8()),
            "unsigned": column((2**63 + n for n in numbers(-(2**62), 2**62)), pa.uint64()),
            "single": column(rng.random(ROWS).tolist(), pa.float32()),
            "real": column(rng.normal(size=ROWS).tolist()),
            "flag": column(n == 0 for n in numbers(0, 3)),
            "text": column(rng.bytes(n).hex() + '"\n🎵'[: n % 4] for n in numbers(0, 40)),
            "label": column(f"label {n}" for n in numbers(0, 5)),
            "nothing": pa.nulls(ROWS, pa.string()),
            "blob": column(rng.bytes(n) for n in numbers(0, 20)),
            "price": column((Decimal(n) / 100 for n in numbers(-(10**8), 10**8)), pa.decimal128(9, 2)),
            "huge": column((Decimal(n) * 10**6 for n in numbers(-(2**62), 2**62)), pa.decimal128(30, 3)),
            "day": column(numbers(-10_000, 30_000), pa.date32()),
            "at": column(numbers(-(10**15), 2 * 10**15), pa.timestamp("us")),
            "at_utc": column(numbers(0, 2 * 10**12), pa.timestamp("ms", "UTC")),
            "tags": column([None if i == 2 else f"t{i}" for i in range(n)] for n in numbers(0, 5)),
            "point": column({"x": n, "name": str(n) if n % 2 else None} for n in numbers(0, 1000)),
            "visits": column([{"pages": list(range(i))} for i in range(n)] for n in numbers(0, 4)),
        }
    )


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rows.parquet"


@pytest.fixture
def assert_lookups_equal(file, needle, serve, tmp_path):
    def check(scan):
        needle("index", "--data", file, "--index", tmp_path / "index", "--key-column", "k")
        daemon = serve("--index", tmp_path / "index", "--cache-bytes", 0)
        expected = defaultdict(list)
        for row in scan.to_pylist():
            expected[row["k"]].append(row)
        keys = list(expected)
        assert len(scan) == ROWS

        for key in [*keys[::97], scan["k"][-1].as_py()]:
            assert daemon.get("/v1/query", key=key, format="arrow").table().to_pylist() == expected[key]
            plain = [{name: row[name] for name in PLAIN_IN_JSON} for row in expected[key]]
            assert daemon.rows(key, columns=",".join(PLAIN_IN_JSON)) == plain

        batch = daemon.post("/v1/batch", {"keys": keys, "format": "arrow"}).table()
        everything = [{"_key": key, **row} for key in keys for row in expected[key]]
        for found, wanted in zip(batch.to_pylist(), everything, strict=True):
            assert found == wanted

    return check


def encoded(**columns):
    return {"use_dictionary": False, "column_encoding": columns}


DELTA = "DELTA_BINARY_PACKED"
SPLIT = "BYTE_STREAM_SPLIT"
PYARROW_SETTINGS = {
    **{codec: {"compression": codec} for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]},
    "plain": {"use_dictionary": False},
    "plain uncompressed": {"use_dictionary": False, "compression": "none"},
    "dictionary overflow": {"dictionary_pagesize_limit": 20_000, "write_batch_size": 100},
    "delta": encoded(id=DELTA, small=DELTA, at=DELTA, k="DELTA_BYTE_ARRAY", text="DELTA_LENGTH_BYTE_ARRAY", flag="RLE"),
    "byte stream split": encoded(real=SPLIT, single=SPLIT, id=SPLIT, huge=SPLIT),
    "tiny pages": {"data_page_size": 500, "write_batch_size": 37, "row_group_size": 5_000},
    "page index and checksums": {"data_page_size": 8_000, "write_page_index": True, "write_page_checksum": True},
    "no statistics or hint": {"write_statistics": False, "store_schema": False, "store_decimal_as_integer": True},
    "legacy lists": {"use_compliant_nested_type": False},
}


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize("settings", PYARROW_SETTINGS)
def test_files_from_pyarrow(settings, page_version, source, file, assert_lookups_equal):
    pq.write_table(source, file, data_page_version=page_version, **PYARROW_SETTINGS[settings])
    assert_lookups_equal(pq.read_table(file))


def test_int96_timestamps_as_spark_writes_them(source, file, assert_lookups_equal):
    pq.write_table(source, file, flavor="spark", store_schema=False)
    assert_lookups_equal(pq.read_table(file, coerce_int96_timestamp_unit="us"))


@pytest.mark.parametrize("version", ["V1", "V2"])
@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "gzip", "brotli", "lz4_raw", "zstd"])
def test_files_from_duckdb(codec, version, source, file, assert_lookups_equal):
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.register("source", source)
    db.execute(f"COPY source TO '{file}' (COMPRESSION {codec}, PARQUET_VERSION {version}, ROW_GROUP_SIZE 8192)")
    assert_lookups_equal(db.read_parquet(str(file)).to_arrow_table())


@pytest.mark.parametrize("page_bytes", [None, 2_000])
@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_files_from_polars(codec, page_bytes, source, file, assert_lookups_equal):
    frame = pl.from_arrow(source).with_columns(pl.col("label").cast(pl.Categorical))
    frame.write_parquet(file, compression=codec, data_page_size=page_bytes, row_group_size=7_000)
    assert_lookups_equal(pl.read_parquet(file).to_arrow())
