//! The data folder: its owner, its damage, and a disk that takes no more.

use std::fs;

use super::*;

/// A killed lake whose log holds rows 1, 2 and 3, and that segment.
fn killed() -> (Scratch, PathBuf) {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    (1..=3).for_each(|n| lake.store("wait_for", [n]));
    drop(lake);
    let segment = segments(&scratch).pop().unwrap();
    (scratch, segment)
}

#[test]
fn f8_a_torn_tail_is_cut_and_logged() {
    let (scratch, segment) = killed();
    let bytes = fs::read(&segment).unwrap();
    let last_sync_mark = bytes.windows(4).rposition(|window| window == b"NFRM").unwrap();
    fs::write(&segment, &bytes[..last_sync_mark - 10]).unwrap();
    let lake = Lake::start(&scratch);
    assert_mentions(&lake.process.log(), &["torn tail", segment.file_name().unwrap().to_str().unwrap()]);
    lake.store("wait_for", [4]);
    assert_eq!(lake.crash_and_restart(&scratch).stored(), [1, 2, 4]);
}

#[test]
fn f9_damage_stops_the_start_until_the_remedy_is_applied() {
    let (scratch, segment) = killed();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[120] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    let salvage = segment.with_extension("salvage");
    let names = [&segment, &salvage].map(|path| path.file_name().unwrap().to_str().unwrap());
    assert_mentions(&refusal(lake_command(&scratch, "")), &[names[0], "offset 64", names[1]]);
    assert_eq!(fs::read(&segment).unwrap(), bytes);
    fs::rename(&segment, salvage).unwrap();
    assert_eq!(Lake::start(&scratch).stored(), [2, 3]);
}

#[test]
fn f12_a_log_that_outlives_its_commit_repeats_nothing() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("wait_for", [1, 2]);
    let wal = segments(&scratch)[0].parent().unwrap().to_owned();
    let before: Vec<_> = files_under(&wal).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
    lake.store("force", [3]);
    drop(lake);
    files_under(&wal).iter().for_each(|file| fs::remove_file(file).unwrap());
    before.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());

    let lake = Lake::start(&scratch);
    lake.store("wait_for", [4]);
    assert_eq!(lake.crash_and_restart(&scratch).stored(), [1, 2, 3, 4]);
}

#[test]
fn committed_rows_leave_the_log() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("force", 0..1000);
    let is_empty = |file: &PathBuf| file.metadata().is_ok_and(|metadata| metadata.len() < 100);
    eventually("the log is trimmed", || segments(&scratch).iter().all(is_empty));
    assert_eq!(lake.crash_and_restart(&scratch).stored().len(), 1000);
}

#[test]
fn a_second_process_or_a_second_catalog_is_refused() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    assert_mentions(&refusal(lake_command(&scratch, "")), &["another"]);
    lake.store("force", [1]);
    drop(lake);
    assert_mentions(&refusal(lake_command(&scratch, "--data-dir fresh")), &["catalog", "--data-dir"]);
    assert_eq!(Lake::start(&scratch).stored(), [1]);
}

/// A limit on the size of files stands in for a full disk: writes come up short, and then fail.
#[cfg(target_os = "linux")]
#[test]
fn f7_while_the_log_cannot_grow_writes_are_503_and_lookups_go_on() {
    use std::os::unix::process::CommandExt;

    let scratch = scratch_with(&[]);
    let mut command = lake_command(&scratch, "");
    let ignore_oversize_signal = || {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(())
    };
    // SAFETY: the closure makes one call, which is safe between fork and exec.
    unsafe { command.pre_exec(ignore_oversize_signal) };
    let lake = Lake::run(command);
    let limit_files = |bytes| {
        let limit = Some((bytes, rlimit::INFINITY));
        rlimit::prlimit(lake.process.id() as i32, rlimit::Resource::FSIZE, limit, None).unwrap();
    };
    lake.create("orders");
    lake.store("wait_for", [1]);

    limit_files(10_000);
    let refused = lake.ingest.send("POST /orders/_bulk", &[], orders("a", 1000..2000));
    assert_retryable(&refused, 503);
    assert!(!refused.text().contains(".wal"), "{}", refused.text());
    assert_retryable(&lake.ingest.get("/readyz"), 503);
    assert_eq!((lake.ingest.get("/healthz").status, lake.stored()), (200, vec![1]));

    limit_files(rlimit::INFINITY);
    eventually("it is ready again", || lake.ingest.get("/readyz").status == 200);
    lake.store("wait_for", [2]);
    assert_eq!(lake.crash_and_restart(&scratch).stored(), [1, 2]);
}

#[test]
fn f23_a_stored_write_that_a_shutdown_cuts_off_is_not_called_refused() {
    let scratch = scratch_with(&[]);
    let mut lake = Lake::run(lake_command(&scratch, "--shutdown-secs 0.05"));
    lake.create("orders");
    // With a file where its data folder belongs, the table cannot commit.
    let obstacle = PathBuf::from(lake.status("orders")["location"].as_str().unwrap()).join("data");
    fs::write(&obstacle, "").unwrap();
    let ingest = lake.ingest;
    let writer = std::thread::spawn(move || ingest.send("POST /orders/_bulk?commit=force", &[], orders("a", [1])));
    eventually("the row is in the log", || lake.stored() == [1]);
    lake.process.terminate();
    let reply = writer.join().unwrap();
    assert_eq!((reply.status, reply.headers.contains_key("retry-after")), (504, false), "{}", reply.text());
    assert!(lake.process.wait().success());
    fs::remove_file(obstacle).unwrap();
    assert_eq!(Lake::start(&scratch).stored(), [1]);
}
