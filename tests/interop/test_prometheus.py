"""Prometheus scrapes the daemon, and promtool accepts its pages."""

import subprocess
from urllib.parse import urlencode

import pytest

import servers
from binaries import fetch
from processes import wait_for

TOKEN = "dummy-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def daemon(disk, needle, serve):
    """A daemon that has answered three lookups with five rows, and refused one."""
    disk.write("data/a.parquet", k=["a", "a", "b"])
    needle("index", "--data", disk.url("data"), "--index", disk.url("index"), "--key-column", "k")
    daemon = serve("--index", disk.url("index"), "--token", TOKEN)
    assert [len(daemon.rows(key, headers=BEARER)) for key in "aab"] == [2, 2, 1]
    assert daemon.query("a")["error"] == "unauthenticated"
    return daemon


@pytest.mark.parametrize("path", ["/metrics", "/debug/metrics"])
def test_promtool_finds_nothing_wrong(daemon, path):
    page = daemon.get(path, headers=BEARER).body
    assert b"needled_" in page
    done = subprocess.run([servers.program("promtool"), "check", "metrics"], input=page, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_scrapes_counters_openly_and_histograms_with_the_token(daemon, tmp_path):
    target = {"static_configs": [{"targets": [daemon.url.removeprefix("http://")]}]}
    debug = target | {"metrics_path": "/debug/metrics"}
    jobs = [
        target | {"job_name": "open"},
        debug | {"job_name": "debug", "authorization": {"credentials": TOKEN}},
        debug | {"job_name": "tokenless"},
    ]
    with servers.prometheus(tmp_path, jobs) as url:

        def value(expression):
            query = f"{url}/api/v1/query?{urlencode({'query': expression})}"
            [sample] = wait_for(lambda: fetch(query).json()["data"]["result"], 60)
            return float(sample["value"][1])

        assert [value(f'up{{job="{job}"}}') for job in ("open", "debug", "tokenless")] == [1, 1, 0]
        assert value('needled_rows_returned_total{job="open"}') == 5
        assert value('needled_requests_total{job="open",route=~".*query",status="200"}') == 3
        assert value('needled_errors_total{job="open",code="unauthenticated"}') >= 1
        assert 0 < value('histogram_quantile(0.5, {__name__=~".+_bucket",job="debug",route=~".*query"})') < 60
