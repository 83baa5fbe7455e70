//! Tables that change while the log still holds their rows.

use super::*;

#[test]
fn rows_logged_before_a_field_was_added_replay_with_it_null() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let send = |lake: &Lake, n: i64| {
        lake.ingest.send("POST /orders/_bulk", &[], bulk_body([json!({"k": "a", "n": n, "note": "hi"})])).ok()
    };
    send(&lake, 1);
    let mut config = json!({"index_id": "orders", "doc_mapping": mapping()});
    config["doc_mapping"]["field_mappings"].as_array_mut().unwrap().push(json!({"name": "note", "type": "text"}));
    lake.query.send("PUT /api/v1/indexes/orders", &[JSON], config.to_string()).ok();
    send(&lake, 2);

    let mut rows = lake.crash_and_restart(&scratch).rows("orders", "a");
    rows.sort_by_key(|row| row["n"].as_i64());
    assert_has(&rows[0], json!({"n": 1, "note": null, "attributes": r#"{"note":"hi"}"#}));
    assert_has(&rows[1], json!({"n": 2, "note": "hi", "attributes": null}));
}

#[test]
fn a_recreated_index_replays_none_of_the_old_rows() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("force", [1]);
    lake.store("wait_for", [2]);
    assert_eq!(lake.query.send("DELETE /api/v1/indexes/orders", &[], "").status, 204);
    lake.create("orders");
    lake.store("wait_for", [3]);
    assert_eq!(lake.crash_and_restart(&scratch).stored(), [3]);
}

#[test]
fn writers_that_race_to_a_template_make_one_index_that_survives_a_kill() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let template = json!({"template_id": "t", "index_id_patterns": ["ord*"], "priority": 0, "doc_mapping": mapping()});
    lake.query.send("PUT /api/v1/index-templates/t", &[JSON], template.to_string()).ok();
    std::thread::scope(|scope| {
        for n in 0..16 {
            let lake = &lake;
            scope.spawn(move || lake.store("wait_for", [n]));
        }
    });
    assert_eq!(lake.crash_and_restart(&scratch).stored(), Vec::from_iter(0..16));
}

#[test]
fn lookups_during_commits_see_each_acknowledged_row_once() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    std::thread::scope(|scope| {
        let writer =
            scope.spawn(|| (0..60).for_each(|n| lake.store(["auto", "wait_for", "force"][n as usize % 3], [n])));
        let mut most = 0;
        while !writer.is_finished() {
            let seen = lake.stored();
            assert!(seen.len() >= most && seen.iter().copied().eq(0..seen.len() as i64), "{seen:?} after {most}");
            most = seen.len();
        }
    });
    assert_eq!(lake.stored().len(), 60);
}

#[test]
fn a_write_to_two_indexes_reaches_each_once_if_one_is_recreated_before_its_answer() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.create("slow");
    let obstacle = PathBuf::from(lake.status("slow")["location"].as_str().unwrap()).join("data");
    std::fs::write(&obstacle, "in the way").unwrap();
    let body = ["slow", "orders"]
        .map(|index| format!("{}\n{}\n", json!({"index": {"_index": index}}), json!({"k": "a", "n": 1})));
    std::thread::scope(|scope| {
        let write = scope.spawn(|| lake.ingest.send("POST /_bulk?commit=force", &[], body.concat()).ok());
        eventually("the rows are stored", || lake.stored() == [1]);
        assert_eq!(lake.query.send("DELETE /api/v1/indexes/orders", &[], "").status, 204);
        lake.create("orders");
        std::fs::remove_file(&obstacle).unwrap();
        assert_eq!(write.join().unwrap()["errors"], false);
    });
    assert_eq!((lake.stored(), lake.rows("slow", "a").len()), (vec![1], 1));
}
