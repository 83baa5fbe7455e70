use formats::ingest::Template;

use super::*;

#[test]
fn a_new_key_and_column_reach_committed_buffered_and_late_rows() {
    let lake = Fixture::new();
    lake.commit(0..2);
    lake.write(2..4);
    let (late, before) = (lake.target("orders").unwrap(), lake.view());
    lake.lake.update_index(&tenant(), config("orders", &["id", "k"], &["note"])).unwrap();
    lake.append(vec![(late.clone(), batch(&late, 4..5, 1))], CommitMode::WaitFor).unwrap();
    let check = |view: View| {
        (0..5).for_each(|id| assert_eq!(look_up(&view, "id", &id.to_string()).unwrap(), [id]));
        assert_eq!((all_ids(&view), view.status().schema_id), (up_to(5), 1));
        assert!(view.batches().all(|batch| batch.schema_ref() == view.schema()));
    };
    check(lake.view());
    assert_eq!(all_ids(&before), up_to(4));
    let lake = lake.restart(|_| {});
    lake.lake.flush().unwrap();
    check(lake.view());
}

#[test]
fn a_table_without_keys_has_no_lookups_until_it_gets_one() {
    let lake = Fixture::new();
    lake.commit(0..1);
    lake.lake.update_index(&tenant(), config("orders", &[], &[])).unwrap();
    lake.commit(1..2);
    assert!(matches!(look_up(&lake.view(), "k", "a"), Err(needle::Error::BadQuery(_))));
    lake.lake.update_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    assert_eq!(all_ids(&lake.view()), up_to(2));
}

#[test]
fn a_column_may_have_the_partitions_usual_name_only_from_the_start() {
    let lake = Fixture::new();
    let outcome = lake.lake.update_index(&tenant(), config("orders", &["k"], &["needle_day"]));
    assert!(matches!(outcome, Err(Error::Invalid(message)) if message.contains("needle_day")));
    lake.lake.drop_index(&tenant(), "orders").unwrap();
    lake.lake.create_index(&tenant(), config("orders", &["k"], &["needle_day"])).unwrap();
    lake.commit(0..1);
    assert_eq!(all_ids(&lake.view()), [0]);
}

#[test]
fn a_write_to_a_dropped_table_stores_nothing_in_any_table() {
    let lake = Fixture::new();
    lake.lake.create_index(&tenant(), config("other", &["k"], &[])).unwrap();
    lake.write(7..9);
    let (old, other) = (lake.target("orders").unwrap(), lake.target("other").unwrap());
    lake.lake.drop_index(&tenant(), "orders").unwrap();
    assert_eq!(lake.lake.stats().buffered_bytes, 0);
    lake.lake.create_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    let rows = [other, old].map(|target| (target.clone(), batch(&target, 5..6, 1)));
    assert!(matches!(lake.append(rows.into(), CommitMode::WaitFor), Err(Error::Replaced)));
    lake.write(0..1);
    let lake = lake.restart(|_| {});
    assert_eq!(all_ids(&lake.view()), [0]);
    assert_eq!(all_ids(&lake.lake.view(&tenant(), "other").unwrap()), up_to(0));
}

#[test]
fn a_dropped_tables_files_go_after_the_grace_period_even_across_a_restart() {
    let lake = Fixture::new();
    lake.commit(0..1);
    let folder = lake.table_folder();
    lake.lake.drop_index(&tenant(), "orders").unwrap();
    lake.lake.create_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    lake.commit(0..2);
    let lake = lake.restart(|_| {});
    lake.lake.shared.delete_garbage(now_ms()).unwrap();
    assert!(folder.join("data").exists());
    lake.lake.shared.delete_garbage(now_ms() + millis(HOUR)).unwrap();
    assert!(!folder.exists());
    assert_eq!(all_ids(&lake.view()), up_to(2));
}

#[test]
fn a_table_whose_metadata_is_lost_can_still_be_dropped() {
    let lake = Fixture::new();
    let metadata = lake.view().status().metadata_location;
    let lake = lake.restart(|_| std::fs::remove_file(metadata).unwrap());
    let error = lake.lake.view(&tenant(), "orders").err().unwrap();
    assert!(error.status() == 500 && !error.to_string().contains('/'));
    lake.lake.drop_index(&tenant(), "orders").unwrap();
}

fn put_template(lake: &Fixture) {
    let template = json!({"template_id": "t", "index_id_patterns": ["app-*"], "priority": 0, "doc_mapping": mapping(&["id"], &[])});
    lake.lake.put_template(&tenant(), &Template::parse("t", template.to_string().as_bytes()).unwrap()).unwrap();
}

#[test]
fn a_planned_index_takes_its_rows_only_if_whoever_made_it_first_gave_it_the_same_config() {
    let lake = Fixture::new();
    put_template(&lake);
    let [first, second, overtaken] = ["app-1", "app-1", "app-2"].map(|index| lake.target(index).unwrap());
    assert!(matches!(lake.lake.view(&tenant(), "app-1"), Err(Error::NotFound(_))));
    lake.lake.create_index(&tenant(), config("app-2", &["k"], &["note"])).unwrap();
    let write = |to: &Target, id| lake.append(vec![(to.clone(), batch(to, id..id + 1, 1))], CommitMode::WaitFor);
    write(&first, 0).and_then(|()| write(&second, 1)).unwrap();
    let view = lake.lake.view(&tenant(), "app-1").unwrap();
    assert_eq!(["0", "1"].map(|id| look_up(&view, "id", id).unwrap()), [[0], [1]]);
    assert!(matches!(write(&overtaken, 2), Err(Error::Replaced)));
}

#[test]
fn a_write_makes_its_index_from_a_template_or_by_auto_create() {
    let lake = Fixture::new();
    put_template(&lake);
    let status = |lake: &Fixture, index| {
        let write = |to: Target| lake.append(vec![(to.clone(), batch(&to, 0..0, 1))], CommitMode::WaitFor);
        lake.target(index).and_then(write).map_or_else(|error| error.status(), |()| 200)
    };
    assert_eq!(["app-1", "other", "Bad", "query_audit"].map(|index| status(&lake, index)), [200, 404, 400, 400]);
    let lake = lake.restart(|options| options.auto_create = true);
    assert_eq!(status(&lake, "other"), 200);
    let configs = lake.lake.indexes(&tenant()).unwrap();
    let keys: Vec<_> = configs.iter().map(|config| (&*config.index_id, &*config.doc_mapping.key_fields[0])).collect();
    assert_eq!(
        keys,
        [("app-1", "id"), ("events", "trace_id"), ("orders", "k"), ("other", "trace_id"), ("traces", "trace_id")]
    );
}

#[test]
fn a_tenant_has_at_most_ten_thousand_indexes() {
    let lake = Fixture::new();
    lake.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9996) \
         INSERT INTO needle_tables SELECT i, 'default', i, '', '' FROM n",
    );
    lake.lake.create_index(&tenant(), config("last", &[], &[])).unwrap();
    assert!(matches!(lake.lake.create_index(&tenant(), config("more", &[], &[])), Err(Error::Conflict(_))));
}

#[test]
fn f24_tenants_with_the_same_index_and_key_share_nothing() {
    let (lake, other) = (Fixture::new(), Tenant("other".into()));
    lake.commit(0..2);
    assert_eq!(all_ids(&lake.view()), up_to(2));
    assert!(matches!(lake.lake.view(&other, "orders"), Err(Error::NotFound(_))));
    lake.lake.create_index(&other, config("orders", &["k"], &[])).unwrap();
    let (shared, tenant) = (lake.lake.clone(), other.clone());
    let target = block_on(async move { shared.target(&tenant, "orders").await }).unwrap();
    lake.append(vec![(target.clone(), batch(&target, 5..7, 1))], CommitMode::Force).unwrap();
    assert_eq!(all_ids(&lake.lake.view(&other, "orders").unwrap()), [5, 6]);
    assert_eq!(lake.lake.indexes(&other).unwrap().len(), 3);
}

#[test]
fn a_write_is_not_acknowledged_for_an_index_that_is_dropped_during_its_fsync() {
    let disk = wal::fake::FakeDisk::new();
    let lake = Fixture::with(|options| options.wal.disk = Arc::new(disk.clone()));
    lake.lake.create_index(&tenant(), config("other", &["k"], &[])).unwrap();
    let write_to = |indexes: &[&'static str]| {
        let targets = indexes.iter().map(|index| lake.target(index).unwrap());
        let rows = Vec::from_iter(targets.map(|target| (target.clone(), batch(&target, 0..1, 1))));
        let (stalled, table) = (disk.stall_syncs(), lake.lake.shared.table(&tenant(), "orders").unwrap());
        std::thread::scope(|threads| {
            let write = threads.spawn(|| lake.append(rows, CommitMode::WaitFor));
            eventually("the rows are in the log", || lake.lake.stats().buffered_bytes > 0);
            let drop_it = threads.spawn(|| lake.recreate());
            eventually("the table is gone", || table.is_dropped());
            drop(stalled);
            drop_it.join().and_then(|()| write.join()).unwrap()
        })
    };
    assert!(matches!(write_to(&["orders"]), Err(Error::Replaced)));
    assert!(matches!(write_to(&["other", "orders"]), Err(Error::PartlyReplaced(names)) if names == ["orders"]));
    assert_eq!((all_ids(&lake.lake.view(&tenant(), "other").unwrap()), all_ids(&lake.view())), (vec![0], vec![]));
}
