"""Runs Postgres, MinIO, two ingesters, a compactor and three query processes on loopback, in temporary folders."""

import argparse
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import servers
from lake_process import Lake
from places import Bucket
from processes import Env, forget_cloud_settings


@dataclass
class Cluster:
    """A lake and its catalog, and the processes on them. Those end when `running` closes."""

    lake: str
    env: dict[str, str]
    folder: Path
    running: ExitStack
    ingesters: list[Lake] = field(default_factory=list)
    queries: list[Lake] = field(default_factory=list)

    def add(self, roles: str, *flags: object, data_dir: Path | None = None, **settings: str) -> Lake:
        own = "--lake", self.lake, "--data-dir", data_dir or tempfile.mkdtemp(dir=self.folder), "--roles", roles
        process = self.running.enter_context(Lake(*own, *flags, env=self.env | settings))
        process.wait_until_listening(roles)
        return process

    def add_usual_processes(self) -> None:
        self.ingesters = [self.add("ingest") for _ in range(2)]
        self.add("compact")
        token = secrets.token_hex()
        workers = [self.add("query", NEEDLE_PEER_TOKEN=token) for _ in range(2)]
        peers = ",".join(worker.url["query"] for worker in workers)
        self.queries = [self.add("query", "--query-peers", peers, NEEDLE_PEER_TOKEN=token), *workers]

    def addresses(self) -> dict[str, str]:
        listeners = {"ingest": self.ingesters, "query": self.queries, "lookup": self.queries}
        return {
            f"{name.upper()}_{number}": process.url[name]
            for name, processes in listeners.items()
            for number, process in enumerate(processes, 1)
        }


@contextmanager
def cluster_on(catalog: str, store: servers.S3, settings: Env) -> Iterator[Cluster]:
    """A new bucket, with no process on it yet."""
    env = store.env | {"NEEDLE_LAKE_CATALOG": catalog, "PGPASSWORD": servers.SECRET_KEY, **settings}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        yield Cluster(Bucket(store).url("lake"), env, Path(folder), running)


def main() -> int:
    parser = argparse.ArgumentParser("scripts/local-cluster", description=__doc__)
    parser.add_argument("--servers-only", action="store_true", help="start only Postgres and MinIO")
    parser.add_argument("command", nargs="*", help="after --: run this with the printed variables set, and then stop")
    args = parser.parse_args()
    timers = {name: value for name, value in os.environ.items() if name.startswith("NEEDLE_") and "_SECS" in name}
    forget_cloud_settings()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as folder,
        servers.minio(Path(folder)) as store,
        servers.postgres() as postgres,
        cluster_on(postgres.uri, store, {"NEEDLE_COMMIT_SECS": "5"} | timers) as cluster,
    ):
        if not args.servers_only:
            cluster.add_usual_processes()
        variables = {"LAKE": cluster.lake} | cluster.env | cluster.addresses()
        if args.command:
            return subprocess.call(args.command, env=os.environ | variables)
        print(*(f"export {name}={shlex.quote(value)}" for name, value in variables.items()), sep="\n")
        print("# Ready. Ctrl-C stops it, and deletes its data.", flush=True)
        signal.pause()
    # A command that was interrupted has not passed.
    return 130 if args.command else 0


if __name__ == "__main__":
    sys.exit(main())
