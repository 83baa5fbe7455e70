"""After each step of a random history, every key's rows equal the writer's own scan."""

import random

import pyarrow as pa
import pytest
from pyiceberg.expressions import EqualTo, In
from pyiceberg.types import IntegerType, LongType, StringType

import catalogs

KEYS = range(12)
KEY_ID, APP_ID = 1, 2


class History:
    """A table, and the things that may happen to it."""

    def __init__(self, lake, seed):
        self.random = random.Random(seed)
        self.table = lake.create(pa.schema({"k": pa.int32(), "app": pa.string(), "n": pa.int32()}))
        self.names = 0

    def name_of(self, field_id):
        return self.table.schema().find_column_name(field_id)

    def new_name(self):
        """Now and then a name that a dropped column had."""
        self.names += 1
        return "n" if "n" not in self.table.schema().column_names else f"c{self.names}"

    def rows(self, keys):
        def values(field):
            if field.field_id == KEY_ID:
                return keys
            choices = ["web/eu", "my app", None] if field.field_type == StringType() else [-1, 7, 2**31 - 1, None]
            return self.random.choices(choices, k=len(keys))

        schema = self.table.schema()
        return pa.table({field.name: values(field) for field in schema.fields}, schema.as_arrow())

    def append(self):
        self.table.append(self.rows(self.random.choices(KEYS, k=8)))

    def delete(self):
        self.table.delete(In(self.name_of(KEY_ID), self.random.sample(KEYS, 3)))

    def update(self):
        key = self.random.choice(KEYS)
        self.table.overwrite(self.rows([key]), EqualTo(self.name_of(KEY_ID), key))

    def rewrite(self):
        self.table.overwrite(self.table.scan().to_arrow())

    def roll_back(self):
        self.table.manage_snapshots().set_current_snapshot(
            self.random.choice(self.table.snapshots()).snapshot_id
        ).commit()

    def change_schema(self):
        field = self.random.choice(self.table.schema().fields)
        with self.table.update_schema() as schema:
            match self.random.choice(["add", "drop", "promote", "rename"]):
                case "drop" if field.field_id not in (KEY_ID, APP_ID):
                    schema.delete_column(field.name)
                case "promote" if field.field_type == IntegerType():
                    schema.update_column(field.name, LongType())
                case "rename" if field.field_id != APP_ID:
                    schema.rename_column(field.name, self.new_name())
                case _:
                    schema.add_column(self.new_name(), self.random.choice([IntegerType(), StringType()]))

    def change_partitions(self):
        with self.table.update_spec() as spec:
            spec.add_identity("app") if self.table.spec().is_unpartitioned() else spec.remove_field("app")

    def step(self):
        often, seldom = [self.append, self.delete, self.update, self.change_schema], [self.rewrite, self.roll_back]
        action = self.random.choice([*often, *often, *seldom, self.change_partitions])
        action()
        return action.__name__


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["sqlite", *catalogs.KINDS])))
def test_every_key_has_the_writers_rows(seed, kind, request, tmp_path, needle):
    lake, index = catalogs.start(kind, request), ("--index", tmp_path / "index")
    history, steps = History(lake, seed), []
    history.append()
    needle("iceberg-index", *lake.flags, *index, "--key-column", "k")
    (tmp_path / "keys").write_text("\n".join(map(str, KEYS)))
    for _ in range(20):
        steps += [history.step() for _ in range(history.random.randint(1, 2))]
        needle("index", *index, "--allow-empty")
        if history.random.random() < 0.2:
            needle("compact", *index)
        scan, key_column = history.table.scan().to_arrow().to_pylist(), history.name_of(KEY_ID)
        results = needle("query", "--keys-file", tmp_path / "keys", *index)["results"]
        for key, result in zip(KEYS, results, strict=True):
            expected = [row for row in scan if row[key_column] == key]
            assert sorted(result["rows"], key=str) == sorted(expected, key=str), (key, steps)
            assert result["totals"]["value_count"] == len(expected)
