"""A loopback relay in front of a store that can hold one request back, to stop a client at a known point."""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from relay import Relay
from servers import S3

REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/1\.1")


class Gate(Relay):
    def __init__(self, store: S3) -> None:
        super().__init__(int(store.endpoint.rpartition(":")[2]))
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

    def relay_requests(self, client: socket.socket, upstream: socket.socket) -> None:
        while chunk := client.recv(1 << 16):
            self.admit(chunk)
            upstream.sendall(chunk)
        upstream.shutdown(socket.SHUT_RDWR)


@contextmanager
def gate_before(store: S3) -> Iterator[Gate]:
    with Gate(store).running() as gate:
        try:
            yield gate
        finally:
            gate.opened.set()
