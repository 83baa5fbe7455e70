//! The query port's errors: `{"error": "...", "code": 400}`.

use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use lake::engine;
use serde_json::{Map, Value};

use super::route::Route;
use super::{Response, json, respond};
use crate::listen::{BodyError, Denial, Refusal};

/// A request that fails, in words for its client.
pub struct QueryError {
    status: StatusCode,
    message: String,
    /// More keys for the body.
    details: Box<Map<String, Value>>,
}

impl QueryError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        QueryError { status, message: message.to_string(), details: Box::default() }
    }

    /// `detail` is for the log alone.
    pub fn internal(detail: impl std::fmt::Display) -> Self {
        tracing::error!("a request on the query port failed: {detail}");
        QueryError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal error; the daemon's log has the detail")
    }

    pub fn no_such_path() -> Self {
        QueryError::new(StatusCode::NOT_FOUND, "no such path")
    }

    pub fn into_response(self, route: Route) -> Response {
        if self.status == StatusCode::UNPROCESSABLE_ENTITY {
            return respond(self.status, "text/plain; charset=utf-8", self.message.into());
        }
        let mut body =
            Map::from_iter([("error".into(), self.message.into()), ("code".into(), self.status.as_u16().into())]);
        body.extend(*self.details);
        (route.errors)(&mut body);
        let mut response = json(self.status, &body);
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => (ALLOW, route.methods),
            StatusCode::TOO_MANY_REQUESTS => (RETRY_AFTER, "1"),
            StatusCode::SERVICE_UNAVAILABLE => return with_retry(response),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Says when to come back after a 503.
pub fn with_retry(mut response: Response) -> Response {
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
    response
}

impl From<query::Error> for QueryError {
    fn from(error: query::Error) -> Self {
        let status = StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        QueryError { status, message: error.message, details: error.details }
    }
}

impl From<engine::Error> for QueryError {
    fn from(error: engine::Error) -> Self {
        query::Error::from(error).into()
    }
}

impl From<Denial> for QueryError {
    fn from(denial: Denial) -> Self {
        QueryError::new(denial.status(), denial)
    }
}

impl From<BodyError> for QueryError {
    fn from(error: BodyError) -> Self {
        let status = match error {
            BodyError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BodyError::Busy => StatusCode::SERVICE_UNAVAILABLE,
            BodyError::TooSlow | BodyError::Broken => StatusCode::BAD_REQUEST,
        };
        QueryError::new(status, error)
    }
}

impl From<Refusal> for QueryError {
    fn from(refusal: Refusal) -> Self {
        let message = match refusal {
            Refusal::TooManyConnections => "the daemon is past --max-connections; try again shortly",
            Refusal::ShuttingDown => "the daemon is shutting down",
            Refusal::Panicked => return QueryError::internal("it panicked"),
        };
        QueryError::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}
