"""`needled --lake`, with each listener on a loopback port of its own choosing."""

import re
from typing import Any
from urllib.parse import urlencode

from pyiceberg.table import StaticTable

from binaries import BIN, fetch
from processes import Env, Process

BINDS = {"ingest": "--ingest-bind", "query": "--query-bind", "lookup": "--bind", "grpc": "--grpc-bind"}
LISTENERS = {"ingest": ["ingest", "grpc"], "query": ["query", "lookup"], "compact": []}


class Lake(Process):
    """It commits only when it is made to, unless `env` says otherwise."""

    def __init__(self, *flags: object, env: Env) -> None:
        binds = [word for flag in BINDS.values() if flag not in flags for word in (flag, "127.0.0.1:0")]
        super().__init__(BIN / "needled", *binds, *flags, env={"NEEDLE_COMMIT_SECS": "3600", **env})
        self.url: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        """Sent to the query and lookup listeners."""

    def wait_until_listening(self, roles: str = "ingest,query") -> None:
        wanted = {name for role in roles.split(",") for name in LISTENERS[role]}

        def all_bound() -> bool:
            self.url = dict(re.findall(r"(\w+) port: listening on (\S+)\n", self.log))
            return self.url.keys() == wanted

        self.wait_until(all_bound, pause=0.01)

    def create(self, index: str, key: str, **types: str) -> None:
        """An index of these fields, after a time named `timestamp`."""
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        time = {"name": "timestamp", "type": "datetime", "required": True}
        mapping = {"timestamp_field": "timestamp", "key_fields": [key], "field_mappings": [time, *fields]}
        reply = fetch(f"{self.url['query']}/api/v1/indexes", {"index_id": index, "doc_mapping": mapping}, self.headers)
        assert reply.status == 201, reply.body

    def rows(self, index: str, key: object) -> list[dict[str, Any]]:
        reply = fetch(f"{self.url['lookup']}/v1/query?{urlencode({'index': index, 'key': key})}", None, self.headers)
        assert reply.status == 200, reply.body
        return list(reply.json()["rows"])

    def status(self, index: str) -> Any:
        return fetch(f"{self.url['query']}/api/v1/indexes/{index}/status", None, self.headers).json()

    def table(self, index: str, properties: Env | None = None) -> StaticTable:
        """The last commit, as PyIceberg reads it with no help from Needle."""
        return StaticTable.from_metadata(self.status(index)["metadata_location"], dict(properties or {}))
