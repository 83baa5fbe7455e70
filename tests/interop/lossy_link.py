"""A loopback relay in front of Postgres that can spoil the `COMMIT` of a table's next commit."""

import socket
import threading
from typing import Literal
from urllib.parse import urlsplit

from relay import Relay

Fault = Literal["request lost", "reply lost", "applied late"]


class Link(Relay):
    def __init__(self, uri: str) -> None:
        port = urlsplit(uri).port or 0
        super().__init__(port)
        self.uri = uri.replace(f":{port}/", f":{self.server_address[1]}/")
        self.fault: Fault | None = None
        """Cleared when it has struck."""

    def relay_requests(self, client: socket.socket, upstream: socket.socket) -> None:
        moves_a_table = False
        while chunk := client.recv(1 << 16):
            moves_a_table = b".metadata.json" in chunk or (moves_a_table and b"BEGIN" not in chunk)
            if moves_a_table and b"COMMIT" in chunk and self.fault:
                fault, self.fault = self.fault, None
                client.shutdown(socket.SHUT_RDWR)
                if fault == "applied late":
                    threading.Event().wait(2)  # The client tries again after 1 s.
                if fault != "request lost":
                    upstream.sendall(chunk)
                break
            upstream.sendall(chunk)
        upstream.shutdown(socket.SHUT_WR)
