//! The bounds on what a batch holds.

use needle::{Answer, Budget, Control, Error, Order, Query};

use crate::lake::*;

/// The key `a` in every other row of one file. Its row `n` is at time `n`.
fn scattered(rows: i64) -> Lake {
    let (lake, all) = (Lake::new(), 0..2 * rows);
    let (keys, halves) = (texts(all.clone().map(|n| ["a", "b"][n as usize % 2])), all.map(|n| n / 2));
    lake.write("f.parquet", [("k", keys), ("n", numbers(halves.clone())), ("timestamp", times(halves.map(Some)))]);
    lake.refresh(&keyed_by("k"));
    lake
}

fn repeated(lake: &Lake, copies: usize, query: Query, control: &Control) -> needle::Result<Answer> {
    let query = Query { max_bytes: Some(64 << 20), columns: Some(vec!["n".into()]), ..query };
    lake.open(uncached())?.snapshot().lookup(&vec!["a"; copies], &query, control)
}

fn assert_refused(outcome: needle::Result<Answer>, what: &str) {
    let error = outcome.err();
    assert!(matches!(&error, Some(Error::BadQuery(message)) if message.contains(what)), "{error:?}");
}

#[test]
fn a_batch_of_too_many_rows_gets_a_lower_limit_before_it_is_planned() {
    let (lake, control) = (scattered(2400), Control::default());
    let answer = repeated(&lake, 10_000, Query { offset: 100, ..Query::default() }, &control).unwrap();
    assert_eq!(answer.limit, Some(71));
    assert!(ns(&answer).chunks(71).all(|rows| rows.iter().copied().eq(100..171)));
    assert_eq!((answer.rows.num_rows(), answer.keys[9999].value_count), (710_000, 2400));
}

#[test]
fn a_key_that_is_named_many_times_counts_once_for_each() {
    let answer = repeated(&scattered(3), 10_000, Query::default(), &Control::default()).unwrap();
    assert_eq!((answer.limit, ns(&answer)), (None, [0, 1, 2].repeat(10_000)));
}

#[test]
fn a_batch_that_no_limit_makes_small_is_refused() {
    let (lake, control) = (scattered(30_000), Control::default());
    let one_row = || Query { limit: Some(1), ..Query::default() };
    assert_refused(repeated(&lake, 10_000, one_row(), &control), "too many rows;");
    let deep = || Query { order: Some(Order::Newest), offset: 20_000, ..one_row() };
    assert_refused(repeated(&lake, 100, deep(), &control), "rows to plan");
    assert_eq!(ns(&repeated(&lake, 2, deep(), &control).unwrap()), [9999, 9999]);
    assert_refused(repeated(&lake, 36, Query { since_ms: Some(1), ..one_row() }, &control), "time bounds");
}

#[test]
fn entries_are_capped_and_count_as_bytes_in_flight() {
    let lake = Lake::new();
    (0..210).for_each(|n| lake.write_keys(&format!("{n:03}.parquet"), "a", n));
    lake.refresh(&keyed_by("k"));
    let control = Control { budget: Budget::new(1 << 20), ..Control::default() };
    let lookup = |copies| repeated(&lake, copies, Query { limit: Some(1), ..Query::default() }, &control);
    assert_refused(lookup(10_000), "too many files");
    let others = control.budget.reserve(1).unwrap();
    assert!(matches!(lookup(100), Err(Error::Busy)));
    drop(others);
    assert_eq!(ns(&lookup(100).unwrap()), [0; 100]);
    assert_eq!(control.budget.used(), 0);
}
