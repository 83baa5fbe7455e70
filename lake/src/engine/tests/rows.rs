use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use iceberg::spec::{Datum, Literal};
use needle::Order;

use super::*;

#[test]
fn a_view_keeps_each_row_once_whatever_is_committed_after_it() {
    let lake = Fixture::new();
    let empty = lake.view();
    lake.commit(0..3);
    lake.write(3..5);
    lake.try_write(5..6, CommitMode::Auto).unwrap();
    let before = lake.view();
    assert_eq!(before.version(), lake.view().version());
    lake.commit(6..7);
    let after = lake.view();
    assert_eq!([&empty, &before, &after].map(all_ids), [up_to(0), up_to(6), up_to(7)]);
    assert_eq!([&empty, &before, &after].map(|view| view.status().wal_rows), [0, 3, 0]);
    assert!(empty.status().snapshot_id.is_none() && empty.version() != before.version());
    let answer = before.lookup(&["a"], &Query::default(), &Control::default()).unwrap();
    let entries: Vec<_> = answer.keys[0].entries.iter().map(|entry| (&entry.file[..3], entry.rows)).collect();
    assert_eq!(entries, [("dat", 3), ("wal", 3)]);
}

#[test]
fn views_taken_during_writes_and_commits_have_every_acknowledged_row_once() {
    let (lake, acknowledged) =
        (Fixture::with(|options| options.commit_every = Some(Duration::from_millis(3))), AtomicI64::new(0));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for (id, mode) in (0..150).zip([CommitMode::Auto, CommitMode::WaitFor, CommitMode::Auto].iter().cycle()) {
                lake.try_write(id..id + 1, *mode).unwrap();
                acknowledged.store(id + 1, SeqCst);
            }
        });
        while !writer.is_finished() {
            let (at_least, seen) = (acknowledged.load(SeqCst), all_ids(&lake.view()));
            assert!(seen.len() as i64 >= at_least && seen == up_to(seen.len() as i64), "{seen:?}");
        }
    });
    eventually("the timer commits the rest", || lake.view().status().wal_rows == 0);
    assert_eq!(in_files(&lake.view()), up_to(150));
}

#[test]
fn many_small_writes_become_few_batches_and_page_in_order() {
    let lake = Fixture::new();
    (0..1000).for_each(|id| lake.try_write(id..id + 1, CommitMode::Auto).unwrap());
    let view = lake.view();
    assert!(view.batches().count() < 30, "{}", view.batches().count());
    assert_eq!(view.batches().flat_map(ids).collect::<Vec<_>>(), up_to(1000));
    let page = |order| Query { offset: 2, limit: Some(900), order, ..Query::default() };
    let read = |order| ids(&view.lookup(&["a"], &page(order), &Control::default()).unwrap().rows);
    assert!(read(None).into_iter().eq(2..902) && read(Some(Order::Newest)).into_iter().eq((98..998).rev()));
}

#[test]
fn a_commit_writes_a_file_for_each_day_unless_there_are_many() {
    let lake = Fixture::new();
    let target = lake.target("orders").unwrap();
    let commit = |ids| lake.append(vec![(target.clone(), batch(&target, ids, DAY_MICROS / 2))], CommitMode::Force);
    commit(-1..2).and_then(|()| commit(2..40)).unwrap();
    let view = lake.view();
    let files = view.files().unwrap();
    let days: Vec<_> = files.iter().map(|file| (file.data_file().partition().fields(), file.record_count())).collect();
    assert_eq!(days, [(&[Some(Literal::date(-1))][..], 1), (&[Some(Literal::date(0))], 2), (&[], 38)]);
    assert_eq!(all_ids(&view), (-1..40).collect::<Vec<_>>());

    let (file, [attributes, at, k, id]) = (files[2].data_file(), [1, 2, 3, 4]);
    let bounds = |id| file.lower_bounds().get(&id).cloned().zip(file.upper_bounds().get(&id).cloned());
    assert_eq!(bounds(at).unwrap().0, Datum::timestamptz_micros(DAY_MICROS));
    assert_eq!(
        [bounds(k), bounds(id)],
        [Some((Datum::string("a"), Datum::string("a"))), Some((Datum::long(2), Datum::long(39)))]
    );
    assert_eq!((bounds(attributes), file.null_value_counts()[&attributes]), (None, 38));
}

#[test]
fn bounds_and_lookups_span_row_groups() {
    let lake = Fixture::new();
    lake.lake.update_index(&tenant(), config("orders", &["id"], &[])).unwrap();
    lake.write(70_000..140_000);
    lake.commit(0..70_000);
    let view = lake.view();
    let files = view.files().unwrap();
    let file = files[0].data_file();
    assert_eq!((files.len(), file.split_offsets().unwrap().len()), (1, 2));
    assert_eq!((&file.lower_bounds()[&4], &file.upper_bounds()[&4]), (&Datum::long(0), &Datum::long(139_999)));
    for id in [0, 69_999, 131_071, 131_072, 139_999] {
        assert_eq!(look_up(&view, "id", &id.to_string()).unwrap(), [id]);
    }
}

#[test]
fn past_half_of_the_buffer_the_largest_table_is_committed_early() {
    let lake = Fixture::with(|options| options.wal.buffer_bytes = 100 << 10);
    lake.lake.create_index(&tenant(), config("small", &["k"], &[])).unwrap();
    let small = lake.target("small").unwrap();
    lake.append(vec![(small.clone(), batch(&small, 0..5, 1))], CommitMode::WaitFor).unwrap();
    lake.write(0..3000);
    eventually("it is committed", || lake.view().status().wal_rows == 0);
    assert_eq!(lake.lake.view(&tenant(), "small").unwrap().status().wal_rows, 5);
}

#[test]
fn a_write_waits_for_room_and_is_refused_whole_if_none_comes() {
    let lake = Fixture::with(|options| options.wal.buffer_bytes = 1);
    (0..5).for_each(|id| lake.write(id..id + 1));
    let lake = lake.restart(|options| options.commit_every = None);
    // The buffer may be empty or not, but has room for one write at most.
    let outcomes = [5, 6].map(|id| lake.try_write(id..id + 1, CommitMode::WaitFor));
    assert!(matches!(outcomes[1], Err(Error::Unavailable(_))));
    assert_eq!(all_ids(&lake.view()), up_to(5 + i64::from(outcomes[0].is_ok())));
}

#[test]
fn a_log_larger_than_the_buffer_is_committed_as_it_is_replayed() {
    let lake = Fixture::new();
    (0..10).for_each(|n| lake.write(n * 500..(n + 1) * 500));
    let lake = lake.restart(|options| options.wal.buffer_bytes = 20 << 10);
    assert!(lake.view().status().wal_rows <= 1500);
    assert_eq!(all_ids(&lake.view()), up_to(5000));
}

#[test]
fn rows_with_other_columns_are_refused() {
    let lake = Fixture::new();
    let rows = batch(&lake.target("events").unwrap(), 0..1, 1);
    let outcome = lake.append(vec![(lake.target("orders").unwrap(), rows)], CommitMode::Auto);
    assert!(matches!(outcome, Err(Error::Invalid(_))));
}
