"""SQL over a lake in a folder and on MinIO: reading parts of files, and files that go while they are read."""

import http.client
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from elasticsearch import Elasticsearch

from binaries import fetch
from processes import wait_for

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def start(open_lake, place, tmp_path):
    def start(**env):
        lake = open_lake("--data-dir", tmp_path / "data", lake=place.url("lake"), **env)
        lake.create("logs", "k", k="text", n="long", text="text")
        return lake

    return start


def send(lake, numbers, text, commit="force"):
    client = Elasticsearch(lake.url["ingest"], headers={"X-Siglake-Commit": commit}, request_timeout=60)
    documents = (
        {"timestamp": NOON + timedelta(seconds=n), "k": f"k{n // 2}", "n": n, "text": text(n)} for n in numbers
    )
    reply = client.bulk(index="logs", operations=[line for doc in documents for line in ({"index": {}}, doc)])
    assert not reply["errors"], reply


def ask(lake, query):
    reply = fetch(f"{lake.url['query']}/api/v1/sql", {"query": query})
    assert reply.status == 200, reply.body
    return reply.json()


def test_a_scan_reads_only_the_pages_that_it_needs(start):
    def text(n):
        return f"{n * 0x9E3779B97F4A7C15:x} line {n}"

    lake = start(NEEDLE_SWEEP_SECS="3600")
    send(lake, range(0, 30_000, 2), text)
    send(lake, range(1, 30_000, 2), text)
    send(lake, [30_000], text, commit="auto")
    whole = ask(lake, "SELECT count(*) FROM logs WHERE text LIKE '%line 2%'")
    assert whole["rows"] == [[sum("line 2" in text(n) for n in range(30_001))]]

    window = f"timestamp >= '{NOON + timedelta(seconds=777)}' AND timestamp < '{NOON + timedelta(seconds=23_456)}'"
    for query, rows, served_by in [
        ("SELECT text FROM logs LIMIT 5", [[text(n)] for n in range(30_000, 29_995, -1)], "scan"),
        ("SELECT text FROM logs WHERE n IN (7, 12345)", [[text(12_345)], [text(7)]], "scan"),
        (f"SELECT count(*) FROM logs WHERE {window}", [[23_456 - 777]], "scan"),
        ("SELECT text FROM logs WHERE k = 'k50'", [[text(101)], [text(100)]], "key_index"),
        ("SELECT count(*) FROM logs", [[30_001]], "metadata"),
    ]:
        body = ask(lake, query)
        assert (body["rows"], body["stats"]["served_by"]) == (rows, served_by), query
        # On a store, a lookup also counts the gaps between the pages that share a request.
        share = 1 if served_by == "key_index" else 1 / 3
        assert body["stats"]["bytes_scanned"] < share * whole["stats"]["bytes_scanned"], query


def test_f16_a_paused_query_whose_files_are_collected_never_ends_as_if_whole(start, place):
    lake, files, rows = start(NEEDLE_SWEEP_SECS="1", NEEDLE_DROP_GRACE_SECS="1"), 12, 2000
    # A file for each day, and far more output than sockets hold.
    for day in range(files):
        send(lake, range(day * 86_400, day * 86_400 + rows), lambda n: "x" * 4000)
    metadata = lake.status("logs")["metadata_location"]
    paused = http.client.HTTPConnection(urlsplit(lake.url["query"]).netloc)
    paused.request("POST", "/api/v1/sql", json.dumps({"query": "SELECT * FROM logs", "format": "ndjson"}))
    reply = paused.getresponse()
    assert (reply.status, json.loads(reply.readline())["n"]) == (200, (files - 1) * 86_400 + rows - 1)

    assert fetch(f"{lake.url['query']}/api/v1/indexes/logs", method="DELETE").status == 204
    wait_for(lambda: not any("/logs-" in name for name in place.names("lake")))
    *given, last = reply.read().splitlines()
    assert len(given) < files * rows - 1
    assert (json.loads(last)["_meta"], json.loads(last)["code"]) == ("error", 500)
    assert metadata.split("/metadata/")[0] not in last.decode()
