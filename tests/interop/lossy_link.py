"""A loopback relay in front of Postgres that can spoil the `COMMIT` of a table's next commit."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal
from urllib.parse import urlsplit

Fault = Literal["request lost", "reply lost", "applied late"]


class Link(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, uri: str) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        port = urlsplit(uri).port or 0
        self.upstream = "127.0.0.1", port
        self.uri = uri.replace(f":{port}/", f":{self.server_address[1]}/")
        self.fault: Fault | None = None
        """Cleared when it has struck."""


class Relay(socketserver.BaseRequestHandler):
    server: Link

    def handle(self) -> None:
        with socket.create_connection(self.server.upstream) as database, suppress(OSError):
            threading.Thread(target=self.relay_replies, args=[database], daemon=True).start()
            moves_a_table = False
            while chunk := self.request.recv(1 << 16):
                moves_a_table = b".metadata.json" in chunk or (moves_a_table and b"BEGIN" not in chunk)
                if moves_a_table and b"COMMIT" in chunk and self.server.fault:
                    fault, self.server.fault = self.server.fault, None
                    self.request.shutdown(socket.SHUT_RDWR)
                    if fault == "applied late":
                        threading.Event().wait(2)  # The client tries again after 1 s.
                    if fault != "request lost":
                        database.sendall(chunk)
                    break
                database.sendall(chunk)
            database.shutdown(socket.SHUT_WR)

    def relay_replies(self, database: socket.socket) -> None:
        with suppress(OSError):
            while chunk := database.recv(1 << 16):
                self.request.sendall(chunk)


@contextmanager
def link_to(uri: str) -> Iterator[Link]:
    with Link(uri) as link:
        threading.Thread(target=link.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield link
        finally:
            link.shutdown()
