"""A loopback relay in front of a server. Each kind decides what becomes of its clients' requests."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.upstream = "127.0.0.1", upstream_port

    def relay_requests(self, client: socket.socket, upstream: socket.socket) -> None:
        raise NotImplementedError

    @contextmanager
    def running(self) -> Iterator[Self]:
        with self:
            threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield self
            finally:
                self.shutdown()


class Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with socket.create_connection(self.server.upstream) as upstream, suppress(OSError):
            threading.Thread(target=self.relay_replies, args=[upstream], daemon=True).start()
            self.server.relay_requests(self.request, upstream)

    def relay_replies(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while chunk := upstream.recv(1 << 16):
                self.request.sendall(chunk)
        # A server that resets the connection must not leave the client waiting for a reply.
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
