use clap::Parser;
use http_body_util::Full;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    listen: ListenFlags,
}

fn endpoint(address: &str, has_token: bool) -> Endpoint<'_> {
    Endpoint { name: "test", flag: "--bind", address, missing_credentials: (!has_token).then_some("a token") }
}

fn flags(line: &str) -> ListenFlags {
    Flags::parse_from(["needled"].into_iter().chain(line.split_whitespace())).listen
}

#[test]
fn only_loopback_may_go_without_tls_and_credentials() {
    const TLS: &str = "--tls-cert c --tls-key k";
    let cases = [
        ("127.0.0.1:0", "", false, None),
        ("127.8.8.8:0", "", false, None),
        ("[::1]:0", "", false, None),
        ("[::ffff:127.0.0.1]:0", "", false, None),
        ("0.0.0.0:0", "", false, Some("needs TLS (--tls-cert and --tls-key) and a token;")),
        ("[::]:0", "", true, Some("needs TLS (--tls-cert and --tls-key);")),
        ("0.0.0.0:0", TLS, false, Some("needs a token;")),
        ("0.0.0.0:0", TLS, true, None),
        ("0.0.0.0:0", "--insecure", false, None),
        ("7780", "", false, Some("is not an address")),
    ];
    for (address, line, has_token, refusal) in cases {
        match (flags(line).admit(&endpoint(address, has_token)), refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(words)) if error.to_string().contains(words) => {}
            (outcome, _) => panic!("{address} {line}: {outcome:?}"),
        }
    }
}

struct Brittle;

impl Handler for Brittle {
    type Route = bool;
    type Body = Full<Bytes>;

    fn route(&self, request: &Request<Incoming>) -> bool {
        request.uri() == "/panic"
    }

    async fn handle(&self, panics: bool, _: Request<Incoming>) -> Response<Self::Body> {
        assert!(!panics, "asked to");
        Response::new("fine".into())
    }

    fn refuse(&self, _: bool, refusal: Refusal) -> Response<Self::Body> {
        Response::new(format!("{refusal:?}").into())
    }
}

#[tokio::test]
async fn f5_a_panic_fails_one_request_and_keeps_its_connection() {
    let server = Server::new(flags(""), &Metrics::default()).unwrap();
    let url = server.serve(server.bind(&endpoint("127.0.0.1:0", false)).unwrap(), Brittle).unwrap();
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(b"GET /panic HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).await.unwrap();
    assert!(replies.contains("\r\n\r\nPanicked") && replies.ends_with("\r\n\r\nfine"), "{replies}");
}
