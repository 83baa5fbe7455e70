//! Seeded queries over files that overlap in time, lack a column, and have uncommitted rows among them.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const END: i64 = 6000 * SECOND;

async fn tangled() -> Fixture {
    let mut fixture = Fixture::new();
    let spread = |rows: i64, first: i64, step: i64| (0..rows).map(move |row| first + row * 7919 % rows * step);
    fixture.write((0..5000).map(|row| row * SECOND), CommitMode::Force).await;
    fixture.write(spread(2500, -100 * SECOND, 2 * SECOND + 1), CommitMode::Force).await;
    fixture.lake.update_index(&Tenant::default(), config(true)).unwrap();
    fixture.write((0..2500).map(|row| 3000 * SECOND + row / 2200), CommitMode::Force).await;
    fixture.write([END - 1], CommitMode::Force).await;
    fixture.write(spread(300, 0, 20 * SECOND), CommitMode::Auto).await;
    fixture.write(spread(50, END - 10, 1), CommitMode::Auto).await;
    fixture
}

fn condition() -> impl Strategy<Value = String> {
    let compare = || select(&["=", "<", "<=", ">", ">=", "<>"][..]);
    let instant =
        || prop_oneof![-SECOND..END, (0..6000_i64).prop_map(|s| s * SECOND), Just(3000 * SECOND)].prop_map(time);
    let key = || {
        let usual = (select(&["k", "K"][..]), 0..1999).prop_map(|(case, n)| format!("'{case}ey-{n:012}'"));
        prop_oneof![4 => usual, 1 => select(&["'hot'", "''", "'HOT'", "NULL"][..]).prop_map(String::from)]
    };
    let list = |item| prop::collection::vec(item, 1..45).prop_map(|items: Vec<String>| items.join(", "));
    let fixed = [
        "k IS NULL",
        "extra IS NULL",
        "extra IS NOT NULL",
        "extra = 'e1'",
        "host IS NULL",
        "host LIKE 'host-3%'",
        "host LIKE '%t-2.ex%'",
        "k LIKE '%0012%'",
        "k NOT LIKE '%ey%'",
        "k LIKE 'K_y-00000000001%'",
        "upper(k) = 'HOT'",
        "n = '17'",
        "n = 17.0",
        "n = 17.5",
        "CAST(n AS VARCHAR) = '017'",
        "x > 20",
        "1 = 0",
        "at > now()",
        "id IN (SELECT id FROM t WHERE n = 17)",
        "id > (SELECT avg(id) FROM t)",
    ];
    let leaf = prop_oneof![
        4 => (compare(), instant()).prop_map(|(op, at)| format!("at {op} {at}")),
        1 => (instant(), compare()).prop_map(|(at, op)| format!("TIMESTAMP {at} {op} at")),
        1 => (instant(), instant()).prop_map(|(from, to)| format!("at BETWEEN {from} AND {to}")),
        3 => key().prop_map(|key| format!("k = {key}")),
        2 => (select(&["", "", "NOT"][..]), list(key().boxed())).prop_map(|(not, keys)| format!("k {not} IN ({keys})")),
        1 => list((-260..260_i64).prop_map(|n| n.to_string()).boxed()).prop_map(|values| format!("n IN ({values})")),
        2 => (compare(), -260..260).prop_map(|(op, n)| format!("n {op} {n}")),
        2 => (compare(), 0..10_400).prop_map(|(op, id)| format!("id {op} {id}")),
        2 => (compare(), 0..9).prop_map(|(op, host)| format!("host {op} 'host-{host}.example.org'")),
        4 => select(fixed.to_vec()).prop_map(String::from),
    ];
    leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            4 => (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("({a} AND {b})")),
            2 => (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("({a} OR {b})")),
            1 => inner.prop_map(|a| format!("NOT ({a})")),
        ]
    })
}

/// Queries with one right answer. Those that end in `--` have one right order too.
fn query() -> impl Strategy<Value = String> {
    let shapes = [
        "SELECT * FROM t WHERE ?",
        "SELECT id, k AS a, k AS b FROM t u WHERE ?",
        "SELECT at FROM t WHERE ? ORDER BY at DESC LIMIT # --",
        "SELECT at AS id FROM t WHERE ? ORDER BY id LIMIT # --",
        "SELECT id AS at FROM t WHERE ? ORDER BY at DESC LIMIT # --",
        "SELECT at FROM t WHERE ? ORDER BY at DESC --",
        "SELECT at, 1 FROM t WHERE ? ORDER BY at NULLS FIRST LIMIT # OFFSET 7 --",
        "SELECT id, host, extra FROM t WHERE ? ORDER BY at DESC",
        "SELECT id, extra FROM t WHERE ? ORDER BY at DESC, id LIMIT # --",
        "SELECT at FROM (SELECT at FROM t WHERE ? ORDER BY at DESC LIMIT #) ORDER BY at --",
        "SELECT count(*) FROM (SELECT id FROM t WHERE ? LIMIT #)",
        "SELECT count(*) FROM t WHERE ?",
        "SELECT min(at), max(at) AS last, count(extra), max(n), count(*) FROM t WHERE ? LIMIT #",
        "SELECT sum(n), count(k), count(NULL) FROM t WHERE ?",
        "SELECT sum(n), min(id) + 1 FROM t WHERE ? HAVING count(*) > 0",
        "SELECT host, count(*), count(n), sum(n), min(at), max(id) FROM t WHERE ? GROUP BY host",
        "SELECT k, count(*) AS c FROM t u WHERE ? GROUP BY k ORDER BY c DESC, k LIMIT # --",
        "SELECT k, sum(n) AS s FROM t WHERE ? GROUP BY k ORDER BY s DESC, k LIMIT # OFFSET 2 --",
        "SELECT min(n) FROM t WHERE ? GROUP BY k ORDER BY 1 LIMIT # --",
        "SELECT k FROM t WHERE ? GROUP BY k HAVING count(*) < 5 ORDER BY count(*) DESC, k LIMIT # --",
        "SELECT DISTINCT extra FROM t WHERE ?",
        "SELECT max(c), count(c) FROM (SELECT count(*) AS c FROM t WHERE ? GROUP BY extra)",
        "SELECT count(DISTINCT host) FROM t WHERE ?",
        "SELECT * FROM t WHERE ? ORDER BY n DESC, id LIMIT # --",
        "SELECT host, id, n FROM t WHERE ? ORDER BY n DESC NULLS LAST, id LIMIT # --",
        "SELECT id, extra FROM t WHERE ? ORDER BY k NULLS FIRST, id LIMIT # OFFSET 2 --",
        "SELECT extra FROM t WHERE ? ORDER BY extra LIMIT # --",
        "SELECT id FROM t WHERE ? ORDER BY x DESC, id LIMIT # --",
        "SELECT id, host FROM t WHERE k IN (SELECT k FROM t WHERE ?)",
        "SELECT at FROM t WHERE n IN (SELECT n FROM t WHERE ? ORDER BY id LIMIT #) ORDER BY at DESC --",
        "SELECT count(*), count(b.id) FROM (SELECT n FROM t WHERE ? ORDER BY id LIMIT #) a LEFT JOIN t b USING (n)",
        "SELECT count(*), count(a.n) FROM (SELECT n FROM t WHERE ? ORDER BY id LIMIT #) a RIGHT JOIN t b USING (n)",
        "SELECT count(*) FROM t WHERE k NOT IN (SELECT k FROM t WHERE ?)",
        "SELECT n FROM t WHERE ? INTERSECT SELECT n FROM t",
    ];
    let limit = select(&[0, 1, 3, 100, 2500][..]);
    (select(shapes.to_vec()), prop_oneof![1 => Just("true".into()), 9 => condition()], limit)
        .prop_map(|(shape, condition, limit)| shape.replace('?', &condition).replace('#', &limit.to_string()))
}

fn queries(count: usize) -> impl Iterator<Item = String> {
    let (mut runner, strategy) = (TestRunner::deterministic(), query());
    (0..count).map(move |_| strategy.new_tree(&mut runner).unwrap().current())
}

#[track_caller]
fn assert_same(sql: &str, found: Vec<String>, expected: &[String]) {
    let in_order = |rows: Vec<String>| if sql.ends_with("--") { rows } else { sorted(rows) };
    let (found, expected) = (in_order(found), in_order(expected.to_vec()));
    let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert!(found == expected, "{sql}: {} rows for {}; first difference {difference:?}", found.len(), expected.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_way_of_planning_gives_the_plain_answer() {
    let fixture = tangled().await;
    let (oracle, with_index) = (fixture.oracle(), scanner());
    let without_index = Scanner { key_index: false, ..with_index.clone() }.begin(None);
    let unaided = session(without_index.table(fixture.view(), None));
    let (mut lean, mut keyed) = (0, 0);
    for sql in queries(400) {
        let (expected, outcome) = (plainly(&oracle, &sql).await, fixture.query(&with_index, &sql).await);
        lean += usize::from(outcome.plan.is::<ScanExec>());
        keyed += usize::from(outcome.stats.served_by == ServedBy::KeyIndex);
        assert_same(&sql, outcome.rows, &expected);

        let full = optimize(&unaided, &unaided.create_logical_plan(&sql).await.unwrap()).unwrap();
        let full = unaided.query_planner().create_physical_plan(&full, &unaided).await.expect(&sql);
        assert_same(&sql, render(&collect(full, unaided.task_ctx()).await.expect(&sql)), &expected);
    }
    assert!(lean > 50 && keyed > 15, "only {lean} were lean and {keyed} used the key index");
}

#[tokio::test(flavor = "multi_thread")]
async fn slices_are_disjoint_and_complete_across_a_commit() {
    let mut fixture = tangled().await;
    let (oracle, scans, before) = (fixture.oracle(), scanner().begin(None), fixture.view());
    fixture.write([2 * END], CommitMode::Force).await;
    let slices = [(before.clone(), 0), (fixture.view(), 1), (before, 2)];
    let slices = slices.map(|(view, index)| session(scans.table(view, Some(Slice { index, count: 3 }))));
    for condition in ["true", "k = 'hot'", "n = 17", "host LIKE '%t-2%'", &format!("at > {}", time(END / 3))] {
        for order in ["", "ORDER BY at DESC"] {
            let (sql, mut rows) =
                (format!("SELECT id FROM t WHERE {condition} AND at < {} {order}", time(2 * END)), vec![]);
            for slice in &slices {
                let outcome = run(&scans, slice, &sql).await.unwrap();
                assert!(!outcome.rows.is_empty(), "{sql}");
                rows.extend(outcome.rows);
            }
            assert_same(&sql, rows, &plainly(&oracle, &sql).await);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_are_disjoint_and_complete_when_made_again_from_their_description() {
    let (fixture, scanner) = (tangled().await, scanner());
    let context = fixture.oracle().task_ctx();
    for sql in ["SELECT id FROM t WHERE n = 17", "SELECT id FROM t ORDER BY at", "SELECT count(*) FROM t"] {
        let (whole, mut rows) = (fixture.query(&scanner, sql).await, Vec::new());
        let scan = whole.plan.downcast_ref::<ScanExec>().unwrap();
        for part in [Part::Wal, Part::Files { index: 0, count: 2 }, Part::Files { index: 1, count: 2 }] {
            let ScanSpec { filters, shape } = scan.with_part(part).spec().clone();
            let shape = postcard::from_bytes(&postcard::to_stdvec(&shape).unwrap()).unwrap();
            let remade = scanner.begin(None).table(fixture.view(), None).exec(ScanSpec { filters, shape }).unwrap();
            rows.extend(render(&collect(Arc::new(remade), context.clone()).await.unwrap()));
        }
        if sql.contains("count") {
            rows = vec![rows.iter().map(|count| count.parse::<u64>().unwrap()).sum::<u64>().to_string()];
        }
        assert_same(sql, rows, &whole.rows);
    }
}
