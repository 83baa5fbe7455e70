//! Who may call a worker, and how.

use super::*;
use crate::ingest::auth::Issuer;

#[test]
fn a_coordinator_does_not_start_with_peers_that_it_cannot_safely_call() {
    let mut scratch = shared_scratch();
    scratch.put("empty.pem", "");
    // The port is this test's own. The address of all interfaces stands for one that is not loopback.
    let held = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port().to_string();
    let command = |scratch: &Scratch, flags: &str| lake_command(scratch, &flags.replace("PORT", &port));
    for (flags, remedy) in [
        ("--query-peers http://0.0.0.0:PORT", "https://"),
        ("--query-peers 127.0.0.1:PORT", "such as"),
        ("--query-peers https://user:hush@127.0.0.1:PORT", "no user"),
        ("--query-peers https://127.0.0.1:PORT --peer-ca empty.pem", "--peer-ca"),
    ] {
        let log = refusal(command(&scratch, flags));
        assert!(log.contains(remedy) && !log.contains("hush"), "{flags}: {log}");
    }
    drop(Lake::run(command(&scratch, "--query-peers 'http://0.0.0.0:PORT, ' --insecure")));
    scratch.env.retain(|(name, _)| *name != "NEEDLE_PEER_TOKEN");
    assert_mentions(&refusal(command(&scratch, "--query-peers http://127.0.0.1:PORT")), &["--peer-token"]);
}

#[test]
fn a_worker_takes_plans_with_the_peer_token_alone_and_that_opens_no_other_route() {
    let scratch = shared_scratch();
    let (lake, [worker]) = cluster(&scratch, "--query-token reader");
    assert_eq!(lake.query.spread(SUM).ok()["rows"], sum_to(3000));
    for headers in [&[][..], &["Authorization: Bearer reader"]] {
        assert_eq!(worker.query.send("POST /worker.WorkerService/ExecuteTask", headers, "").status, 401);
    }
    let body = json!({"query": SUM}).to_string();
    assert_eq!(worker.query.send("POST /api/v1/sql", &[PEER], &body).status, 401);
    assert_eq!(worker.query.send("POST /api/v1/sql/shard", &[PEER], &body).status, 200);
    let stranger = Worker::start(&scratch, "stranger", &format!("--query-peers {} --peer-token other", worker.url));
    refused(stranger.query.spread(SUM), 500);
}

#[test]
fn only_a_peer_may_name_a_tenant_and_it_sees_only_that_tenants_tables() {
    let scratch = shared_scratch();
    let (_lake, [worker]) = cluster(&scratch, "");
    let status = |headers: &[&str], tenant: &str| {
        worker.query.send("POST /api/v1/sql/shard", headers, json!({"query": SUM, "tenant": tenant}).to_string()).status
    };
    assert_eq!([status(&[], "default"), status(&["Authorization: Bearer guess"], "default")], [403, 403]);
    assert_eq!(["default", "other", "../default"].map(|tenant| status(&[PEER], tenant)), [200, 400, 400]);
}

#[test]
fn workers_read_the_tables_of_the_tenant_that_the_coordinator_let_in() {
    let (scratch, issuer) = (shared_scratch(), Issuer::start());
    let workers = [Worker::start(&scratch, "worker", "")];
    let lake = coordinator(&scratch, &workers, &issuer.flags());
    for (org, n) in [("default", 1), ("acme", 2), ("Acme", 3)] {
        let bearer = format!("Authorization: Bearer {}", issuer.token(json!({"org": org})));
        let config = json!({"index_id": "orders", "doc_mapping": mapping()}).to_string();
        assert_eq!(lake.query.send("POST /api/v1/indexes", &[&bearer], config).status, 201);
        lake.ingest.send("POST /orders/_bulk?commit=force", &[&bearer], orders("a", [n])).ok();
        let body = json!({"query": SUM, "tenant": "default"}).to_string();
        assert_eq!(lake.query.send("POST /api/v1/sql/distributed", &[&bearer], &body).ok()["rows"], json!([[1, n]]));
        assert_eq!(lake.query.send("POST /api/v1/sql/shard", &[&bearer], &body).status, 403);
    }
}

#[test]
fn peers_shuffle_over_tls_with_a_private_ca() {
    let scratch = shared_scratch();
    for name in ["ours", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        scratch.put(&format!("{name}.pem"), made.cert.pem());
        scratch.put(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    let (lake, workers) = cluster::<2>(&scratch, "--tls-cert ours.pem --tls-key ours.key --peer-ca ours.pem");
    drop(lake);
    let groups = "SELECT count(*), sum(n) FROM (SELECT DISTINCT n FROM orders)";
    let answer = coordinator(&scratch, &workers, "--peer-ca ours.pem").query.spread(groups).ok();
    assert_eq!(
        (&answer["rows"], &answer["stats"]["phases"]["distributed"]["mode"]),
        (&sum_to(3000), &json!("shuffle"))
    );
    refused(coordinator(&scratch, &workers, "--peer-ca other.pem").query.spread(groups), 500);
}
