"""Each listener's OpenAPI page is true: Schemathesis makes requests from it, and checks the answers against it."""

import subprocess

import pytest
import yaml

import servers
from binaries import fetch

TOKEN = "dummy-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# The stream never ends, and the console's test reads it.
FLAGS = ["--seed=1", "--max-examples=15", "--phases=examples,fuzzing", "--exclude-path=/api/v1/stream", "--no-color"]


def hold_true(url, folder):
    # A pin that names nothing is 503 by design.
    allowed = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "503"]\n'
    (folder / "schemathesis.toml").write_text(allowed)
    command = [servers.program("schemathesis"), "run", f"{url}/openapi.yaml", f"--url={url}", f"--checks={CHECKS}"]
    header = f"--header=Authorization: Bearer {TOKEN}"
    done = subprocess.run([*command, header, *FLAGS], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr

    # A path or method that the listener lacks gives a documented 404 too, so each is also asked for without a token.
    spec = yaml.safe_load(fetch(f"{url}/openapi.yaml").body)
    for path, item in spec["paths"].items():
        filled = url + path.format(id="x", index="x", service="x")
        for method in item.keys() - {"parameters"}:
            is_open = item[method].get("security") == []
            assert fetch(filled, method=method.upper()).status == (200 if is_open else 401), (method, path)
            if path != "/api/v1/stream":
                reply = fetch(filled, headers=BEARER, method=method.upper())
                assert reply.status != 405, (method, path)
                assert b"no such path" not in reply.body, (method, path)


def test_the_lookup_listener(disk, needle, serve, tmp_path):
    disk.write("data/a.parquet", k=["ada", "ada", "bob"])
    needle("index", "--data", disk.url("data"), "--index", disk.url("index"), "--key-column", "k")
    hold_true(serve("--index", disk.url("index"), "--token", TOKEN).url, tmp_path)


@pytest.mark.parametrize("listener", ["ingest", "query", "lookup"])
def test_a_lake(open_lake, tmp_path, listener):
    lake = open_lake("--ingest-token", TOKEN, "--query-token", TOKEN)
    span = {"traceId": "0af7651916cd43dd8448eb211c80319c", "spanId": "b7ad6b7169203331", "name": "pay"}
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    export = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}
    assert fetch(f"{lake.url['ingest']}/v1/traces?commit=force", export, BEARER).status == 200
    hold_true(lake.url[listener], tmp_path)
