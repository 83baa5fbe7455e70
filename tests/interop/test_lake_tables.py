"""The lake's tables as PyIceberg reads them, in a folder and on MinIO."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from elasticsearch import Elasticsearch

from binaries import fetch
from lake_process import Lake
from places import Bucket
from processes import wait_for

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def start(open_lake, place, tmp_path):
    """Each call runs a process on the same lake."""
    return lambda **env: open_lake("--data-dir", tmp_path / "data", lake=place.url("lake"), **env)


@pytest.fixture
def read(request, place):
    properties = request.getfixturevalue("minio").pyiceberg_properties if isinstance(place, Bucket) else {}
    return lambda lake, index="orders": lake.table(index, properties)


def send(lake, documents, commit="force"):
    client = Elasticsearch(lake.url["ingest"], headers={"X-Siglake-Commit": commit}, request_timeout=60)
    reply = client.bulk(index="orders", operations=[line for doc in documents for line in ({"index": {}}, doc)])
    assert not reply["errors"], reply


def numbers(scan):
    return sorted(scan.to_arrow()["n"].to_pylist())


def test_every_type_is_read_back(start, read):
    lake = start()
    lake.create("orders", "k", k="text", n="long", x="double", b="bool", d="datetime", y="bytes", j="json")
    assert read(lake).scan().to_arrow().num_rows == 0
    same = {"timestamp": NOON, "k": "é", "n": 2**63 - 1, "x": -2.5, "b": False, "d": NOON.replace(year=1960)}
    send(lake, [same | {"y": "AP8=", "j": {"w": [1]}, "more": 1}, {"timestamp": NOON + timedelta(microseconds=1)}])
    table = read(lake)
    full, empty = table.scan().to_arrow().sort_by("timestamp").to_pylist()
    assert full == same | {"y": b"\0\xff", "j": '{"w":[1]}', "attributes": '{"more":1}'}
    assert empty == dict.fromkeys(full) | {"timestamp": NOON + timedelta(microseconds=1)}
    assert (table.format_version, str(table.schema().find_type("timestamp"))) == (2, "timestamptz")
    assert table.current_snapshot().snapshot_id == lake.status("orders")["snapshot_id"]


@pytest.mark.parametrize("days", [3, 400])
def test_a_reader_that_prunes_by_partition_and_bounds_misses_no_row(start, read, days):
    lake = start()
    lake.create("orders", "k", k="text", n="long")
    documents = [{"timestamp": NOON + timedelta(hours=6 * n), "k": f"{'é' * 40}{n}", "n": n} for n in range(4 * days)]
    send(lake, documents[1::2])
    send(lake, documents[::2])
    table = read(lake)
    assert numbers(table.scan()) == list(range(4 * days))
    one_day = "timestamp >= '2026-01-02T00:00:00+00:00' and timestamp < '2026-01-03T00:00:00+00:00'"
    assert numbers(table.scan(one_day)) == [2, 3, 4, 5]
    for document in documents[:2] + documents[-2:]:
        assert numbers(table.scan(f"k = '{document['k']}' and n = {document['n']}")) == [document["n"]]
        assert [row["n"] for row in lake.rows("orders", document["k"])] == [document["n"]]


def test_an_added_field_is_null_in_older_files_and_an_added_key_covers_them(start, read):
    lake = start()
    lake.create("orders", "k", k="text", n="long")
    send(lake, [{"k": "a", "n": 1, "note": "old"}])
    url = f"{lake.url['query']}/api/v1/indexes/orders"
    config = fetch(url).json()
    config["doc_mapping"]["field_mappings"].append({"name": "note", "type": "text"})
    config["doc_mapping"]["key_fields"].append("n")
    assert fetch(url, config, method="PUT").status == 200
    send(lake, [{"k": "a", "n": 2, "note": "new"}])
    old, new = read(lake).scan().to_arrow().sort_by("n").to_pylist()
    assert list(old) == ["timestamp", "k", "n", "note", "attributes"]
    assert (old["note"], json.loads(old["attributes"]), new["note"]) == (None, {"note": "old"}, "new")
    assert len(fetch(f"{lake.url['lookup']}/v1/query?index=orders&by=n&key=1").json()["rows"]) == 1


def test_f12_the_table_has_each_row_once_after_kills(start, read):
    lake = start()
    lake.create("orders", "k", k="text", n="long")
    for n in range(0, 9, 3):
        for offset, commit in enumerate(["force", "wait_for", "auto"]):
            send(lake, [{"k": "a", "n": n + offset}], commit)
        lake.child.kill()
        lake.child.wait()
        lake = start(NEEDLE_COMMIT_SECS="1")
        assert sorted(row["n"] for row in lake.rows("orders", "a")) == list(range(n + 3))
    wait_for(lambda: lake.status("orders")["wal_rows"] == 0)
    assert numbers(read(lake).scan()) == list(range(9))


def test_a_fresh_data_folder_is_refused_a_lake_that_has_a_catalog(start, place, needle, tmp_path):
    start()
    with Lake("--lake", place.url("lake"), "--data-dir", tmp_path / "fresh", env=needle.env) as second:
        assert second.child.wait(60) != 0
    assert "--data-dir" in second.log
