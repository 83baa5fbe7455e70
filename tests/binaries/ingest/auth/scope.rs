//! The scope header, and which tenants may write.

use super::*;

#[test]
fn tenants_are_held_to_the_allow_list_and_keep_their_places_over_a_restart() {
    let scratch = scratch_with(&[]);
    let flags = "--trust-scope-header --allowed-tenants 'a, A,b,default' --max-tenants 2";
    let write = |lake: &Lake, tenant| lake.sending(&[]).scoped(tenant).write().status;
    let look = |lake: &Lake, tenant| lake.sending(&[]).scoped(tenant).send(lake.ingest, "GET /", "").status;
    let lake = Lake::run(lake_command(&scratch, flags));
    assert_eq!(["b", "c"].map(|tenant| look(&lake, tenant)), [200, 403]);
    assert_eq!(["c", "default", "a", "A", "b"].map(|tenant| write(&lake, tenant)), [403, 201, 201, 201, 403]);
    assert_eq!(["not_allowed", "at_capacity"].map(|reason| lake.denials("ingest", reason)), [2.0, 1.0]);
    assert!(!scratch.path("lake/tenants/b").exists() && !scratch.path("lake/tenants/c").exists());
    assert_eq!(lake.sending(&[]).scoped("a").scoped("A").write().status, 400);

    drop(lake);
    let lake = Lake::run(lake_command(&scratch, flags));
    assert_eq!(["b", "A"].map(|tenant| [look(&lake, tenant), write(&lake, tenant)]), [[403, 403], [200, 201]]);
    let read = lake.sending(&[]).scoped("A").send(lake.lookups, &format!("GET /v1/query?index=events&key={TRACE}"), "");
    assert_eq!(read.ok()["rows"].as_array().unwrap().len(), 1, "readers are the default tenant");
}

#[test]
fn tenants_that_come_at_once_get_no_more_places_than_there_are() {
    let scratch = scratch_with(&[]);
    let lake = &Lake::run(lake_command(&scratch, "--trust-scope-header --max-tenants 3"));
    let mut statuses = std::thread::scope(|threads| {
        let write = |n| threads.spawn(move || lake.sending(&[]).scoped(&format!("t{n}")).write().status);
        [0, 1, 2, 3, 4, 5, 6].map(write).map(|thread| thread.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [201, 201, 201, 403, 403, 403, 403]);
}

#[test]
fn one_tenants_rate_does_not_hold_up_another() {
    let scratch = scratch_with(&[("NEEDLE_INGEST_RATE", "0.001")]);
    let lake = Lake::run(lake_command(&scratch, "--trust-scope-header"));
    let write = |tenant| lake.sending(&[]).scoped(tenant).write().status;
    assert_eq!(["a", "a", "A", "a"].map(write), [201, 429, 201, 429]);
}
