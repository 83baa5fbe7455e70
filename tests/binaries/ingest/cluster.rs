//! Several processes on one lake and one SQLite catalog. `tests/interop` has the same on Postgres and MinIO.

use super::*;

fn shared(scratch: &Scratch) -> String {
    format!("--lake-catalog sqlite://{}", scratch.path("shared.sqlite").display())
}

fn join(scratch: &Scratch, data_dir: &str, flags: &str) -> Command {
    lake_command(scratch, &format!("{} --data-dir {data_dir} {flags}", shared(scratch)))
}

#[test]
fn a_lost_wal_is_listed_retired_and_refused_until_that_is_undone() {
    let scratch = scratch_with(&[]);
    let (mut stopped, lost) = (Lake::run(join(&scratch, "a", "")), Lake::run(join(&scratch, "b", "")));
    stopped.create("orders");
    stopped.store("wait_for", [0]);
    lost.store("wait_for", [1]);
    stopped.process.terminate();
    assert!(stopped.process.wait().success());
    drop(lost);

    let flags = format!("--lake lake {}", shared(&scratch));
    let wals = &scratch.json(&format!("wals {flags}"))["wals"];
    assert_eq!((wals.as_array().unwrap().len(), &wals[0]["data_dir"]), (1, &json!(scratch.path("b"))));
    let id = wals[0]["id"].as_str().unwrap();
    scratch.run(&format!("retire-wal {id} {flags}"));
    assert_mentions(&scratch.run(&format!("wals {flags}")), &[id, "retired"]);
    assert_mentions(&refusal(join(&scratch, "b", "")), &[&format!("needle retire-wal --undo {id}")]);
    scratch.run(&format!("retire-wal --undo {id} {flags}"));
    assert_eq!(Lake::run(join(&scratch, "b", "")).stored(), [0, 1]);
    assert_mentions(&scratch.fail("wals --lake elsewhere"), &["no lake"]);
    assert!(!scratch.path("elsewhere").exists());
}

#[test]
fn claimed_segments_are_committed_by_another_process() {
    let scratch = scratch_with(&[("NEEDLE_COMMIT_SECS", "0.05")]);
    let ingester = Lake::run(join(&scratch, "a", "--drain claim --wal-mirror mirror --sweep-secs 3600"));
    ingester.create("orders");
    ingester.store("wait_for", 0..3);
    assert_eq!(ingester.ingest.send("POST /orders/_bulk?commit=force", &[], orders("a", [9])).status, 400);
    std::fs::create_dir_all(scratch.path("mirror")).unwrap();
    let mirrored = || files_under(&scratch.path("mirror"));
    eventually("it is mirrored", || mirrored().iter().any(|file| file.extension().is_some()));
    assert_eq!(ingester.status("orders")["snapshot_id"], Value::Null);
    drop(ingester);
    let compactor = Lake::run(join(&scratch, "b", "--sweep-secs 0.05"));
    eventually("the mirror is empty", || mirrored().is_empty());
    assert_eq!(compactor.stored(), [0, 1, 2]);
}

#[test]
fn a_setting_that_cannot_work_is_refused_with_its_remedy_and_no_password() {
    let scratch = scratch_with(&[]);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (flags, remedy) in [
        ("--drain claim --wal-mirror mirror".into(), "--lake-catalog"),
        (format!("--drain claim {}", shared(&scratch)), "--wal-mirror"),
        ("--lake-catalog mysql://me:hush@127.0.0.1/lake".into(), "postgres://"),
        ("--lake-catalog postgres://me:1/hush@127.0.0.1/lake".into(), "PGPASSWORD"),
        ("--lake-catalog sqlite://relative.db".into(), "absolute"),
        (format!("--lake-catalog postgres://me:hush@{closed}/lake"), "refused"),
    ] {
        let log = refusal(lake_command(&scratch, &flags));
        assert!(log.contains(remedy) && !log.contains("hush"), "{flags}: {log}");
    }
}
