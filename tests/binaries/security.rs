//! Tokens, TLS and the bind policy.

use std::io::Read;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use crate::support::*;

const TLS: &str = "--tls-cert cert.pem --tls-key key.pem";

/// A new certificate and its key as PEM, and a client that trusts nothing else.
fn certificate() -> (String, String, ClientConfig) {
    let made = rcgen::generate_simple_self_signed(["needle".into()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "the daemon uses ring too")]
    let client = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let client =
        client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    (made.cert.pem(), made.signing_key.serialize_pem(), client)
}

fn install_certificate(scratch: &Scratch) -> ClientConfig {
    let (cert, key, client) = certificate();
    scratch.put("cert.pem", cert);
    scratch.put("key.pem", key);
    client
}

fn get_over_tls(daemon: &Daemon, client: &ClientConfig, target: &str) -> Option<Reply> {
    // A resumed session would show no certificate.
    let mut client = client.clone();
    client.resumption = rustls::client::Resumption::disabled();
    let tls = ClientConnection::new(Arc::new(client), ServerName::try_from("needle").unwrap()).unwrap();
    exchange(StreamOwned::new(tls, daemon.connect()), &format!("GET {target}"), &[], b"")
}

#[test]
fn the_token_guards_all_but_health_readiness_and_counters() {
    let mut scratch = Scratch::listens();
    scratch.env = vec![("NEEDLED_TOKEN", "s3cret".into()), ("NEEDLE_LOG", "trace".into())];
    let daemon = scratch.serve("");
    for path in ["/health", "/ready", "/metrics"] {
        assert_eq!(daemon.get(path).status, 200);
    }
    let guarded = [
        "GET /v1/query?key=ada",
        "GET /v1/explain?key=ada",
        "GET /v1/stats",
        "GET /v1/indexes",
        "GET /debug/metrics",
        "POST /v1/batch",
    ];
    for request in guarded {
        let send = |headers: &[&str]| daemon.send(request, headers, br#"{"keys": ["ada"]}"#);
        for (headers, message) in [(&[][..], "unauthorized"), (&["Authorization: Bearer s3cre"], "invalid token")] {
            let reply = send(headers);
            assert_eq!(reply.error(401, "unauthenticated"), json!({"error": "unauthenticated", "message": message}));
            assert_eq!(reply.headers["www-authenticate"], "Bearer");
        }
        assert_eq!(send(&["Authorization: bEaReR s3cret"]).status, 200);
    }
    assert!(!daemon.process.log().contains("s3cre") && !scratch.run("daemon --help").contains("s3cret"));
}

#[test]
fn a_lakes_credentials_are_not_ignored_in_silence_on_a_plain_index() {
    let mut scratch = Scratch::listens();
    for flags in ["--query-token s3cret", "--oidc-issuer http://127.0.0.1:1 --oidc-audience a", "--commit-secs 1"] {
        let message = scratch.fail(&format!("daemon --index idx --bind 127.0.0.1:0 {flags}"));
        assert!(message.contains(flags.split(' ').next().unwrap()) && !message.contains("s3cret"), "{message}");
    }
    scratch.env = vec![("NEEDLE_QUERY_TOKEN", "s3cret".into())];
    assert_mentions(&scratch.serve("").process.log(), &["NEEDLE_QUERY_TOKEN", "NEEDLED_TOKEN"]);
}

#[test]
fn a_token_file_may_be_saved_by_any_editor() {
    let scratch = Scratch::listens();
    let utf16 = "\u{feff}s3cret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [b"s3cret".to_vec(), "\u{feff}\r\ns3cret \r\n\r\n".into(), utf16] {
        scratch.put("token", saved);
        let daemon = scratch.serve("--token-file token --token ''");
        daemon.get("/v1/stats").error(401, "unauthenticated");
        daemon.send("GET /v1/stats", &["Authorization: Bearer s3cret"], b"").ok();
    }
    scratch.put("two-lines", "s3cret\nother");
    for (flags, cause) in [("two-lines", "one line"), ("nowhere", "nowhere"), ("token --token s3cret", "give one")] {
        let message = scratch.fail(&format!("daemon --index idx --bind 127.0.0.1:0 --token-file {flags}"));
        assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_public_address_is_refused_by_what_it_lacks() {
    let scratch = Scratch::listens();
    install_certificate(&scratch);
    for (flags, lacks_tls, lacks_token) in
        [("", true, true), ("--token t", true, false), (&format!("{TLS} --token ''"), false, true)]
    {
        let message = scratch.fail(&format!("daemon --index idx --bind 0.0.0.0:0 {flags}"));
        assert_eq!(
            (message.contains("--tls-cert"), message.contains("--token")),
            (lacks_tls, lacks_token),
            "{message}"
        );
    }
    assert_mentions(&scratch.serve("--insecure").process.log(), &["INSECURE"]);
}

#[test]
fn an_unusable_certificate_is_named_at_the_start() {
    let scratch = Scratch::listens();
    install_certificate(&scratch);
    scratch.put("other.pem", certificate().1);
    let cases = [
        ("--tls-cert cert.pem", "--tls-key"),
        ("--tls-cert key.pem --tls-key cert.pem", "no PEM certificate"),
        ("--tls-cert cert.pem --tls-key cert.pem", "private key"),
        ("--tls-cert cert.pem --tls-key other.pem", "other.pem is not a usable key"),
    ];
    for (flags, cause) in cases {
        assert_mentions(&scratch.fail(&format!("daemon --index idx --bind 127.0.0.1:0 {flags}")), &[cause]);
    }
}

#[test]
fn a_renewed_certificate_is_picked_up_once_both_of_its_files_are_there() {
    let scratch = Scratch::listens();
    let old = install_certificate(&scratch);
    let daemon = scratch.serve(TLS);
    assert_mentions(&daemon.process.log(), &["https://127.0.0.1:"]);
    let (cert, key, new) = certificate();
    scratch.put("cert.pem", format!("\u{feff}{}", cert.replace('\n', "\r\n")));
    eventually("the half-done renewal is seen", || daemon.process.log().contains("keeping the previous"));
    assert_eq!(numbers(&get_over_tls(&daemon, &old, "/v1/query?key=cy").unwrap().ok()), [8]);
    scratch.put("key.pem", key);
    eventually("the new certificate is served", || get_over_tls(&daemon, &new, "/health").is_some());
    assert!(get_over_tls(&daemon, &old, "/health").is_none());
}

#[tokio::test]
async fn http2_is_offered_by_alpn() {
    let scratch = Scratch::listens();
    let mut config = install_certificate(&scratch);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let daemon = scratch.serve(TLS);
    let stream = tokio::net::TcpStream::connect(("127.0.0.1", daemon.port)).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect(ServerName::try_from("needle").unwrap(), stream).await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = |key| http::Request::get(format!("https://needle/v1/query?key={key}")).body(()).unwrap();
    for (response, n) in [("bob", 7), ("cy", 8)].map(|(key, n)| (client.send_request(request(key), true).unwrap().0, n))
    {
        let body = response.await.unwrap().into_body().data().await.unwrap().unwrap();
        assert_eq!(numbers(&serde_json::from_slice(&body).unwrap()), [n]);
    }
}

#[test]
fn f20_a_handshake_that_stalls_or_is_not_tls_is_cut_off() {
    let scratch = Scratch::listens();
    let client = install_certificate(&scratch);
    let daemon = scratch.serve(&format!("{TLS} --client-timeout-secs 0.5"));
    for opening in [&b"\x16\x03\x01"[..], b"GET /health HTTP/1.1\r\n\r\n"] {
        let mut received = Vec::new();
        let _ = daemon.begin(opening).read_to_end(&mut received);
        assert!(!received.starts_with(b"HTTP"));
    }
    let expected =
        ["needled_client_timeouts_total{phase=\"handshake\"} 1\n", "needled_tls_handshake_failures_total 1\n"];
    eventually("both are counted", || {
        get_over_tls(&daemon, &client, "/metrics")
            .is_some_and(|reply| expected.iter().all(|line| reply.text().contains(line)))
    });
}

#[test]
fn a_web_page_cannot_read_a_tokenless_port_under_a_name_of_its_own() {
    let scratch = Scratch::listens();
    let status = |daemon: &Daemon, headers: &[&str]| daemon.send("GET /v1/stats", headers, b"").status;
    let page = ["Host: page.example", "Accept-Language: en", "Authorization: Bearer t"];
    let daemon = scratch.serve("");
    daemon.send("GET /v1/stats", &page, b"").error(403, "forbidden");
    assert_eq!([status(&daemon, &page[..1]), status(&daemon, &["Host: localhost:7780", page[1]])], [200; 2]);
    assert_eq!(["--token t", "--insecure"].map(|flags| status(&scratch.serve(flags), &page)), [200; 2]);
}
