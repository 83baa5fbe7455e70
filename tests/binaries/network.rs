//! Clients that are slow, too many, or gone; and shutdown.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use crate::remote::{QUERY, remote};
use crate::support::*;

const OPEN: &str = r#"needled_open_connections{listener="lookup"}"#;
const IN_FLIGHT: &str = r#"needled_requests_in_flight{listener="lookup"}"#;
const HELD_BYTES: &str = "needled_inflight_bytes";
const HALF_A_BODY: &str = "POST /v1/batch HTTP/1.1\r\nContent-Length: 1000\r\n\r\n{\"keys\": [";
/// More than the sockets of both ends can buffer.
const LARGE_BYTES: usize = 24 << 20;

/// An index in which the rows of key `a` take `LARGE_BYTES`.
fn large() -> Scratch {
    let scratch = Scratch::new();
    let rows = LARGE_BYTES >> 16;
    let text = "x".repeat(1 << 16);
    scratch.write("data/f.parquet", [("k", strings(vec!["a"; rows])), ("text", strings(vec![&text; rows]))]);
    scratch.index();
    scratch
}

const LARGE_QUERY: &str = "/v1/query?key=a&format=arrow";

fn timeouts(daemon: &Daemon, phase: &str) -> f64 {
    daemon.metric(&format!(r#"needled_client_timeouts_total{{phase="{phase}"}}"#))
}

/// Sends a byte now and then until the daemon hangs up.
#[track_caller]
fn drip(mut stream: TcpStream) {
    eventually("the daemon hangs up", || stream.write_all(b"a").is_err());
}

#[test]
fn f20_silent_and_dripping_clients_are_cut_off() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("--client-timeout-secs 0.5 --idle-timeout-secs 0.5");
    let (mut silent, dripping) = (daemon.connect(), daemon.begin("GET /health HTTP/1.1\r\nX: "));
    let half_a_body = daemon.begin(HALF_A_BODY);
    let [mut idle, mut dripping_later] = [(); 2].map(|()| daemon.begin("GET /health HTTP/1.1\r\n\r\n"));
    assert_eq!([&idle, &dripping_later].map(|stream| read_reply(stream).unwrap().status), [200; 2]);
    dripping_later.write_all(b"GET /health HTTP/1.1\r\nX: ").unwrap();

    drip(dripping);
    drip(dripping_later);
    assert_eq!([silent.read(&mut [0]).unwrap(), idle.read(&mut [0]).unwrap()], [0; 2]);
    assert_mentions(
        read_reply(half_a_body).unwrap().error(400, "bad_request")["message"].as_str().unwrap(),
        &["slowly"],
    );
    assert_eq!(["headers", "idle", "body"].map(|phase| timeouts(&daemon, phase)), [2.0, 2.0, 1.0]);
}

#[test]
fn f20_a_connection_in_use_outlives_every_deadline() {
    let (scratch, bucket) = remote();
    let daemon = scratch.serve("--client-timeout-secs 0.5 --idle-timeout-secs 0.5");
    bucket.hold(true);
    let stream = daemon.begin(QUERY);
    std::thread::sleep(Duration::from_millis(1200));
    bucket.hold(false);
    assert_eq!(numbers(&read_reply(&stream).unwrap().ok()), [10]);
    exchange(&stream, "GET /health", &[], b"").unwrap().ok();
}

#[test]
fn f20_an_unread_response_counts_as_in_flight_until_its_client_goes() {
    let scratch = large();
    let daemon = scratch.serve("--max-inflight-bytes 16MiB");
    let stalled = daemon.begin(format!("GET {LARGE_QUERY} HTTP/1.1\r\n\r\n"));
    stalled.peek(&mut [0]).unwrap();
    assert!(daemon.metric(HELD_BYTES) >= LARGE_BYTES as f64);
    daemon.get(LARGE_QUERY).assert_overloaded("--max-inflight-bytes");
    daemon.batch(json!({"keys": ["a"]})).assert_overloaded("--max-inflight-bytes");
    daemon.get("/health").ok();
    drop(stalled);
    eventually("its bytes are freed", || daemon.metric(HELD_BYTES) == 0.0);
    assert!(daemon.get(LARGE_QUERY).body.len() > LARGE_BYTES, "alone, a request may pass the cap");
}

#[test]
fn f20_a_client_that_stops_reading_is_cut_off_over_both_protocols() {
    let scratch = large();
    let daemon = scratch.serve("--client-timeout-secs 0.5");
    let _stalled = daemon.begin(format!("GET {LARGE_QUERY} HTTP/1.1\r\n\r\n"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _unread = runtime.block_on(async {
        let stream = tokio::net::TcpStream::connect(("127.0.0.1", daemon.port)).await.unwrap();
        let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::get(format!("http://needle{LARGE_QUERY}")).body(()).unwrap();
        (client.send_request(request, true).unwrap().0.await.unwrap(), client)
    });
    eventually("both are cut off", || timeouts(&daemon, "write") == 2.0 && daemon.metric(HELD_BYTES) == 0.0);
}

#[test]
fn f20_connections_past_the_cap_get_503_and_service_recovers() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("--max-connections 2");
    let kept = [(); 2].map(|()| daemon.connect());
    let refused = daemon.get("/v1/query?key=ada");
    refused.assert_overloaded("--max-connections");
    assert_eq!(refused.headers["connection"], "close");

    #[cfg(target_os = "linux")]
    let before = daemon.process.descriptors();
    let flood: Vec<_> = (0..200).map(|_| daemon.connect()).collect();
    eventually("the flood has arrived", || {
        let metrics = exchange(&kept[0], "GET /metrics", &[], b"").unwrap();
        metrics.text().contains("needled_connections_refused_total{listener=\"lookup\"} 201\n")
    });
    #[cfg(target_os = "linux")]
    assert!(daemon.process.descriptors() <= before + 130);
    assert_eq!(numbers(&exchange(&kept[1], "GET /v1/query?key=cy", &[], b"").unwrap().ok()), [8]);

    drop((kept, flood));
    eventually("service recovers", || {
        exchange(daemon.connect(), "GET /health", &[], b"").is_some_and(|reply| reply.status == 200)
    });
    #[cfg(target_os = "linux")]
    eventually("the descriptors are closed", || daemon.process.descriptors() < before);
}

#[test]
fn f22_a_client_that_hangs_up_stops_its_work_and_frees_what_it_held() {
    let (scratch, bucket) = remote();
    let daemon = scratch.serve("--timeout-secs 3600 --client-timeout-secs 3600");
    bucket.hold(true);
    let clients = [daemon.begin(QUERY), daemon.begin(HALF_A_BODY)];
    bucket.await_read();
    // The scrape is a request too.
    eventually("both are in flight", || daemon.metric(IN_FLIGHT) == 3.0 && daemon.metric(HELD_BYTES) > 0.0);
    drop(clients);
    eventually("the read is abandoned", || bucket.held() == 0);
    eventually("the gauges are back", || {
        [IN_FLIGHT, OPEN, HELD_BYTES].map(|gauge| daemon.metric(gauge)) == [1.0, 1.0, 0.0]
    });
}

#[test]
fn f23_sigterm_stops_accepting_and_lets_requests_finish() {
    let (scratch, bucket) = remote();
    let mut daemon = scratch.serve("--shutdown-secs 3600");
    let (idle, _silent) = (daemon.connect(), daemon.connect());
    exchange(&idle, "GET /health", &[], b"").unwrap().ok();
    bucket.hold(true);
    let running = daemon.begin(QUERY);
    bucket.await_read();
    daemon.process.terminate();
    assert!(read_reply(&idle).is_none());
    eventually("the port is closed", || {
        TcpStream::connect(("127.0.0.1", daemon.port)).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });
    bucket.hold(false);
    assert_eq!(numbers(&read_reply(running).unwrap().ok()), [10]);
    assert!(daemon.process.wait().success());
}

#[test]
fn f23_a_stuck_request_gets_503_at_the_deadline_or_at_a_second_signal() {
    for (seconds, signals) in [("0.2", 1), ("3600", 2)] {
        let (scratch, bucket) = remote();
        let mut daemon = scratch.serve(&format!("--shutdown-secs {seconds} --timeout-secs 3600"));
        bucket.hold(true);
        let stuck = daemon.begin(QUERY);
        bucket.await_read();
        for _ in 0..signals {
            daemon.process.terminate();
            eventually("the signal is taken", || daemon.process.log().contains("shutting down"));
        }
        let reply = read_reply(stuck).unwrap();
        assert_eq!(reply.error(503, "internal")["message"], "the daemon is shutting down");
        assert!(!reply.headers.contains_key("retry-after") && daemon.process.wait().success());
    }
}

#[test]
fn f23_under_load_every_response_is_whole() {
    let scratch = Scratch::listens();
    let mut daemon = scratch.serve("");
    let clients = [(); 4].map(|()| daemon.connect()).map(|stream| {
        std::thread::spawn(move || {
            while let Some(reply) = exchange(&stream, "GET /v1/query?key=ada", &[], b"") {
                match reply.status {
                    200 => assert_eq!(numbers(&reply.ok()), [0, 1, 2, 3, 4]),
                    _ => drop(reply.error(503, "internal")),
                }
            }
        })
    });
    eventually("the load is on", || daemon.metric("needled_rows_returned_total") > 500.0);
    daemon.process.terminate();
    clients.into_iter().for_each(|client| client.join().unwrap());
    assert!(daemon.process.wait().success());
}
