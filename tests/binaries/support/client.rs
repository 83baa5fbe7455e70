//! An HTTP/1.1 client that sends exactly the bytes it is given.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Daemon, PATIENCE, numbers};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The body, which must be a success's.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        self.json()
    }

    /// The body, which must be this error's.
    #[track_caller]
    pub fn error(&self, status: u16, code: &str) -> Value {
        let body = self.json();
        assert_eq!((self.status, body["error"].as_str()), (status, Some(code)), "{body}");
        assert!(body["message"].is_string());
        body
    }

    #[track_caller]
    pub fn assert_overloaded(&self, flag: &str) {
        assert!(self.error(503, "internal")["message"].as_str().unwrap().contains(flag), "{}", self.text());
        assert_eq!(self.headers["retry-after"], "1");
    }
}

/// Reads one response. `None` if the connection ends before all of it has come.
pub fn read_reply(stream: impl Read) -> Option<Reply> {
    let mut stream = BufReader::new(stream);
    let mut lines = stream.by_ref().lines();
    let status = lines.next()?.ok()?.split(' ').nth(1).unwrap().parse().unwrap();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.map_while(|line| header(line.ok()?)).collect();
    if headers.contains_key("transfer-encoding") {
        return Some(Reply { status, headers, body: read_chunks(stream)? });
    }
    let mut body = vec![0; if status == 204 { 0 } else { headers.get("content-length")?.parse().unwrap() }];
    stream.read_exact(&mut body).ok()?;
    Some(Reply { status, headers, body })
}

fn read_chunks(mut stream: impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let length = usize::from_str_radix(&stream.by_ref().lines().next()?.ok()?, 16).ok()?;
        let mut chunk = vec![0; length + "\r\n".len()];
        stream.read_exact(&mut chunk).ok()?;
        if length == 0 {
            return Some(body);
        }
        body.extend_from_slice(&chunk[..length]);
    }
}

/// Sends a request such as `GET /health`, and reads its response.
pub fn exchange(mut stream: impl Read + Write, request: &str, headers: &[&str], body: &[u8]) -> Option<Reply> {
    let host = if headers.iter().any(|header| header.starts_with("Host:")) { "" } else { "Host: needle\r\n" };
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let head = format!("{request} HTTP/1.1\r\n{host}Content-Length: {}\r\n{headers}\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).ok()?;
    read_reply(stream)
}

impl Daemon {
    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// A new connection with these bytes sent on it.
    pub fn begin(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = self.connect();
        stream.write_all(bytes.as_ref()).unwrap();
        stream
    }

    pub fn send(&self, request: &str, headers: &[&str], body: &[u8]) -> Reply {
        exchange(self.connect(), request, headers, body).expect("no reply")
    }

    pub fn get(&self, target: &str) -> Reply {
        self.send(&format!("GET {target}"), &[], b"")
    }

    pub fn batch(&self, body: Value) -> Reply {
        self.send("POST /v1/batch", &[], body.to_string().as_bytes())
    }

    #[track_caller]
    pub fn query(&self, parameters: &str) -> Value {
        self.get(&format!("/v1/query?{parameters}")).ok()
    }

    #[track_caller]
    pub fn numbers(&self, parameters: &str) -> Vec<i64> {
        numbers(&self.query(parameters))
    }

    /// The rows of a key that may need escaping.
    #[track_caller]
    pub fn rows(&self, key: &str) -> Value {
        self.query(&format!("key={}", utf8_percent_encode(key, NON_ALPHANUMERIC)))["rows"].take()
    }

    /// The value of one series, such as `needled_errors_total{code="internal"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let reply = self.get(if series.contains("_total") { "/metrics" } else { "/debug/metrics" });
        let value = reply.text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {}", reply.text())).parse().unwrap()
    }
}
