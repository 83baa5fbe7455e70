"""Several processes on one Postgres catalog and one MinIO bucket, and what goes wrong between them."""

import itertools
import json
import os
import signal
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2
import pytest
import requests

import servers
from binaries import BIN
from gate import gate_before
from local_cluster import cluster_on
from lossy_link import Link
from processes import wait_for

QUICK = {"NEEDLE_COMMIT_SECS": "0.3", "NEEDLE_SWEEP_SECS": "0.3", "NEEDLE_LEASE_SECS": "3"}


@pytest.fixture(scope="module")
def server():
    with servers.postgres() as running:
        yield running


def execute(uri, statement):
    with closing(psycopg2.connect(uri, password=servers.SECRET_KEY)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_database(server):
    name = f"lake_{uuid.uuid4().hex}"
    execute(server.uri, f"CREATE DATABASE {name}")
    return f"{server.uri.rpartition('/')[0]}/{name}"


@pytest.fixture
def catalog(server):
    return new_database(server)


@pytest.fixture
def cluster(catalog, minio, needle):
    with cluster_on(catalog, minio, QUICK) as empty:
        needle.env |= empty.env
        yield empty


def send(method, url, **request):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=60, **request)


def create(lake):
    lake.create("logs", "k", k="text", n="long")


def write(lake, numbers, commit="wait_for"):
    """Whether the rows were stored. Otherwise the index must be missing."""
    body = "".join(f'{{"index":{{}}}}\n{json.dumps({"k": "a", "n": n})}\n' for n in numbers)
    reply = send("POST", f"{lake.url['ingest']}/logs/_bulk?commit={commit}", data=body)
    assert reply.status_code == 200, reply.text
    assert {item["index"]["status"] for item in reply.json()["items"]} in ({201}, {404}), reply.text
    return not reply.json()["errors"]


def sql(lake, query):
    return send("POST", f"{lake.url['query']}/api/v1/sql", json={"query": query})


def await_rows(lake, numbers):
    """SQL and lookups come to have just these."""
    wanted = sorted(numbers)
    wait_for(lambda: sql(lake, "SELECT n FROM logs ORDER BY n").json().get("rows") == [[n] for n in wanted], pause=0.2)
    assert sorted(row["n"] for row in lake.rows("logs", "a")) == wanted


@contextmanager
def writing(*ingesters):
    """Each writes one row after another. Gives the numbers acknowledged so far; any refusal fails the test."""
    stored, numbers, stop = [], itertools.count(), threading.Event()

    def run(lake):
        while not stop.wait(0.02):
            if write(lake, [n := next(numbers)]):
                stored.append(n)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(run, lake) for lake in ingesters]
        try:
            yield stored
        finally:
            stop.set()
    for writer in writers:
        writer.result()


def await_more(stored):
    enough = len(stored) + 20
    wait_for(lambda: len(stored) >= enough)


def test_the_script_runs_a_cluster_whose_processes_all_see_every_row():
    session = """
        set -e
        field='{"name": "timestamp", "type": "datetime", "required": true}'
        mapping='{"timestamp_field": "timestamp", "field_mappings": ['$field']}'
        post() { curl -sS --noproxy '*' -H 'Content-Type: application/json' "$1" -d "$2"; echo; }
        post $QUERY_1/api/v1/indexes '{"index_id": "logs", "doc_mapping": '"$mapping"'}' >/dev/null
        for url in $INGEST_1 $INGEST_2; do post $url/logs/_doc?commit=force '{}' >/dev/null; done
        for url in $QUERY_1 $QUERY_2 $QUERY_3; do
            post $url/api/v1/sql '{"query": "SELECT count(timestamp) FROM logs"}'
        done
        post $QUERY_1/api/v1/sql/distributed '{"query": "SELECT count(timestamp) FROM logs"}'
    """
    script = Path(__file__).parents[2] / "scripts/local-cluster"
    env = os.environ | {"NEEDLE_BIN": str(BIN), "SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS": "0"}
    output = subprocess.check_output([script, "--", "bash", "-c", session], env=env, timeout=180)
    assert [json.loads(line).get("rows", line) for line in output.split(b"\n") if line] == [[[2]]] * 4


def test_a_restart_of_postgres_under_load_refuses_reads_and_loses_no_write(server, cluster, minio):
    ingesters, reader = [cluster.add("ingest") for _ in range(2)], cluster.add("query,compact")
    create(reader)
    with writing(*ingesters) as stored:
        await_more(stored)
        server.stop(signal.SIGQUIT)
        try:
            wait_for(lambda: sql(reader, "SELECT n FROM logs").status_code == 503)
            assert send("GET", f"{reader.url['query']}/readyz").status_code == 503
            for reply in [
                sql(reader, "SELECT n FROM logs"),
                send("GET", f"{reader.url['lookup']}/v1/query?index=logs&key=a"),
                send("GET", f"{reader.url['query']}/api/v1/indexes"),
                send("POST", f"{ingesters[0].url['ingest']}/unknown/_doc", data="{}"),
            ]:
                assert (reply.status_code, "Retry-After" in reply.headers) == (503, True), reply.text
            await_more(stored)
        finally:
            server.start()
        await_more(stored)
    await_rows(reader, stored)
    assert sorted(reader.table("logs", minio.pyiceberg_properties).scan().to_arrow()["n"].to_pylist()) == sorted(stored)


def test_an_index_that_is_recreated_under_load_has_every_later_write_and_no_earlier_one(cluster):
    admin = cluster.add("query,compact")
    unaware = {"SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS": "3600"}
    ingesters = [cluster.add("ingest", "--drain", drain, **unaware) for drain in ("local", "claim")]
    create(admin)
    with writing(*ingesters) as stored:
        await_more(stored)
        earlier = set(stored)
        assert send("DELETE", f"{admin.url['query']}/api/v1/indexes/logs").status_code == 204
        create(admin)
        # Each writer may have a request under way.
        first_later = max(stored) + 1 + 2 * len(ingesters)
        await_more(stored)
    later = {n for n in stored if n >= first_later}
    wait_for(lambda: later <= {row["n"] for row in admin.rows("logs", "a")})
    found = [row["n"] for row in admin.rows("logs", "a")]
    assert later
    assert len(found) == len(set(found))
    assert not earlier & set(found)


def test_the_first_write_after_an_outage_is_checked_again(server, cluster):
    ingester = cluster.add("ingest,query", NEEDLE_COMMIT_SECS="3600", SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS="3600")
    create(ingester)
    ready = f"{ingester.url['query']}/readyz"
    server.stop()
    try:
        wait_for(lambda: sql(ingester, "SELECT n FROM logs").status_code == 503)
        assert write(ingester, [0])
    finally:
        server.start()
    wait_for(lambda: send("GET", ready).status_code == 200)
    admin = cluster.add("query")
    assert send("DELETE", f"{admin.url['query']}/api/v1/indexes/logs").status_code == 204
    create(admin)
    write(ingester, [1], "force")
    await_rows(admin, [1])


@pytest.mark.parametrize("fault", ["request lost", "reply lost", "applied late"])
def test_f13_a_commit_to_postgres_whose_outcome_is_unknown_lands_once(catalog, cluster, fault):
    other = cluster.add("ingest,query")
    create(other)
    with Link(catalog).running() as link:
        ingester = cluster.add("ingest,query", NEEDLE_LAKE_CATALOG=link.uri)
        link.fault = fault
        write(ingester, [0, 1])
        wait_for(lambda: link.fault is None)
        write(other, [2], "force")
        write(ingester, [3], "force")
        assert "cannot commit to logs" in ingester.log
        for lake in (ingester, other):
            await_rows(lake, range(4))


def test_a_claimant_that_is_paused_past_its_lease_commits_nothing(catalog, cluster, minio):
    ingester = cluster.add("ingest,query", "--drain", "claim", SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS="0")
    create(ingester)
    with gate_before(minio) as gate:
        gate.hold(r"PUT \S+/logs-\S+metadata\.json")
        claimant = cluster.add("compact", **gate.env)
        write(ingester, range(3))
        assert gate.reached.wait(30)
        claimant.child.send_signal(signal.SIGSTOP)
        gate.opened.set()
        # A successor that has committed nothing yet, so that only the fence can stop the first.
        now = "extract(epoch FROM clock_timestamp()) * 1000"
        take = f"UPDATE needle_leases SET token = 'next', expires_ms = {now} + 3600000 WHERE expires_ms < {now}"
        wait_for(lambda: execute(catalog, f"{take} AND name LIKE 'wal/%' RETURNING name"))
        claimant.child.send_signal(signal.SIGCONT)
        wait_for(lambda: "cannot commit mirrored segments" in claimant.log)
        assert ingester.status("logs")["snapshot_id"] is None
        execute(catalog, "DELETE FROM needle_leases WHERE token = 'next'")
        wait_for(lambda: ingester.status("logs")["wal_rows"] == 0)
    await_rows(ingester, range(3))


def test_a_delete_task_waits_for_a_lost_ingester_until_its_mirror_is_committed_and_it_is_retired(
    cluster, minio, needle
):
    admin, lost = cluster.add("query"), cluster.add("ingest", "--drain", "claim")
    idle = cluster.add("ingest", NEEDLE_COMMIT_SECS="3600", NEEDLE_SWEEP_SECS="3600")
    create(admin)
    write(lost, [0, 1])
    write(idle, [2, 3])
    [wal] = [wal["id"] for wal in needle("wals", "--lake", cluster.lake)["wals"] if wal["data_dir"] in lost.child.args]
    bucket = cluster.lake.split("/")[2]

    def mirrored():
        return minio.client().list_objects_v2(Bucket=bucket, Prefix=f"lake/wal-mirror/{wal}/")["KeyCount"]

    wait_for(mirrored)
    lost.child.kill()
    tasks = f"{admin.url['query']}/api/v1/delete-tasks"
    task = send("POST", tasks, json={"index_id": "logs", "predicate_sql": "n % 2 = 1"}).json()["task_id"]
    for _ in range(2):
        cluster.add("compact")
    await_rows(admin, range(4))
    wait_for(lambda: not mirrored())
    assert send("GET", f"{tasks}/{task}").json()["state"] == "pending"
    assert needle.run("retire-wal", wal, "--lake", cluster.lake).returncode == 0
    wait_for(lambda: send("GET", f"{tasks}/{task}").json()["state"] == "done")
    await_rows(admin, [0, 2])


def test_a_lake_moves_from_sqlite_to_postgres_with_its_uncommitted_rows(cluster, needle, tmp_path):
    shared = {name: cluster.env.pop(name) for name in ["NEEDLE_LAKE_CATALOG"]}
    with cluster.add("ingest,query", data_dir=tmp_path, NEEDLE_COMMIT_SECS="3600") as alone:
        create(alone)
        write(alone, [0], "force")
        write(alone, [1], "force")
        write(alone, [2])
    flags = "--lake", cluster.lake, "--data-dir", tmp_path
    moved = needle.run("move-catalog", *flags)
    assert moved.returncode == 0, moved.stderr
    with pytest.raises(AssertionError, match="belongs to another catalog"):
        cluster.add("ingest,query", data_dir=tmp_path)
    cluster.add("ingest", data_dir=tmp_path, **shared)
    write(cluster.add("ingest", **shared), [3])
    await_rows(cluster.add("query", **shared), range(4))


def test_a_backup_of_a_running_cluster_restores_what_was_committed_before_it(server, catalog, cluster, minio, needle):
    def postgres_tool(name, *args, **more):
        tool = Path(servers.program("postgres")).with_name(name)
        return subprocess.check_output([tool, *args], env=os.environ | cluster.env, **more)

    client, bucket = minio.client(), cluster.lake.split("/")[2]

    def keys():
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    with cluster.add("ingest,query,compact") as lake:
        create(lake)
        for n in range(3):
            write(lake, [n], "force")
        dump = postgres_tool("pg_dump", "--format=custom", catalog)
        write(lake, [3], "force")
        copy = {key: client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys()}
    for key in keys():
        client.delete_object(Bucket=bucket, Key=key)

    needle.env["NEEDLE_LAKE_CATALOG"] = cluster.env["NEEDLE_LAKE_CATALOG"] = restored = new_database(server)
    postgres_tool("pg_restore", "--dbname", restored, input=dump)
    for key, content in copy.items():
        client.put_object(Bucket=bucket, Key=key, Body=content)
    [old] = needle("wals", "--lake", cluster.lake)["wals"]
    assert needle.run("retire-wal", old["id"], "--lake", cluster.lake).returncode == 0
    lake = cluster.add("ingest,query,compact")
    write(lake, [4], "force")
    await_rows(lake, [0, 1, 2, 4])
