"""A folder on disk and a bucket on S3 behind one interface, so that one suite runs on both."""

import io
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from servers import S3


def parquet_bytes(columns: dict[str, Any], **options: Any) -> bytes:
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


class Place(ABC):
    """Objects under literal names, none of them escaped."""

    root: str
    env: dict[str, str]
    stale_error: str

    def url(self, name: str) -> str:
        return f"{self.root}/{name}"

    def write(self, name: str, **columns: Any) -> None:
        self.put(name, parquet_bytes(columns))

    @abstractmethod
    def put(self, name: str, content: bytes) -> None:
        """Create or replace an object, atomically."""

    @abstractmethod
    def get(self, name: str) -> bytes: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The full names of everything under `folder`, sorted."""


class Disk(Place):
    stale_error = "stale_file_identity"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = str(folder)
        self.env = {}

    def put(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            staged = self.folder / f".{uuid.uuid4()}"
            staged.write_bytes(content)
            staged.rename(self.folder / name)

    def get(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def delete(self, name: str) -> None:
        (self.folder / name).unlink()

    def names(self, folder: str) -> list[str]:
        files = (path for path in (self.folder / folder).rglob("*") if path.is_file())
        return sorted(file.relative_to(self.folder).as_posix() for file in files)


class Bucket(Place):
    stale_error = "s3_identity_mismatch"

    def __init__(self, store: S3) -> None:
        self.name = f"lake-{uuid.uuid4().hex[:12]}"
        self.root = f"s3://{self.name}"
        self.env = store.env
        self.client = store.client()
        self.client.create_bucket(Bucket=self.name)

    def put(self, name: str, content: bytes) -> None:
        self.client.put_object(Bucket=self.name, Key=name, Body=content)

    def get(self, name: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.name, Key=name)["Body"].read())

    def delete(self, name: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=name)

    def names(self, folder: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=f"{folder}/")
        return sorted(item["Key"] for page in pages for item in page.get("Contents", []))
