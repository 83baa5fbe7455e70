//! The console on the query port. A page may read only from its own origin, so lookups and the stream are here too.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;

use super::{Call, QueryError, QueryPort, Response};
use crate::api::LookupApi;
use crate::console;
use crate::ingest::Intake;

/// What the console needs of the process's other ports.
pub struct Neighbours {
    pub lookups: Arc<LookupApi>,
    /// Absent without the `ingest` role.
    pub intake: Option<Intake>,
}

pub async fn page(_: &QueryPort, call: Call) -> Result<Response, QueryError> {
    console::QUERY.page(&call.head).map(adopt).ok_or_else(QueryError::no_such_path)
}

pub async fn lookup(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    Ok(adopt(port.neighbours.lookups.relay(&call.param("route"), call.head).await))
}

/// It takes the query port's credentials, which can read these rows anyway.
pub async fn stream(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    let absent = || QueryError::new(StatusCode::NOT_FOUND, "this process takes no writes, so it has no stream");
    Ok(adopt(port.neighbours.intake.as_ref().ok_or_else(absent)?.events(call.caller.tenant)))
}

fn adopt(response: http::Response<impl BodyExt<Data = Bytes, Error = Infallible> + Send + 'static>) -> Response {
    response.map(|body| body.map_err(|never| match never {}).boxed_unsync())
}
