//! An S3 bucket over a folder, on loopback, whose reads can be held back. It takes plain PUTs, and deletes nothing.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use chrono::{DateTime, Utc};
use percent_encoding::percent_decode_str;

use super::{Scratch, eventually, files_under};

pub struct Bucket {
    root: PathBuf,
    holding: AtomicBool,
    held: AtomicUsize,
}

impl Bucket {
    /// Serves the scratch folder's `lake` as `s3://lake`, and points its commands there.
    pub fn start(scratch: &mut Scratch) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        scratch.env.push(("AWS_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())));
        let settings = [
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ];
        scratch.env.extend(settings.map(|(name, value)| (name, value.into())));
        let bucket = Arc::new(Bucket { root: scratch.path("lake"), holding: false.into(), held: 0.into() });
        let served = bucket.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let bucket = served.clone();
                std::thread::spawn(move || bucket.answer(&stream));
            }
        });
        bucket
    }

    /// While this is set, reads of objects wait.
    pub fn hold(&self, holding: bool) {
        self.holding.store(holding, SeqCst);
    }

    /// How many reads wait, with their client still connected.
    pub fn held(&self) -> usize {
        self.held.load(SeqCst)
    }

    #[track_caller]
    pub fn await_read(&self) {
        eventually("a read reaches the bucket", || self.held() > 0);
    }

    fn answer(&self, mut stream: &TcpStream) -> Result<()> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let mut request = head.first().ok_or(ErrorKind::UnexpectedEof)?.split(' ');
        let (method, target) = (request.next().unwrap(), request.next().unwrap());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (status, headers, body) = match decode(path).strip_prefix("/lake/").filter(|name| !name.is_empty()) {
            None => (200, String::new(), self.listing(query).into()),
            Some(name) if method == "PUT" => {
                let (file, mut body) =
                    (self.root.join(name), vec![0; header("content-length").unwrap().parse().unwrap()]);
                reader.read_exact(&mut body)?;
                fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, body))?;
                (200, object(&file, None, None).1, Vec::new())
            }
            Some(name) => {
                if method == "GET" {
                    self.wait_while_holding(stream)?;
                }
                object(&self.root.join(name), header("if-match"), header("range"))
            }
        };
        write!(stream, "HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
        if method == "GET" { stream.write_all(&body) } else { Ok(()) }
    }

    fn wait_while_holding(&self, stream: &TcpStream) -> Result<()> {
        stream.set_read_timeout(Some(Duration::from_millis(5)))?;
        if self.holding.load(SeqCst) {
            self.held.fetch_add(1, SeqCst);
            let is_connected = || stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            while self.holding.load(SeqCst) && is_connected() {
                std::thread::yield_now();
            }
            self.held.fetch_sub(1, SeqCst);
        }
        Ok(())
    }

    fn listing(&self, query: &str) -> String {
        let parameter =
            |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).map(|text| text.replace('+', " "));
        let (prefix, shallow) = (decode(&parameter("prefix=").unwrap_or_default()), parameter("delimiter=").is_some());
        let item = |file: &PathBuf| {
            let name = file.strip_prefix(&self.root).unwrap().to_str().unwrap();
            if let Some((folder, _)) = name.strip_prefix(&prefix)?.split_once('/').filter(|_| shallow) {
                return Some(format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"));
            }
            let (size, time, etag) = version(file)?;
            let time = time.to_rfc3339();
            Some(format!(
                "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>{time}</LastModified><ETag>{etag}</ETag></Contents>"
            ))
        };
        let items: String = files_under(&self.root).iter().filter_map(item).collect();
        format!("<ListBucketResult><IsTruncated>false</IsTruncated>{items}</ListBucketResult>")
    }
}

fn object(file: &Path, if_match: Option<&str>, range: Option<&str>) -> (u16, String, Vec<u8>) {
    let failure = |status, code| (status, String::new(), format!("<Error><Code>{code}</Code></Error>").into());
    let Some((size, time, etag)) = version(file) else { return failure(404, "NoSuchKey") };
    if if_match.is_some_and(|wanted| wanted != etag) {
        return failure(412, "PreconditionFailed");
    }
    let headers = format!("ETag: {etag}\r\nLast-Modified: {}\r\n", time.format("%a, %d %b %Y %H:%M:%S GMT"));
    let bytes = fs::read(file).unwrap();
    let Some((first, last)) = range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) else {
        return (200, headers, bytes);
    };
    let (first, last) = (first.parse().unwrap(), last.parse::<usize>().unwrap().min(size - 1));
    (206, format!("{headers}Content-Range: bytes {first}-{last}/{size}\r\n"), bytes[first..=last].to_vec())
}

fn version(file: &Path) -> Option<(usize, DateTime<Utc>, String)> {
    let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
    let time = DateTime::<Utc>::from(metadata.modified().unwrap());
    Some((metadata.len() as usize, time, format!("\"{:x}\"", time.timestamp_nanos_opt()?)))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into()
}
