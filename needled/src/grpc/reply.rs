//! Answers as gRPC puts them on HTTP/2: a message and trailers, or a status in the headers alone.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::body::{Body, Frame};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use prost::Message;

use crate::ingest::Refused;

/// Clients refuse more than 8 KiB of headers, and a message is in them twice, escaped.
const MAX_MESSAGE_BYTES: usize = 1024;

/// The gRPC status codes that this port gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Ok = 0,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

impl From<StatusCode> for Code {
    fn from(status: StatusCode) -> Code {
        match status.as_u16() {
            400 => Code::InvalidArgument,
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            404 => Code::NotFound,
            408 | 504 => Code::DeadlineExceeded,
            409 => Code::FailedPrecondition,
            413 => Code::ResourceExhausted,
            415 => Code::Unimplemented,
            429 | 503 => Code::Unavailable,
            _ => Code::Internal,
        }
    }
}

/// `google.rpc.Status`, with at most one detail, which is a `RetryInfo`.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, optional, tag = "3")]
    detail: Option<AnyRetryInfo>,
}

#[derive(Message)]
struct AnyRetryInfo {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(message, required, tag = "2")]
    value: RetryInfo,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, required, tag = "1")]
    retry_delay: Seconds,
}

#[derive(Message)]
struct Seconds {
    #[prost(uint64, tag = "1")]
    seconds: u64,
}

/// A response body: its data, then its trailers.
#[derive(Default)]
pub struct Reply {
    data: Option<Bytes>,
    trailers: Option<HeaderMap>,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.data.take().map(Frame::data).or_else(|| self.trailers.take().map(Frame::trailers)).map(Ok))
    }

    // A status in the headers counts only if they end the stream.
    fn is_end_stream(&self) -> bool {
        self.data.is_none() && self.trailers.is_none()
    }
}

pub fn success(message: Vec<u8>) -> Response<Reply> {
    let data = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    respond(HeaderMap::new(), Reply { data: Some(data.into()), trailers: Some(status_headers(Code::Ok)) })
}

pub fn refused(refused: Refused) -> Response<Reply> {
    failure(refused.status.into(), &refused.message, refused.retry_after_secs)
}

pub fn failure(code: Code, message: &str, retry_after_secs: Option<u64>) -> Response<Reply> {
    let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    let printable = |text: String| HeaderValue::try_from(text).expect("escaping leaves only printable ASCII");
    let mut headers = status_headers(code);
    const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
    headers.insert("grpc-message", printable(utf8_percent_encode(message.trim(), ESCAPED).to_string()));
    if let Some(seconds) = retry_after_secs {
        let value = RetryInfo { retry_delay: Seconds { seconds } };
        // The specification has it in the status. OpenTelemetry's Python exporter looks for it by name.
        headers.insert("google.rpc.retryinfo-bin", printable(BASE64_STANDARD_NO_PAD.encode(value.encode_to_vec())));
        let detail = Some(AnyRetryInfo { type_url: "type.googleapis.com/google.rpc.RetryInfo".into(), value });
        let status = Status { code: code as i32, message: message.trim().into(), detail };
        headers.insert("grpc-status-details-bin", printable(BASE64_STANDARD_NO_PAD.encode(status.encode_to_vec())));
    }
    respond(headers, Reply::default())
}

/// An HTTP error, since a client that does not speak gRPC would take a 200 for success.
pub fn not_grpc() -> Response<Reply> {
    let body = r#"{"text":"this port takes gRPC; send OTLP over HTTP to the port of --ingest-bind","code":415}"#;
    let mut response = Response::new(Reply { data: Some(body.into()), trailers: None });
    *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(http::header::CONTENT_LENGTH, body.len().into());
    response
}

fn status_headers(code: Code) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("grpc-status", (code as u16).into());
    headers
}

fn respond(mut headers: HeaderMap, reply: Reply) -> Response<Reply> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity,gzip,deflate,zstd"));
    let mut response = Response::new(reply);
    *response.headers_mut() = headers;
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_status_has_its_code() {
        let cases = [(400, 3), (401, 16), (403, 7), (404, 5), (413, 8), (429, 14), (500, 13), (503, 14), (504, 4)];
        for (status, code) in cases {
            assert_eq!(Code::from(StatusCode::from_u16(status).unwrap()) as i32, code, "{status}");
        }
    }

    #[test]
    fn any_message_becomes_a_short_header() {
        let message = |text: &str| failure(Code::NotFound, text, Some(1)).headers()["grpc-message"].clone();
        assert_eq!(message("é 100%\r\nx\x7f"), "%C3%A9 100%25%0D%0Ax%7F");
        assert_eq!(message(&"€".repeat(5000)).len(), 3 * 1023);
    }
}
