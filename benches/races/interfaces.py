"""The same work through each way of asking for it: result formats, jobs, commands, credentials and the stream."""

import json
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.client import HTTPResponse
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pyarrow as pa
from cryptography.hazmat.primitives.asymmetric import rsa

import access_logs
import peers
import sql_tables
from bench import Bench
from figures import Figure, versus
from lake_daemon import Client, LakeDaemon
from product import binary
from races.ingest import INDEX
from races.sql import moment
from timing import in_turns, medians, milliseconds

SAMPLES = 2000


def sql_results(bench: Bench) -> Iterator[Figure]:
    """Every column of a window of rows. The time includes turning the reply into rows or into Arrow."""
    rows = bench.rows // 5
    copy, daemon = sql_tables.parquet_copy(bench, rows), sql_tables.logs_in_needle(bench, rows)
    client, db = Client(daemon.query_port), peers.duckdb_view(copy.parent)

    def post(query: str, **options: str) -> bytes:
        return client.send("POST", "/api/v1/sql", json.dumps({"query": query, **options}).encode())

    def job(query: str) -> int:
        urls = json.loads(post(query, priority="batch"))
        while json.loads(client.send("GET", urls["status_url"]))["status"] in ("pending", "running"):
            time.sleep(0.001)
        return len(json.loads(client.send("GET", urls["result_url"]))["rows"])

    def lines(*command: object) -> int:
        return subprocess.check_output(list(map(str, command))).count(b"\n")

    url, view = f"http://127.0.0.1:{daemon.query_port}", f"CREATE VIEW logs AS FROM '{copy}'"
    db.execute(view)
    ways: dict[str, Callable[[str], int]] = {
        "DuckDB": lambda query: len(db.sql(query).to_arrow_table()),
        "DuckDB CLI": lambda query: lines(peers.DUCKDB_CLI, "-jsonlines", "-c", f"{view}; {query}"),
        "Arrow": lambda query: len(pa.ipc.open_stream(post(query, format="arrow")).read_all()),
        "Records": lambda query: len(json.loads(post(query))["rows"]),
        "NDJSON": lambda query: post(query, format="ndjson").count(b"\n"),
        "A job": job,
        "`needle sql`": lambda query: lines(binary("needle"), "sql", "--url", url, "--ndjson", "--sql", query),
    }
    for size in (10, rows // 20):
        starts = [number / 50 for number in range(1, 16)]
        windows = (f"timestamp >= {moment(rows, at)} AND timestamp < {moment(rows, at + size / rows)}" for at in starts)
        select = f"SELECT {', '.join(access_logs.COLUMNS)} FROM logs"
        ms = medians(ways, [f"{select} WHERE {window} ORDER BY timestamp" for window in windows])
        for way in list(ways)[2:]:
            peer = "DuckDB CLI" if "needle" in way else "DuckDB"
            yield Figure(f"{way}, {size:,} rows", ms[way], "ms", peer, ms[peer])


def index_commands(bench: Bench) -> Iterator[Figure]:
    """Each is a new process, on a small lake and on the usual one."""
    small, large = bench.lake("small"), bench.lake("unsorted")
    indexes = [(bench.build(lake.folder, lake.column)[0], lake.keys) for lake in (large, small)]
    commands = [
        ["query", "{key}"],
        ["explain", "{key}"],
        ["sql", "--key", "{key}", "--sql", "SELECT count(*) FROM hits"],
        ["stats"],
        ["verify"],
        ["forget", "--key", "{key}"],
    ]

    def run(command: list[str], index: object, keys: list[str], turn: int) -> None:
        words = [word.format(key=keys[turn % len(keys)]) for word in command]
        subprocess.check_output([binary("needle"), *words, "--index", str(index), "--json"])

    for command in commands:
        on_large, on_small = in_turns([partial(run, command, *each) for each in indexes], range(10))
        yield Figure(f"`needle {command[0]}`", on_large, "ms", "10,000 rows", on_small, "within")


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def credentials(bench: Bench) -> Iterator[Figure]:
    """A lookup in a small lake with no credentials, with a token, and with a JWT from a loopback issuer."""
    key, files = rsa.generate_private_key(65537, 2048), bench.new_path()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=files))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bench.running.callback(server.shutdown)
    issuer = f"http://127.0.0.1:{server.server_port}"
    (files / ".well-known").mkdir(parents=True)
    (files / ".well-known/openid-configuration").write_text(
        json.dumps({"issuer": issuer, "jwks_uri": f"{issuer}/keys"})
    )
    (files / "keys").write_text(f'{{"keys": [{jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key())}]}}')
    claims = {"iss": issuer, "aud": "needle", "exp": int(time.time()) + 3600}
    jwts = [jwt.encode(claims | {"sub": str(number)}, key, "RS256") for number in range(SAMPLES)]
    batch = next(access_logs.batches(access_logs.BATCH_ROWS, bench.seed))
    ids = batch["trace_id"].to_pylist()

    def looker(token: Callable[[int], str], *flags: str) -> Callable[[int], object]:
        with LakeDaemon(folder := bench.new_path()) as daemon:
            daemon.create(INDEX)
            daemon.writer().bulk(INDEX, access_logs.bulk(batch), "force")
        daemon = bench.running.enter_context(LakeDaemon(folder, None, *flags))

        def look_up(turn: int) -> int:
            daemon.lookups.headers = {"Authorization": f"Bearer {token(turn)}"} if flags else {}
            return daemon.lookup(INDEX, ids[turn])

        return look_up

    oidc, secret = ("--oidc-issuer", issuer, "--oidc-audience", "needle"), "0123456789abcdef" * 2
    ways = {
        "no credentials": looker(lambda _: ""),
        "A token": looker(lambda _: secret, "--ingest-token", secret[::-1], "--query-token", secret),
        "A JWT that was seen before": looker(lambda _: jwts[0], *oidc),
        "A new JWT": looker(jwts.__getitem__, *oidc),
    }
    ms = dict(zip(ways, in_turns(list(ways.values()), range(SAMPLES)), strict=True))
    return (versus(way, ms | {"Needle": ms[way]}, "no credentials", "within") for way in list(ways)[1:])


def write_and_hear(write: Callable[[], None], events: HTTPResponse, rows: int) -> None:
    write()
    while rows > 0:
        rows -= events.readline().startswith(b"data: ")


def stream(bench: Bench) -> Iterator[Figure]:
    """From sending a write until a listener has its last row."""
    daemon = bench.running.enter_context(LakeDaemon(bench.new_path()))
    daemon.create(INDEX)
    client, listener = daemon.writer(), daemon.writer().connection
    for rows in (1, access_logs.BATCH_ROWS):
        write = partial(client.bulk, INDEX, access_logs.bulk(next(access_logs.batches(rows, bench.seed))))
        alone = statistics.median(milliseconds(write) for _ in range(50))
        listener.request("GET", "/api/v1/stream")
        events = listener.getresponse()
        heard = statistics.median(milliseconds(partial(write_and_hear, write, events, rows)) for _ in range(50))
        listener.close()
        yield Figure(f"A write of {rows:,}, heard", heard, "ms", "acknowledged with no listener", alone, "within")
