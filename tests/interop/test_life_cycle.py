"""An index follows its data. Every test runs on disk, and with both data and index on MinIO."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from places import parquet_bytes
from processes import wait_for

FOLLOWING = "--refresh-secs", 1


@pytest.fixture
def two_files(place):
    place.write("data/1.parquet", k=["ann", "bo"], n=[1, 2], mail=["ann@x", "bo@x"])
    place.write("data/3.parquet", k=["cy", "ann"], n=[3, 4], mail=["cy@x", "ann@x"])


def test_a_new_replica_needs_only_the_index_url(two_files, build, index, serve):
    build()
    for replica in (serve(*index), serve(*index, "--full-index", "--cache-bytes", 0)):
        assert [replica.values(key) for key in ("ann", "bo", "cy", "di")] == [[1, 4], [2], [3], []]


def test_data_and_index_may_be_in_different_places(disk, bucket, needle):
    for data, home in [(disk, bucket), (bucket, disk)]:
        data.write("data/a.parquet", k=[1], n=[data.root])
        needle("index", "--data", data.url("data"), "--index", home.url("index"), "--key-column", "k")
        assert needle.values(1, "--index", home.url("index")) == [data.root]


def test_an_index_inside_its_data_folder_is_not_taken_for_data(two_files, place, needle):
    inside = "--index", place.url("data/index")
    needle("index", "--data", place.url("data"), *inside, "--key-column", "k")
    report = needle("index", *inside)
    assert (report["changed"], report["files"], report["not_parquet"]) == (False, 2, [])


def test_a_refresh_reads_only_what_changed(two_files, place, build, index, needle):
    build()
    assert not needle("index", *index)["changed"]
    place.write("data/2.parquet", k=["ann"], n=[5])
    place.delete("data/1.parquet")
    report = needle("index", *index)
    assert [report[count] for count in ("files", "files_added", "files_dropped", "rows_indexed")] == [2, 1, 1, 1]
    assert [needle.values(key, *index) for key in ("ann", "bo")] == [[5, 4], []]


def test_no_request_fails_while_refreshes_and_compactions_land(two_files, place, build, index, needle, serve):
    build()
    daemon = serve(*index, *FOLLOWING)

    def grow():
        for n in range(5, 11):
            place.write(f"data/4-{n:02}.parquet", k=["ann"], n=[n])
            needle("index", *index)
            if n % 3 == 1:
                needle("compact", *index)

    final = [1, *range(4, 11)]
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(grow)

        def caught_up():
            seen = daemon.values("ann")
            assert len(seen) >= 2
            assert seen == final[: len(seen)]
            return writer.done() and (writer.result() or seen == final)

        wait_for(caught_up, 120, pause=0.005)
    wait_for(lambda: daemon.get("/v1/stats").json()["num_fragments"] == 1)
    assert daemon.values("ann") == final


def test_compaction_reads_no_data_file(two_files, place, build, index, needle):
    build()
    place.write("data/2.parquet", k=["ann"], n=[5])
    needle("index", *index)
    before = needle("query", "ann", *index, "--covering-only")["covering"]
    for name in place.names("data"):
        place.delete(name)
    report = needle("compact", *index)
    assert (report["fragments_before"], report["fragments_after"], len(before)) == (2, 1, 3)
    assert needle("query", "ann", *index, "--covering-only")["covering"] == before


def test_a_following_daemon_outlives_a_half_written_file(two_files, place, index, serve):
    daemon = serve("--data", place.url("data"), "--key-column", "k", *index, *FOLLOWING)
    whole = parquet_bytes({"k": ["ann"], "n": [5]})
    place.put("data/2.parquet", whole[:-20])
    wait_for(lambda: b"2.parquet" in daemon.get("/v1/indexes").body)
    assert daemon.values("ann") == [1, 4]
    place.put("data/2.parquet", whole)
    wait_for(lambda: daemon.values("ann") == [1, 5, 4])


def test_verify_names_changed_and_missing_data(two_files, place, build, index, needle):
    build()
    assert needle("verify", *index)["problems"] == []
    place.write("data/1.parquet", k=["other"], n=[9])
    place.delete("data/3.parquet")
    complaint = needle.fails("verify", *index)
    assert "1.parquet" in complaint
    assert "3.parquet" in complaint


def test_verify_names_a_damaged_index_file(two_files, place, build, index, needle):
    build()
    for name in place.names("index"):
        if whole := place.get(name):
            middle = len(whole) // 2
            place.put(name, whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
            assert name.rpartition("/")[2] in needle.fails("verify", *index)
            place.put(name, whole)
    assert needle("verify", *index)["problems"] == []


def test_a_forgotten_key_stays_hidden_and_leaves_no_trace(two_files, place, build, index, needle, serve):
    place.write("data/5.parquet", k=["a-private-name"] * 2, n=[6, 7], mail=["p@x", "bo@x"])
    build("--secondary-column", "mail")
    needle("forget", *index, "--key", "a-private-name")
    place.write("data/6.parquet", k=["a-private-name"], n=[8], mail=["p@x"])
    needle("index", *index)
    needle("compact", *index)
    daemon = serve(*index, *FOLLOWING)
    assert daemon.values("a-private-name") == daemon.values("p@x", by="mail") == []
    assert daemon.query("bo@x", by="mail", covering_only=1)["totals"]["value_count"] == 1
    assert not any(b"a-private-name" in place.get(name) for name in place.names("index"))
    needle("forget", *index, "--key", "a-private-name", "--undo")
    wait_for(lambda: daemon.values("a-private-name") == [6, 7, 8])


def test_a_listing_goes_past_a_thousand_objects(place, build, index, serve):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: place.write(f"data/{n:04}.parquet", k=["all", str(n)], n=[n, n]), range(1_050)))
    assert build()["files"] == 1_050
    daemon = serve(*index)
    assert daemon.values(1_049) == [1_049]
    assert daemon.values("all") == list(range(1_050))


def test_an_empty_listing_empties_the_index_only_when_allowed(two_files, place, build, index, needle):
    build()
    for name in place.names("data"):
        place.delete(name)
    assert "--allow-empty" in needle.fails("index", *index)
    assert needle("stats", *index)["num_files"] == 2
    assert needle("index", *index, "--allow-empty")["files"] == 0


def test_a_folder_does_not_take_in_a_neighbour_with_a_longer_name(two_files, place, build):
    place.write("data-old/1.parquet", k=["ann"], n=[0])
    assert build()["files"] == 2


def test_o1_object_names_are_literal(place, build, index, serve):
    folders = {"p=a:b/f": "a:b", "p=a%3Ab/f": "a:b", "p=c d/f+1": "c d", "p=é/f#1": "é", "p=q/f?%[1]": "q"}
    for name in folders:
        place.write(f"data/{name}.parquet", k=[name])
    build()
    daemon = serve(*index)
    for name, value in folders.items():
        reply = daemon.query(name)
        assert reply["rows"] == [{"k": name, "p": value}]
        assert reply["covering_values"][0]["file"] == f"{name}.parquet"


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
def test_o2_a_file_replaced_by_one_of_equal_size_is_noticed(cache_bytes, place, build, index, needle, serve):
    old, new = (
        parquet_bytes(rows, compression="none")
        for rows in ({"k": ["a", "b"], "n": [10, 20]}, {"k": ["b", "a"], "n": [30, 40]})
    )
    assert len(old) == len(new)
    place.put("data/f.parquet", old)
    build()
    daemon = serve(*index, *FOLLOWING, "--cache-bytes", cache_bytes)
    assert daemon.values("a") == [10]
    place.put("data/f.parquet", new)
    if cache_bytes and place.env:  # Cached bytes of a remote file are trusted for --refresh-secs.
        wait_for(lambda: daemon.values("a") != [10], 5)
    for key in "ab":
        error = daemon.query(key)
        assert error["error"] == place.stale_error
        assert error["path"].endswith("f.parquet")
    needle("index", *index)
    wait_for(lambda: daemon.values("a") == [40])


def test_o3_job_markers_are_not_data(place, build, index, needle):
    rows = parquet_bytes({"k": [1, 2, 3], "n": [1, 2, 3]})
    place.put("data/", b"")
    place.put("data/_SUCCESS", b"")
    place.put("data/.part-0.snappy.parquet.crc", b"crc\0")
    place.put("data/part-0.snappy.parquet", rows)
    place.put("data/_temporary/0/part-0.snappy.parquet", rows)
    build()
    assert [needle.values(key, *index) for key in (1, 2, 3)] == [[1], [2], [3]]


def test_p4_columns_are_matched_by_name(place, build, index, serve):
    place.write("data/a.parquet", k=[1], city=["Oslo"], team=["red"])
    place.write("data/b.parquet", team=["blue"], k=[1], city=["Lima"])
    build()
    daemon = serve(*index)
    assert daemon.rows(1) == [{"k": 1, "city": "Oslo", "team": "red"}, {"k": 1, "city": "Lima", "team": "blue"}]
    assert daemon.rows(1, columns="city") == [{"city": "Oslo"}, {"city": "Lima"}]


@pytest.mark.parametrize("destination", ["disk", "bucket"])
def test_optimize_keeps_every_row_and_gathers_each_key(destination, place, needle, request):
    out = request.getfixturevalue(destination)
    keys = np.random.default_rng(1).integers(0, 300, 9_000)
    for part in np.split(np.arange(len(keys)), 3):
        place.write(f"data/{part[0]:04}.parquet", k=keys[part], n=part)
    originals = {name: place.get(name) for name in place.names("data")}
    needle("optimize", "--data", place.url("data"), "--out", out.url("out"), "--key-column", "k")
    assert {name: place.get(name) for name in place.names("data")} == originals

    files = [name for name in out.names("out") if name.endswith(".parquet")]
    copy = pa.concat_tables(pq.read_table(io.BytesIO(out.get(name))) for name in files)
    assert copy.sort_by("n").to_pydict() == {"k": keys.tolist(), "n": list(range(len(keys)))}
    needle("index", "--data", out.url("out"), "--index", out.url("index"), "--key-column", "k")
    reply = needle("query", 7, "--index", out.url("index"))
    assert sorted(row["n"] for row in reply["rows"]) == np.flatnonzero(keys == 7).tolist()
    assert reply["totals"]["files_touched"] == 1
