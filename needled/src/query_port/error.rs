//! The query port's errors: `{"error": "...", "code": 400}`.

use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use lake::engine;

use super::route::Route;
use super::{Response, json};
use crate::listen::{BodyError, Denial, Refusal};

/// A request that fails, in words for its client.
pub struct QueryError {
    status: StatusCode,
    message: String,
}

impl QueryError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        QueryError { status, message: message.to_string() }
    }

    /// `detail` is for the log alone.
    pub fn internal(detail: impl std::fmt::Display) -> Self {
        tracing::error!("a request on the query port failed: {detail}");
        QueryError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal error; the daemon's log has the detail")
    }

    pub fn into_response(self, route: Route) -> Response {
        let mut response = json(self.status, &json!({"error": self.message, "code": self.status.as_u16()}));
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => (ALLOW, route.methods()),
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

impl From<engine::Error> for QueryError {
    fn from(error: engine::Error) -> Self {
        QueryError::new(StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error)
    }
}

impl From<Denial> for QueryError {
    fn from(denial: Denial) -> Self {
        let message = match denial {
            Denial::Missing => "send a --query-token as `Authorization: Bearer <token>`",
            Denial::Wrong => "invalid token",
        };
        QueryError::new(StatusCode::UNAUTHORIZED, message)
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
