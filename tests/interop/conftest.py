"""Fixtures. The binaries come from `NEEDLE_BIN` (default: `target/debug`), the servers from `PATH`."""

from contextlib import ExitStack
from functools import partial

import pytest

import servers
from binaries import Cli, Daemon
from lake_process import Lake
from places import Bucket, Disk
from processes import forget_cloud_settings


def pytest_configure():
    forget_cloud_settings()


@pytest.fixture
def needle():
    """`needle("index", ...)` runs a command and gives its JSON report."""
    return Cli()


@pytest.fixture
def serve(needle):
    """`serve(*flags)` runs a daemon, in the environment of `needle`, until the test ends."""
    with ExitStack() as running:

        def start(*flags, env=None):
            daemon = running.enter_context(Daemon(*flags, env=env or needle.env))
            daemon.wait_until_listening()
            return daemon

        yield start


@pytest.fixture
def open_lake(needle, tmp_path):
    """`open_lake(*flags, **settings)` runs `needled --lake`, in the environment of `needle`, until the test ends."""
    with ExitStack() as running:

        def start(*flags, lake=tmp_path / "lake", **settings):
            process = running.enter_context(Lake("--lake", lake, *flags, env=needle.env | settings))
            process.wait_until_listening()
            return process

        yield start


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as store:
        yield store


@pytest.fixture(scope="session")
def rest_catalog(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as catalog:
        yield catalog


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server.uri


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path)


@pytest.fixture
def bucket(minio, needle):
    """A new MinIO bucket, which `needle` and `serve` are set up to reach."""
    needle.env |= minio.env
    return Bucket(minio)


@pytest.fixture(params=["disk", "bucket"])
def place(request):
    """Runs the test on disk and on MinIO."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def build(place, needle):
    """`build(*flags)` indexes the place's `data` folder by `k` into its `index` folder, and gives the report."""
    return partial(needle, "index", "--data", place.url("data"), "--index", place.url("index"), "--key-column", "k")


@pytest.fixture
def index(place):
    """The flags that name the index that `build` makes."""
    return "--index", place.url("index")
