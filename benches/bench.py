"""What every race starts from: cached inputs, a scratch folder, and things to close at its end."""

import sys
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import peers
from lakes import Lake, load_lake
from product import Daemon, needle
from timing import Cost, cost_of, warm

FULL_ROWS = 10_000_000


@dataclass
class Bench:
    work: Path
    scratch: Path
    rows: int
    seed: int
    running: ExitStack = field(default_factory=ExitStack)

    def cache(self, kind: str) -> Path:
        usual = (self.rows, self.seed) == (FULL_ROWS, 1)
        return self.work / (kind if usual else f"{kind}-{self.rows}-{self.seed}")

    def new_path(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def lake(self, name: str) -> Lake:
        lake = load_lake(self.cache("lakes"), name, self.rows, self.seed)
        warm(lake.folder)
        return lake

    def build(self, data: object, column: str, *flags: object) -> tuple[Path, Cost]:
        index = self.new_path()
        return index, needle("index", "--data", data, "--index", index, "--key-column", column, *flags)

    def serve(self, index: object, *flags: object) -> Daemon:
        return self.running.enter_context(Daemon(index, *flags))

    def index_and_serve(self, lake: Lake) -> Daemon:
        return self.serve(self.build(lake.folder, lake.column)[0])

    def optimize(self, lake: Lake) -> tuple[Lake, Cost]:
        copy = replace(lake, folder=self.new_path())
        return copy, needle("optimize", "--data", lake.folder, "--out", copy.folder, "--key-column", lake.column)

    def build_lance(self, lake: Lake) -> tuple[Path, Cost]:
        """Lance's copy and index. Its time leaves out starting Python and its imports."""
        copy = self.new_path()
        cost = cost_of(sys.executable, peers.__file__, lake.folder, copy, lake.column)
        return copy, replace(cost, seconds=float(cost.output))

    def lance_copy(self, lake: Lake) -> Path:
        copy = self.cache("lance") / lake.name
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            self.build_lance(lake)[0].rename(copy)
        warm(copy)
        return copy

    def lance(self, lake: Lake) -> peers.Lance:
        return peers.Lance(self.lance_copy(lake), lake.column)
