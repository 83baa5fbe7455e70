//! The job store and the tenants' places, whose SQL must mean the same to every catalog.

use uuid::Uuid;

use super::*;
use crate::engine::catalog::Statement;

#[test]
fn the_first_end_of_a_job_stands_and_recovery_checks_the_lease_as_it_writes() {
    let (fixture, id) = (Fixture::new(), Uuid::now_v7());
    let (jobs, gone) = (fixture.lake.jobs(), Outcome::failed("gone \0"));
    let alter = |sql| fixture.lake.shared.catalog.change(Statement::new(sql)).unwrap();
    let lapse = || alter("UPDATE needle_jobs SET lease_ends_ms = $now - 1");
    jobs.add(id, &Caller::default(), json!("\0")).unwrap();
    assert_eq!((jobs.own().unwrap(), jobs.lapsed().unwrap()), (vec![id], vec![]));
    assert!(jobs.get(&Tenant::new("Default").unwrap(), id).unwrap().is_none());

    lapse();
    assert_eq!(jobs.lapsed().unwrap(), [id]);
    jobs.renew(&[Uuid::now_v7(), id]).unwrap();
    assert!(!jobs.end(id, &gone, Ender::Recovery).unwrap(), "it was renewed after it was found");
    assert!(jobs.rerun(id).unwrap() && jobs.start(id).unwrap());
    lapse();
    assert!(jobs.end(id, &gone, Ender::Recovery).unwrap());

    assert!(!jobs.start(id).unwrap() && !jobs.rerun(id).unwrap());
    for (status, by) in [(JobStatus::Succeeded, Ender::Executor), (JobStatus::Cancelled, Ender::Cancellation)] {
        assert!(!jobs.end(id, &Outcome::new(status), by).unwrap());
    }
    let job = jobs.get(&tenant(), id).unwrap().unwrap();
    assert_eq!((job.status, job.runs, job.request), (JobStatus::Failed, 2, json!("\0")));
    assert_eq!(job.outcome.unwrap().error, gone.error);

    jobs.save(id, &gone, None).unwrap();
    jobs.delete_expired().unwrap();
    assert!(jobs.saved(id).unwrap().is_some());
    alter("UPDATE needle_jobs SET ended_ms = ended_ms - 86400000");
    assert!(jobs.find(id).unwrap().is_none());
    jobs.delete_expired().unwrap();
    assert_eq!((jobs.saved(id).unwrap().is_none(), alter("DELETE FROM needle_jobs")), (true, 0));
}

#[test]
fn tenants_that_enrol_at_once_fill_the_places_exactly() {
    let fixture = Fixture::new();
    let enrol = |n: u32| fixture.lake.shared.enrol(&Tenant::new(&format!("t{n}")).unwrap(), 3).unwrap();
    let enrolled = std::thread::scope(|threads| {
        [0, 1, 2, 3, 4, 5].map(|n| threads.spawn(move || enrol(n))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(enrolled.iter().filter(|has_place| **has_place).count(), 3);
    assert_eq!([0, 1, 2, 3, 4, 5].map(enrol), enrolled);
}
