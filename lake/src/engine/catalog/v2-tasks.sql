-- When to look at each table that has had a commit, and when to search its folder for orphans.
CREATE TABLE needle_upkeep (
    table_uuid TEXT PRIMARY KEY,
    metadata_location TEXT NOT NULL,
    due_ms BIGINT NOT NULL,
    orphans_ms BIGINT NOT NULL
);
CREATE INDEX needle_upkeep_due ON needle_upkeep (due_ms);
INSERT INTO needle_upkeep SELECT table_uuid, metadata_location, 0, 0 FROM needle_tables;

CREATE TABLE needle_delete_tasks (
    task_id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    index_id TEXT NOT NULL,
    table_uuid TEXT NOT NULL,
    request TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    state TEXT NOT NULL,
    claimant TEXT,
    claimed_ms BIGINT,
    ended_ms BIGINT,
    files_rewritten BIGINT,
    rows_deleted BIGINT,
    error TEXT
);
CREATE INDEX needle_delete_tasks_index ON needle_delete_tasks (tenant, index_id);
CREATE INDEX needle_delete_tasks_state ON needle_delete_tasks (state, ended_ms);
