//! The `needle` command, as people and scripts use it.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn commands_print_the_json_of_the_routes() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("--cache-bytes 0");
    let untimed = |mut body: Value| {
        body.as_object_mut().unwrap().remove("timings");
        body
    };
    let cases = [
        ("query ada", "query?key=ada".into()),
        (
            "query ada --columns n,k --offset 1 --limit 2 --order newest",
            "query?key=ada&columns=n,k&offset=1&limit=2&order=newest".into(),
        ),
        ("query ada --covering-only --min-listens 3", "query?key=ada&covering_only=1&min_listens=3".into()),
        ("query cy@m --by mail --no-verify", "query?key=cy@m&by=mail&verify=0".into()),
        ("query ada --since 2026-01-01T01:00:02+01:00", format!("query?key=ada&since_ms={}", T0 + 2000)),
        (
            "explain ada --since -5 --until 2026-01-01",
            format!("explain?key=ada&since_ms=-5&until_ms={}", T0 + 86_399_999),
        ),
        ("stats", "stats".into()),
    ];
    for (line, target) in cases {
        let printed = serde_json::from_str(&scratch.run(&format!("{line} --index idx --format json"))).unwrap();
        assert_eq!(untimed(printed), untimed(daemon.get(&format!("/v1/{target}")).ok()), "{line}");
    }
}

#[test]
fn people_get_tables() {
    let mut scratch = Scratch::listens();
    scratch.env.push(("NEEDLE_INDEX", "idx".into()));
    let table = "\
┌───┬──────────────────────┐
│ n ┆ timestamp            │
╞═══╪══════════════════════╡
│ 0 ┆ 2026-01-01T00:00:00Z │
│ 1 ┆ 2026-01-01T00:00:01Z │
└───┴──────────────────────┘
2 of 5 rows (page with --offset and --limit), ";
    assert_mentions(&scratch.run("query ada --columns n,timestamp --limit 2"), &[table]);
    assert!(scratch.run("query -7").starts_with("0 rows"));
    assert_mentions(
        &scratch.run("query ada --covering-only"),
        &["b.parquet", "11000", "2026-01-01T00:00:04Z", "5 rows"],
    );
    assert_mentions(&scratch.run("explain cy"), &["1 of 1", "b.parquet", "duration_ms"]);
    assert_mentions(&scratch.run("stats"), &["/data\n", "secondary keys", "mail", "sum column"]);
    assert_mentions(&scratch.run("index"), &["Nothing has changed", "2 files"]);
    assert_mentions(&scratch.run("compact"), &["1 fragment"]);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    const NASTY: &str = "\x1b[2J\r\x07\u{9b}";
    let scratch = Scratch::new();
    scratch.write(&format!("data/{NASTY}.parquet"), [("k", strings(["a"])), (NASTY, strings([NASTY]))]);
    scratch.put(&format!("data/{NASTY}.txt"), "some notes that are not Parquet");
    scratch.put("keys", "a\n\x1b");
    let mut printed = scratch.fail("index --data data --index idx --key-column nope");
    let lines = [
        "index --data data --key-column k",
        "query a",
        "query a --covering-only",
        "query --keys-file keys",
        "explain a",
        "stats",
    ];
    for line in lines {
        let output = scratch.run(&format!("{line} --index idx"));
        assert_mentions(&output, &[r"\u{1b}[2J\r\u{7}\u{9b}"]);
        printed += &output;
    }
    assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
    assert_eq!(scratch.json("query a --index idx")["rows"][0][NASTY], NASTY);
}

#[test]
fn a_keys_file_may_be_saved_by_any_editor() {
    let scratch = Scratch::listens();
    let utf16 = "\u{feff}cy\r\nno one\r\nbob\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        b"cy\nno one\nbob".to_vec(),
        "\u{feff}cy\r\n\r\n \r\nno one\r\nbob\r\n".into(),
        "cy\rno one\rbob".into(),
        utf16,
    ] {
        scratch.put("keys", saved);
        let results = scratch.json("query --keys-file keys --index idx")["results"].take();
        let results: Vec<_> =
            results.as_array().unwrap().iter().map(|body| (body["key"].as_str().unwrap(), numbers(body))).collect();
        assert_eq!(results, [("cy", vec![8]), ("no one", vec![]), ("bob", vec![7])]);
    }
    let piped =
        scratch.needle("query --keys-file - --index idx").stdin(fs::File::open(scratch.path("keys")).unwrap()).output();
    assert_mentions(&String::from_utf8(piped.unwrap().stdout).unwrap(), &["_key", "2 rows for 2 of 3 keys"]);
    for (saved, warning) in [("cy\nbob \n", r#"such as "bob "; keys are not trimmed"#), ("\r\n", "no keys")] {
        scratch.put("keys", saved);
        let done = scratch.needle("query --keys-file keys --index idx").output().unwrap();
        assert_mentions(&String::from_utf8(done.stderr).unwrap(), &[warning]);
    }
    scratch.put("keys", b"S\xe3o Paulo\n");
    assert_mentions(&scratch.fail("query --keys-file keys --index idx"), &["keys", "save it as UTF-8"]);
}

#[test]
fn input_that_was_probably_not_meant_gets_a_warning() {
    let scratch = Scratch::listens();
    scratch.run("index --data data --index by-n --key-column n");
    let log = |line: &str| {
        let done = scratch.needle(&format!("query --index by-n {line}")).output().unwrap();
        assert!(done.status.success(), "{line}");
        String::from_utf8(done.stderr).unwrap()
    };
    let cases = [
        ("7.0", r#"1 key not of the key's type, such as "7.0""#),
        (r#"'"7"'"#, "a quote"),
        ("7 --since 20260105", "--since is 1970-01-01"),
        ("7 --until 1767225600", "--until is 1970-01-21"),
    ];
    for (line, warning) in cases {
        assert_mentions(&log(line), &[warning]);
    }
    assert_eq!([log("7 --since 0 --until 2026-01-01"), log("99")], ["", ""]);
}

#[test]
fn an_index_with_no_time_column_says_how_to_get_one() {
    let scratch = Scratch::new();
    let times = std::sync::Arc::new(arrow::array::TimestampMillisecondArray::from(vec![T0]));
    scratch.write("data/a.parquet", [("k", strings(["a"])), ("created_at", times)]);
    assert_mentions(&scratch.run("index --data data --index idx --key-column k"), &["--time-column"]);
    assert_mentions(&scratch.fail("query a --index idx --order newest"), &["--time-column", "created_at"]);
    assert_has(&scratch.json("index --index idx --time-column created_at"), json!({"time_column": "created_at"}));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = Scratch::listens();
    for line in ["query ada", "query ada --json", "stats", "query --help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let done =
            scratch.needle(&format!("{line} --index idx")).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(done.status.success() && done.stderr.is_empty(), "{line}: {done:?}");
    }
}

#[test]
fn a_failure_names_its_cause_and_remedy() {
    let scratch = Scratch::listens();
    for command in ["query a", "explain a", "stats", "index", "compact", "verify", "forget --key a"] {
        assert_mentions(&scratch.fail(&format!("{command} --index nowhere")), &["nowhere", "needle index --data"]);
    }
    assert!(!scratch.path("nowhere").exists());
    assert_mentions(&scratch.fail("query a --index idx --since yesterday"), &["--since", "2026-01-31"]);
    assert_mentions(&scratch.fail("query a --index idx --columns nope"), &["nope", "duration_ms"]);
    assert_mentions(&scratch.fail("index --index idx --key-column k,n"), &["repeat the flag"]);
    scratch.put("a.csv", "k,n\nada,1\nbob,2\n");
    assert_mentions(&scratch.fail("index --data a.csv --index new --key-column k"), &["a.csv is not Parquet"]);
    assert_mentions(&scratch.fail("daemon"), &["--index", "--lake"]);

    assert_has(&scratch.json("verify --index idx"), json!({"files": 2, "problems": []}));
    scratch.tamper("data/b.parquet", b"cy", b"yc");
    assert_mentions(&scratch.fail("verify --index idx"), &["b.parquet", "checksum", "--rebuild"]);
    scratch.run("verify --index idx --quick");
    scratch.write_pairs("data/b.parquet", &[("cy", 1)]);
    for command in ["query cy", "verify", "verify --json"] {
        assert_mentions(&scratch.fail(&format!("{command} --index idx")), &["b.parquet", "needle index"]);
    }
}

#[test]
fn optimize_writes_a_copy_with_the_same_rows_and_leaves_the_data_alone() {
    let scratch = Scratch::listens();
    let data = || Vec::from_iter(files_under(&scratch.path("data")).iter().map(|file| fs::read(file).unwrap()));
    let before = data();
    assert_mentions(&scratch.run("optimize --data data --out out --key-column k"), &["7 rows"]);
    scratch.fail("optimize --data data --out data --key-column k");
    assert_eq!(data(), before);
    scratch.run("index --data out --index copy --key-column k");
    let [original, copy] =
        ["idx", "copy"].map(|index| scratch.json(&format!("query ada --order oldest --index {index}")));
    assert_eq!((&copy["rows"], &copy["totals"]["files_touched"]), (&original["rows"], &json!(1)));
}

#[test]
fn the_demo_races_a_scan_and_can_be_run_again_and_served() {
    let scratch = Scratch::new();
    assert_mentions(&scratch.run("demo --rows 1"), &["1 listen ", "full scan"]);
    let report = scratch.json("demo --rows 20001 --dir d --key user_00007");
    assert_has(&report, json!({"rows": 20_001, "key": "user_00007", "lookup": {"rows": 40}, "scan": {"rows": 40}}));
    assert!(report["lookup"]["bytes"].as_u64() < report["scan"]["bytes"].as_u64());

    let mut daemon = Daemon::start(scratch.needle("demo --rows 100 --dir d --serve"));
    assert_eq!(["user_00002", "user_00007"].map(|key| daemon.rows(key).as_array().unwrap().len()), [20, 0]);
    daemon.process.terminate();
    assert!(daemon.process.wait().success());

    scratch.put("mine/data/notes.txt", "keep");
    assert_mentions(&scratch.fail("demo --rows 1 --dir mine"), &["another --dir"]);
    assert!(scratch.path("mine/data/notes.txt").exists());
}
