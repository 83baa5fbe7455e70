CREATE TABLE needle_lake (
    catalog_id TEXT PRIMARY KEY,
    location TEXT NOT NULL
);

CREATE TABLE needle_tables (
    table_uuid TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    config TEXT NOT NULL,
    metadata_location TEXT NOT NULL,
    UNIQUE (tenant, name)
);

CREATE TABLE needle_templates (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    template TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- What to delete once it is due and no snapshot needs it. A path starts at the lake; a folder's ends with a slash.
CREATE TABLE needle_garbage (
    path TEXT PRIMARY KEY,
    table_uuid TEXT NOT NULL,
    due_ms BIGINT NOT NULL,
    needed_by_sequence BIGINT
);
CREATE INDEX needle_garbage_needed ON needle_garbage (table_uuid, needed_by_sequence);
CREATE INDEX needle_garbage_due ON needle_garbage (due_ms) WHERE needed_by_sequence IS NULL;

-- Iceberg's SQL catalog, for readers. Being views, they take no other writer's commit.
CREATE VIEW iceberg_tables AS
SELECT 'needle' AS catalog_name, tenant AS table_namespace, name AS table_name, metadata_location,
    CAST(NULL AS TEXT) AS previous_metadata_location, 'TABLE' AS iceberg_type
FROM needle_tables;

CREATE VIEW iceberg_namespace_properties AS
SELECT DISTINCT 'needle' AS catalog_name, tenant AS namespace, 'exists' AS property_key, 'true' AS property_value
FROM needle_tables;

INSERT INTO needle_format VALUES (1);
