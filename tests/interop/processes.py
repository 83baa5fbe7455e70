"""Child processes, loopback ports and waiting."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
Env = Mapping[str, str]


def forget_cloud_settings() -> None:
    """Keep the developer's own settings from steering a test, or its children, to a real store or catalog."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "MINIO_", "NEEDLE", "PG", "PYICEBERG_")):
            del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true"
    )


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for(probe: Callable[[], T | None], seconds: float = 30, pause: float = 0.05) -> T:
    """The first truthy result of `probe`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if result := probe():
            return result
        time.sleep(pause)
    raise TimeoutError(f"the condition was still false after {seconds} s")


class Process:
    """A child whose output is kept in a file, and that is killed on leaving its `with` block."""

    def __init__(self, *command: object, env: Env | None = None, user: str | None = None) -> None:
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115 - the log outlives the process
        self.child = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            env={**os.environ, **(env or {})},
            user=user,
            cwd=tempfile.gettempdir(),
        )

    @property
    def log(self) -> str:
        return Path(self._output.name).read_text(errors="replace")

    def wait_until(self, probe: Callable[[], T | None], pause: float = 0.05) -> T:
        """Like `wait_for`, but a refused connection counts as false and an exit as failure."""

        def while_running() -> T | None:
            assert self.child.poll() is None, f"{self.child.args!r} exited:\n{self.log}"
            try:
                return probe()
            except OSError:
                return None

        return wait_for(while_running, 90, pause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
