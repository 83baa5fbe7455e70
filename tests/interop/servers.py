"""Real servers from `PATH`, bound to loopback, with every update check and usage report off."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import boto3

from binaries import fetch
from processes import Process, free_ports

ACCESS_KEY = "dummy-access"
SECRET_KEY = "dummy-secret"
REGION = "us-east-1"


def program(name: str) -> str:
    path = shutil.which(name)
    assert path, f"{name} is not on PATH; .ci/run shows how to install it"
    # Resolved, so that a user who cannot enter the folder on PATH can still run it.
    return os.path.realpath(path)


@dataclass(frozen=True)
class S3:
    endpoint: str

    @property
    def env(self) -> dict[str, str]:
        """What Needle needs to reach this store."""
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    @property
    def pyiceberg_properties(self) -> dict[str, str]:
        return {
            "s3.endpoint": self.endpoint,
            "s3.region": REGION,
            "s3.access-key-id": ACCESS_KEY,
            "s3.secret-access-key": SECRET_KEY,
        }

    def client(self) -> Any:
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        return boto3.client("s3", endpoint_url=self.endpoint, region_name=REGION, **keys)


@dataclass(frozen=True)
class RestCatalog:
    uri: str
    warehouse: str
    s3: S3


@contextmanager
def minio(folder: Path) -> Iterator[S3]:
    [port] = free_ports(1)
    env = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    flags = "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"
    with Process(program("minio"), "server", *flags, folder / "data", env=env) as server:
        server.wait_until(lambda: fetch(f"http://127.0.0.1:{port}/minio/health/cluster").status == 200)
        yield S3(f"http://127.0.0.1:{port}")


@contextmanager
def seaweedfs(folder: Path) -> Iterator[RestCatalog]:
    """An Iceberg REST catalog, and the S3 store that holds its one table bucket."""
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    port = dict(zip([*names, "s3.port.iceberg"], free_ports(len(names) + 1), strict=True))
    flags = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.localSocket": folder / "s3.sock",
        **port,
    }
    catalog = RestCatalog(
        f"http://127.0.0.1:{port['s3.port.iceberg']}", "s3://warehouse", S3(f"http://127.0.0.1:{port['s3.port']}")
    )
    command = program("weed"), "server", *(f"-{name}={value}" for name, value in flags.items())
    with Process(*command, env={"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}) as server:
        server.wait_until(lambda: fetch(f"{catalog.uri}/v1/config").status == 200)
        subprocess.run(
            [program("weed"), "shell", f"-master=127.0.0.1:{port['master.port']}.{port['master.port.grpc']}"],
            input=b"s3tables.bucket -create -name warehouse -account 000000000000\n",
            check=True,
            capture_output=True,
            timeout=60,
        )
        yield catalog


class Postgres:
    """`uri` is an empty database. It has no password in it, and the server asks for `SECRET_KEY`."""

    def __init__(self, folder: str, user: str | None) -> None:
        [port] = free_ports(1)
        self.uri = f"postgresql://needle@127.0.0.1:{port}/postgres"
        flags = "-D", f"{folder}/data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"
        self._spawn = partial(Process, program("postgres"), *flags, user=user)

    def start(self) -> None:
        self._server = self._spawn()
        self._server.wait_until(lambda: "ready to accept connections" in self._server.log)

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """With `SIGQUIT`, as in a crash. A killed postmaster would leave its workers and shared memory behind."""
        self._server.child.send_signal(how)
        self._server.child.wait(30)


@contextmanager
def postgres() -> Iterator[Postgres]:
    user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(SECRET_KEY)
        if user:
            shutil.chown(folder, user)
        data = f"--pgdata={folder}/data"
        auth = "--username=needle", "--auth=scram-sha-256", f"--pwfile={folder}/password"
        with Process(program("initdb"), data, *auth, "--no-sync", "--no-locale", "--encoding=UTF8", user=user) as setup:
            assert setup.child.wait() == 0, setup.log
        server = Postgres(folder, user)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def prometheus(folder: Path, jobs: list[dict[str, object]]) -> Iterator[str]:
    """The URL of a Prometheus that runs these scrape jobs every second."""
    [port] = free_ports(1)
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    flags = f"--config.file={config}", f"--storage.tsdb.path={folder}/tsdb", f"--web.listen-address=127.0.0.1:{port}"
    with Process(program("prometheus"), *flags) as server:
        server.wait_until(lambda: fetch(f"http://127.0.0.1:{port}/-/ready").status == 200)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def jaeger() -> Iterator[tuple[str, str]]:
    """The URLs of the collector and the query service of a Jaeger that keeps spans in memory."""
    names = ["admin.http.", "collector.grpc-server.", "collector.http-server.", "http-server.", "query.grpc-server."]
    names += ["query.http-server.", "processor.jaeger-binary.server-", "processor.zipkin-compact.server-"]
    names += ["processor.jaeger-compact.server-"]
    port = dict(zip(names, free_ports(len(names)), strict=True))
    port["reporter.grpc."] = port["collector.grpc-server."]
    flags = [f"--{name}host-port=127.0.0.1:{number}" for name, number in port.items()]
    # Otherwise it traces its own queries, and sends them to the default port of an agent.
    env = {"JAEGER_DISABLED": "true", "JAEGER_AGENT_HOST": "127.0.0.1", "JAEGER_AGENT_PORT": str(port[names[-1]])}
    collector, query = (f"http://127.0.0.1:{port[f'{part}.http-server.']}" for part in ("collector", "query"))
    with Process(program("jaeger-all-in-one"), *flags, env=env | {"SPAN_STORAGE_TYPE": "memory"}) as server:
        server.wait_until(lambda: fetch(f"{query}/api/services").status == 200)
        yield collector, query


@contextmanager
def refusing_endpoint() -> Iterator[S3]:
    """A port that is ours but does not listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield S3(f"http://127.0.0.1:{held.getsockname()[1]}")
