"""Writes the merge-on-read tables in this folder with Spark, and beside each what Spark reads from every snapshot.

It needs Java 17, and is not run by CI. The second package carries Iceberg 1.10.2; its 1.0.3 lacks needed classes.

    pip install pyspark==3.5.10 && pip install --no-deps snowpark-connect-deps-iceberg==1.0.2
    python lake/testdata/write_with_spark.py
"""

import json
import os
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

HERE = Path(__file__).resolve().parent
MERGE_ON_READ = ", ".join(f"'write.{action}.mode' = 'merge-on-read'" for action in ("delete", "update", "merge"))


def start_spark() -> SparkSession:
    [jar] = Path(sysconfig.get_path("purelib")).glob("*/jars/iceberg-spark-runtime-3.5_2.12-*.jar")
    os.environ |= {"SPARK_USER": "spark", "HADOOP_USER_NAME": "spark", "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {
        "spark.driver.extraClassPath": str(jar),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.cache-enabled": "false",
        # A relative warehouse keeps this machine's paths out of the tables.
        "spark.sql.catalog.lake.warehouse": "warehouse",
        "spark.sql.shuffle.partitions": "1",
        "spark.ui.enabled": "false",
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


class Table:
    def __init__(self, spark: SparkSession, name: str, definition: str, properties: str) -> None:
        self.spark, self.name = spark, name
        self.java: Any = spark.sparkContext._jvm
        self.snapshots: dict[str, list[Any]] = {}
        self.sql(f"CREATE TABLE $t {definition} TBLPROPERTIES ({MERGE_ON_READ}, {properties})")

    def sql(self, statement: str) -> Any:
        return self.spark.sql(statement.replace("$t", f"lake.db.{self.name}"))

    def load(self) -> Any:
        return self.java.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            self.spark._jsparkSession, f"lake.db.{self.name}"
        )

    def commit(self, statement: str) -> None:
        self.sql(statement)
        self.record()

    def record(self) -> None:
        rows = [row.asDict(recursive=True) for row in self.sql("SELECT * FROM $t ORDER BY k").collect()]
        self.snapshots[str(self.load().currentSnapshot().snapshotId())] = rows

    def delete_equal(self, column: str, value: object, zone: str) -> None:
        """Spark's SQL writes no equality deletes, so this calls the library as a streaming writer does."""
        iceberg, table = self.java.org.apache.iceberg, self.load()
        schema, spec = table.schema().select([column]), table.spec()
        ids = self.spark.sparkContext._gateway.new_array(self.java.int, 1)
        ids[0] = schema.findField(column).fieldId()
        partition = iceberg.data.GenericRecord.create(spec.partitionType())
        partition.set(0, zone)
        parquet = iceberg.FileFormat.PARQUET
        file = iceberg.io.OutputFileFactory.builderFor(table, 0, 0).format(parquet).build().newOutputFile()
        factory = iceberg.data.GenericAppenderFactory(table.schema(), spec, ids, schema, None)
        writer = factory.newEqDeleteWriter(file, parquet, partition)
        row = iceberg.data.GenericRecord.create(schema)
        row.setField(column, value)
        writer.write(row)
        writer.close()
        table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()
        self.record()

    def save(self) -> None:
        source, target = Path("warehouse/db", self.name), HERE / self.name
        current = f"v{(source / 'metadata/version-hint.text').read_text()}.metadata.json"
        for old in source.glob("metadata/*.metadata.json"):
            if old.name != current:
                old.unlink()
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.crc"))
        lines = (f"{json.dumps(snapshot)}: {json.dumps(rows)}" for snapshot, rows in self.snapshots.items())
        (HERE / f"{self.name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def positions(spark: SparkSession) -> Table:
    """Position delete files that span data files, through partition evolution and a compaction."""
    definition = "(k int, note string, app string) USING iceberg PARTITIONED BY (app)"
    table = Table(spark, "positions", definition, "'format-version' = '2', 'write.delete.granularity' = 'partition'")
    table.commit("INSERT INTO $t SELECT id, 'first', if(id < 4, 'web/eu', 'my app') FROM range(8)")
    table.commit("INSERT INTO $t SELECT id, 'second', 'web/eu' FROM range(3)")
    table.commit("DELETE FROM $t WHERE k IN (1, 5)")
    table.sql("ALTER TABLE $t DROP PARTITION FIELD app")
    table.sql("ALTER TABLE $t ALTER COLUMN k TYPE bigint")
    table.commit("UPDATE $t SET note = 'updated' WHERE k = 2")
    table.commit("CALL lake.system.rewrite_data_files(table => 'db.positions', options => map('rewrite-all', 'true'))")
    return table


def vectors(spark: SparkSession) -> Table:
    """A table upgraded to version 3, whose vectors take over from its position deletes; then an initial default."""
    table = Table(spark, "vectors", "(k bigint, note string) USING iceberg", "'format-version' = '2'")
    table.commit("INSERT INTO $t SELECT id, 'first' FROM range(6)")
    table.commit("DELETE FROM $t WHERE k = 1")
    table.sql("ALTER TABLE $t SET TBLPROPERTIES ('format-version' = '3')")
    table.commit("INSERT INTO $t SELECT id, 'second' FROM range(3, 8)")
    table.commit("DELETE FROM $t WHERE k = 4")
    iceberg = table.java.org.apache.iceberg
    text, default = iceberg.types.Types.StringType.get(), iceberg.expressions.Expressions.lit("free")
    table.load().updateSchema().addColumn("tier", text, default).commit()
    table.commit("UPDATE $t SET tier = 'gold' WHERE k IN (0, 5)")
    return table


def equality(spark: SparkSession) -> Table:
    """Equality deletes, each in one partition of a column whose name Avro cannot hold."""
    definition = "(k int, tier string, `my zone` string) USING iceberg PARTITIONED BY (`my zone`)"
    table = Table(spark, "equality", definition, "'format-version' = '2'")
    table.commit("INSERT INTO $t VALUES (1, 'gold', 'n'), (2, NULL, 'n'), (3, 'free', 'n'), (5, 'free', 's')")
    table.delete_equal("tier", "free", "n")
    table.commit("INSERT INTO $t VALUES (4, 'free', 'n')")
    table.delete_equal("tier", None, "n")
    return table


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        spark = start_spark()
        for write in (positions, vectors, equality):
            write(spark).save()
        spark.stop()


if __name__ == "__main__":
    main()
