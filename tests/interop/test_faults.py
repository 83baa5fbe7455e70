"""Killed writers, racing writers and files that change under a reader, on disk and on MinIO."""

import itertools
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from binaries import Cli
from gate import gate_before
from places import parquet_bytes
from processes import wait_for

on_minio = pytest.mark.parametrize("place", ["bucket"], indirect=True)


@pytest.fixture
def gate(minio):
    with gate_before(minio) as gate:
        yield gate


def add_file(place, n, rows=1):
    """A file in which the key `all` has the value `n`."""
    place.write(f"data/{n:03}.parquet", k=["all", *(f"{n}-{row}" for row in range(1, rows))], n=[n] * rows)


def assert_whole(needle, index, *allowed):
    assert needle.values("all", *index) in allowed
    assert needle("verify", *index)["problems"] == []


def kill_after(seconds, process):
    with process:
        time.sleep(seconds)


def test_f1_a_killed_first_build_can_be_run_again(place, build, index, needle):
    add_file(place, 0, rows=100_000)
    for seconds in (0.02, 0.05, 0.1, 0.2, 0.4):
        kill_after(seconds, needle.spawn(*build.args))
        done = needle.run("query", "all", *index, "--json")
        assert '"all"' in done.stdout if done.returncode == 0 else "needle index" in done.stderr
    build()
    assert_whole(needle, index, [0])


def test_f1_random_kills_leave_the_old_index_or_the_new(place, build, index, needle):
    rng = random.Random(1)
    add_file(place, 0, rows=20_000)
    started = time.monotonic()
    build()
    usual = time.monotonic() - started
    for n in range(1, 9):
        old, new = list(range(n)), list(range(n + 1))
        add_file(place, n, rows=20_000)
        kill_after(rng.uniform(0, usual), needle.spawn("index", *index))
        assert_whole(needle, index, old, new)
        needle("index", *index)
        kill_after(rng.uniform(0, usual), needle.spawn("compact", *index))
        assert_whole(needle, index, new)
    assert needle("compact", *index)["fragments_after"] == 1
    assert [name for name in place.names("index") if ".tmp" in name] == []


@on_minio
@pytest.mark.parametrize("command", ["index", "compact"])
def test_f1_a_kill_at_each_request_leaves_a_whole_index(command, place, build, index, needle, gate):
    add_file(place, 0)
    build()
    for n in itertools.count(1):
        add_file(place, n)
        if command == "compact":
            needle("index", *index)
        gate.hold(".", skip=n - 1)
        with Cli(gate.env).spawn(command, *index) as writer:
            wait_for(lambda: gate.reached.is_set() or writer.child.poll() is not None, pause=0.005)
        assert_whole(needle, index, list(range(n)), list(range(n + 1)))
        if not gate.reached.is_set():
            assert (writer.child.returncode, n > 3) == (0, True), writer.log
            return
        gate.opened.set()  # The dead writer's last request arrives late.
        needle("index", *index)
        needle("compact", *index)
        assert_whole(needle, index, list(range(n + 1)))


def was_told(writer):
    """Waits for a writer. True if it lost a race and said so, false if it succeeded."""
    lost = writer.child.wait(120) != 0
    assert not lost or "another" in writer.log.lower(), writer.log
    return lost


def test_f2_racing_writers_lose_no_update(place, build, index, needle):
    keys = [f"0-{row}" for row in range(1, 7)]
    add_file(place, 0, rows=1_000)
    build()
    with ExitStack() as running:
        writers = [running.enter_context(needle.spawn("forget", *index, "--key", key)) for key in keys]
        lost = list(map(was_told, writers))
    assert not all(lost)
    assert [bool(needle.values(key, *index)) for key in keys] == lost
    assert_whole(needle, index, [0])


def has_open(process, name):
    with suppress(FileNotFoundError):
        return any(link.readlink().name == name for link in Path(f"/proc/{process.child.pid}/fd").iterdir())


@pytest.mark.parametrize("place", ["disk"], indirect=True)
@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGKILL], ids=["resumed", "killed"])
def test_f2_a_paused_writer_on_disk_loses_no_update_and_leaves_no_lock(fate, place, build, index, needle):
    add_file(place, 0, rows=2)
    build()
    add_file(place, 1, rows=300_000)
    with needle.spawn("index", *index) as paused:
        paused.wait_until(lambda: has_open(paused, "001.parquet"), pause=0)
        paused.child.send_signal(signal.SIGSTOP)
        with needle.spawn("forget", *index, "--key", "0-1") as other:
            assert_whole(needle, index, [0])
            wait_for(lambda: other.log)
            paused.child.send_signal(fate)
            other_lost = was_told(other)
        if fate == signal.SIGCONT:
            assert not (was_told(paused) and other_lost)
    assert bool(needle.values("0-1", *index)) == other_lost
    needle("index", *index)
    assert_whole(needle, index, [0, 1])


@on_minio
@pytest.mark.parametrize("puts_done", [0, 1], ids=["before its fragment", "before its registry"])
def test_f2_a_paused_writer_on_a_store_cannot_undo_a_newer_index(puts_done, place, build, index, needle, gate):
    add_file(place, 0, rows=2)
    build()
    add_file(place, 1)
    gate.hold("PUT|POST", skip=puts_done)
    with Cli(gate.env).spawn("index", *index) as paused:
        paused.wait_until(gate.reached.is_set)
        add_file(place, 2)
        needle("index", *index)
        needle("forget", *index, "--key", "0-1")
        needle("compact", *index)
        gate.opened.set()
        assert was_told(paused)
    assert needle.values("0-1", *index) == []
    assert_whole(needle, index, [0, 1, 2])


def version(n):
    """Equal in size for every `n`, with the keys in other rows."""
    keys = [(row + 7 * n) % 3_000 for row in range(9_000)]
    return parquet_bytes({"k": keys, "n": [n] * 9_000, "m": [n] * 9_000}, compression="none", use_dictionary=False)


def test_f3_a_reply_holds_one_version_of_a_changing_file(place, index, serve):
    place.put("data/f.parquet", version(0))
    daemon = serve("--data", place.url("data"), "--key-column", "k", *index, "--refresh-secs", 1, "--cache-bytes", 0)

    def churn():
        for n in range(1, 31):
            if n % 3 == 0:
                place.delete("data/f.parquet")
            if n % 3 == 1 and not place.env:
                with Path(place.url("data/f.parquet")).open("r+b") as file:
                    file.write(version(n))
            else:
                place.put("data/f.parquet", version(n))
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(churn)
        while not writer.done():
            reply = daemon.query(5)
            if reply.get("error") != place.stale_error:
                assert reply.get("rows") in [[{"k": 5, "n": n, "m": n}] * 3 for n in range(31)], reply
        writer.result()
    wait_for(lambda: daemon.values(5) == [30] * 3)


@on_minio
@pytest.mark.parametrize("replaced", [True, False], ids=["replaced", "deleted"])
def test_f3_an_object_that_changes_while_its_read_is_on_the_way_is_stale(replaced, place, build, index, serve, gate):
    place.put("data/f.parquet", version(0))
    build()
    daemon = serve(*index, env=gate.env)
    gate.hold(r"GET \S+/f\.parquet")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(daemon.query, 5)
        assert gate.reached.wait(30)
        if replaced:
            place.put("data/f.parquet", version(1))
        else:
            place.delete("data/f.parquet")
        gate.opened.set()
    assert reply.result()["error"] == "s3_identity_mismatch"
    assert (reply.result()["live"] is not None) == replaced
