//! The routes that need no credentials.

use http::StatusCode;

use super::{Call, QueryError, QueryPort, Response, blocking, error, json, respond};

pub async fn alive(_: &QueryPort, _: Call) -> Result<Response, QueryError> {
    Ok(json(StatusCode::OK, &json!({"status": "ok"})))
}

pub async fn ready(port: &QueryPort, _: Call) -> Result<Response, QueryError> {
    let lake = port.lake.clone();
    Ok(match blocking(move || Ok(lake.check_catalog())).await? {
        Ok(()) => json(StatusCode::OK, &json!({"status": "ready"})),
        Err(error) => {
            let body = json!({"status": "not_ready", "error": error.to_string()});
            error::with_retry(json(StatusCode::SERVICE_UNAVAILABLE, &body))
        }
    })
}

pub async fn metrics(port: &QueryPort, _: Call) -> Result<Response, QueryError> {
    let text = port.metrics.counters_text().map_err(QueryError::internal)?;
    Ok(respond(StatusCode::OK, crate::metrics::CONTENT_TYPE, text.into()))
}
