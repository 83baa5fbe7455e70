//! The ingest port: OTLP over HTTP, Elasticsearch's write routes, and the event stream.

use std::convert::Infallible;

use bytes::Bytes;
use formats::ingest::otlp::{Encoding, Signal};
use http::header::{ALLOW, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, EXPECT, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use lake::engine::Tenant;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::route::{Path, Route};
use super::write::Documents;
use super::{Compression, Intake, Refused, Write};
use crate::console;
use crate::listen::{Handler, Refusal};
use crate::metrics;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";
const OK: &str = r#"{"text":"ok","code":200}"#;
/// The official clients refuse a server whose version they do not know.
const INFO: &str = concat!(
    r#"{"name":"needle","cluster_name":"needle","version":{"number":"8.17.0","build_flavor":"default"},"#,
    r#""tagline":"You Know, for Search"}"#
);

type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>;
type Response = http::Response<Body>;

/// Serves writes over HTTP.
pub struct IngestPort(Intake);

impl IngestPort {
    pub fn new(intake: Intake) -> Self {
        IngestPort(intake)
    }

    /// Takes `body` if it gets as far as reading it.
    async fn answer(&self, route: Route, head: &Parts, body: &mut Option<Incoming>) -> Result<Response, Refused> {
        let (intake, shared) = (&self.0, &self.0.0);
        if let Some(methods) = route.methods().filter(|methods| !methods.split(", ").any(|name| head.method == name)) {
            return Err(Refused::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {methods}")));
        }
        let identify = || shared.tenancy.identify(head);
        match route {
            Route::Export(signal) => self.export(signal, head, body).await,
            Route::Bulk | Route::Document => {
                let Path { index, id, .. } = Path::of(head.uri.path());
                let documents = match index.as_deref() {
                    Some(index) if route == Route::Document => Documents::Single { index, id: id.as_deref() },
                    index => Documents::Bulk(index),
                };
                let (write, compression, body) = self.receive(head, body).await?;
                let (status, reply) = intake.index(write, documents, compression, body).await?;
                Ok(respond(status, JSON, reply))
            }
            Route::Stream => Ok(self.stream(identify().await?, head.version)),
            Route::Info => identify().await.map(|_| respond(StatusCode::OK, JSON, INFO)),
            Route::ClusterHealth => identify().await.map(|_| respond(StatusCode::OK, JSON, r#"{"status":"green"}"#)),
            Route::Search => {
                let reason = "this port only takes writes; to read, use POST /api/v1/sql on the query port";
                identify().await.and(Err(Refused::new(StatusCode::NOT_IMPLEMENTED, reason)))
            }
            Route::Ready if !tokio::task::block_in_place(|| shared.lake.is_writable()) => {
                Err(Refused::unavailable("the write-ahead log cannot be written"))
            }
            Route::Health | Route::Ready => Ok(respond(StatusCode::OK, JSON, OK)),
            Route::Metrics => exposition(shared.metrics.counters_text()),
            Route::DebugMetrics => identify().await.and_then(|_| exposition(shared.metrics.debug_text())),
            Route::OtherElastic | Route::Unknown => {
                let paths =
                    "this port takes /_bulk, /v1/logs and /v1/traces, and indexes are managed on the query port";
                let page = console::INGEST.page(head).map(|page| page.map(Either::Left));
                page.ok_or_else(|| Refused::new(StatusCode::NOT_FOUND, format!("no such path; {paths}")))
            }
        }
    }

    async fn receive(&self, head: &Parts, body: &mut Option<Incoming>) -> Result<(Write, Compression, Bytes), Refused> {
        let mut pairs =
            head.uri.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let commit = pairs.rfind(|(name, _)| *name == "commit");
        let commit = commit.map(|(_, mode)| percent_decode_str(mode).decode_utf8_lossy());
        let write = self.0.admit(head, commit.as_deref()).await?;
        let compression = Compression::named(head.headers.get(CONTENT_ENCODING))?;
        let bytes = match body.take() {
            Some(body) => self.0.read(body, 0).await?,
            None => Bytes::new(),
        };
        Ok((write, compression, bytes))
    }

    async fn export(&self, signal: Signal, head: &Parts, body: &mut Option<Incoming>) -> Result<Response, Refused> {
        let (encoding, content_type) =
            if is_json(&head.headers) { (Encoding::Json, JSON) } else { (Encoding::Protobuf, PROTOBUF) };
        let (write, compression, body) = self.receive(head, body).await?;
        Ok(respond(StatusCode::OK, content_type, self.0.export(write, signal, encoding, compression, body).await?))
    }

    fn stream(&self, tenant: Tenant, version: Version) -> Response {
        let mut response = self.0.events(tenant).map(Either::Right);
        close_after(&mut response, version);
        response
    }

    fn finish(&self, route: Route, outcome: Result<Response, Refused>) -> Response {
        let mut response = outcome.unwrap_or_else(|refused| failure(route, &refused));
        if route.is_elastic() {
            response.headers_mut().insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
        }
        self.0.0.meters.requests.with_label_values(&[route.label(), response.status().as_str()]).inc();
        response
    }
}

impl Handler for IngestPort {
    type Route = Route;
    type Body = Body;

    fn route(&self, request: &Request<Incoming>) -> Route {
        Path::of(request.uri().path()).route
    }

    async fn handle(&self, route: Route, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let mut body = Some(body);
        let mut response = self.finish(route, self.answer(route, &head, &mut body).await);
        // A connection can be used again only once its body is read. Shippers come back after a refusal, so an
        // unread body is skipped, unless it is a stranger's or has not been sent yet.
        let reusable = match body {
            Some(body) if body.is_end_stream() => true,
            Some(_) if response.status() == StatusCode::UNAUTHORIZED || head.headers.contains_key(EXPECT) => false,
            Some(body) => self.0.0.bodies.skip(body, self.0.0.max_body_bytes).await.is_ok(),
            None => !matches!(response.status().as_u16(), 408 | 413 | 503),
        };
        if !reusable {
            close_after(&mut response, head.version);
        }
        response
    }

    fn refuse(&self, route: Route, refusal: Refusal) -> Response {
        self.finish(route, Err(refusal.into()))
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    content_type.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(JSON))
}

fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn exposition(text: prometheus::Result<String>) -> Result<Response, Refused> {
    let text = text.map_err(|error| Refused::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(respond(StatusCode::OK, metrics::CONTENT_TYPE, text))
}

fn close_after(response: &mut Response, version: Version) {
    if version < Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
}

fn failure(route: Route, refused: &Refused) -> Response {
    let Refused { status, message, retry_after_secs } = refused;
    let mut body = if route.is_elastic() {
        json!({"error": {"type": elastic_type(*status), "reason": message}, "status": status.as_u16()})
    } else {
        json!({"text": message, "code": status.as_u16()})
    };
    if *status == StatusCode::TOO_MANY_REQUESTS {
        body["retry_after_secs"] = json!(retry_after_secs);
    }
    let mut response = respond(*status, JSON, body.to_string());
    let headers = response.headers_mut();
    headers.extend(retry_after_secs.map(|secs| (RETRY_AFTER, secs.into())));
    match *status {
        StatusCode::METHOD_NOT_ALLOWED => {
            headers.extend(route.methods().map(|all| (ALLOW, HeaderValue::from_static(all))))
        }
        // Some clients send a password only when Basic is offered.
        StatusCode::UNAUTHORIZED => {
            headers.extend(
                ["Bearer", r#"Basic realm="needle""#].map(|way| (WWW_AUTHENTICATE, HeaderValue::from_static(way))),
            );
        }
        _ => {}
    }
    response
}

fn elastic_type(status: StatusCode) -> &'static str {
    match status.as_u16() {
        400 => "parse_exception",
        401 | 403 => "security_exception",
        404 => "resource_not_found_exception",
        405 | 415 => "illegal_argument_exception",
        408 | 504 => "timeout_exception",
        413 => "content_too_long_exception",
        429 | 503 => "es_rejected_execution_exception",
        501 => "unsupported_operation_exception",
        _ => "exception",
    }
}
