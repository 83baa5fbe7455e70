//! The scope header, and which tenants may write.

use super::*;

#[test]
fn one_tenants_rate_does_not_hold_up_another() {
    let scratch = scratch_with(&[("NEEDLE_INGEST_RATE", "0.001")]);
    let lake = Lake::run(lake_command(&scratch, "--trust-scope-header"));
    let write = |tenant| lake.sending(&[]).scoped(tenant).write().status;
    assert_eq!(["a", "a", "A", "a"].map(write), [201, 429, 201, 429]);
}
