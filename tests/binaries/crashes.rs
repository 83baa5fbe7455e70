//! Writers that are killed or race, and files that change under a reader.

use std::fs;
use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::support::*;

const ROWS: i64 = 10_000;
const KILLS: usize = 12;

fn add_file(scratch: &Scratch, file: i64) {
    let columns = [("k", integers(0..ROWS)), ("n", integers((0..ROWS).map(|_| file)))];
    scratch.write(&format!("data/{file:03}.parquet"), columns);
}

/// How many files the index covers. It must be whole: they are the first ones, and the same for every key.
fn indexed_files(scratch: &Scratch) -> i64 {
    scratch.put("keys", (0..ROWS).step_by(997).map(|key| format!("{key}\n")).collect::<String>());
    let results = scratch.json("query --keys-file keys --index idx")["results"].take();
    let files = numbers(&results[0]).len() as i64;
    for result in results.as_array().unwrap() {
        assert_eq!(numbers(result), Vec::from_iter(0..files));
    }
    scratch.run("verify --index idx");
    files
}

/// Runs `line` once to time it, then kills it at random moments of that time. `prepare` gives each run its work.
fn kill_repeatedly(scratch: &Scratch, line: &str, mut prepare: impl FnMut(), mut check: impl FnMut()) {
    prepare();
    let started = Instant::now();
    scratch.run(line);
    let (whole_run, mut random) = (started.elapsed(), SmallRng::seed_from_u64(1));
    for _ in 0..KILLS {
        prepare();
        let process = Running::start(scratch.needle(line));
        std::thread::sleep(whole_run.mul_f64(random.random_range(0.1..1.1)));
        drop(process);
        check();
        scratch.run(line);
        let is_temporary = |file: &&std::path::PathBuf| file.file_name().unwrap().to_str().unwrap().starts_with(".tmp");
        assert_eq!(files_under(&scratch.path("idx")).iter().find(is_temporary), None);
    }
}

#[test]
fn f1_a_killed_first_build_leaves_no_index_or_a_whole_one() {
    let scratch = Scratch::new();
    (0..3).for_each(|file| add_file(&scratch, file));
    let check = || {
        let stats = scratch.needle("stats --index idx").output().unwrap();
        match stats.status.success() {
            true => assert_eq!(indexed_files(&scratch), 3),
            false => assert_mentions(&String::from_utf8_lossy(&stats.stderr), &["no index"]),
        }
    };
    let clear = || drop(fs::remove_dir_all(scratch.path("idx")));
    kill_repeatedly(&scratch, "index --data data --index idx --key-column k", clear, check);
    assert_eq!(indexed_files(&scratch), 3);
}

#[test]
fn f1_a_killed_refresh_leaves_the_old_index_or_the_new() {
    let (scratch, files) = (Scratch::new(), std::cell::Cell::new(1));
    add_file(&scratch, 0);
    let add_two = || (0..2).for_each(|_| add_file(&scratch, files.replace(files.get() + 1)));
    let check = || assert!([files.get() - 2, files.get()].contains(&indexed_files(&scratch)));
    kill_repeatedly(scratch.index(), "index --index idx", add_two, check);
    assert_eq!(indexed_files(&scratch), files.get());
}

#[test]
fn f1_a_killed_compaction_changes_no_answer() {
    let (scratch, files) = (Scratch::new(), std::cell::Cell::new(4));
    (0..4).for_each(|file| add_file(&scratch, file));
    let add_fragment = || {
        add_file(&scratch, files.replace(files.get() + 1));
        scratch.index();
    };
    let check = || assert_eq!(indexed_files(&scratch), files.get());
    kill_repeatedly(scratch.index(), "compact --index idx", add_fragment, check);
    assert_eq!(scratch.json("stats --index idx")["num_fragments"], 1);
}

#[test]
fn f2_a_second_writer_is_told_and_a_killed_one_leaves_no_lock() {
    let mut scratch = Scratch::new();
    let bucket = Bucket::start(&mut scratch);
    scratch.write_pairs("lake/t/1.parquet", &[("a", 1)]);
    scratch.run("index --data s3://lake/t --index idx --key-column k");
    scratch.write_pairs("lake/t/2.parquet", &[("a", 2)]);
    bucket.hold(true);
    let stuck = Running::start(scratch.needle("index --index idx"));
    bucket.await_read();
    for line in ["index", "compact", "forget --key a"] {
        assert_mentions(&scratch.fail(&format!("{line} --index idx")), &["another writer"]);
    }
    drop(stuck);
    bucket.hold(false);
    scratch.run("index --index idx");
    assert_eq!(numbers(&scratch.json("query a --index idx")), [1, 2]);
}

#[test]
fn f2_racing_writers_lose_no_update() {
    let scratch = Scratch::new();
    let keys = ["a", "b", "c", "d", "e", "f"];
    scratch.write_pairs("data/f.parquet", &keys.map(|key| (key, 1)));
    scratch.index();
    let writers = keys.map(|key| Running::start(scratch.needle(&format!("forget --index idx --key {key}"))));
    let won = writers.map(|mut writer| {
        writer.wait().success() || {
            assert_mentions(&writer.log(), &["another writer"]);
            false
        }
    });
    assert!(won.contains(&true));
    assert_eq!(keys.map(|key| scratch.json(&format!("query {key} --index idx"))["rows"] == json!([])), won);
}

#[test]
fn f3_a_file_replaced_during_lookups_gives_the_indexed_rows_or_a_stale_error() {
    let scratch = Scratch::new();
    let version = |keys: Vec<i64>, n| encode([("k", integers(keys)), ("n", integers([n; 500]))], None);
    let (indexed, other) = (version((0..500).collect(), 1), version((0..500).rev().collect(), 2));
    scratch.put("data/f.parquet", &indexed);
    let (daemon, path) = (scratch.index().serve("--cache-bytes 0"), scratch.path("data/f.parquet"));
    let time = path.metadata().unwrap().modified().unwrap();
    let restore_time = || fs::File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
    std::thread::scope(|threads| {
        let lookups = |key: usize| {
            let reply = daemon.get(&format!("/v1/query?key={key}"));
            match reply.status {
                200 => assert_eq!(reply.ok()["rows"], json!([{"k": key, "n": 1}])),
                _ => drop(reply.error(500, "stale_file_identity")),
            }
        };
        let readers = [0, 1, 2, 3].map(|first| threads.spawn(move || (first..200).step_by(4).for_each(lookups)));
        let changes: [&dyn Fn(); 4] = [
            &|| scratch.put("data/f.parquet", &other),
            &|| fs::write(&path, &other).unwrap(),
            &|| fs::write(&path, &other).map(|()| restore_time()).unwrap(),
            &|| fs::remove_file(&path).unwrap(),
        ];
        for change in changes.iter().cycle().take_while(|_| !readers.iter().all(|reader| reader.is_finished())) {
            change();
            fs::write(&path, &indexed).unwrap();
            restore_time();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    });
    assert_eq!(daemon.numbers("key=7"), [1]);
}
