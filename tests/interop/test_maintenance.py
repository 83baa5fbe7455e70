"""The lake's tables as PyIceberg and Spark read them after each kind of rewrite."""

import os
import sysconfig
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pyiceberg.manifest import ManifestEntryStatus
from pyspark.sql import SparkSession

from binaries import fetch
from places import Bucket
from processes import wait_for
from test_lake_tables import numbers, send

NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=1)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    [jar] = Path(sysconfig.get_path("purelib")).glob("*/jars/iceberg-spark-runtime-3.5_2.12-*.jar")
    os.environ |= {"SPARK_USER": "spark", "HADOOP_USER_NAME": "spark", "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {
        "spark.driver.extraClassPath": str(jar),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # Tables that are named by path are loaded through this catalog, which would otherwise be Hive's.
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": str(tmp_path_factory.mktemp("catalog")),
        "spark.ui.enabled": "false",
    }
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


class Orders:
    """An index, the rows that it should have, and the readers that must agree."""

    def __init__(self, lake, properties, spark):
        self.lake, self.properties, self.spark = lake, properties, spark
        self.times = {}
        lake.create("orders", "k", k="text", n="long")

    def table(self):
        return self.lake.table("orders", self.properties)

    def add(self, times):
        send(self.lake, [{"timestamp": time, "k": f"key-{n % 3}", "n": n} for n, time in times.items()])
        self.times |= times

    def delete(self, predicate, gone):
        url = f"{self.lake.url['query']}/api/v1/delete-tasks"
        task = fetch(url, {"index_id": "orders", "predicate_sql": predicate}).json()["task_id"]
        wait_for(lambda: fetch(f"{url}/{task}").json()["state"] == "done")
        self.times = {n: time for n, time in self.times.items() if not gone(n)}
        [snapshot] = [each for each in self.table().snapshots() if each.summary["needle.delete-task"] == task]
        return snapshot

    def retain(self, days):
        url = f"{self.lake.url['query']}/api/v1/indexes/orders"
        assert fetch(url, fetch(url).json() | {"retention": {"period_secs": days * 86_400}}, method="PUT").status == 200
        self.times = {n: time for n, time in self.times.items() if time > datetime.now(UTC) - timedelta(days=days)}
        wait_for(lambda: numbers(self.table().scan()) == sorted(self.times))

    def restart(self, start, **settings):
        self.lake.child.kill()
        self.lake.child.wait()
        self.lake = start(**settings)

    def files(self):
        return [task.file.file_path for task in self.table().scan().plan_files()]

    def check(self):
        table, since = self.table(), NOON - timedelta(days=2)
        recent = sorted(n for n, time in self.times.items() if time >= since)
        assert numbers(table.scan()) == sorted(self.times)
        assert numbers(table.scan(f"timestamp >= '{since.isoformat()}'")) == recent
        assert sorted(row["n"] for key in range(3) for row in self.lake.rows("orders", f"key-{key}")) == sorted(
            self.times
        )
        for snapshot in table.snapshots():
            check_summary(table, snapshot)
        if self.spark:
            rows = self.spark.read.format("iceberg").load(table.metadata_location)
            assert sorted(row.n for row in rows.collect()) == sorted(self.times)
            assert sorted(row.n for row in rows.where(f"timestamp >= '{since.isoformat()}'").collect()) == recent


def check_summary(table, snapshot):
    """A snapshot's counts are those of its manifests' entries."""
    entries = [entry for each in snapshot.manifests(table.io) for entry in each.fetch_manifest_entry(table.io, False)]
    own = [entry for entry in entries if entry.snapshot_id == snapshot.snapshot_id]
    kinds = {
        ("total", "total"): [entry for entry in entries if entry.status != ManifestEntryStatus.DELETED],
        ("added", "added"): [entry for entry in own if entry.status == ManifestEntryStatus.ADDED],
        ("deleted", "removed"): [entry for entry in own if entry.status == ManifestEntryStatus.DELETED],
    }
    for (word, size_word), some in kinds.items():
        files = [entry.data_file for entry in some]
        names = [f"{word}-data-files", f"{word}-records", f"{size_word}-files-size"]
        counts = [len(files), sum(file.record_count for file in files), sum(file.file_size_in_bytes for file in files)]
        assert [int(snapshot.summary[name] or 0) for name in names] == counts
    assert all(0 < entry.sequence_number <= snapshot.sequence_number for entry in entries)


def test_other_readers_get_the_same_rows_after_every_kind_of_rewrite(request, open_lake, place, tmp_path):
    def start(**settings):
        return open_lake("--data-dir", tmp_path / "data", lake=place.url("lake"), NEEDLE_SWEEP_SECS="0.05", **settings)

    # Spark has no client for S3 here.
    on_store = isinstance(place, Bucket)
    properties = request.getfixturevalue("minio").pyiceberg_properties if on_store else {}
    orders = Orders(start(), properties, None if on_store else request.getfixturevalue("spark"))

    for first in range(0, 14, 2):
        orders.add({n: NOON + timedelta(minutes=n * 7 % 10) for n in (first, first + 1)})
    wait_for(lambda: len(orders.files()) <= 2)
    assert "replace" in [snapshot.summary.operation.value for snapshot in orders.table().snapshots()]
    orders.check()

    orders.add({100 + days: NOON - timedelta(days=days) for days in [1, 2, 3, 4, 5, 20, 21, 22, 23, 24]})
    wait_for(lambda: not any("/mixed/" in file for file in orders.files()))
    orders.check()

    assert orders.delete("k = 'key-1'", lambda n: n % 3 == 1).summary.operation.value == "overwrite"
    orders.check()
    assert orders.delete("n = 101", lambda n: n == 101).summary.operation.value == "delete"
    orders.check()
    orders.retain(days=10)
    orders.check()

    orders.restart(start, NEEDLE_SNAPSHOT_RETAIN_SECS="3")
    wait_for(lambda: len(orders.table().snapshots()) == 1)
    orders.check()

    orders.restart(start)
    orders.delete("true", lambda _: True)
    orders.check()
    orders.add({200: NOON})
    orders.check()
