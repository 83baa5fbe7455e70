"""Seeded random queries give DuckDB's answers, with the key index, without it, and spread over three workers.

`QUERY_SEED` and `QUERY_COUNT` (for each kind of query) make a longer or another run.
"""

import os
import random
from collections import Counter
from contextlib import ExitStack
from datetime import datetime

import duckdb
import pyarrow as pa
import pytest
from elasticsearch import Elasticsearch

import random_queries
from binaries import fetch
from lake_process import Lake

SEED, COUNT = os.environ.get("QUERY_SEED", "1"), int(os.environ.get("QUERY_COUNT", "60"))
TYPES = {"id": "long", "buyer": "text", "host": "text", "qty": "long", "price": "double", "paid": "bool"}
TYPES |= {"seen": "datetime", "message": "text"}
# Each write's rows, hours from midnight and mode. `region` is appended, and made a key, while the WAL holds rows.
BEFORE = [(3000, (-6, 6), "force"), (1500, (-30, -2), "force"), (2, (0, 1), "force"), (500, (-200, 200), "wait_for")]
AFTER = [(1500, (3, 20), "force"), (1000, (20, 23), "force"), (400, (-3, 22), "wait_for"), (100, (0, 30), "wait_for")]


def write(lake, index, rows, commit):
    lines = [line for row in rows for line in ({"index": {}}, {k: v for k, v in row.items() if v is not None})]
    with Elasticsearch(lake.url["ingest"], headers={"X-Siglake-Commit": commit}, request_timeout=120) as client:
        assert not client.bulk(index=index, operations=lines)["errors"]


def start(running, folder, env, workers):
    def member(name, *flags):
        shared = "--lake", folder / "lake", "--lake-catalog", f"sqlite://{folder}/catalog", "--peer-token", "secret"
        lake = running.enter_context(Lake(*shared, "--data-dir", folder / name, *flags, env=env))
        lake.wait_until_listening()
        return lake

    return member("coordinator", "--query-peers", ",".join(member(str(n)).url["query"] for n in range(workers)))


def reshape(lake, *fields, keys):
    url = f"{lake.url['query']}/api/v1/indexes/orders"
    config = fetch(url).json()
    config["doc_mapping"]["field_mappings"] += fields
    config["doc_mapping"]["key_fields"] = keys
    assert fetch(url, config, method="PUT").status == 200


@pytest.fixture(scope="module")
def data():
    """The writes to `orders`, and the rows of `people`."""
    rng, writes, first = random.Random(SEED), [], 0
    for place, (count, hours, commit) in enumerate(BEFORE + AFTER):
        writes.append((random_queries.orders(rng, range(first, first + count), hours, place >= len(BEFORE)), commit))
        first += count
    return writes, random_queries.people(rng)


@pytest.fixture(scope="module")
def lakes(data, tmp_path_factory):
    writes, people = data
    with ExitStack() as running:
        lakes = {}
        for index in ["on", "off"]:
            env = {"NEEDLE_QUERY_KEY_INDEX": index, "SIGLAKE_QUERY_RESULT_CACHE": "off", "NEEDLE_SWEEP_SECS": "3600"}
            lake = lakes[index] = start(running, tmp_path_factory.mktemp("lake"), env, 3 if index == "on" else 0)
            lake.create("people", "name", name="text", tier="long")
            write(lake, "people", people[:40], "force")
            write(lake, "people", people[40:], "wait_for")
            lake.create("orders", "id", **TYPES)
            reshape(lake, keys=["id", "buyer"])
            for place, (rows, commit) in enumerate(writes):
                if place == len(BEFORE):
                    reshape(lake, {"name": "region", "type": "text"}, keys=["id", "buyer", "region"])
                write(lake, "orders", rows, commit)
            assert lake.status("orders")["wal_rows"] == 500
        yield lakes


@pytest.fixture(scope="module")
def orders(data):
    return [row for rows, _ in data[0] for row in rows]


@pytest.fixture(scope="module")
def oracle(data, orders):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.execute("SET TimeZone = 'UTC'")
        for name, rows in {"orders": orders, "people": data[1]}.items():
            database.from_arrow(pa.Table.from_pylist(rows)).create(name)
        yield lambda sql: tuples(database.sql(sql).to_arrow_table())


def tuples(table):
    def plain(value):
        if isinstance(value, datetime):
            return value.replace(tzinfo=None)
        return round(value, 9) if isinstance(value, float) else value

    return list(zip(*([plain(value) for value in column.to_pylist()] for column in table.columns), strict=True))


def fault(lake, route, query, expected, unpaged):
    """What is wrong with the lake's answer, if anything."""
    reply = fetch(f"{lake.url['query']}/api/v1/{route}", {"query": query.text(), "format": "arrow"})
    if reply.status != 200:
        return f"{reply.status} {reply.body.decode()}"
    rows = tuples(reply.table())
    if len(rows) != len(expected):
        return f"{len(rows)} rows, not {len(expected)}"
    if strangers := Counter(rows) - unpaged:
        return f"wrong rows {list(strangers)[:3]}; DuckDB's first are {expected[:3]}"
    if [row[: query.keys] for row in rows] != [row[: query.keys] for row in expected]:
        return "rows out of order, or from another page"
    return None


@pytest.mark.parametrize("kind", ["newest", "selects", "totals", "groups", "joins", "windows", "nested"])
def test_random_queries_give_duckdbs_answers(kind, lakes, orders, oracle):
    make, faults, with_rows = getattr(random_queries.Queries(f"{SEED} {kind}", orders), kind), [], 0
    for query in (make() for _ in range(COUNT)):
        expected = oracle(query.text(explicit=True))
        unpaged = Counter(oracle(query.select) if query.page else expected)
        with_rows += bool(expected)
        for index, route in [("on", "sql"), ("off", "sql"), ("on", "sql/distributed")]:
            if found := fault(lakes[index], route, query, expected, unpaged):
                faults.append(f"{query.text()}\n  on /{route}, with the index {index}: {found}")
    assert not faults, "\n".join(sorted(faults, key=len)[:10])
    assert with_rows > COUNT / 4, "too few of the queries find anything"


def test_only_one_of_the_lakes_uses_its_index(lakes):
    body = {"query": "SELECT qty FROM orders WHERE id = 17"}
    served = {index: fetch(f"{lake.url['query']}/api/v1/sql", body).json()["stats"] for index, lake in lakes.items()}
    assert {index: stats["served_by"] for index, stats in served.items()} == {"on": "key_index", "off": "scan"}
