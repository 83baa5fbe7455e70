"""Arrow replies, read by pyarrow and Polars."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from binaries import ARROW

ROWS = pa.table(
    {
        "k": ["a", "b", "a"],
        "n": pa.array([1, 2, None], pa.uint16()),
        "at": pa.array([datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2, 3)], pa.timestamp("us", "UTC")),
        "price": pa.array([Decimal("1.50"), None, Decimal("-0.01")], pa.decimal128(7, 2)),
        "token": pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.uuid()),
        "scores": pa.array([[("x", 1)], [], None], pa.map_(pa.string(), pa.int32())),
    }
)


@pytest.fixture
def daemon(disk, needle, serve):
    disk.write("data/a.parquet", **dict(zip(ROWS.column_names, ROWS.columns, strict=True)))
    needle("index", "--data", disk.url("data"), "--index", disk.url("index"), "--key-column", "k")
    return serve("--index", disk.url("index"))


@pytest.mark.parametrize("asked", [{"format": "arrow"}, {"headers": {"Accept": ARROW}}])
def test_rows_keep_their_types(daemon, asked):
    table = daemon.get("/v1/query", key="a", **asked).table()
    assert table.schema.types == ROWS.schema.types
    assert table.to_pylist() == ROWS.take([0, 2]).to_pylist()


def test_an_absent_key_gives_the_schema_and_no_rows(daemon):
    table = daemon.get("/v1/query", key="z", format="arrow").table()
    assert (table.column_names, len(table)) == (ROWS.column_names, 0)


def test_a_batch_labels_each_row_with_its_key_in_request_order(daemon):
    request = {"keys": ["b", "z", "a", "b"], "columns": ["n", "k"], "limit": 1}
    table = daemon.post("/v1/batch", request, {"Accept": ARROW}).table()
    assert list(table.to_pydict().items()) == [("_key", ["b", "a", "b"]), ("n", [2, 1, 2]), ("k", ["b", "a", "b"])]


def test_polars_reads_the_stream(daemon):
    reply = daemon.get("/v1/query", key="a", columns="n,price", format="arrow")
    assert pl.read_ipc_stream(reply.body).rows() == [(1, Decimal("1.50")), (None, Decimal("-0.01"))]


def test_an_error_is_json_even_when_arrow_was_asked_for(daemon):
    reply = daemon.get("/v1/query", key="a", columns="missing", format="arrow")
    assert (reply.status, reply.json()["error"]) == (400, "bad_request")
