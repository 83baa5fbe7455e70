//! The SQL routes.

use std::sync::Arc;

use futures::StreamExt;
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use query::{Placement, Priority, Reply, ReplyBody, Request};

use super::{Call, QueryError, QueryPort, Response, jobs, json, respond, respond_with};

pub async fn local(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    submit(port, &call, Request::parse(&call.body)?, None).await
}

pub async fn memory_pool(port: &QueryPort, _: Call) -> Result<Response, QueryError> {
    Ok(json(StatusCode::OK, &port.engine.pool_report()))
}

/// Answers a request as its priority asks.
pub async fn submit(
    port: &QueryPort,
    call: &Call,
    request: Request,
    placement: Option<Arc<dyn Placement>>,
) -> Result<Response, QueryError> {
    if request.priority == Priority::Batch && !request.dry_run {
        return jobs::submit(port, call.caller.clone(), request).await;
    }
    answer(port, call, request, placement).await
}

/// Answers with the result, whatever the priority.
pub async fn answer(
    port: &QueryPort,
    call: &Call,
    request: Request,
    placement: Option<Arc<dyn Placement>>,
) -> Result<Response, QueryError> {
    let (caller, endpoint, arrived) = (call.caller.clone(), call.route.pattern, call.arrived);
    let Reply { status, content_type, body } =
        port.engine.sql(query::Call { caller, endpoint, request, arrived, placement }).await?;
    let status = StatusCode::from_u16(status).map_err(QueryError::internal)?;
    Ok(match body {
        ReplyBody::Whole(body) => respond(status, content_type, body),
        ReplyBody::Lines(lines) => {
            respond_with(status, content_type, StreamBody::new(lines.map(Frame::data).map(Ok)).boxed_unsync())
        }
    })
}
