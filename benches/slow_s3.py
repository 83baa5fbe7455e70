"""An S3 endpoint over a folder, on loopback, that delays and records every request. It takes plain PUTs only.

It shares the cores with what it measures, so it runs in its own process, parses little and replies by `sendfile`.
"""

import http.client
import json
import os
import re
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

BUCKET = "bench"


class Request(NamedTuple):
    arrival: float
    method: str
    reads_footer: bool
    length: int


def etag(stat: os.stat_result) -> str:
    return f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"'


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, root: Path, most_at_once: int) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.root = root
        self.places = threading.Semaphore(most_at_once)
        self.delay = 0.0
        self.log: list[Request] = []

    def listing(self, prefix: str, by_folder: bool) -> str:
        items = {}
        for path in (self.root / prefix.rpartition("/")[0]).glob("*" if by_folder else "**/*"):
            name, stat = str(path.relative_to(self.root)), path.stat()
            if path.is_file():
                modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(stat.st_mtime))
                facts = f"<LastModified>{modified}</LastModified><ETag>{etag(stat)}</ETag><Size>{stat.st_size}</Size>"
                items[name] = f"<Contents><Key>{escape(name)}</Key>{facts}</Contents>"
            elif by_folder:
                items[name] = f"<CommonPrefixes><Prefix>{escape(name)}/</Prefix></CommonPrefixes>"
        found = "".join(items[name] for name in sorted(items) if name.startswith(prefix))
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{found}</ListBucketResult>"


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            while line := self.rfile.readline():
                self.method, target, _ = line.decode().split()
                headers = {}
                while header := self.rfile.readline().strip():
                    name, _, value = header.decode().partition(":")
                    headers[name.lower()] = value.strip()
                path, _, query = target.partition("?")
                with self.server.places:
                    self.arrival = time.monotonic()
                    self.answer(unquote(path).removeprefix(f"/{BUCKET}").lstrip("/"), dict(parse_qsl(query)), headers)

    def answer(self, name: str, query: dict[str, str], headers: dict[str, str]) -> None:
        content = self.rfile.read(int(headers.get("content-length", 0)))
        if "delay" in query:  # Sets the delay, and hands over the log.
            log, self.server.log, self.server.delay = self.server.log, [], float(query["delay"])
            body = json.dumps(log)
            self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        elif ".." in f"{name}/{query.get('prefix')}".split("/"):
            self.send_text(403, "<Error><Code>AccessDenied</Code></Error>")
        elif self.method == "POST":  # Deletes objects. They stay until the race's folder goes.
            deleted = "".join(f"<Deleted>{key}</Deleted>" for key in re.findall("<Key>.*?</Key>", content.decode()))
            self.send_text(200, f"<DeleteResult>{deleted}</DeleteResult>")
        elif self.method == "PUT":
            self.store(self.server.root / name, content)
        elif not name:
            self.send_text(200, self.server.listing(query.get("prefix", "").lstrip("/"), "delimiter" in query))
        elif (self.server.root / name).is_file():
            self.send_object(self.server.root / name, headers)
        else:
            self.send_text(404, "<Error><Code>NoSuchKey</Code></Error>")

    def store(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.send_head(200, 0, f"ETag: {etag(path.stat())}\r\n")

    def send_object(self, path: Path, headers: dict[str, str]) -> None:
        stat = path.stat()
        if headers.get("if-match", etag(stat)) != etag(stat):
            return self.send_text(412, "<Error><Code>PreconditionFailed</Code></Error>")
        start, end = 0, stat.st_size
        extra = f"ETag: {etag(stat)}\r\nLast-Modified: {formatdate(stat.st_mtime, usegmt=True)}\r\n"
        if "range" in headers:
            first, last = headers["range"].removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, end - int(last))
            end = min(end, int(last) + 1) if first and last else end
            extra += f"Content-Range: bytes {start}-{end - 1}/{stat.st_size}\r\n"
        reads_footer = path.suffix == ".parquet" and end > stat.st_size - 8
        self.send_head(206 if "range" in headers else 200, end - start, extra, reads_footer)
        if self.method == "GET":
            with path.open("rb", buffering=0) as file:
                while start < end:
                    start += os.sendfile(self.connection.fileno(), file.fileno(), start, end - start)
        return None

    def send_text(self, status: int, text: str) -> None:
        self.send_head(status, len(text.encode()))
        if self.method != "HEAD":
            self.wfile.write(text.encode())

    def send_head(self, status: int, length: int, extra: str = "", reads_footer: bool = False) -> None:
        self.server.log.append(Request(self.arrival, self.method, reads_footer, length))
        time.sleep(max(0, self.arrival + self.server.delay - time.monotonic()))
        self.wfile.write(f"HTTP/1.1 {status} S3\r\nContent-Length: {length}\r\n{extra}\r\n".encode())


class SlowS3:
    """The racer's side of the server."""

    def __init__(self, root: Path, port: int) -> None:
        self.root = root
        self.address = f"127.0.0.1:{port}"
        self.connection = http.client.HTTPConnection(self.address)
        self.delay = 0.0
        self.options = {
            "aws_endpoint": f"http://{self.address}",
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
            "aws_access_key_id": "dummy",
            "aws_secret_access_key": "dummy",
        }

    def url(self, path: Path) -> str:
        return f"s3://{BUCKET}/{path.relative_to(self.root)}"

    def set_delay(self, seconds: float) -> None:
        self.delay = seconds
        self.take_requests()

    def take_requests(self) -> list[Request]:
        """The requests since the last call."""
        self.connection.request("POST", f"/?delay={self.delay}")
        return sorted(Request(*request) for request in json.load(self.connection.getresponse()))

    def waves(self, requests: list[Request]) -> int:
        """A request that arrives after a wave's first reply was due starts the next wave."""
        starts: list[float] = []
        for request in requests:
            if not starts or request.arrival >= starts[-1] + self.delay:
                starts.append(request.arrival)
        return len(starts)

    def get_first_byte(self, path: Path) -> int:
        self.connection.request("GET", quote(self.url(path).removeprefix("s3:/")), headers={"Range": "bytes=0-0"})
        return len(self.connection.getresponse().read())


@contextmanager
def slow_s3(root: Path, most_at_once: int = 100_000) -> Iterator[SlowS3]:
    """Requests past `most_at_once` wait for a place before their delay starts."""
    with subprocess.Popen([sys.executable, __file__, root, str(most_at_once)], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield SlowS3(root, int(process.stdout.readline()))
        finally:
            process.kill()


if __name__ == "__main__":
    with Server(Path(sys.argv[1]), int(sys.argv[2])) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
