//! A lake's query port: health, metrics, and the management of indexes and templates.

mod error;
mod route;

use std::time::Instant;

use bytes::Bytes;
use formats::ingest::{IndexConfig, Template};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use lake::engine::{self, Lake, Tenant};
use prometheus::IntCounterVec;
use serde::Serialize;
use serde_json::json;

use crate::listen::{BodyReader, Handler, Refusal, Server, Tokens, refuse_web_pages};
use crate::metrics::{self, Metrics};
use error::QueryError;
use route::Route;

const MAX_CONFIG_BYTES: usize = 1 << 20;

type Response = http::Response<Full<Bytes>>;

/// Serves `--query-bind`.
pub struct QueryPort {
    lake: Lake,
    tokens: Option<Tokens>,
    bodies: BodyReader,
    metrics: Metrics,
    requests: IntCounterVec,
}

impl QueryPort {
    pub fn new(lake: Lake, tokens: Option<Tokens>, server: &Server, metrics: &Metrics) -> Self {
        let help = "Requests answered on the query port.";
        let requests = metrics.counters("needle_query_requests_total", help, &["route", "status"]);
        requests.with_label_values(&[Route::Indexes.label(), "200"]);
        // A tenant is refused only for its claim, and a bearer token has none.
        let denied = metrics.counters("siglake_query_tenant_denied_total", "Queries refused a tenant.", &["reason"]);
        for reason in ["claim_missing", "claim_invalid"] {
            denied.with_label_values(&[reason]);
        }
        QueryPort { lake, tokens, bodies: server.body_reader(), metrics: metrics.clone(), requests }
    }

    async fn answer(&self, route: Route, request: Request<Incoming>) -> Result<Response, QueryError> {
        let (head, body) = request.into_parts();
        if !route.is_open() {
            let tokens = self.tokens.as_ref();
            tokens.map_or(Ok(()), |tokens| tokens.check(&head.headers))?;
            refuse_web_pages(tokens, &head.headers).map_err(|why| QueryError::new(StatusCode::FORBIDDEN, why))?;
        }
        if route == Route::Unknown {
            return Err(QueryError::new(StatusCode::NOT_FOUND, "no such path"));
        }
        if !route.methods().split(", ").any(|method| head.method == method) {
            return Err(QueryError::new(StatusCode::METHOD_NOT_ALLOWED, "method not allowed"));
        }
        match route {
            Route::Health => return Ok(json(StatusCode::OK, &json!({"status": "ok"}))),
            Route::Metrics => {
                let text = self.metrics.counters_text().map_err(QueryError::internal)?;
                return Ok(respond(StatusCode::OK, metrics::CONTENT_TYPE, text.into()));
            }
            _ => {}
        }
        let body = match head.method {
            Method::POST | Method::PUT => self.bodies.read(body, MAX_CONFIG_BYTES).await?,
            _ => Bytes::new(),
        };
        let (lake, id) = (self.lake.clone(), route::id(head.uri.path()));
        let manage = move || manage(&lake, &Tenant::default(), route, &head.method, &id, &body);
        Ok(tokio::task::spawn_blocking(manage).await.map_err(QueryError::internal)??)
    }

    fn finish(&self, route: Route, outcome: Result<Response, QueryError>, started: Instant) -> Response {
        let mut response = outcome.unwrap_or_else(|error| error.into_response(route));
        self.requests.with_label_values(&[route.label(), response.status().as_str()]).inc();
        response.headers_mut().insert("x-siglake-server-micros", (started.elapsed().as_micros() as u64).into());
        response
    }
}

/// The routes that reach the catalog, and so block. `method` is one of the route's.
fn manage(
    lake: &Lake,
    tenant: &Tenant,
    route: Route,
    method: &Method,
    id: &str,
    body: &[u8],
) -> engine::Result<Response> {
    Ok(match (route, method) {
        (Route::Indexes, &Method::POST) => {
            let config = IndexConfig::parse(body)?;
            lake.create_index(tenant, config.clone())?;
            json(StatusCode::CREATED, &config)
        }
        (Route::Indexes, _) => json(StatusCode::OK, &lake.indexes(tenant)?),
        (Route::Index, &Method::PUT) => {
            let config = IndexConfig::parse(body)?;
            lake.view(tenant, id)?.config().check_update(&config)?;
            lake.update_index(tenant, config.clone())?;
            json(StatusCode::OK, &config)
        }
        (Route::Index, &Method::DELETE) => lake.drop_index(tenant, id).map(no_content)?,
        (Route::Index, _) => json(StatusCode::OK, lake.view(tenant, id)?.config()),
        (Route::IndexStatus, _) => json(StatusCode::OK, &lake.view(tenant, id)?.status()),
        (Route::Templates, _) => json(StatusCode::OK, &lake.templates(tenant)?),
        (Route::Template, &Method::DELETE) => lake.delete_template(tenant, id).map(no_content)?,
        (Route::Template, _) => {
            let template = Template::parse(id, body)?;
            lake.put_template(tenant, &template)?;
            json(StatusCode::OK, &template)
        }
        _ => match lake.check_catalog() {
            Ok(()) => json(StatusCode::OK, &json!({"status": "ready"})),
            Err(error) => {
                let body = json!({"status": "not_ready", "error": error.to_string()});
                error::with_retry(json(StatusCode::SERVICE_UNAVAILABLE, &body))
            }
        },
    })
}

impl Handler for QueryPort {
    type Route = Route;
    type Body = Full<Bytes>;

    fn route(&self, request: &Request<Incoming>) -> Route {
        Route::of(request.uri().path())
    }

    async fn handle(&self, route: Route, request: Request<Incoming>) -> Response {
        let started = Instant::now();
        self.finish(route, self.answer(route, request).await, started)
    }

    fn refuse(&self, route: Route, refusal: Refusal) -> Response {
        self.finish(route, Err(refusal.into()), Instant::now())
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn json(status: StatusCode, body: &impl Serialize) -> Response {
    respond(status, "application/json", json!(body).to_string().into())
}

fn no_content((): ()) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
