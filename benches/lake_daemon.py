"""`needled --lake` with its default settings, and its clients."""

import http.client
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from access_logs import MAPPING
from product import binary

BINDS = ["--ingest-bind", "--query-bind", "--bind", "--grpc-bind"]


class Client:
    """One kept-alive connection."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        self.headers: dict[str, str] = {}
        self.refusals = 0

    def send(self, method: str, path: str, body: bytes | None = None, kind: str = "json") -> bytes:
        """Sends again after a 503. It does not wait for `Retry-After`, which would time the client's sleep."""
        headers = self.headers | ({"Content-Type": f"application/{kind}"} if body else {})
        while True:
            self.connection.request(method, path, body, headers)
            response = self.connection.getresponse()
            content = response.read()
            if response.status < 300:
                return content
            if response.status != 503:
                raise RuntimeError(f"{path}: {response.status} {content[:500]!r}")
            self.refusals += 1
            time.sleep(0.02)

    def bulk(self, index: str, body: bytes, commit: str = "wait_for") -> None:
        reply = self.send("POST", f"/{index}/_bulk?commit={commit}", body, "x-ndjson")
        if b'"errors":false' not in reply[:100]:
            raise RuntimeError(f"documents were refused: {reply[:500]!r}")


class LakeDaemon:
    def __init__(self, folder: Path | str, settings: Mapping[str, object] | None = None, *flags: object) -> None:
        with ExitStack() as held:
            ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in BINDS]
        self.folder = Path(folder)
        self.ingest_port, self.query_port, lookup_port, self.grpc_port = ports
        self.lookups = Client(lookup_port)
        binds = [word for flag, port in zip(BINDS, ports, strict=True) for word in (flag, f"127.0.0.1:{port}")]
        env = os.environ | {"NEEDLE_LOG": "warn"} | {name: str(value) for name, value in (settings or {}).items()}
        self.process = subprocess.Popen([binary("needled"), "--lake", folder, *binds, *map(str, flags)], env=env)

    def __enter__(self) -> Self:
        while self.process.poll() is None:
            try:
                for port in (self.ingest_port, self.query_port):
                    Client(port).send("GET", "/readyz")
                return self
            except ConnectionError:
                time.sleep(0.005)
        raise RuntimeError("needled exited before it was ready")

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def writer(self) -> Client:
        return Client(self.ingest_port)

    def manage(self, method: str, path: str, body: object = None) -> Any:
        encoded = None if body is None else json.dumps(body).encode()
        return json.loads(Client(self.query_port).send(method, f"/api/v1/{path}", encoded))

    def create(self, index: str) -> None:
        self.manage("POST", "indexes", {"index_id": index, "doc_mapping": MAPPING})

    def uncommitted_rows(self, index: str) -> int:
        return int(self.manage("GET", f"indexes/{index}/status")["wal_rows"])

    def lookup(self, index: str, key: str) -> int:
        return len(json.loads(self.lookups.send("GET", f"/v1/query?index={index}&key={key}"))["rows"])

    def metric(self, name: str) -> float:
        lines = self.writer().send("GET", "/metrics").decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def peak_mib(self) -> float:
        return self.status_mib("VmHWM")

    def status_mib(self, name: str) -> float:
        [kib] = re.findall(rf"{name}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(kib) / 1024
