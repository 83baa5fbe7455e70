//! Loopback servers for tests: any HTTP handler, and an S3 bucket in memory with scripted faults.

// Other crates' tests include this file too, and none uses all of it.
#![allow(dead_code)]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub const MODIFIED: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Percent-decoded.
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Hang up with this many bytes of the reply unsent.
    pub unsent: usize,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Reply { status, body: body.into(), ..Reply::default() }
    }

    /// All of `bytes`, or the range that `request` asks for.
    pub fn file(request: &Request, bytes: &[u8]) -> Self {
        let range = request.header("range").strip_prefix("bytes=").and_then(|range| range.split_once('-'));
        let Some((first, last)) = range else { return Reply::new(200, bytes) };
        let (start, end) = (first.parse().unwrap(), bytes.len().min(last.parse::<usize>().unwrap() + 1));
        if start >= end {
            return Reply::new(416, "");
        }
        Reply::new(206, &bytes[start..end]).with("Content-Range", format!("bytes {start}-{}/{}", end - 1, bytes.len()))
    }

    pub fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }
}

/// Answers with `handler` until the process ends, and returns the server's URL.
pub fn serve(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, handler) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(handler));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = handler.clone();
            std::thread::spawn(move || converse(&stream, &*handler));
        }
    });
    url
}

fn converse(mut stream: &TcpStream, handler: &dyn Fn(&Request) -> Reply) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut input = BufReader::new(stream);
    loop {
        let lines: Vec<_> = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let (method, rest) = lines.first()?.split_once(' ')?;
        let target = rest.split(' ').next()?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = lines[1..].iter().filter_map(|line| line.split_once(": "));
        let mut request = Request {
            method: method.into(),
            path: percent_encoding::percent_decode_str(path).decode_utf8().ok()?.into(),
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            body: Vec::new(),
        };
        request.body = vec![0; request.header("content-length").parse().unwrap_or(0)];
        input.read_exact(&mut request.body).ok()?;

        let reply = handler(&request);
        let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {} Mock\r\nContent-Length: {}\r\n{headers}\r\n", reply.status, reply.body.len());
        let output = [head.as_bytes(), if method == "HEAD" { &[] } else { &reply.body }].concat();
        stream.write_all(&output[..output.len().saturating_sub(reply.unsent)]).ok()?;
        if reply.unsent > 0 {
            return None;
        }
    }
}

/// What goes wrong with one request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// Refuse with this status and S3 error code.
    Refuse(u16, &'static str),
    /// Never answer.
    Stall,
    /// Act, but hang up before the last byte of the reply.
    ShortBody,
    /// Act, but hang up without a reply.
    LoseReply,
    IgnoreRange,
    IgnoreCondition,
}

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// Each request takes the next fault.
    pub faults: VecDeque<Fault>,
    pub requests: Vec<Request>,
    /// If set, the only access key id that is accepted.
    pub key_id: Option<String>,
    parts: BTreeMap<u32, Vec<u8>>,
}

/// The bucket `s3://lake`.
#[derive(Clone)]
pub struct MockS3 {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl MockS3 {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let endpoint = serve(move |request| {
            let mut state = shared.lock().unwrap();
            state.requests.push(request.clone());
            let without = |header: &str| {
                let mut request = request.clone();
                request.headers.remove(header);
                request
            };
            match state.faults.pop_front().unwrap_or(Fault::None) {
                Fault::None => state.answer(request),
                Fault::Refuse(status, code) => refuse(request, status, code),
                Fault::ShortBody => Reply { unsent: 1, ..state.answer(request) },
                Fault::LoseReply => Reply { unsent: usize::MAX, ..state.answer(request) },
                Fault::IgnoreRange => state.answer(&without("range")),
                Fault::IgnoreCondition => state.answer(&without("if-match")),
                Fault::Stall => {
                    drop(state);
                    std::thread::sleep(Duration::from_secs(3600));
                    Reply::new(500, "")
                }
            }
        });
        MockS3 { endpoint, state }
    }

    /// The settings that reach this bucket.
    pub fn options(&self) -> Vec<(String, String)> {
        let options = [
            ("AWS_ENDPOINT", self.endpoint.as_str()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ];
        options.map(|(name, value)| (name.into(), value.into())).into()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn put(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.state().objects.insert(name.into(), bytes.into());
    }

    /// Sets the faults of the next requests, and forgets the earlier requests.
    pub fn script(&self, faults: impl IntoIterator<Item = Fault>) {
        let mut state = self.state();
        (state.faults, state.requests) = (faults.into_iter().collect(), Vec::new());
    }
}

impl State {
    pub fn answer(&mut self, request: &Request) -> Reply {
        let (bucket, name) = request.path[1..].split_once('/').unwrap_or((&request.path[1..], ""));
        if self.key_id.as_ref().is_some_and(|id| !request.header("authorization").contains(&format!("={id}/"))) {
            return refuse(request, 403, "InvalidAccessKeyId");
        }
        if bucket != "lake" {
            return refuse(request, 404, "NoSuchBucket");
        }
        let live = self.objects.get(name).map(|bytes| etag(bytes));
        let changed = live.as_ref().is_some_and(|live| ![live, ""].contains(&request.header("if-match")));
        if changed || (live.is_some() && request.header("if-none-match") == "*") {
            return refuse(request, 412, "PreconditionFailed");
        }
        let has = |parameter| request.query.contains_key(parameter);
        match (request.method.as_str(), live) {
            ("GET", _) if name.is_empty() => self.list(request),
            ("GET" | "HEAD", Some(live)) => {
                Reply::file(request, &self.objects[name]).with("ETag", live).with("Last-Modified", MODIFIED)
            }
            ("PUT", _) if has("partNumber") => {
                self.parts.insert(request.query["partNumber"].parse().unwrap(), request.body.clone());
                Reply::new(200, "").with("ETag", "\"part\"")
            }
            ("PUT", live) if live.is_some() || request.header("if-match").is_empty() => {
                self.objects.insert(name.into(), request.body.clone());
                Reply::new(200, "").with("ETag", etag(&request.body))
            }
            ("POST", _) if has("uploads") => Reply::new(200, "<Result><UploadId>1</UploadId></Result>"),
            ("POST", _) if has("uploadId") => {
                let parts: Vec<_> = std::mem::take(&mut self.parts).into_values().collect();
                self.objects.insert(name.into(), parts.concat());
                Reply::new(200, "<Result><ETag>whole</ETag></Result>")
            }
            ("POST", _) if has("delete") => {
                let body = String::from_utf8_lossy(&request.body);
                let name = body.split_once("<Key>").unwrap().1.split_once('<').unwrap().0;
                self.objects.remove(name);
                Reply::new(200, format!("<DeleteResult><Deleted><Key>{name}</Key></Deleted></DeleteResult>"))
            }
            _ => refuse(request, 404, "NoSuchKey"),
        }
    }

    fn list(&self, request: &Request) -> Reply {
        let parameter = |name: &str| request.query.get(name).map_or("", String::as_str);
        let (prefix, after) = (parameter("prefix"), parameter("continuation-token").max(parameter("start-after")));
        let folder = |name: &str| name[prefix.len()..].find('/').filter(|_| parameter("delimiter") == "/");
        let under = self.objects.iter().filter(|(name, _)| name.starts_with(prefix));
        let folders = under.clone().filter_map(|(name, _)| Some(&name[..=prefix.len() + folder(name)?]));
        let element = |name| format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>");
        let mut xml: String = folders.collect::<BTreeSet<_>>().into_iter().map(element).collect();
        let matching = under.filter(|(name, _)| name.as_str() > after && folder(name).is_none());
        let page: Vec<_> = matching.take(1000).collect();
        for (name, bytes) in &page {
            let (size, etag) = (bytes.len(), etag(bytes));
            xml += &format!("<Contents><Key>{name}</Key><Size>{size}</Size><ETag>{etag}</ETag>");
            xml += "<LastModified>2026-01-01T00:00:00.250Z</LastModified></Contents>";
        }
        if let Some((last, _)) = page.get(999) {
            xml += &format!("<NextContinuationToken>{last}</NextContinuationToken>");
        }
        Reply::new(200, format!("<ListBucketResult>{xml}</ListBucketResult>"))
    }
}

/// Like S3, repeats the request's headers.
fn refuse(request: &Request, status: u16, code: &str) -> Reply {
    Reply::new(status, format!("<Error><Code>{code}</Code><Request>{:?}</Request></Error>", request.headers))
}

fn etag(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}
