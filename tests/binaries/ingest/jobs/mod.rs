//! Batch jobs and the audit table.

mod audit;
mod faults;

use sqlx::{Connection, Executor, SqliteConnection};

use super::*;

const COUNT: &str = "SELECT count(*) FROM orders";
const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";
/// One job takes the whole budget.
const ONE_SHARE: [(&str, &str); 2] =
    [("SIGLAKE_QUERY_ADMISSION_MAX_SHARE_DIVISOR", "1"), ("SIGLAKE_QUERY_ADMISSION_WAIT_MS", "50")];

impl Lake {
    fn try_submit(&self, query: &str, limits: Value) -> Reply {
        let body = json!({"query": query, "priority": "batch", "limits": limits});
        self.query.send("POST /api/v1/sql", &[JSON], body.to_string())
    }

    /// Gives the job's path.
    #[track_caller]
    fn submit(&self, query: &str, limits: Value) -> String {
        let reply = self.try_submit(query, limits);
        assert_eq!(reply.status, 202, "{}", reply.text());
        reply.json()["status_url"].as_str().unwrap().into()
    }

    /// Waits for a job to read as `status`. Any other end fails.
    #[track_caller]
    fn await_job(&self, path: &str, status: &str) -> Value {
        let mut job = Value::Null;
        eventually(&format!("the job is {status}"), || {
            job = self.query.get(path).ok();
            assert!(job["status"] == status || job["ended_at"].is_null(), "{job}");
            job["status"] == status
        });
        job
    }

    fn job_result(&self, path: &str) -> Reply {
        self.query.get(&format!("{path}/result"))
    }

    fn cancel(&self, path: &str) -> Reply {
        self.query.send(&format!("DELETE {path}"), &[], "")
    }

    /// Of a look at the job, a look at its result and a cancellation.
    fn job_statuses(&self, path: &str) -> [u16; 3] {
        [self.query.get(path).status, self.job_result(path).status, self.cancel(path).status]
    }

    #[track_caller]
    fn await_free_share(&self) {
        eventually("a share is free", || self.try_submit("SELECT 1", json!({})).status == 202);
    }

    #[track_caller]
    fn await_metric(&self, series: &str, value: u64) {
        let line = format!("{series} {value}");
        eventually(&line, || self.query.get("/metrics").text().lines().any(|served| served == line));
    }
}

/// Changes the catalog behind the lake's back, to make it fail or to move its clock.
#[tokio::main(flavor = "current_thread")]
async fn alter_catalog(scratch: &Scratch, sql: &str) {
    SqliteConnection::connect(&catalog_url(scratch)).await.unwrap().execute(sql).await.unwrap();
}

fn catalog_url(scratch: &Scratch) -> String {
    format!("sqlite://{}", scratch.path("lake/_needle/catalog.sqlite").display())
}

/// Another process on the lake of [`Lake::start`].
fn second_process(scratch: &Scratch) -> Lake {
    Lake::run(lake_command(scratch, &format!("--data-dir second --lake-catalog {}", catalog_url(scratch))))
}

fn job_files(scratch: &Scratch) -> usize {
    let is_job_file = |file: &std::fs::DirEntry| file.path().extension().is_some_and(|extension| extension == "json");
    std::fs::read_dir(scratch.path("lake/jobs")).into_iter().flatten().flatten().filter(is_job_file).count()
}

#[test]
fn a_job_ends_once_and_only_a_success_has_a_result() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("auto", 0..3);
    let query = "SELECT n, repeat('x', 900000) AS long FROM orders ORDER BY n -- \0";
    let path = lake.submit(query, json!({"max_rows_returned": 2}));
    let job = lake.await_job(&path, "succeeded");
    assert_eq!([&job["query"], &job["priority"], &job["error"]], [&json!(query), &json!("batch"), &Value::Null]);
    assert!(["submitted_at", "started_at", "ended_at"].map(|time| job[time].as_str().unwrap()).is_sorted());
    let (result, long) = (lake.job_result(&path).ok(), "x".repeat(900_000));
    assert!(result["rows"] == json!([[0, long], [1, long]]) && result["truncated"] == true);
    assert_eq!(result["cost"]["files_considered"].as_u64().unwrap(), job["cost"]["files_considered"]);
    assert_eq!(lake.job_statuses(&path), [200, 200, 409]);

    let failed = lake.submit("SELECT * FROM nowhere", json!({}));
    assert_mentions(lake.await_job(&failed, "failed")["error"].as_str().unwrap(), &["nowhere"]);
    let late = lake.submit(ENDLESS, json!({"timeout_seconds": 1}));
    lake.await_job(&late, "timeout");
    assert_eq!([failed, late].map(|path| lake.job_statuses(&path)), [[200, 409, 409]; 2]);
    assert_eq!(["SELEC", "DROP TABLE orders"].map(|query| lake.try_submit(query, json!({})).status), [400; 2]);
    assert_eq!(lake.job_statuses("/api/v1/jobs/seven"), [400; 3]);
    assert_eq!(lake.job_statuses("/api/v1/jobs/01900000-0000-7000-8000-000000000000"), [404; 3]);
}

#[test]
fn a_job_holds_its_share_until_it_is_cancelled_here_or_elsewhere() {
    let scratch = scratch_with(&[ONE_SHARE[0], ONE_SHARE[1], ("SIGLAKE_JOBS_CANCEL_POLL_SECS", "0.2")]);
    let (executor, other) = (Lake::start(&scratch), second_process(&scratch));
    for (canceller, propagated) in [(&executor, 0), (&other, 1)] {
        let mut accepted = None;
        eventually("a share is free", || accepted.insert(executor.try_submit(ENDLESS, json!({}))).status == 202);
        let path = accepted.unwrap().json()["status_url"].as_str().unwrap().to_owned();
        other.await_job(&path, "running");
        assert_retryable(&executor.try_submit("SELECT 1", json!({})), 429);
        assert_eq!(canceller.job_statuses(&path), [200, 404, 202]);
        assert_eq!(executor.query.get(&path).ok()["status"], "cancelled");
        assert_eq!(executor.job_statuses(&path), [200, 409, 409]);
        executor.await_free_share();
        executor.await_metric("siglake_query_jobs_cancel_propagated_total", propagated);
    }
}

#[test]
fn a_job_and_its_files_go_a_day_after_its_end() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.1")]);
    let lake = Lake::start(&scratch);
    let path = lake.submit("SELECT 1", json!({}));
    lake.await_job(&path, "succeeded");
    alter_catalog(&scratch, "UPDATE needle_jobs SET ended_ms = ended_ms - 23 * 3600000");
    assert_eq!((lake.job_statuses(&path), job_files(&scratch)), ([200, 200, 409], 2));
    alter_catalog(&scratch, "UPDATE needle_jobs SET ended_ms = ended_ms - 3600000");
    assert_eq!(lake.job_statuses(&path), [404; 3]);
    eventually("its files are gone", || job_files(&scratch) == 0);
}
