"""Every example in the README and the docs is run, page by page and in order, and every link leads somewhere."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import servers
from binaries import BIN, Cli, fetch
from processes import Process, free_ports

ROOT = Path(__file__).parents[2]
PAGES = sorted(str(page.relative_to(ROOT)) for pattern in ("*.md", "docs/*.md") for page in ROOT.glob(pattern))
EXAMPLE = re.compile(r"^```(sh|console|python|sql)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# `.ci/run` runs the first, and the races take an hour.
RUN_ELSEWHERE = ("cargo test", "benches/run")
PORTS = {"--bind": 7780, "--ingest-bind": 8088, "--query-bind": 8089, "--grpc-bind": 4317}
PLAIN_INDEX_PAGES = {"HTTP.md"}
LISTENS = pa.table(
    {
        "user_id": ["ada", "bob"],
        "timestamp": [datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2)],
        "track_uri": ["a", "b"],
    }
)


@pytest.fixture(scope="module")
def store(minio, tmp_path_factory):
    """The buckets, files and table that the examples name."""
    folder, client = tmp_path_factory.mktemp("docs"), minio.client()
    for bucket in ("lake", "logs"):
        client.create_bucket(Bucket=bucket)
    pq.write_table(LISTENS, folder / "a.parquet")
    client.upload_file(folder / "a.parquet", "lake", "listens/a.parquet")
    catalog = SqlCatalog("docs", uri=f"sqlite:///{folder}/catalog", **minio.pyiceberg_properties)
    catalog.create_namespace("db")
    table = catalog.create_table("db.listens", LISTENS.schema, location="s3://lake/db/listens")
    table.append(LISTENS)
    source = table.metadata_location.removeprefix("s3://")
    client.copy_object(Bucket="lake", Key="db/listens/metadata/v1.metadata.json", CopySource=source)
    client.put_object(Bucket="lake", Key="db/listens/metadata/version-hint.text", Body=b"1")
    return minio


class Reader:
    """Types a page's examples into a folder of its own. Only addresses, secrets and absolute paths are changed."""

    def __init__(self, folder, store, running):
        self.folder, self.running = folder, running
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.env = store.env | {"PATH": f"{BIN}:{os.environ['PATH']}", "HOME": str(folder), "TMPDIR": str(folder)}
        self.changes = {f":{usual}": f":{self.ports[flag]}" for flag, usual in PORTS.items()} | {
            "http://127.0.0.1:9000": store.endpoint,
            "ID=minioadmin": f"ID={servers.ACCESS_KEY}",
            "KEY=minioadmin": f"KEY={servers.SECRET_KEY}",
            "0.0.0.0": "127.0.0.1",
            "/var/lib/needle": "state",
            "/run/secrets/needled": "token",
            "cargo run --release -p needled --no-default-features --bin needle --": "needle",
            "needle demo": "needle demo --rows 20000",
            " --rows 10000000": "",
        }

    def prepare(self):
        (self.folder / "listens").mkdir()
        pq.write_table(LISTENS, self.folder / "listens/a.parquet")
        (self.folder / "keys.txt").write_text("ada\nbob\n")
        (self.folder / "token").write_text("dummy-token\n")
        for index in ("idx", "idx/users", "idx/events"):
            Cli()("index", "--data", self.folder / "listens", "--index", self.folder / index, "--key-column", "user_id")
        self.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out fullchain.pem")

    def follow(self, kind, text):
        for old, new in self.changes.items():
            text = text.replace(old, new)
        if kind == "python":
            self.shell(shlex.join([sys.executable, "-c", text]))
        elif kind == "sql":
            for query in text.split(";\n\n"):
                reply = fetch(f"http://127.0.0.1:{self.ports['--query-bind']}/api/v1/sql", {"query": query})
                assert reply.status == 200, (query, reply.body)
        elif text.count(" &\n") > 1:
            self.run_cluster(text)
        else:
            lines = re.findall(r"^\$ (.*)", text, re.MULTILINE) if kind == "console" else text.splitlines()
            for command in commands(lines):
                self.type(command)

    def type(self, command):
        words = shlex.split(command.replace("\\\n", ""), comments=True)
        if not words or command.startswith(RUN_ELSEWHERE):
            return
        if words[0] == "export":
            self.env |= dict(word.split("=", 1) for word in words[1:])
        elif words[0] == "needled":
            self.serve([word for word in words if word != "&"])
        elif "--serve" in words:
            with self.start(words, NEEDLE_BIND="127.0.0.1:0") as demo:
                demo.wait_until(lambda: "listening on" in demo.log)
        elif words[:2] == ["curl", "-N"]:
            self.shell(f"{command} --max-time 1; test $? = 28")
        else:
            self.shell(command)

    def serve(self, words):
        """Takes the place of the daemon before it."""
        self.running.close()
        flags = self.ports if "--lake" in words else ["--bind"]
        binds = [f"{flag}=127.0.0.1:{self.ports[flag]}" for flag in flags if flag not in words]
        daemon = self.running.enter_context(self.start([*words, *binds]))
        daemon.wait_until(lambda: daemon.log.count("listening on") == len(flags))

    def run_cluster(self, script):
        """A script that starts several daemons, on a lake of their own. The one that names no address gets ours."""
        self.running.close()
        named = set(re.findall(r"-bind (\S+)", script))
        for address, port in zip(named, free_ports(len(named)), strict=True):
            script = script.replace(address, f"127.0.0.1:{port}")
        binds = " ".join(f"{flag}=127.0.0.1:{port}" for flag, port in self.ports.items())
        needled = f'needled() {{ [[ $* == *-bind* ]] || set -- "$@" {binds}; exec needled "$@"; }}'
        self.shell(f"mkdir cluster; cd cluster; trap 'kill $(jobs -p); wait' EXIT; {needled}\n{script}")

    def start(self, words, **env):
        return Process("env", f"--chdir={self.folder}", *words, env=self.env | env)

    def shell(self, command):
        script = f'set -o pipefail; curl() {{ command curl --fail-with-body --noproxy "*" "$@"; }}\n{command}'
        done = subprocess.run(
            ["bash", "-c", script], cwd=self.folder, env=os.environ | self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


def commands(lines):
    """Joins the lines that a quote or a backslash continues."""
    command = ""
    for line in lines:
        command += line
        if line.endswith("\\") or subprocess.run(["bash", "-nc", command], capture_output=True).returncode:
            command += "\n"
        else:
            yield command
            command = ""
    assert command == ""


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search((ROOT / page).read_text())])
def test_the_examples_run(page, store, tmp_path):
    with ExitStack() as running:
        reader = Reader(tmp_path, store, running)
        reader.prepare()
        reader.type("needled --index idx" if page in PLAIN_INDEX_PAGES else "needled --lake lake")
        for kind, text in EXAMPLE.findall((ROOT / page).read_text()):
            reader.follow(kind, text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (ROOT / page for page in PAGES):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
