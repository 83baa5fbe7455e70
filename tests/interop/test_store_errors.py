"""A wrong endpoint, bucket or credential is an error that says which, and harms no index."""

import pytest

import servers
from binaries import Cli

WRONG_SECRET = "not-the-dummy-secret"


@pytest.fixture(params=["endpoint", "access key", "secret"])
def mistake(request, minio):
    """A `needle` with one wrong setting, and the words that its error must hold."""
    with servers.refusing_endpoint() as nobody:
        wrong, words = {
            "endpoint": ({"AWS_ENDPOINT": nobody.endpoint}, nobody.endpoint.removeprefix("http://")),
            "access key": ({"AWS_ACCESS_KEY_ID": "nobody"}, "credential"),
            "secret": ({"AWS_SECRET_ACCESS_KEY": WRONG_SECRET}, "credential"),
        }[request.param]
        yield Cli(minio.env | wrong), words


@pytest.fixture
def local_index(bucket, disk, needle):
    bucket.write("data/a.parquet", k=["a"], n=[1])
    needle("index", "--data", bucket.url("data"), "--index", disk.url("index"), "--key-column", "k")
    return "--index", disk.url("index")


def test_a_failed_listing_says_why_and_never_empties_the_index(mistake, local_index, needle):
    mistaken, words = mistake
    complaint = mistaken.fails("index", *local_index, "--allow-empty")
    assert words in complaint.lower()
    assert WRONG_SECRET not in complaint
    assert servers.SECRET_KEY not in complaint
    assert needle.values("a", *local_index) == [1]


def test_an_index_that_cannot_be_reached_is_not_called_missing(mistake, bucket):
    mistaken, words = mistake
    assert words in mistaken.fails("query", "a", "--index", bucket.url("index")).lower()


def test_a_store_that_cannot_be_read_is_an_error_and_not_a_miss(mistake, local_index, serve):
    mistaken, words = mistake
    daemon = serve(*local_index, env=mistaken.env)
    assert daemon.values("a") == "internal"
    assert daemon.query("a", covering_only=1)["totals"]["value_count"] == 1
    assert words in daemon.log.lower()


@pytest.mark.parametrize("flag", ["--data", "--index"])
def test_a_missing_bucket_is_named(flag, bucket, needle):
    bucket.write("data/a.parquet", k=["a"])
    urls = {"--data": bucket.url("data"), "--index": bucket.url("index"), flag: "s3://mistyped/x"}
    complaint = needle.fails("index", "--key-column", "k", *(f"{name}={url}" for name, url in urls.items()))
    assert "mistyped" in complaint
    assert "bucket" in complaint.lower()


def test_credentials_are_not_stored_in_the_index(local_index, disk):
    stored = b"".join(map(disk.get, disk.names("index")))
    assert b"s3://" in stored
    assert servers.SECRET_KEY.encode() not in stored
    assert servers.ACCESS_KEY.encode() not in stored
