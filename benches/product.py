"""The `needle` command, and `needled` with its client."""

import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import pyarrow as pa

from timing import Cost, cost_of


def binary(name: str) -> Path:
    return Path(os.environ["NEEDLE_BIN"], name).resolve()


def needle(*args: object) -> Cost:
    return cost_of(binary("needle"), *args, "--json")


class Daemon:
    """`needled` with its cache off and identity checks on, and one kept-alive connection to it."""

    def __init__(self, index: object, *flags: object) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        command = binary("needled"), "--index", index, "--bind", f"127.0.0.1:{self.port}", "--cache-bytes", 0, *flags
        self.process = subprocess.Popen([str(part) for part in command], env=os.environ | {"NEEDLE_LOG": "warn"})
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port)

    def __enter__(self) -> Self:
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.001)
        raise RuntimeError("needled exited before it listened")

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def lookup(self, key: str, offset: int = 0) -> int:
        """Fetches the key's rows from `offset` on, in as many pages as they take."""
        self.connection.request("GET", f"/v1/query?key={quote(key)}&offset={offset}")
        page = json.loads(self.connection.getresponse().read())
        seen = offset + len(page["rows"])
        return self.lookup(key, seen) if seen < page["totals"]["value_count"] else seen

    def send(self, path: str, body: object = None) -> bytes:
        if body is None:
            self.connection.request("GET", path)
        else:
            self.connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.status} {content!r}")
        return content

    def json(self, path: str, **params: object) -> Any:
        return json.loads(self.send(f"{path}?{urlencode(params)}"))

    def arrow_rows(self, path: str, body: object = None) -> int:
        return len(pa.ipc.open_stream(self.send(path, body)).read_all())

    def batch(self, keys: Sequence[str]) -> int:
        return self.arrow_rows("/v1/batch", {"keys": keys, "format": "arrow"})

    def open_descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))
