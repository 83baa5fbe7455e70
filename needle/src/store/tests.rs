use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::bucket::MAX_RETRIES;
use super::mock::{Fault, MODIFIED, MockS3, Reply, serve};
use super::*;
use crate::{Control, StaleFile};

/// Runs `check` on an empty folder of the disk, then of a bucket.
fn on_disk_and_s3(check: impl Fn(Location)) {
    let (folder, s3) = (tempfile::tempdir().unwrap(), MockS3::start());
    let stores = Stores::with_options(s3.options());
    check(stores.locate(folder.path().to_str().unwrap()).unwrap());
    check(stores.locate("s3://lake/t").unwrap());
}

fn write(file: &Location, bytes: &[u8]) {
    file.put_if(Bytes::copy_from_slice(bytes), file.stat().unwrap().as_ref()).unwrap();
}

fn open(file: &Location) -> Reader {
    file.open(file.stat().unwrap().as_ref()).unwrap()
}

/// A bucket that holds the ten digits, and their location.
fn digits() -> (MockS3, Location) {
    let s3 = MockS3::start();
    s3.put("digits", "0123456789");
    let file = Stores::with_options(s3.options()).locate("s3://lake/digits").unwrap();
    (s3, file)
}

fn stale<T>(result: Result<T>) -> StaleFile {
    match result.err() {
        Some(Error::Stale(stale)) => *stale,
        other => panic!("expected a stale file, got {other:?}"),
    }
}

fn options(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn a_location_prints_as_text_that_reads_back() {
    let cases = [
        ("/a/./b//c/", "/a/b/c"),
        ("/no-such/b/../c", "/no-such/c"),
        ("file:///a/b%20c", "/a/b c"),
        ("file:/a", "/a"),
        ("FILE://localhost/a", "/a"),
        ("S3A://lake/a%20b/c#d?/", "s3://lake/a%20b/c#d?"),
        ("s3://lake/", "s3://lake"),
        ("gs://lake/a", "gs://lake/a"),
        ("abfss://c@account.dfs.core.windows.net/a", "abfss://c@account.dfs.core.windows.net/a"),
        ("https://host:8/a b/p=%2541", "https://host:8/a%20b/p=%2541"),
    ];
    let stores = Stores::with_options([]);
    for (given, printed) in cases {
        let location = stores.locate(given).unwrap();
        assert_eq!(location.to_string(), printed);
        assert_eq!(stores.locate(printed).unwrap(), location);
    }
    assert!(stores.locate("relative").unwrap().as_local().unwrap().is_absolute());
}

#[test]
fn unusable_urls_are_refused_without_repeating_their_secrets() {
    let cases = ["", "ftp://h/a", "s3://", "s3://a b/c", "s3://b/a//c", "s3://id:secret@b/a", "https://h/a?sig=secret"];
    for url in cases {
        let message = Stores::with_options([]).locate(url).unwrap_err().to_string();
        assert!(!message.contains("secret"), "{message}");
    }
}

#[test]
fn join_is_literal_and_an_absolute_name_stands_for_itself() {
    let root = Stores::with_options([]).locate("s3://lake/t").unwrap();
    let cases = [("a%2Fb/c", "s3://lake/t/a%2Fb/c"), ("file:///a%2Fb", "/a%2Fb"), ("s3://other/a", "s3://other/a")];
    for (name, joined) in cases {
        assert_eq!(root.join(name).unwrap().to_string(), joined);
    }
    assert_eq!(root.join("a/b").unwrap().relative_to(&root), Some("a/b"));
    assert_eq!(root.join("s3://lake/t2").unwrap().relative_to(&root), None);
}

#[test]
fn o1_odd_names_are_written_listed_and_read_as_they_are() {
    on_disk_and_s3(|root| {
        let names = ["p=a%3Ab/f.parquet", "p=a:b/f.parquet", "p=c d/f+1.parquet", "p=é/f#1?.parquet"];
        assert_eq!(root.list().unwrap(), []);
        names.iter().for_each(|name| write(&root.join(name).unwrap(), name.as_bytes()));
        let listed = root.list().unwrap();
        assert_eq!(listed.iter().map(|(name, _)| name).collect::<Vec<_>>(), names);
        for (name, identity) in listed {
            let file = root.join(&name).unwrap();
            assert_eq!(file.open(Some(&identity)).unwrap().read(0..identity.size).unwrap(), name);
            assert_eq!(file.read_all().unwrap(), Some((name.into(), identity)));
            file.delete().unwrap();
            file.delete().unwrap();
            assert_eq!((file.stat().unwrap(), file.read_all().unwrap()), (None, None));
        }
    });
}

#[test]
fn f2_a_writer_that_saw_an_older_version_loses() {
    on_disk_and_s3(|root| {
        let file = root.join("registry").unwrap();
        file.put_if("one".into(), None).unwrap();
        let first = file.stat().unwrap();
        file.put_if("two".into(), first.as_ref()).unwrap();
        assert!(matches!(file.put_if("six".into(), None), Err(Error::Conflict(_))));
        assert!(matches!(file.put_if("ten".into(), first.as_ref()), Err(Error::Conflict(_))));
        assert_eq!(file.read_all().unwrap().unwrap().0, "two");
    });
}

#[test]
fn a_put_whose_reply_was_lost_is_no_conflict() {
    let (s3, file) = digits();
    let previous = file.stat().unwrap();
    s3.script([Fault::LoseReply]);
    file.put_if("ours".into(), previous.as_ref()).unwrap();
    assert_eq!(s3.state().objects["digits"], b"ours");
}

#[test]
fn small_and_large_files_are_published_whole() {
    on_disk_and_s3(|root| {
        for repeats in [0, 1, 3 << 20] {
            let (file, bytes) = (root.join("new/fragment").unwrap(), b"1234567".repeat(repeats));
            let mut temporary = file.temp_file().unwrap();
            temporary.write_all(&bytes).unwrap();
            file.put_file(temporary).unwrap();
            assert!(file.read_all().unwrap().unwrap().0 == bytes);
            assert_eq!(root.list().unwrap().len(), 1);
        }
    });
}

#[test]
fn a_listing_goes_past_a_thousand_objects() {
    let (s3, file) = digits();
    (0..2500).for_each(|n| s3.put(&format!("many/{n}"), "x"));
    assert_eq!(file.parent().unwrap().list().unwrap().len(), 2501);
}

#[test]
fn a_long_listing_is_cut_into_spans_that_miss_nothing() {
    let (s3, file) = digits();
    // Names on both sides of each cut: a file called as the folder is, and ones that sort just before and after it.
    let around = |day| ["", "-x", "0"].map(|ending| format!("y=1/d={day:02}{ending}"));
    let inside = |day| (0..300).map(move |n| format!("y=1/d={day:02}/{n}"));
    let mut names: Vec<_> = (0..25).flat_map(|day| inside(day).chain(around(day))).chain(["z".into()]).collect();
    names.iter().for_each(|name| s3.put(&format!("t/{name}"), "x"));
    s3.put("t/y=1/d=20/", "");
    names.sort();
    let listed = file.join("s3://lake/t").unwrap().list().unwrap();
    assert!(listed.iter().map(|(name, _)| name).eq(&names));
    assert!(s3.state().requests.iter().filter(|request| request.query.contains_key("start-after")).count() > 1);
}

#[test]
fn a_wave_answers_in_the_order_asked() {
    on_disk_and_s3(|root| {
        let (file, bytes) = (root.join("f").unwrap(), (0..=255).collect::<Vec<u8>>());
        write(&file, &bytes);
        let reader = open(&file);
        let requests: Vec<_> = (0..60).map(|n| (&reader, n * 4..n * 4 + n % 5)).collect();
        for ((_, range), reply) in requests.iter().zip(read_wave(&requests, &Control::default()).unwrap()) {
            assert_eq!(reply, bytes[range.start as usize..range.end as usize]);
        }
        stale(reader.read(250..257));
        stale(reader.read(300..1 << 60));
    });
}

#[test]
fn f3_a_replaced_or_deleted_file_is_stale() {
    on_disk_and_s3(|root| {
        let file = root.join("f").unwrap();
        write(&file, b"old");
        let stored = file.stat().unwrap();
        let read = || file.open(stored.as_ref()).and_then(|reader| reader.read(0..3));
        write(&file, b"new");
        let changed = stale(read());
        assert_eq!((Some(changed.stored), changed.live), (stored.clone(), file.stat().unwrap()));
        assert_eq!(changed.remote, root.as_local().is_none());
        file.delete().unwrap();
        assert_eq!(stale(read()).live, None);
    });
}

#[test]
fn f3_an_open_local_file_outlives_a_rename_but_not_a_cut() {
    let folder = tempfile::tempdir().unwrap();
    let file = Stores::with_options([]).locate(folder.path().join("f").to_str().unwrap()).unwrap();
    write(&file, b"old");
    let old = open(&file);
    write(&file, b"new");
    let new = open(&file);
    std::fs::write(file.as_local().unwrap(), "n").unwrap();
    assert_eq!(old.read(0..3).unwrap(), "old");
    assert_eq!(stale(new.read(0..3)).live.unwrap().size, 1);
}

#[test]
fn f3_a_store_that_ignores_if_match_is_caught_by_its_reply() {
    let (s3, file) = digits();
    let reader = open(&file);
    s3.put("digits", "9876543210");
    s3.script([Fault::IgnoreCondition; 2]);
    stale(reader.read(0..3));
}

#[test]
fn f6_passing_faults_are_retried_and_a_straggler_is_asked_for_again() {
    let (s3, file) = digits();
    let reader = open(&file);
    let faults = [Fault::Refuse(503, "SlowDown"), Fault::Refuse(500, "Oops"), Fault::ShortBody, Fault::LoseReply];
    for fault in faults.into_iter().chain([Fault::Stall]) {
        s3.script([fault]);
        assert_eq!(reader.read(2..6).unwrap(), "2345", "{fault:?}");
        assert!(s3.state().requests.len() >= 2);
    }
}

#[test]
fn f6_lasting_faults_are_errors_after_bounded_attempts() {
    let cases = [(Fault::Refuse(503, "SlowDown"), "kept failing"), (Fault::IgnoreRange, "ignores Range")];
    for (fault, words) in cases {
        let (s3, file) = digits();
        let reader = open(&file);
        s3.script([fault; 100]);
        let message = reader.read(2..6).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
        assert!(s3.state().requests.len() <= 2 * (MAX_RETRIES + 1));
    }
}

#[test]
fn f6_a_resumed_body_of_the_wrong_range_is_never_returned() {
    let (s3, file) = digits();
    let reader = open(&file);
    s3.script([Fault::ShortBody, Fault::IgnoreRange]);
    assert!(reader.read(2..6).map_or(true, |bytes| bytes == "2345"));
}

#[test]
fn f6_a_silent_store_is_left_at_the_deadline_or_on_cancel() {
    let (s3, file) = digits();
    let reader = open(&file);
    s3.script([Fault::Stall; 10]);
    let late = Control { deadline: Some(Instant::now() + Duration::from_millis(20)), ..Control::default() };
    assert!(matches!(read_wave(&[(&reader, 0..1)], &late), Err(Error::Stopped)));
    let control = Control::default();
    s3.script([Fault::Stall; 10]);
    std::thread::scope(|scope| {
        let wave = scope.spawn(|| read_wave(&[(&reader, 0..1)], &control));
        while s3.state().requests.is_empty() {
            std::thread::yield_now();
        }
        control.cancel.cancel();
        assert!(matches!(wave.join().unwrap(), Err(Error::Stopped)));
    });
}

#[test]
fn a_wrong_setting_is_named_and_no_token_is_shown() {
    let s3 = MockS3::start();
    s3.state().key_id = Some("dummy".into());
    let hangs_up = serve(|_| Reply { unsent: usize::MAX, ..Reply::default() });
    let cases = [
        ("s3://pond/a", ("AWS_REGION", "eu-north-1"), "no such bucket"),
        ("s3://lake/a", ("AWS_ACCESS_KEY_ID", "other"), "access key id"),
        ("s3://lake/a", ("AWS_ALLOW_HTTP", ""), "AWS_ALLOW_HTTP"),
        ("s3://lake/a", ("AWS_ENDPOINT", "127.0.0.1:9"), "AWS_ENDPOINT"),
        ("s3://lake/a", ("AWS_REGION", "eu north"), "AWS_REGION"),
        ("s3://lake/a", ("AWS_ENDPOINT", hangs_up.as_str()), "cannot reach the endpoint"),
    ];
    for (url, setting, words) in cases {
        let mut all: BTreeMap<_, _> = s3.options().into_iter().collect();
        all.extend(options(&[setting, ("AWS_SESSION_TOKEN", "hush")]));
        let error = Stores::with_options(all).locate(url).unwrap().read_all().unwrap_err();
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains("hush"), "{error}");
    }
}

#[test]
fn credentials_come_from_the_environment_then_a_profile_then_the_machine() {
    let (s3, _) = digits();
    let metadata = serve(|request| match request.path.as_str() {
        "/latest/api/token" => Reply::new(200, "token"),
        "/latest/meta-data/iam/security-credentials/" => Reply::new(200, "role"),
        _ => Reply::new(
            200,
            r#"{"AccessKeyId": "machine", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}"#,
        ),
    });
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    let credentials = "[work]\naws_access_key_id = profile\naws_secret_access_key = s\n";
    std::fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
    let config = "[profile work]\nregion = eu-north-1\n[profile sso]\nsso_session = office\n";
    std::fs::write(home.path().join(".aws/config"), config).unwrap();
    let signature = |extra: &[(&str, &str)]| {
        let base = [("AWS_ENDPOINT", s3.endpoint.as_str()), ("AWS_ALLOW_HTTP", "1")];
        let machine = [("AWS_METADATA_ENDPOINT", metadata.as_str()), ("HOME", home.path().to_str().unwrap())];
        match Stores::with_options(options(&[&base, &machine, extra].concat())).locate("s3://lake/a").unwrap().stat() {
            Ok(_) => s3.state().requests.last().unwrap().header("authorization").to_owned(),
            Err(error) => error.to_string(),
        }
    };
    let work = ("AWS_PROFILE", "work");
    let cases: [(&[_], _); 7] = [
        (&[work, ("AWS_ACCESS_KEY_ID", "variable"), ("AWS_SECRET_ACCESS_KEY", "s")], "=variable/"),
        (&[work], "=profile/"),
        (&[work], "/eu-north-1/"),
        (&[], "=machine/"),
        (&[("AWS_EC2_METADATA_DISABLED", "true")], "no credentials are set"),
        (&[("AWS_PROFILE", "typo")], "\"typo\""),
        (&[("AWS_PROFILE", "sso")], "export-credentials"),
    ];
    for (extra, words) in cases {
        assert!(signature(extra).contains(words), "{}", signature(extra));
    }
}

#[test]
fn a_grant_reaches_readers_that_are_already_open_and_only_its_prefix() {
    let (s3, outside) = digits();
    s3.put("table/f", "abc");
    let table = outside.join("s3://lake/table").unwrap();
    let reader = open(&table.join("f").unwrap());
    for key in ["vended", "renewed"] {
        s3.state().key_id = Some(key.into());
        assert!(reader.read(0..3).is_err());
        table.grant(options(&[("AWS_ACCESS_KEY_ID", key), ("AWS_SECRET_ACCESS_KEY", "s")])).unwrap();
        assert_eq!(reader.read(0..3).unwrap(), "abc");
        assert!(outside.stat().is_err());
    }
}

#[test]
fn a_web_server_with_weak_tags_is_read() {
    let url = serve(|request| match request.header("if-match") {
        "" => Reply::file(request, b"0123456789").with("ETag", "W/\"1\"").with("Last-Modified", MODIFIED),
        _ => Reply::new(412, ""),
    });
    let file = Stores::with_options([]).locate(&format!("{url}/a%20b")).unwrap();
    assert_eq!(open(&file).read(1..3).unwrap(), "12");
}

#[tokio::test]
async fn blocking_calls_work_inside_a_runtime() {
    let (_, file) = digits();
    assert_eq!(open(&file).read(0..2).unwrap(), "01");
}
