//! OTLP over gRPC: the two `Export` methods, on the listener that every port shares.
//!
//! Both are unary, and their messages are the bodies of OTLP over HTTP. So this module only unwraps a
//! request and wraps its answer. Credentials, limits and parsing are the [`Intake`]'s.

mod reply;

use bytes::Bytes;
use formats::ingest::otlp::{Encoding, Signal};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request, Response, Version};
use hyper::body::Incoming;

use crate::ingest::{Compression, Intake, Refused};
use crate::listen::{Handler, Refusal};
use reply::{Code, Reply};

/// Before each message: whether it is compressed, and its length.
const PREFIX_LEN: usize = 5;

/// The gRPC listener.
pub struct GrpcPort {
    intake: Intake,
}

/// What a request to the gRPC listener asks for.
#[derive(Clone, Copy)]
pub enum Route {
    Export(Signal),
    UnknownMethod,
    /// Most likely an OTLP/HTTP exporter that was given this port.
    NotGrpc,
}

impl GrpcPort {
    pub fn new(intake: Intake) -> Self {
        GrpcPort { intake }
    }

    async fn export(&self, signal: Signal, request: Request<Incoming>) -> Result<Vec<u8>, Refused> {
        let (head, body) = request.into_parts();
        let write = self.intake.admit(&head, None).await?;
        let body = self.intake.read(body, PREFIX_LEN).await?;
        let (compression, message) = unwrap_message(&head.headers, body)?;
        self.intake.export(write, signal, Encoding::Protobuf, compression, message).await
    }
}

fn unwrap_message(headers: &HeaderMap, body: Bytes) -> Result<(Compression, Bytes), Refused> {
    let compressed = match body.split_first_chunk::<PREFIX_LEN>() {
        Some(([flag @ (0 | 1), len @ ..], message)) if u32::from_be_bytes(*len) as usize == message.len() => *flag == 1,
        _ => return Err(Refused::bad_request("the request must be exactly one gRPC message")),
    };
    // The header names what compressed messages use. A client may still send a small one as it is.
    let compression = match Compression::named(headers.get("grpc-encoding").filter(|_| compressed))? {
        Compression::None if compressed => {
            return Err(Refused::bad_request("a compressed message needs grpc-encoding"));
        }
        compression => compression,
    };
    Ok((compression, body.slice(PREFIX_LEN..)))
}

impl Handler for GrpcPort {
    type Route = Route;
    type Body = Reply;

    fn route(&self, request: &Request<Incoming>) -> Route {
        let content_type = request.headers().get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        let is_grpc = content_type.to_ascii_lowercase().starts_with(b"application/grpc");
        if !is_grpc || request.method() != Method::POST || request.version() != Version::HTTP_2 {
            return Route::NotGrpc;
        }
        match request.uri().path() {
            "/opentelemetry.proto.collector.logs.v1.LogsService/Export" => Route::Export(Signal::Logs),
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => Route::Export(Signal::Traces),
            _ => Route::UnknownMethod,
        }
    }

    async fn handle(&self, route: Route, request: Request<Incoming>) -> Response<Reply> {
        match route {
            Route::Export(signal) => self.export(signal, request).await.map_or_else(reply::refused, reply::success),
            Route::UnknownMethod => {
                reply::failure(Code::Unimplemented, "only OTLP's LogsService and TraceService are served", None)
            }
            Route::NotGrpc => reply::not_grpc(),
        }
    }

    fn refuse(&self, route: Route, refusal: Refusal) -> Response<Reply> {
        match route {
            Route::NotGrpc => reply::not_grpc(),
            _ => reply::refused(refusal.into()),
        }
    }
}
