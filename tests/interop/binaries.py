"""The `needle` command and the `needled` daemon, used as a user would."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa

from processes import Env, Process

BIN = Path(os.environ.get("NEEDLE_BIN", Path(__file__).parents[2] / "target/debug")).resolve()
ARROW = "application/vnd.apache.arrow.stream"


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def table(self) -> pa.Table:
        assert (self.status, self.content_type) == (200, ARROW), self.body
        table = pa.ipc.open_stream(self.body).read_all()
        table.validate(full=True)
        return table


def fetch(url: str, body: object = None, headers: Env | None = None, method: str | None = None) -> Reply:
    """GET `url`, or POST `body` to it as JSON. No proxy is used."""
    request = urllib.request.Request(url, headers=dict(headers or {}), method=method)
    if body is not None:
        request.data = json.dumps(body).encode()
        request.add_header("Content-Type", "application/json")
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Reply(response.status, response.headers["Content-Type"], response.read())


@dataclass
class Cli:
    """`needle`, with `env` added to the environment of every run."""

    env: dict[str, str] = field(default_factory=dict)

    def run(self, *args: object) -> subprocess.CompletedProcess[str]:
        command = [str(part) for part in (BIN / "needle", *args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | self.env)
        assert "panicked" not in done.stderr, done.stderr
        return done

    def __call__(self, *args: object) -> Any:
        """The JSON report of a command that must succeed."""
        done = self.run(*args, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def fails(self, *args: object) -> str:
        """The output of a command that must fail."""
        done = self.run(*args)
        assert done.returncode != 0, done.stdout
        return done.stdout + done.stderr

    def values(self, key: object, *flags: object, column: str = "n") -> list[Any]:
        """One column of a key's rows."""
        return [row[column] for row in self("query", key, *flags)["rows"]]

    def spawn(self, *args: object) -> Process:
        return Process(BIN / "needle", *args, env=self.env)


class Daemon(Process):
    """`needled` on a loopback port of its own choosing."""

    def __init__(self, *args: object, env: Env) -> None:
        super().__init__(BIN / "needled", "--bind", "127.0.0.1:0", *args, env=env)
        self.url = ""

    def wait_until_listening(self) -> None:
        self.url = self.wait_until(lambda: re.search(r"listening on (\S+)\s", self.log), pause=0.01)[1]

    def get(self, path: str, headers: Env | None = None, **params: object) -> Reply:
        return fetch(f"{self.url}{path}?{urlencode(params)}", headers=headers)

    def post(self, path: str, body: object, headers: Env | None = None) -> Reply:
        return fetch(f"{self.url}{path}", body, headers)

    def query(self, key: object, **params: Any) -> Any:
        """The body of `/v1/query`, whether it holds rows or an error."""
        return self.get("/v1/query", key=key, **params).json()

    def rows(self, key: object, **params: Any) -> list[dict[str, Any]]:
        body = self.query(key, **params)
        assert "rows" in body, f"{body}\n{self.log}"
        return list(body["rows"])

    def values(self, key: object, column: str = "n", **params: Any) -> list[Any] | str:
        """One column of a key's rows, or the error's code."""
        body = self.query(key, **params)
        return [row[column] for row in body["rows"]] if "rows" in body else str(body["error"])
