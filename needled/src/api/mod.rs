//! The lookup port: the routes of `HTTP.md`.

mod error;
mod indexes;
mod lookup;
mod meters;
mod params;
mod route;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::header::{ACCEPT, ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use serde::Serialize;
use serde_json::json;

pub use indexes::Indexes;
pub use lookup::LookupFlags;

use crate::console;
use crate::listen::{BodyReader, Handler, Refusal, Server};
use crate::log::Throttle;
use crate::metrics::{self, Metrics};
use crate::render::{Format, Lookup};
use crate::text::printable;
use error::ApiError;
use indexes::{Version, Visible};
use lookup::Runner;
use meters::Meters;
use params::Params;
use route::{Guarded, Open, Route};

const JSON: &str = "application/json";
const ARROW: &str = "application/vnd.apache.arrow.stream";
const MAX_BATCH_BYTES: usize = 8 << 20;
const NO_SUCH_PATH: ApiError =
    ApiError::NotFound("no such path; /ui is the console, and /openapi.yaml lists the routes");

type Response = http::Response<Full<Bytes>>;

/// Serves lookups in some indexes.
pub struct LookupApi {
    indexes: Indexes,
    runner: Runner,
    bodies: BodyReader,
    metrics: Metrics,
    meters: Arc<Meters>,
    fault_log: Throttle,
}

impl LookupApi {
    pub fn new(indexes: Indexes, flags: LookupFlags, server: &Server, metrics: &Metrics) -> Self {
        let meters = Arc::new(Meters::new(metrics));
        let runner = Runner::new(flags, server.budget().clone(), meters.clone());
        let (bodies, metrics) = (server.body_reader(), metrics.clone());
        LookupApi { indexes, runner, bodies, metrics, meters, fault_log: Throttle::default() }
    }

    /// Answers a request that came to another port as if it were for `/v1/{name}`.
    #[cfg(feature = "lake")]
    pub async fn relay(&self, name: &str, head: Parts) -> Response {
        self.answer(Route::of(&format!("/v1/{name}")), Request::from_parts(head, http_body_util::Empty::<Bytes>::new()))
            .await
    }

    /// Checks come in the order that `HTTP.md` promises: the path, the method, the credentials, the parameters.
    async fn answer(&self, route: Route, request: Request<impl Body<Data = Bytes> + Unpin>) -> Response {
        let ((head, body), started) = (request.into_parts(), Instant::now());
        let outcome = match route {
            _ if route != Route::Open(Open::Other) && head.method != route.method() => Err(ApiError::MethodNotAllowed),
            Route::Open(route) => self.answer_anyone(route, &head).await,
            Route::Guarded(route) => self.answer_caller(route, &head, body, started).await,
        };
        self.finish(route, outcome, started)
    }

    async fn answer_anyone(&self, route: Open, head: &Parts) -> Result<Response, ApiError> {
        match route {
            Open::Health => json(&json!({"ok": true})),
            Open::Ready => self.indexes.check_ready().await.and_then(|()| json(&json!({"ok": true}))),
            Open::Metrics => exposition(self.metrics.counters_text()),
            Open::Other => console::LOOKUP.page(head).ok_or(NO_SUCH_PATH),
        }
    }

    async fn answer_caller(
        &self,
        route: Guarded,
        head: &Parts,
        body: impl Body<Data = Bytes> + Unpin,
        started: Instant,
    ) -> Result<Response, ApiError> {
        let visible = self.indexes.visible_to(head).await?;
        let params = || Params::from_query(head.uri.query());
        match route {
            Guarded::Query => {
                let (index, lookup) = resolve(&visible, &params(), false, &head.headers).await?;
                self.rows(index, lookup, started).await
            }
            Guarded::Batch => {
                // The body's bytes leave the budget before the lookup draws on it.
                let (index, lookup) = {
                    let body = self.bodies.read(body, MAX_BATCH_BYTES).await?;
                    let mut params = params();
                    params.add_json(&body)?;
                    resolve(&visible, &params, true, &head.headers).await?
                };
                self.rows(index, lookup, Instant::now()).await
            }
            Guarded::Explain => {
                let (index, lookup) = resolve(&visible, &params(), false, &head.headers).await?;
                Ok(respond(JSON, self.runner.explain(index, lookup, started).await?))
            }
            Guarded::Stats => json(&visible.current(params().index()?.as_deref()).await?.stats().await?),
            Guarded::Indexes => json(&json!({"indexes": visible.describe().await?})),
            Guarded::DebugMetrics => exposition(self.metrics.debug_text()),
        }
    }

    async fn rows(&self, index: Version, lookup: Lookup, started: Instant) -> Result<Response, ApiError> {
        let content_type = if lookup.format == Format::Arrow { ARROW } else { JSON };
        Ok(respond(content_type, self.runner.rows(index, lookup, started).await?))
    }

    fn fail(&self, route: Route, error: &ApiError) -> Response {
        self.meters.error(error.code());
        if error.status() == StatusCode::INTERNAL_SERVER_ERROR && self.fault_log.allows() {
            let detail = if let ApiError::Internal(detail) = error { detail.clone() } else { error.to_string() };
            tracing::error!("{} failed with {}: {}", route.label(), error.code(), printable(&detail));
        }
        let mut response = respond(JSON, error.body().to_string().into());
        *response.status_mut() = error.status();
        let (name, value) = match error {
            ApiError::Unauthenticated(_) => (WWW_AUTHENTICATE, "Bearer"),
            ApiError::MethodNotAllowed => (ALLOW, route.method()),
            ApiError::Overloaded(_) => (RETRY_AFTER, "1"),
            #[cfg(feature = "lake")]
            ApiError::Unreachable(_) => (RETRY_AFTER, "5"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }

    fn finish(&self, route: Route, outcome: Result<Response, ApiError>, started: Instant) -> Response {
        let response = outcome.unwrap_or_else(|error| self.fail(route, &error));
        self.meters.request(route, response.status(), started.elapsed());
        response
    }
}

impl Handler for LookupApi {
    type Route = Route;
    type Body = Full<Bytes>;

    fn route(&self, request: &Request<Incoming>) -> Route {
        Route::of(request.uri().path())
    }

    fn handle(&self, route: Route, request: Request<Incoming>) -> impl Future<Output = Response> + Send {
        self.answer(route, request)
    }

    fn refuse(&self, route: Route, refusal: Refusal) -> Response {
        self.finish(route, Err(refusal.into()), Instant::now())
    }
}

async fn resolve(
    visible: &Visible<'_>,
    params: &Params<'_>,
    batch: bool,
    headers: &HeaderMap,
) -> Result<(Version, Lookup), ApiError> {
    let index = visible.current(params.index()?.as_deref()).await?;
    let lookup = params.lookup(batch, accepted_format(headers))?;
    index.check_fresh()?;
    Ok((index, lookup))
}

/// Arrow if `Accept` names it, with no lower quality than it gives JSON.
fn accepted_format(headers: &HeaderMap) -> Format {
    let quality = |wanted: &str| {
        let mut ranges = headers.get_all(ACCEPT).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
        ranges.find_map(|range| {
            let mut parts = range.split(';').map(str::trim);
            parts.next().filter(|name| name.eq_ignore_ascii_case(wanted))?;
            Some(parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0_f32))
        })
    };
    match quality(ARROW) {
        Some(arrow) if arrow > 0.0 && arrow >= quality(JSON).unwrap_or(0.0) => Format::Arrow,
        _ => Format::Json,
    }
}

fn respond(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn json(body: &impl Serialize) -> Result<Response, ApiError> {
    Ok(respond(JSON, serde_json::to_vec(body).map_err(ApiError::internal)?.into()))
}

fn exposition(text: prometheus::Result<String>) -> Result<Response, ApiError> {
    Ok(respond(metrics::CONTENT_TYPE, text.map_err(ApiError::internal)?.into()))
}
