//! How much a scan reads, and what it does when it cannot.

use futures::TryStreamExt;

use super::*;

/// More than one row group holds.
const ROWS: i64 = 140_000;

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_reads_only_what_its_answer_needs() {
    let (mut fixture, scanner) = (Fixture::new(), scanner());
    fixture.write((0..ROWS).map(|row| row * 1000), CommitMode::Force).await;
    fixture.write((ROWS..ROWS + 10).map(|row| row * 1000), CommitMode::Auto).await;
    let (oracle, all) = (fixture.oracle(), ROWS as u64 + 10);
    let window = format!("at >= {} AND at < {}", time(5 * SECOND + 1), time(135 * SECOND));
    let cases = [
        ("SELECT count(*) FROM t".into(), ServedBy::Metadata, 0),
        ("SELECT min(at), max(n), count(k) FROM t".into(), ServedBy::Scan, 10),
        (format!("SELECT count(*) FROM t WHERE {window}"), ServedBy::Scan, 2 * 4096 + 10),
        ("SELECT * FROM t ORDER BY at DESC LIMIT 100".into(), ServedBy::Scan, 110),
        ("SELECT id + 1 FROM t ORDER BY at LIMIT 100".into(), ServedBy::Scan, 100),
        ("SELECT id FROM t ORDER BY at DESC, id LIMIT 5".into(), ServedBy::Scan, 10_000),
        ("SELECT id FROM t WHERE x > 20 ORDER BY at DESC LIMIT 5".into(), ServedBy::Scan, 10_000),
        ("SELECT id FROM t WHERE x > 48 AND id % 1001 = 0 ORDER BY at DESC".into(), ServedBy::Scan, all),
        ("SELECT * FROM t WHERE id = 77777".into(), ServedBy::Scan, 4096 + 10),
        ("SELECT * FROM t WHERE k = 'key-000000000028' ORDER BY at".into(), ServedBy::KeyIndex, 70),
        ("SELECT id FROM t WHERE k = 'hot' ORDER BY at DESC LIMIT 3".into(), ServedBy::KeyIndex, 3),
        ("SELECT count(*), max(id) FROM t WHERE k = 'hot'".into(), ServedBy::Scan, all),
        ("SELECT host, count(*), max(id) FROM t WHERE n > -240 GROUP BY host ORDER BY 1".into(), ServedBy::Scan, all),
        ("SELECT k, count(*) AS c FROM t GROUP BY k ORDER BY c DESC, k LIMIT 9".into(), ServedBy::Scan, all),
    ];
    for (sql, served_by, most_rows) in cases {
        let Outcome { rows, stats, .. } = fixture.query(&scanner, &sql).await;
        assert_eq!(rows, plainly(&oracle, &sql).await, "{sql}");
        assert_eq!((stats.served_by, stats.scan.is_some()), (served_by, served_by == ServedBy::Scan), "{sql}");
        assert!(stats.rows_scanned <= most_rows, "{sql} scanned {}", stats.rows_scanned);
    }

    // The rows of a join come by key, and those of a top ten take a few pages of the other columns.
    let sql = "SELECT * FROM t WHERE k IN (SELECT k FROM t WHERE id = 77777) ORDER BY at";
    let Outcome { rows, stats, .. } = fixture.query(&scanner, sql).await;
    assert_eq!(rows, plainly(&oracle, sql).await);
    assert!(rows.len() > 10 && stats.rows_scanned < 5000, "{stats:?}");
    let decoded = async |sql| fixture.query(&scanner, sql).await.stats.scan.unwrap().decoded_bytes;
    let by_float = fixture.query(&scanner, "SELECT * FROM t ORDER BY x LIMIT 10").await.plan;
    assert!(datafusion::physical_plan::displayable(&*by_float).indent(false).to_string().contains("top=10"));
    assert!(decoded("SELECT * FROM t ORDER BY id DESC LIMIT 10").await < decoded("SELECT * FROM t").await / 5);

    let Outcome { stats, plan, .. } = fixture.query(&scanner, "SELECT sum(id), sum(x) FROM t").await;
    let (cost, scan) = (cost(&plan), stats.scan.unwrap());
    assert_eq!((cost.exact, cost.estimated_rows_processed, stats.rows_scanned), (true, all, all));
    assert_eq!(cost.estimated_bytes_scanned, stats.bytes_scanned);
    assert_eq!((cost.files_to_scan, scan.files_read, scan.row_groups_read), (1, 1, 2));

    let top = fixture.query(&scanner, "SELECT k, count(*) AS c FROM t GROUP BY k ORDER BY c DESC LIMIT 9").await.plan;
    assert!(datafusion::physical_plan::displayable(&*top).indent(false).to_string().contains("top=9"));

    // Groups that do not fit are passed on in parts, none of which shows which are the top.
    let (sql, scans) = ("SELECT k, sum(n) AS s FROM t GROUP BY k ORDER BY s DESC, k LIMIT 9", scanner.begin(None));
    let cramped = Scans { scanner: Scanner { most_group_bytes: 0, ..scanner.clone() }, ..scans };
    let outcome = run(&cramped, &session(cramped.table(fixture.view(), None)), sql).await.unwrap();
    assert_eq!(outcome.rows, plainly(&oracle, sql).await);

    let scans = scanner.begin(Some(10_000));
    let error = run(&scans, &session(scans.table(fixture.view(), None)), "SELECT sum(x) FROM t").await.err().unwrap();
    assert!(matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<TooManyRows>()), "{error}");
    assert!(scans.stats().rows_scanned < all / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn not_in_sees_a_null_that_no_outer_row_matches() {
    let mut fixture = Fixture::new();
    fixture.write(0..100, CommitMode::Auto).await;
    let sql = "SELECT id FROM t WHERE id = 3 AND k NOT IN (SELECT k FROM t WHERE id <> 3 AND random() < 2)";
    assert_eq!(fixture.query(&scanner(), sql).await.rows, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn f16_a_query_whose_files_are_collected_fails_and_never_gives_fewer_rows() {
    for sql in ["SELECT id FROM t", "SELECT id FROM t ORDER BY at DESC", "SELECT id FROM t WHERE k = 'hot'"] {
        let (mut fixture, scanner) = (Fixture::new(), scanner());
        for file in 0..3 {
            fixture.write((0..100).map(|row| (file * 100 + row) * SECOND), CommitMode::Force).await;
        }
        // The first run leaves the footers in the cache.
        let plan = fixture.query(&scanner, sql).await.plan;
        let mut paused = plan.execute(0, fixture.oracle().task_ctx()).unwrap();
        if !sql.contains("hot") {
            assert_eq!(paused.try_next().await.unwrap().unwrap().num_rows(), 100);
        }
        std::fs::remove_file(fixture.view().files().unwrap()[1].file_path()).unwrap();
        let error = paused.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(error.to_string().contains("is gone"), "{sql}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn s1_a_view_keeps_its_rows_while_they_are_committed() {
    let (mut fixture, scans) = (Fixture::new(), scanner().begin(None));
    fixture.write(0..100, CommitMode::Auto).await;
    let before = session(scans.table(fixture.view(), None));
    fixture.write(100..200, CommitMode::Force).await;
    let after = session(scans.table(fixture.view(), None));
    for (state, all, hot) in [(before, "100", "10"), (after, "200", "20")] {
        assert_eq!(run(&scans, &state, "SELECT count(*) FROM t").await.unwrap().rows, [all]);
        assert_eq!(run(&scans, &state, "SELECT count(*) FROM t WHERE k = 'hot'").await.unwrap().rows, [hot]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_values_are_read_once_from_each_file() {
    use datafusion::logical_expr::{ident, lit};
    use futures::TryStreamExt;

    let (mut fixture, scanner) = (Fixture::new(), scanner());
    let writes = [(3000, CommitMode::Force, 3000), (900, CommitMode::Auto, 900), (2000, CommitMode::Force, 2900)];
    for (rows, mode, unread) in writes {
        fixture.write(0..rows, mode).await;
        let oracle = fixture.oracle();
        for (column, least) in [("host", None), ("k", None), ("host", Some(0_i64)), ("host", Some(1500))] {
            let (scans, filter) = (scanner.begin(None), least.map(|least| ident("id").gt_eq(lit(least))));
            let table = scans.table(fixture.view(), None);
            let lists = table.distinct(column, Vec::from_iter(filter), oracle.task_ctx()).await.unwrap();
            let lists: Vec<_> = lists.try_collect().await.unwrap();
            let mut found = sorted(lists.iter().flat_map(|list| list.iter().map(ToString::to_string)).collect());
            found.dedup();
            let sql =
                format!("SELECT DISTINCT {column} FROM t WHERE {column} IS NOT NULL AND id >= {}", least.unwrap_or(0));
            assert_eq!(found, sorted(plainly(&oracle, &sql).await), "{sql}");
            assert!((1..=unread).contains(&scans.stats().rows_scanned), "{sql}: {:?}", scans.stats());
        }
    }
}
