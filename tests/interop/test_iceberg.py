"""Tables that PyIceberg and Spark wrote, in real catalogs and on a real store."""

import json
import shutil
import uuid
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, DayTransform, TruncateTransform
from pyiceberg.types import NestedField, StringType

import catalogs
import servers
from binaries import Cli
from processes import wait_for

SPARK_TABLES = Path(__file__).parents[2] / "lake/testdata"
ROWS = pa.table({"k": [1, 2, 3], "note": ["one", "two", "three"], "app": ["web/eu", "my app", None]})


@pytest.fixture
def index(tmp_path):
    return "--index", tmp_path / "index"


@pytest.fixture
def lake(tmp_path):
    return catalogs.sqlite(tmp_path)


def found(needle, index, *keys, column="note"):
    return [[row[column] for row in needle("query", key, *index)["rows"]] for key in keys]


def stored_bytes(index):
    return b"".join(file.read_bytes() for file in index[1].rglob("*") if file.is_file())


@pytest.mark.parametrize("kind", catalogs.KINDS)
def test_i5_a_partitioned_table_is_followed_in_every_catalog(kind, request, index, needle, serve):
    lake = catalogs.start(kind, request)
    table = lake.create(ROWS.schema)
    with table.update_spec() as spec:
        spec.add_identity("app")
    assert needle("iceberg-index", *lake.flags, *index, "--key-column", "k")["files"] == 0
    table.append(ROWS)
    assert needle("index", *index)["snapshot"] == str(table.current_snapshot().snapshot_id)
    assert found(needle, index, 1, 2, 3, column="app") == [["web/eu"], ["my app"], [None]]
    assert not needle("index", *index)["changed"]

    daemon = serve(*lake.flags, *index, "--refresh-secs", 1)
    table.delete("k = 1")
    wait_for(lambda: daemon.rows(1) == [])
    assert str(table.current_snapshot().snapshot_id) in daemon.get("/v1/indexes").body.decode()
    assert servers.SECRET_KEY.encode() not in stored_bytes(index) + daemon.log.encode()


@pytest.mark.parametrize("name", ["positions", "vectors", "equality"])
def test_spark_tables_give_sparks_rows_at_every_snapshot(name, place, index, needle):
    for file in (SPARK_TABLES / name).rglob("*"):
        if file.is_file():
            place.put(file.relative_to(SPARK_TABLES).as_posix(), file.read_bytes())
    for snapshot, rows in json.loads((SPARK_TABLES / f"{name}.json").read_text()).items():
        needle("iceberg-index", "--table", place.url(name), "--snapshot-id", snapshot, *index, "--key-column", "k")
        for key in range(8):
            expected = [row for row in rows if row["k"] == key]
            assert sorted(needle("query", key, *index)["rows"], key=str) == sorted(expected, key=str)
            assert needle("query", key, *index, "--covering-only")["totals"]["value_count"] == len(expected)


@pytest.mark.parametrize(
    ("kind", "value", "key"),
    [
        (pa.bool_(), True, "true"),
        (pa.int32(), -7, "-7"),
        (pa.decimal128(9, 2), Decimal("-12.50"), "-12.5"),
        (pa.date32(), 20484, "2026-01-31"),
        (pa.time64("us"), 86_399_000_000, "23:59:59"),
        (pa.timestamp("us"), 1_769_821_200_000_000, "2026-01-31T01:00:00"),
        (pa.timestamp("us", "UTC"), 1_769_821_200_000_000, "2026-01-31T01:00:00Z"),
        (pa.string(), "é/ +", "é/ +"),
        (pa.binary(), b"\x00\xfe", "00fe"),
        (pa.uuid(), uuid.UUID(int=0xFF << 120 | 1), "ff000000-0000-0000-0000-000000000001"),
    ],
    ids=str,
)
def test_i4_a_value_kept_only_in_the_manifest_is_a_column_and_a_key(kind, value, key, lake, index, needle):
    table = lake.create(pa.schema({"k": pa.int64(), "the zone": kind}))
    with table.update_spec() as spec:
        spec.add_identity("the zone")
    catalogs.append_file(table, lake.folder / "plain.parquet", pa.table({"k": [1]}), value)
    needle("iceberg-index", *lake.flags, *index, "--key-column", "the zone")
    assert found(needle, index, key, column="k") == [[1]]


def test_transformed_partitions_do_not_leak_into_rows(lake, index, needle):
    rows = pa.table({"k": [1], "name": ["abcdef"], "at": [datetime(2026, 1, 31, 1)]})
    table = lake.create(rows.schema)
    with table.update_spec() as spec:
        spec.add_field("k", BucketTransform(4)).add_field("name", TruncateTransform(2)).add_field("at", DayTransform())
    catalogs.append_file(table, lake.folder / "plain.parquet", rows.select(["k"]), 0, "ab", 20484)
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    assert needle("query", 1, *index)["rows"] == [{"k": 1, "name": None, "at": None}]


def test_nested_columns_and_format_version_1(lake, index, needle):
    row = {"k": 1, "tags": ["a", None], "pos": {"x": 3, "more": [{"y": 1.5}]}}
    rows = pa.Table.from_pylist([row]).append_column("by", pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32())))
    table = lake.create(rows.schema, {"format-version": "1"})
    table.append(rows)
    needle("iceberg-index", "--table", table.location(), *index, "--key-column", "pos.x")
    table.transaction().upgrade_table_version(2).commit_transaction()
    table.append(rows)
    assert needle("index", *index)["files_added"] == 1
    assert needle("query", 3, *index)["rows"] == [row | {"by": {"a": 1}}] * 2


def test_rollback_and_expiry(lake, index, needle):
    table = lake.create(ROWS.schema)
    table.append(ROWS)
    first = table.current_snapshot().snapshot_id
    table.delete("k = 1")
    second = table.current_snapshot().snapshot_id
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    table.manage_snapshots().set_current_snapshot(first).commit()
    table.maintenance.expire_snapshots().by_id(second).commit()
    needle("index", *index)
    assert found(needle, index, 1, 2) == [["one"], ["two"]]
    assert "expired" in needle.fails("iceberg-index", *lake.flags, *index, "--snapshot-id", second)


def test_deleting_every_row_empties_a_daemon_and_takes_a_flag_in_a_command(lake, index, needle, serve, tmp_path):
    table = lake.create(ROWS.schema)
    table.append(ROWS)
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    daemon = serve(*lake.flags, "--index", tmp_path / "followed", "--key-column", "k", "--refresh-secs", 0.1)
    table.delete()
    wait_for(lambda: daemon.rows(1) == [])
    assert "--allow-empty" in needle.fails("index", *index)
    needle("index", *index, "--allow-empty")
    assert found(needle, index, 1) == [[]]


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_partition_column_may_be_dropped(version, lake, index, needle):
    table = lake.create(ROWS.schema, {"format-version": version})
    with table.update_spec() as spec:
        spec.add_identity("app")
    table.append(ROWS)
    with table.update_spec() as spec:
        spec.remove_field("app")
    table.append(ROWS)
    with table.update_schema() as schema:
        schema.delete_column("app")
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    assert needle("query", 1, *index)["rows"] == [{"k": 1, "note": "one"}] * 2


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_path_that_is_added_again_at_the_same_size_gives_its_new_rows(version, lake, index, needle):
    table, path = lake.create(pa.schema({"k": pa.int64()}), {"format-version": version}), lake.folder / "day.parquet"
    catalogs.append_file(table, path, pa.table({"k": [1]}))
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    size = path.stat().st_size
    table.delete()
    catalogs.append_file(table, path, pa.table({"k": [2]}))
    assert path.stat().st_size == size
    needle("index", *index)
    assert found(needle, index, 1, 2, column="k") == [[], [2]]


@pytest.mark.parametrize("version", ["1", "2"])
def test_merging_manifests_reads_no_data_file_again(version, lake, index, needle):
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
    table = lake.create(ROWS.schema, {"format-version": version} | merging)
    for _ in range(3):
        table.append(ROWS)
        assert needle("iceberg-index", *lake.flags, *index, "--key-column", "k")["files_added"] == 1
    assert len(table.current_snapshot().manifests(table.io)) == 1


def lose_manifest(lake, table):
    table.append(ROWS)
    newest = table.current_snapshot().manifests(table.io)[0].manifest_path.removeprefix("file://")
    Path(newest).unlink()
    return newest


def recreate(lake, table):
    lake.catalog.drop_table(table.name())
    lake.create(ROWS.schema)
    return "dropped"


def drop_key(lake, table):
    with table.update_schema() as schema:
        schema.delete_column("k")
    with table.update_schema() as schema:
        schema.add_column("k", StringType())
    return "dropped"


def lose_data_file(lake, table):
    catalogs.append_file(table, lake.folder / "lost.parquet", ROWS)
    (lake.folder / "lost.parquet").unlink()
    return "lost.parquet"


def lose_name_mapping(lake, table):
    pq.write_table(ROWS, lake.folder / "plain.parquet")
    table.add_files([str(lake.folder / "plain.parquet")])
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    return "plain.parquet"


@pytest.mark.parametrize("mishap", [lose_manifest, recreate, drop_key, lose_data_file, lose_name_mapping])
def test_a_mishap_is_a_clear_error_and_the_old_index_stays(mishap, lake, index, needle):
    table = lake.create(ROWS.schema)
    table.append(ROWS)
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    words = mishap(lake, table)
    assert words in needle.fails("index", *index, "--skip-unreadable", "--allow-empty")
    assert words in needle.fails("index", *index, "--rebuild", "--allow-empty")
    assert found(needle, index, 1) == [["one"]]


def test_f2_a_following_daemon_does_not_undo_a_pinned_snapshot(lake, index, needle, serve):
    table = lake.create(ROWS.schema)
    table.append(ROWS)
    first = table.current_snapshot().snapshot_id
    table.delete("k = 1")
    daemon = serve(*lake.flags, *index, "--key-column", "k", "--refresh-secs", 0.5)
    needle("iceberg-index", *lake.flags, *index, "--snapshot-id", first)
    wait_for(lambda: b"restart the daemon" in daemon.get("/v1/indexes").body)
    assert found(needle, index, 1) == [["one"]]


def test_a_following_daemon_fails_closed_on_deletes_it_cannot_apply(tmp_path, index, serve, needle):
    table = shutil.copytree(SPARK_TABLES / "vectors", tmp_path / "table")
    [metadata] = table.glob("metadata/*.metadata.json")
    whole = json.loads(metadata.read_text())
    metadata.write_text(json.dumps(whole | {"current-snapshot-id": whole["snapshots"][0]["snapshot-id"], "refs": {}}))
    daemon = serve("--table", table, *index, "--key-column", "k", "--refresh-secs", 1)
    assert len(daemon.rows(1)) == 1
    for vectors in table.glob("data/*.puffin"):
        vectors.unlink()
    (tmp_path / "next").write_text(json.dumps(whole))
    (tmp_path / "next").rename(metadata)
    wait_for(lambda: daemon.query(1).get("error") == "iceberg_unsupported_deletes")


def test_a_postgres_password_comes_again_from_the_environment(request, index, needle):
    lake = catalogs.start("postgres", request)
    lake.create(Schema(NestedField(1, "k", StringType())))
    stranger = Cli({name: value for name, value in needle.env.items() if name != "PGPASSWORD"})
    with_password = [str(flag).replace("needle@", f"needle:{servers.SECRET_KEY}@") for flag in lake.flags]
    stranger("iceberg-index", *with_password, *index, "--key-column", "k")
    assert servers.SECRET_KEY.encode() not in stored_bytes(index)
    assert "PGPASSWORD" in stranger.fails("index", *index)
    assert not needle("index", *index)["changed"]


def test_vended_credentials_serve_commands_that_only_read_the_index(request, minio, index, needle, serve):
    lake = catalogs.start("sqlite on minio", request)
    table = lake.create(ROWS.schema)
    table.append(ROWS)
    # The store is at the same place, but only the catalog has its keys.
    needle.env |= {"AWS_ACCESS_KEY_ID": "nobody", "NEEDLE_ICEBERG_TOKEN": "catalog-token"}
    with catalogs.vending(table, "catalog-token", minio.pyiceberg_properties) as flags:
        needle("iceberg-index", *flags, *index, "--key-column", "k")
        assert found(needle, index, 1) == [["one"]]
        assert needle("verify", *index)["problems"] == []
        assert needle("forget", *index, "--key", 3)["rows"] == 1
        assert serve(*index).rows(2)[0]["note"] == "two"
        assert "credential" in needle.fails("iceberg-index", *flags, *index, "--no-vended-credentials", "--rebuild")
        complaint = needle.fails("index", *index, "--rest-token", "wrong-token")
    assert "401" in complaint
    assert "wrong-token" not in complaint
    assert not any(secret.encode() in stored_bytes(index) for secret in ("catalog-token", servers.SECRET_KEY))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--catalog rest --namespace db --table-name t", "--rest-uri"),
        ("--catalog sql --namespace db --table-name t", "--catalog-uri"),
        ("--catalog sql --catalog-uri sqlite:///none.db", "--namespace"),
        ("--table t --data d", "cannot be used with"),
        ("--table t --warehouse w", "--catalog rest"),
        ("--snapshot-id 1", "--table"),
        ("--table no-such-folder", "no Iceberg table"),
    ],
)
def test_flags_that_name_no_table_are_refused(flags, words, index, needle):
    assert words in needle.fails("iceberg-index", *flags.split(), *index, "--key-column", "k")
