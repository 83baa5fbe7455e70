//! Crashes, outages and races. Triggers in the catalog make its writes fail.

use super::*;

const GONE: &str = "batch executor gone: the replica running this job stopped heartbeating";
const UNRECONCILED: &str = "needle_jobs_unreconciled";
const LAPSE: &str = "UPDATE needle_jobs SET lease_ends_ms = 0";
const MEND: &str = "DROP TRIGGER fault";

fn refuse_updates(scratch: &Scratch, when: &str) {
    let fault = "BEGIN SELECT RAISE(ABORT, 'refused'); END";
    alter_catalog(scratch, &format!("CREATE TRIGGER fault BEFORE UPDATE ON needle_jobs WHEN {when} {fault}"));
}

fn conflict(attempted: &str, actual: &str, cause: &str) -> String {
    format!(r#"siglake_query_job_terminal_conflict_total{{actual="{actual}",attempted="{attempted}",cause="{cause}"}}"#)
}

/// A job that has counted one row and saved that, but cannot end. A second row is there for a rerun to find.
fn stuck_job(scratch: &Scratch) -> (Lake, String) {
    let lake = Lake::with_orders(scratch);
    lake.store("force", [1]);
    refuse_updates(scratch, "new.ended_by = 'executor'");
    let path = lake.submit(COUNT, json!({}));
    eventually("its outcome is saved", || job_files(scratch) == 2);
    lake.store("force", [2]);
    (lake, path)
}

#[track_caller]
fn assert_first_run_stands(lake: &Lake, path: &str) {
    lake.await_job(path, "succeeded");
    assert_eq!(lake.job_result(path).ok()["rows"], json!([[1]]));
}

#[test]
fn a_job_that_ended_before_its_start_executes_nothing() {
    let scratch = scratch_with(&[ONE_SHARE[0], ONE_SHARE[1], ("SIGLAKE_JOBS_CANCEL_POLL_SECS", "3600")]);
    let lake = Lake::start(&scratch);
    let cancel = "UPDATE needle_jobs SET status = 'cancelled', ended_by = 'cancellation', ended_ms = submitted_ms";
    alter_catalog(&scratch, &format!("CREATE TRIGGER fault AFTER INSERT ON needle_jobs BEGIN {cancel}; END"));
    let path = lake.submit(ENDLESS, json!({}));
    lake.await_metric(&conflict("running", "cancelled", "cancellation"), 1);
    assert_eq!(lake.await_job(&path, "cancelled")["started_at"], Value::Null);
    lake.await_free_share();
}

#[test]
fn a_job_runs_on_when_its_start_cannot_be_written() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    refuse_updates(&scratch, "new.status = 'running'");
    assert!(lake.await_job(&lake.submit("SELECT 1", json!({})), "succeeded")["started_at"].is_string());
}

#[test]
fn an_end_that_cannot_be_written_frees_the_share_and_lands_later_with_no_second_run() {
    let scratch = scratch_with(&[ONE_SHARE[0], ONE_SHARE[1], ("NEEDLE_LEASE_SECS", "3"), ("NEEDLE_SWEEP_SECS", "0.2")]);
    let ((lake, path), other) = (stuck_job(&scratch), second_process(&scratch));
    let interactive = || lake.query.send("POST /api/v1/sql", &[JSON], json!({"query": COUNT}).to_string()).status;
    assert_eq!(interactive(), 429);
    lake.await_metric(UNRECONCILED, 1);
    assert_eq!((interactive(), &other.query.get(&path).ok()["status"]), (200, &json!("running")));
    alter_catalog(&scratch, MEND);
    assert_first_run_stands(&other, &path);
    lake.await_metric(UNRECONCILED, 0);
}

#[test]
fn a_result_that_cannot_be_stored_fails_its_job() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    std::fs::write(scratch.path("lake/jobs"), "in the folder's place").unwrap();
    let job = lake.await_job(&lake.submit("SELECT 1", json!({})), "failed");
    assert_mentions(job["error"].as_str().unwrap(), &["could not be stored"]);
}

#[test]
fn a_result_that_comes_after_a_cancellation_is_discarded() {
    let scratch = scratch_with(&[]);
    let (lake, path) = stuck_job(&scratch);
    assert_eq!(lake.cancel(&path).status, 202);
    lake.await_metric(&conflict("succeeded", "cancelled", "cancellation"), 1);
    assert_eq!((lake.job_statuses(&path), job_files(&scratch)), ([200, 409, 409], 0));
}

#[test]
fn a_result_whose_job_is_gone_is_discarded() {
    let scratch = scratch_with(&[]);
    let (lake, _) = stuck_job(&scratch);
    alter_catalog(&scratch, "DELETE FROM needle_jobs");
    lake.await_metric(&conflict("succeeded", "gone", "expired"), 1);
    assert_eq!(job_files(&scratch), 0);
}

#[test]
fn a_restart_installs_a_saved_outcome_and_does_not_run_the_job_again() {
    let scratch = scratch_with(&[]);
    let (lake, path) = stuck_job(&scratch);
    drop(lake);
    alter_catalog(&scratch, MEND);
    assert_first_run_stands(&Lake::start(&scratch), &path);
}

#[test]
fn recovery_installs_a_saved_outcome_and_the_late_executor_leaves_it_alone() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.1")]);
    let ((executor, path), other) = (stuck_job(&scratch), second_process(&scratch));
    alter_catalog(&scratch, LAPSE);
    assert_first_run_stands(&other, &path);
    executor.await_metric(&conflict("succeeded", "succeeded", "recovery"), 1);
    assert_first_run_stands(&executor, &path);
}

#[test]
fn a_run_that_finishes_after_recovery_gave_it_up_says_so_in_the_error() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.1")]);
    let (executor, other) = (Lake::start(&scratch), second_process(&scratch));
    let path = executor.submit(ENDLESS, json!({"timeout_seconds": 4}));
    other.await_job(&path, "running");
    alter_catalog(&scratch, LAPSE);
    let first = other.await_job(&path, "failed");
    assert_eq!(first["error"], GONE);
    executor.await_metric(&conflict("timeout", "failed", "recovery"), 1);
    let job = other.await_job(&path, "failed");
    assert_mentions(job["error"].as_str().unwrap(), &[GONE, "it was discarded, so resubmit the query"]);
    assert_eq!((&job["ended_at"], job_files(&scratch)), (&first["ended_at"], 0));
}

#[test]
fn a_restart_runs_an_unfinished_job_again_but_only_once() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.1")]);
    let lake = Lake::start(&scratch);
    let [short, endless] = [4, 3600].map(|seconds| lake.submit(ENDLESS, json!({"timeout_seconds": seconds})));
    lake.await_job(&endless, "running");
    drop(lake);
    alter_catalog(&scratch, LAPSE);
    let lake = Lake::start(&scratch);
    lake.await_job(&short, "timeout");
    lake.await_job(&endless, "running");
    assert_eq!(lake.crash_and_restart(&scratch).await_job(&endless, "failed")["error"], GONE);
}

#[test]
fn an_outage_is_503_and_damage_is_500_and_neither_is_a_missing_job() {
    let scratch = scratch_with(&ONE_SHARE);
    let lake = Lake::start(&scratch);
    let path = lake.submit("SELECT 1", json!({}));
    lake.await_job(&path, "succeeded");
    alter_catalog(&scratch, "ALTER TABLE needle_jobs RENAME TO away");
    assert_eq!(lake.job_statuses(&path), [503; 3]);
    assert_retryable(&lake.try_submit(ENDLESS, json!({})), 503);
    alter_catalog(&scratch, "ALTER TABLE away RENAME TO needle_jobs; UPDATE needle_jobs SET outcome = '{'");
    assert_eq!(lake.job_statuses(&path), [500; 3]);
    lake.await_free_share();
}
