"""Iceberg catalogs as PyIceberg writes to them, each with the flags by which Needle finds its table."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record

import servers

KINDS = ["sqlite", "sqlite on minio", "postgres", "rest"]


@dataclass
class Lake:
    """A catalog with a new namespace, for one table called `t`."""

    catalog: Catalog
    folder: Path
    catalog_flags: tuple[str, ...]

    def __post_init__(self) -> None:
        self.namespace = f"db_{uuid.uuid4().hex[:8]}"
        self.flags = *self.catalog_flags, "--namespace", self.namespace, "--table-name", "t"
        self.catalog.create_namespace(self.namespace)

    def create(self, schema: Any, properties: dict[str, str] | None = None) -> Table:
        return self.catalog.create_table((self.namespace, "t"), schema, properties=properties or {})


def sqlite(folder: Path, **properties: str) -> Lake:
    uri = f"sqlite:///{folder}/catalog.db"
    catalog = SqlCatalog("main", uri=uri, **{"warehouse": (folder / "warehouse").as_uri()} | properties)
    return Lake(catalog, folder, ("--catalog", "sql", "--catalog-uri", uri))


def start(kind: str, request: pytest.FixtureRequest) -> Lake:
    """One of `KINDS`, with the `needle` fixture set up to reach it."""
    fixture = request.getfixturevalue
    folder, needle = fixture("tmp_path"), fixture("needle")
    if kind == "sqlite on minio":
        return sqlite(folder, warehouse=fixture("bucket").url("warehouse"), **fixture("minio").pyiceberg_properties)
    if kind == "postgres":
        needle.env["PGPASSWORD"] = servers.SECRET_KEY
        uri = fixture("postgres")
        own_uri = uri.replace("postgresql://needle@", f"postgresql+psycopg2://needle:{servers.SECRET_KEY}@")
        catalog = SqlCatalog("main", uri=own_uri, warehouse=folder.as_uri())
        return Lake(catalog, folder, ("--catalog", "sql", "--catalog-uri", uri))
    if kind == "rest":
        rest = fixture("rest_catalog")
        needle.env |= rest.s3.env
        flags = "--catalog", "rest", "--rest-uri", rest.uri, "--warehouse", rest.warehouse
        return Lake(
            RestCatalog("main", uri=rest.uri, warehouse=rest.warehouse, **rest.s3.pyiceberg_properties), folder, flags
        )
    return sqlite(folder)


def append_file(table: Table, path: Path, rows: pa.Table, *partition: object) -> None:
    """Commit a file of just these columns, whose partition only its manifest knows."""
    ids = {field.name: str(table.schema().find_field(field.name).field_id) for field in rows.schema}
    schema = pa.schema(field.with_metadata({"PARQUET:field_id": ids[field.name]}) for field in rows.schema)
    pq.write_table(rows.cast(schema), path)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as commit:
        commit.append_data_file(file)


@contextmanager
def vending(table: Table, token: str, properties: dict[str, str]) -> Iterator[tuple[str, ...]]:
    """The flags of a mock REST catalog that asks for `token`, and hands out `properties` with `table`."""
    metadata = json.loads(table.metadata.model_dump_json())
    loaded = {"metadata": metadata, "storage-credentials": [{"prefix": table.location(), "config": properties}]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            known = self.headers["Authorization"] == f"Bearer {token}"
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(json.dumps(loaded if known and "/tables/" in self.path else {}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://127.0.0.1:{server.server_port}"
        yield "--catalog", "rest", "--rest-uri", uri, "--namespace", "db", "--table-name", "t"
        server.shutdown()
