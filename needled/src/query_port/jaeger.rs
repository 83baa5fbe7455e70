//! Jaeger's HTTP API: at the root for `traces`, and under `/api/v1/jaeger/{index}` for any index of spans.

use formats::ingest::TRACES;
use http::StatusCode;
use query::jaeger::{self, Read, Search, TraceId};
use serde_json::{Map, Value, json};

use super::error::QueryError;
use super::{Call, QueryPort, Response, respond};

pub async fn services(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    answer(port, Read::Services, call).await
}

pub async fn operations(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    answer(port, Read::Operations(call.param("service")), call).await
}

pub async fn trace(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    answer(port, Read::Trace(TraceId::parse(&call.param("id"))?), call).await
}

pub async fn traces(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    answer(port, Read::Traces(Search::parse(call.head.uri.query().unwrap_or_default())?), call).await
}

async fn answer(port: &QueryPort, read: Read, call: Call) -> Result<Response, QueryError> {
    let index = if call.head.uri.path().starts_with("/api/v1/") { call.param("index") } else { TRACES.to_owned() };
    let body = jaeger::answer(&port.engine, &call.caller.tenant, index, read, call.arrived).await?;
    Ok(respond(StatusCode::OK, "application/json", body))
}

/// Adds what Jaeger's clients look for to an error's body.
pub fn shape(error: &mut Map<String, Value>) {
    let errors = json!([{"code": error.get("code"), "msg": error.get("error")}]);
    error.extend([("data".into(), Value::Null), ("total".into(), 0.into()), ("errors".into(), errors)]);
}
