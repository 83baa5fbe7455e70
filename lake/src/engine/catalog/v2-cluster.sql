-- A catalog has one lake, however many processes start at once.
CREATE UNIQUE INDEX needle_lake_once ON needle_lake ((location IS NOT NULL));

-- `holder` is a data folder, `run` one start of it, and `token` one taking of the lease.
CREATE TABLE needle_leases (
    name TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    run TEXT NOT NULL,
    token TEXT NOT NULL,
    taken_ms BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL
);

-- The queue of processes that want to commit to a contended table.
CREATE TABLE needle_turns (
    table_uuid TEXT NOT NULL,
    ticket TEXT NOT NULL,
    since_ms BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    PRIMARY KEY (table_uuid, ticket)
);

-- The write-ahead logs that may hold uncommitted rows.
CREATE TABLE needle_wals (
    wal_id TEXT PRIMARY KEY,
    data_dir TEXT NOT NULL,
    mirror TEXT,
    drain TEXT NOT NULL,
    seen_ms BIGINT NOT NULL,
    retired_ms BIGINT
);

-- A log has a row here until it has committed what it held for the table when the barrier was raised.
CREATE TABLE needle_barriers (
    barrier_id TEXT NOT NULL,
    wal_id TEXT NOT NULL,
    table_uuid TEXT NOT NULL,
    PRIMARY KEY (barrier_id, wal_id)
);
CREATE INDEX needle_barriers_wal ON needle_barriers (wal_id);
