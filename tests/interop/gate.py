"""A loopback relay in front of a store that can hold one request back, to stop a client at a known point."""

import re
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from servers import S3

REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/1\.1")


class Gate(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, store: S3) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream = "127.0.0.1", int(store.endpoint.rpartition(":")[2])
        self.env = S3(f"http://127.0.0.1:{self.server_address[1]}").env
        self.reached = threading.Event()
        self.opened = threading.Event()
        self._lock = threading.Lock()
        self._pattern, self._skip = b"", 0

    def hold(self, pattern: str, skip: int = 0) -> None:
        """Let `skip` requests whose first line matches `pattern` through, then hold all until `opened` is set."""
        self.reached, self.opened = threading.Event(), threading.Event()
        self._pattern, self._skip = pattern.encode(), skip

    def admit(self, chunk: bytes) -> None:
        line, opened = REQUEST_LINE.match(chunk), self.opened
        if not (line and self._pattern and re.match(self._pattern, line[0])):
            return
        with self._lock:
            self._skip -= 1
            if self._skip >= 0:
                return
        self.reached.set()
        opened.wait()


class Relay(socketserver.BaseRequestHandler):
    server: Gate

    def handle(self) -> None:
        with socket.create_connection(self.server.upstream) as store, suppress(OSError):
            threading.Thread(target=self.relay_replies, args=[store], daemon=True).start()
            while chunk := self.request.recv(1 << 16):
                self.server.admit(chunk)
                store.sendall(chunk)
            store.shutdown(socket.SHUT_RDWR)

    def relay_replies(self, store: socket.socket) -> None:
        with suppress(OSError):
            while chunk := store.recv(1 << 16):
                self.request.sendall(chunk)
        # A store that resets the connection must not leave the client waiting for a reply.
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def gate_before(store: S3) -> Iterator[Gate]:
    with Gate(store) as gate:
        threading.Thread(target=gate.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield gate
        finally:
            gate.opened.set()
            gate.shutdown()
