//! `needle sql`, over a key's rows and as a lake's client.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

/// The standard output and error of a command that must fail.
#[track_caller]
fn failure(scratch: &Scratch, line: &str) -> (String, String) {
    let output = scratch.needle(line).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{line}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).into()
}

#[test]
fn a_keys_rows_are_the_table_hits() {
    let scratch = Scratch::listens();
    let sql = |flags: &str, sql: &str| format!("sql --index idx {flags} --sql \"{sql}\"");
    let sum = "SELECT count(*) AS rows, sum(n) AS total FROM hits WHERE match_terms(mail, 'M');";
    let expected = json!({"columns": ["rows", "total"], "row_count": 1, "rows": [[5, 10]]});
    assert_eq!(scratch.json(&sql("--key ada", sum)), expected);
    assert_eq!(scratch.json(&sql("--key bob@m --by mail", sum))["rows"], json!([[1, 7]]));
    assert_eq!(scratch.json(&sql(&format!("--key ada --since {}", T0 + 3000), sum))["rows"], json!([[2, 7]]));
    assert_eq!(scratch.json(&sql("--key nobody", sum))["rows"], json!([[0, null]]));
    let last = "SELECT n, chr(27) AS c FROM hits ORDER BY timestamp DESC LIMIT 2";
    assert_eq!(
        scratch.run(&sql("--key ada --ndjson", last)),
        "{\"n\":4,\"c\":\"\\u001b\"}\n{\"n\":3,\"c\":\"\\u001b\"}\n"
    );
    assert_mentions(&scratch.run(&sql("--key ada", last)), &[r"4 ┆ \u{1b}", "2 rows in"]);

    let nested = format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000));
    let refused = ["COPY hits TO 'out.csv'", "SELECT * FROM 'data/a.parquet'", "DROP TABLE hits", "SELECT 1; SELECT 2"];
    for statement in refused.into_iter().chain([&*nested]) {
        assert_eq!(failure(&scratch, &sql("--key ada", statement)).0, "");
    }
    assert!(!scratch.path("out.csv").exists());
    assert_mentions(&scratch.fail(&sql("--key ada", "SELECT nope FROM hits")), &["nope"]);
    assert_mentions(&scratch.fail("sql --key ada --sql 'SELECT 1'"), &["--index"]);
    assert_mentions(&scratch.fail("sql --index idx --sql 'SELECT 1'"), &["--key", "--url"]);
}

#[test]
fn the_client_prints_what_came_and_fails_unless_it_is_whole() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("wait_for", [1, 2, 3]);
    let sql =
        |flags: &str| format!("sql --url 127.0.0.1:{}/ {flags} --sql 'SELECT n FROM orders ORDER BY n'", lake.query.0);
    assert_has(&scratch.json(&sql("")), json!({"columns": ["n"], "rows": [[1], [2], [3]]}));
    assert_eq!(scratch.run(&sql("--ndjson --max-rows 3")), "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n");
    assert_mentions(&scratch.run(&sql("")), &["│ 3 │", "3 rows in"]);
    for (form, end) in [("", "│ 2 │\n└"), ("--json", "[2]]"), ("--ndjson", "{\"n\":2}\n")] {
        let (rows, error) = failure(&scratch, &sql(&format!("{form} --max-rows 2")));
        assert!(rows.contains(end) && !rows.contains("_meta"), "{rows}");
        assert_mentions(&error, &["truncated at 2 rows"]);
        assert_mentions(&scratch.fail(&sql(form).replace("SELECT n", "SELECT nope")), &["nope", "400"]);
    }
    let other_port = sql("").replace(&lake.query.0.to_string(), &lake.ingest.0.to_string());
    assert_mentions(&scratch.fail(&other_port), &["check --url"]);
}

#[test]
fn the_client_fails_on_an_error_trailer_or_a_broken_stream() {
    let trailer = r#"{"_meta":"error","code":504,"error":"too slow"}"#;
    let cases = [
        (format!("\r\n{{\"n\":1}}\n{trailer}\n"), "incomplete after 1 row: too slow"),
        ("Transfer-Encoding: chunked\r\n\r\n8\r\n{\"n\":1}\n\r\n".into(), "incomplete"),
        ("\r\n{\"n\":1}\n{\"n\"".into(), "incomplete"),
    ];
    for (rest, cause) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = format!("sql --url {} --ndjson --sql 'SELECT 1'", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            // The request's body ends with its limits.
            (0..2).for_each(|_| _ = stream.skip_until(b'}').unwrap());
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n{rest}").unwrap();
        });
        let (rows, error) = failure(&Scratch::new(), &line);
        assert_eq!(rows, "{\"n\":1}\n");
        assert_mentions(&error, &[cause]);
        server.join().unwrap();
    }
}

#[test]
fn the_client_checks_the_certificate_and_sends_its_token() {
    let mut scratch = scratch_with(&[]);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    scratch.put("cert.pem", made.cert.pem());
    scratch.put("key.pem", made.signing_key.serialize_pem());
    let flags = "--tls-cert cert.pem --tls-key key.pem --ingest-token a --query-token secret";
    let (lake, mut url) = (Running::start(lake_command(&scratch, flags)), None);
    eventually("the lake listens", || {
        let log = lake.log();
        url =
            log.split_once("query port: listening on ").and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
        url.is_some()
    });
    let sql = |flags: &str| format!("sql --url {} {flags} --sql 'SELECT count(*) FROM events'", url.as_ref().unwrap());
    assert_mentions(&scratch.fail(&sql("--token secret")), &["certificate"]);
    assert_mentions(&scratch.fail(&sql("--ca-cert key.pem")), &["no PEM certificate"]);
    assert_mentions(&scratch.fail(&sql("--ca-cert cert.pem --token wrong")), &["401", "NEEDLE_QUERY_TOKEN"]);
    scratch.env.push(("NEEDLE_QUERY_TOKEN", "secret, another".into()));
    assert_eq!(scratch.json(&sql("--ca-cert cert.pem"))["rows"], json!([[0]]));
}
