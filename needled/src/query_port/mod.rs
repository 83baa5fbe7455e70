//! A lake's query port. `route` lists its paths, and each feature answers its own in a file of its own.

mod console;
mod error;
mod flags;
mod health;
mod jaeger;
mod jobs;
mod manage;
mod peers;
mod route;
mod sql;
mod tasks;

use std::time::Instant;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use lake::engine::{self, Caller, Lake};
use prometheus::IntCounterVec;
use serde::Serialize;
use serde_json::json;

use crate::auth::Authenticator;
use crate::listen::{BodyReader, Handler, Refusal, Server};
use crate::metrics::Metrics;
pub use console::Neighbours;
use error::QueryError;
pub use flags::SqlFlags;
pub use jobs::JobFlags;
pub use peers::PeerFlags;
use peers::Peers;
use route::{Path, Route};

const MAX_BODY_BYTES: usize = 1 << 20;

/// An error in a body cuts the response off, so that the client cannot take it for whole.
type Body = UnsyncBoxBody<Bytes, query::Error>;
type Response = http::Response<Body>;

/// A request that has been let in, with one of its route's methods.
pub struct Call {
    caller: Caller,
    head: Parts,
    /// Empty unless the method is POST or PUT.
    body: Bytes,
    route: Route,
    arrived: Instant,
}

impl Call {
    /// What the path has where its route has `{name}`.
    fn param(&self, name: &str) -> String {
        self.route.param(self.head.uri.path(), name)
    }
}

/// Serves `--query-bind`.
pub struct QueryPort {
    lake: Lake,
    engine: query::Engine,
    jobs: query::Jobs,
    peers: Peers,
    auth: Authenticator,
    neighbours: Neighbours,
    bodies: BodyReader,
    metrics: Metrics,
    requests: IntCounterVec,
}

impl QueryPort {
    pub fn new(
        engine: query::Engine,
        jobs: query::Jobs,
        peers: Peers,
        auth: Authenticator,
        neighbours: Neighbours,
        server: &Server,
        metrics: &Metrics,
    ) -> Self {
        let help = "Requests answered on the query port.";
        let requests = metrics.counters("needle_query_requests_total", help, &["route", "status"]);
        requests.with_label_values(&["/api/v1/indexes", "200"]);
        QueryPort {
            lake: engine.lake().clone(),
            engine,
            jobs,
            peers,
            auth,
            neighbours,
            bodies: server.body_reader(),
            metrics: metrics.clone(),
            requests,
        }
    }

    async fn answer(&self, route: Route, request: Request<Incoming>, arrived: Instant) -> Result<Response, QueryError> {
        if route.pattern == peers::WORKER_PATH {
            return self.peers.serve(request).await;
        }
        let (head, body) = request.into_parts();
        let caller = match route.takes_peers.then(|| self.peers.caller(&head.headers)).flatten() {
            Some(peer) => peer,
            None if route.is_open => Caller::default(),
            None => self.auth.caller(&head).await?,
        };
        if route.is_known() && !route.methods.split(", ").any(|method| head.method == method) {
            return Err(QueryError::new(StatusCode::METHOD_NOT_ALLOWED, "method not allowed"));
        }
        let body = match head.method {
            Method::POST | Method::PUT if route.is_known() => {
                check_encoding(&head.headers)?;
                self.bodies.read(body, MAX_BODY_BYTES).await?
            }
            _ => Bytes::new(),
        };
        (route.answer)(self, Call { caller, head, body, route, arrived }).await
    }

    fn finish(&self, route: Route, outcome: Result<Response, QueryError>, started: Instant) -> Response {
        let mut response = outcome.unwrap_or_else(|error| error.into_response(route));
        self.requests.with_label_values(&[route.pattern, response.status().as_str()]).inc();
        response.headers_mut().insert("x-siglake-server-micros", (started.elapsed().as_micros() as u64).into());
        response
    }
}

impl Handler for QueryPort {
    type Route = Route;
    type Body = Body;

    fn route(&self, request: &Request<Incoming>) -> Route {
        Path::of(request.uri().path())
    }

    async fn handle(&self, route: Route, request: Request<Incoming>) -> Response {
        let started = Instant::now();
        self.finish(route, self.answer(route, request, started).await, started)
    }

    fn refuse(&self, route: Route, refusal: Refusal) -> Response {
        self.finish(route, Err(refusal.into()), Instant::now())
    }
}

fn check_encoding(headers: &HeaderMap) -> Result<(), QueryError> {
    let is_plain =
        |encoding: &HeaderValue| encoding.is_empty() || encoding.as_bytes().eq_ignore_ascii_case(b"identity");
    if headers.get_all(CONTENT_ENCODING).iter().all(is_plain) {
        return Ok(());
    }
    Err(QueryError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "this listener takes no Content-Encoding; send plain JSON"))
}

/// Runs what reaches the catalog or a store, off the port's threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> engine::Result<T> + Send + 'static,
) -> Result<T, QueryError> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(QueryError::internal)??)
}

fn respond(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    respond_with(status, content_type, Full::new(body).map_err(|never| match never {}).boxed_unsync())
}

fn respond_with(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn json(status: StatusCode, body: &impl Serialize) -> Response {
    respond(status, "application/json", json!(body).to_string().into())
}
