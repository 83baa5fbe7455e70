//! A spread query gives what a local one does.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

/// Each has one right answer, in one order.
const QUERIES: &[&str] = &[
    "SELECT count(*) FROM orders",
    "SELECT min(at), max(at), count(DISTINCT k), avg(n), median(n) FROM orders",
    "SELECT * FROM orders LIMIT 7",
    "SELECT n FROM orders ORDER BY at DESC LIMIT 150",
    "SELECT n FROM orders ORDER BY at LIMIT 20 OFFSET 2990",
    "SELECT n FROM orders WHERE k = 'k3' ORDER BY n LIMIT 200 OFFSET 300",
    "SELECT count(*) FROM (SELECT n FROM orders LIMIT 1234)",
    "SELECT n FROM orders WHERE n < 0",
    "SELECT k, count(*) FROM orders WHERE match_terms(k, 'K2') GROUP BY k",
    "SELECT k, n % 2, sum(n) FROM orders GROUP BY ROLLUP (k, n % 2) ORDER BY 1, 2, 3",
    "SELECT k, array_agg(n ORDER BY n DESC), first_value(n ORDER BY at) FROM orders WHERE n % 97 = 0 GROUP BY k ORDER BY k",
    "SELECT n, sum(n) OVER (PARTITION BY k ORDER BY n), lag(n) OVER (ORDER BY at) FROM orders ORDER BY n DESC LIMIT 120",
    "SELECT n FROM orders WHERE n > (SELECT max(n) - 5 FROM orders) ORDER BY n",
    "SELECT count(*) FROM orders a WHERE n > (SELECT avg(n) FROM orders b WHERE b.k = a.k)",
    "SELECT count(*) FROM orders WHERE k NOT IN (SELECT k FROM orders WHERE n BETWEEN 1 AND 3)",
    "SELECT count(*) FROM orders WHERE k NOT IN (SELECT k FROM orders WHERE n = 11)",
    "SELECT count(*), sum(value) FROM orders JOIN generate_series(1, 4000, 9) ON n = value",
    "SELECT name, count(*) FROM orders JOIN (VALUES ('k1', 'a'), ('k2', 'b')) v (k, name) USING (k) GROUP BY 1 ORDER BY 1",
    "SELECT count(*), count(a.n), count(b.n) FROM (SELECT n FROM orders WHERE n < 30) a FULL JOIN (SELECT n FROM orders WHERE n < 9) b ON a.n < b.n",
    "SELECT n FROM orders WHERE k = 'k1' UNION ALL SELECT n FROM orders WHERE n % 500 = 0 UNION ALL SELECT 7 ORDER BY n",
    "SELECT k || '!', unnest([n, -n]) AS m FROM orders WHERE n % 400 = 1 AND at < now() ORDER BY m",
    "SELECT (n % 3 - 1) * 0.0 AS z, sum(n::DECIMAL(20, 2)), avg(n::DECIMAL(20, 2)), sum(at - at) FROM orders GROUP BY z",
    "SELECT count(DISTINCT [(n % 3 - 1) * 0.0]) FROM orders WHERE n % 7 <> 0 AND 10 / (n % 7) > 2",
    "SELECT count(*) FROM orders a JOIN orders b ON a.n = b.n + 9 WHERE a.k = 'k1'",
    "SELECT k, max(n) AS m, count(*) FROM orders GROUP BY k ORDER BY m DESC LIMIT 2",
    "SELECT count(*), count(e.raw) FROM orders o LEFT JOIN events e ON o.k = e.host",
    // Which rows a limit keeps is open, but not how many.
    "SELECT count(*) FROM (SELECT n FROM orders LIMIT 500) a JOIN (SELECT DISTINCT n FROM orders) b USING (n)",
    "SELECT count(*) FROM (SELECT DISTINCT n % 9 AS r FROM orders LIMIT 2) a JOIN (SELECT DISTINCT n % 9 AS r FROM orders) b USING (r)",
    "SELECT count(DISTINCT x) FROM (SELECT (SELECT n FROM orders LIMIT 1) + n * 0 AS x FROM orders)",
];

fn random_rows(random: &mut StdRng) -> String {
    let (n, step) = (random.random_range(0..3100), random.random_range(2..40));
    let filter = match random.random_range(0..6) {
        0 => format!("WHERE n < {n}"),
        1 => format!("WHERE n % {step} = 1 AND n > {n} / 2"),
        2 => format!("WHERE k = 'k{}'", step % 7),
        3 => format!("WHERE k IS NULL OR n BETWEEN {n} AND {n} + {step}"),
        4 => format!("ORDER BY at DESC LIMIT {n}"),
        _ => String::new(),
    };
    format!("(SELECT k, n FROM orders {filter})")
}

fn random_query(random: &mut StdRng) -> String {
    let (a, b, shift) = (random_rows(random), random_rows(random), random.random_range(0..500));
    let join = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].choose(random).unwrap();
    let set = ["UNION ALL", "UNION", "EXCEPT", "INTERSECT"].choose(random).unwrap();
    let exists = ["EXISTS", "NOT EXISTS"].choose(random).unwrap();
    let rows = match random.random_range(0..5) {
        0 => a,
        1 => format!("({a} {set} {b})"),
        2 => format!("(SELECT k, n FROM {a} a WHERE {exists} (SELECT 1 FROM {b} b WHERE a.n = b.n + {shift}))"),
        _ => format!("(SELECT a.k, b.n FROM {a} a {join} {b} b ON a.n = b.n + {shift})"),
    };
    match random.random_range(0..4) {
        0 => format!("SELECT count(*), count(k), sum(n), count(DISTINCT n % 100) FROM {rows}"),
        1 => format!("SELECT k, count(*), min(n), sum(n) FROM {rows} GROUP BY k ORDER BY k"),
        2 => format!("SELECT DISTINCT n % 37 AS r, k FROM {rows} ORDER BY r, k LIMIT 50"),
        _ => format!("SELECT k, n FROM {rows} ORDER BY n DESC, k LIMIT 40 OFFSET {}", shift % 20),
    }
}

/// Gives the spread answer's `phases.distributed`.
#[track_caller]
fn assert_same(lake: &Lake, query: &str) -> Value {
    let [spread, local] = ["/distributed", "/local"].map(|route| {
        let reply = lake.query.post_sql(route, json!({"query": query}));
        assert_eq!(reply.status, 200, "{route}: {query}: {}", reply.text());
        reply.json()
    });
    assert_eq!((&spread["columns"], &spread["row_count"]), (&local["columns"], &local["row_count"]), "{query}");
    if query.contains("ORDER BY") || !query.ends_with("LIMIT 7") {
        assert_eq!(spread["rows"], local["rows"], "{query}");
    }
    assert!(local["stats"]["phases"]["distributed"].is_null());
    spread["stats"]["phases"]["distributed"].clone()
}

#[test]
fn spread_answers_equal_local_ones_with_uncommitted_rows_counted_once() {
    let scratch = shared_scratch();
    let (lake, _workers) = cluster::<3>(&scratch, "");
    write(&lake, "wait_for", 3000..3100);
    assert_eq!(lake.query.spread(SUM).ok()["rows"], sum_to(3100));
    for query in QUERIES {
        assert!(assert_same(&lake, query).is_object(), "{query} was not spread");
    }
    let mut random = StdRng::seed_from_u64(8);
    let phases: Vec<_> = (0..60).map(|_| assert_same(&lake, &random_query(&mut random))).collect();
    assert!(phases.iter().filter(|phase| phase.is_object()).count() > 55);
    assert!(phases.iter().any(|phase| phase["mode"] == "shuffle" && phase["peers"] == 3));
}

#[test]
fn what_cannot_be_cut_into_stages_is_answered_by_the_coordinator() {
    let scratch = shared_scratch();
    let (lake, _workers) = cluster::<1>(&scratch, "");
    let recursive =
        "WITH RECURSIVE r (i) AS (SELECT min(n) FROM orders UNION ALL SELECT i + 1 FROM r WHERE i < 3) SELECT * FROM r";
    for query in ["SELECT 1", recursive, "SELECT (SELECT k FROM orders WHERE n = 5), count(*) FROM orders"] {
        assert!(assert_same(&lake, query).is_null(), "{query}");
    }
    // DataFusion's encoding of a plan would change each of these.
    for query in [
        "SELECT n, lag(k) IGNORE NULLS OVER (PARTITION BY n % 2 ORDER BY n) FROM orders ORDER BY n LIMIT 50",
        "SELECT n, count(*) FILTER (WHERE n % 3 = 0) OVER (PARTITION BY k) FROM orders ORDER BY n LIMIT 50",
        "SELECT n, lead(n) OVER (PARTITION BY k ORDER BY n), lead(n) OVER (PARTITION BY k ORDER BY n DESC) FROM orders ORDER BY n LIMIT 50",
        "SELECT k, array_agg(n ORDER BY n), array_agg(n ORDER BY n DESC) FROM orders WHERE n % 97 = 0 GROUP BY k ORDER BY k",
        "SELECT count(*) FROM orders, range(3)",
    ] {
        assert_same(&lake, query);
    }
    // These subqueries cannot become joins.
    for query in [
        "SELECT sum(n + (SELECT max(n) FROM orders)) FROM orders",
        "SELECT n FROM orders ORDER BY abs(n - (SELECT avg(n) FROM orders)), n LIMIT 3",
        "SELECT count(*) FROM orders a JOIN orders b ON a.n = b.n + (SELECT max(n) FROM orders)",
    ] {
        assert_same(&lake, query);
    }
    refused(lake.query.spread("SELECT (SELECT n FROM orders WHERE n < 2) FROM orders"), 400);
    assert_mentions(lake.query.spread("EXPLAIN ANALYZE SELECT sum(n) FROM orders").text(), &["ScanExec"]);
}

#[test]
fn only_large_queries_are_spread_unasked_and_their_statistics_are_summed() {
    let scratch = shared_scratch();
    let workers = ["a", "b"].map(|name| Worker::start(&scratch, name, ""));
    let lake = coordinator(&scratch, &workers, "--fan-out-rows 2000");
    lake.create("orders");
    let ask = |route, query: &str| lake.query.post_sql(route, json!({"query": query})).ok();
    let is_spread = |query: &str| ask("", query)["stats"]["phases"]["distributed"].is_object();
    write(&lake, "force", 0..1000);
    assert!(!is_spread(SUM));
    (1..4).for_each(|file| write(&lake, "force", file * 1000..(file + 1) * 1000));
    write(&lake, "wait_for", 4000..4010);

    let (spread, local) = (ask("", SUM), ask("/local", SUM));
    assert_eq!(spread["rows"], sum_to(4010));
    for figure in ["/rows_scanned", "/served_by", "/scan/files_read", "/scan/row_groups_read"] {
        assert_eq!(spread["stats"].pointer(figure).unwrap(), local["stats"].pointer(figure).unwrap(), "{figure}");
    }
    let phase = &spread["stats"]["phases"]["distributed"];
    assert_has(phase, json!({"mode": "gather", "peers": 2}));
    assert!(phase["shard_wall_micros"][1].as_u64().unwrap() > 0 && phase["merge_micros"].is_u64());
    for small in
        ["SELECT sum(n) FROM orders WHERE k = 'k1'", "SELECT count(*) FROM orders", "SELECT * FROM orders LIMIT 5"]
    {
        assert!(!is_spread(small), "{small}");
    }
    let mixed = "SELECT count(*) FROM orders a JOIN orders b ON a.n = b.n + 1 WHERE a.k = 'k1'";
    assert!(is_spread(mixed) && ask("", mixed)["rows"] == ask("/local", mixed)["rows"]);

    let shard = |index| json!({"query": SUM, "shard": {"index": index, "count": 2}});
    for index in 0..2 {
        assert_eq!(
            lake.query.post_sql("", shard(index)).ok()["rows"],
            lake.query.post_sql("/local", shard(index)).ok()["rows"]
        );
    }
    let before = workers[0].query.pins("pinned");
    let plan = lake.query.post_sql("/distributed", json!({"query": SUM, "dry_run": true})).ok();
    assert_mentions(plan["plan"].as_str().unwrap(), &["NetworkCoalesceExec"]);
    assert_eq!(workers[0].query.pins("pinned"), before);
    refused(workers[0].query.spread(SUM), 400);
    refused(lake.query.post_sql("/distributed", json!({"query": SUM, "priority": "batch"})), 400);
}

#[test]
fn a_coordinator_that_is_its_own_worker_counts_its_rows_once_and_takes_one_share() {
    let mut scratch = shared_scratch();
    scratch.env.push(("SIGLAKE_QUERY_ADMISSION_MAX_SHARE_DIVISOR", "1".into()));
    scratch.env.push(("SIGLAKE_QUERY_ADMISSION_BUDGET_BYTES", "1".into()));
    let Worker { query: Port(port), .. } = Worker::start(&scratch, "finds-a-port", "");
    let flags = format!("{} --query-peers http://localhost:{port}/", member(&scratch, "both"));
    let binds = ANY_PORTS.replace("--query-bind 127.0.0.1:0", &format!("--query-bind 127.0.0.1:{port}"));
    let lake = Lake::run(scratch.needled(&format!("--lake lake {binds} {flags}")));
    lake.create("orders");
    write(&lake, "force", 0..100);
    write(&lake, "wait_for", 100..150);
    assert_eq!(lake.query.spread(SUM).ok()["rows"], sum_to(150));
    assert_eq!(lake.query.pins("pinned"), 1);
}
