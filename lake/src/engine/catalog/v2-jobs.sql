-- Batch jobs. `submission` and `outcome` are JSON, and a job has ended once `ended_ms` is set.
CREATE TABLE needle_jobs (
    job_id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    submission TEXT NOT NULL,
    executor TEXT NOT NULL,
    runs BIGINT NOT NULL,
    lease_ends_ms BIGINT NOT NULL,
    status TEXT NOT NULL,
    submitted_ms BIGINT NOT NULL,
    started_ms BIGINT,
    ended_ms BIGINT,
    ended_by TEXT,
    outcome TEXT
);
CREATE INDEX needle_jobs_ended ON needle_jobs (ended_ms);

-- The tenants that count towards the cap. No two can take the same place.
CREATE TABLE needle_tenants (
    tenant TEXT PRIMARY KEY,
    place BIGINT NOT NULL UNIQUE
);
