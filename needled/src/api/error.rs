//! The frozen error codes, and which failure gets which.

use formats::file::Identity;
use http::StatusCode;
use needle::{Error, StaleFile};
use serde_json::{Value, json};
use tokio::task::JoinError;

use crate::listen::{BodyError, Denial, Refusal};
use crate::render::RenderError;

/// Every value of a body's `error`.
pub const CODES: [&str; 11] = [
    "bad_request",
    "unauthenticated",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "stale_file_identity",
    "s3_identity_mismatch",
    "s3_checksum_mismatch",
    "iceberg_unsupported_deletes",
    "catalog_error",
    "internal",
];

/// A request that fails. `Display` is the message that its client sees.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("{}", if *.0 == Denial::Missing { "unauthorized" } else { "invalid token" })]
    Unauthenticated(Denial),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("{0}")]
    NotFound(&'static str),
    #[error("method not allowed")]
    MethodNotAllowed,
    #[error(transparent)]
    Stale(Box<StaleFile>),
    #[error("{0}")]
    UnsupportedDeletes(String),
    #[error("{0}")]
    Catalog(String),
    /// Holds the detail, which is for the log alone.
    #[error("internal error; the daemon's log has the detail")]
    Internal(String),
    /// Past the limit that this flag sets.
    #[error("the daemon is past {0}; try again shortly")]
    Overloaded(&'static str),
    #[error("{0}")]
    Unavailable(&'static str),
    /// A server that the answer depends on is out of reach.
    #[cfg(feature = "lake")]
    #[error("{0}")]
    Unreachable(String),
}

impl ApiError {
    pub const BUSY: Self = ApiError::Overloaded("--max-inflight-bytes");
    pub const TIMED_OUT: Self = ApiError::Overloaded("--timeout-secs");
    pub const NO_SUCH_INDEX: Self = ApiError::NotFound("no such index; /v1/indexes lists them");

    pub fn internal(detail: impl ToString) -> Self {
        ApiError::Internal(detail.to_string())
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Stale(_) | Self::UnsupportedDeletes(_) | Self::Catalog(_) | Self::Internal(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            Self::Overloaded(_) | Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            #[cfg(feature = "lake")]
            Self::Unreachable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// One of [`CODES`].
    pub fn code(&self) -> &'static str {
        match self {
            Self::BadRequest(_) => "bad_request",
            Self::Unauthenticated(_) => "unauthenticated",
            Self::Forbidden(_) => "forbidden",
            Self::NotFound(_) => "not_found",
            Self::MethodNotAllowed => "method_not_allowed",
            Self::Stale(file) if !file.remote => "stale_file_identity",
            Self::Stale(file) if file.bad_checksum => "s3_checksum_mismatch",
            Self::Stale(_) => "s3_identity_mismatch",
            Self::UnsupportedDeletes(_) => "iceberg_unsupported_deletes",
            Self::Catalog(_) => "catalog_error",
            Self::Internal(_) | Self::Overloaded(_) | Self::Unavailable(_) => "internal",
            #[cfg(feature = "lake")]
            Self::Unreachable(_) => "internal",
        }
    }

    pub fn body(&self) -> Value {
        let mut body = json!({"error": self.code(), "message": self.to_string()});
        if let Self::Stale(file) = self {
            let version = |file: &Identity| json!({"etag": file.etag, "size": file.size, "mtime_ms": file.mtime_ms()});
            body["path"] = file.path.as_str().into();
            body["stored"] = version(&file.stored);
            body["live"] = file.live.as_ref().map(version).into();
        }
        body
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::BadQuery(message) => Self::BadRequest(message),
            Error::Stale(file) => Self::Stale(file),
            Error::Catalog(message) => Self::Catalog(message),
            Error::UnsupportedDeletes(message) => Self::UnsupportedDeletes(message),
            Error::Busy => Self::BUSY,
            Error::Stopped => Self::TIMED_OUT,
            other => Self::internal(other),
        }
    }
}

#[cfg(feature = "lake")]
impl From<lake::engine::Error> for ApiError {
    fn from(error: lake::engine::Error) -> Self {
        use lake::engine::Error::{NotFound, Unavailable};
        match error {
            NotFound(_) => Self::NO_SUCH_INDEX,
            Unavailable(_) => Self::Unreachable("the lake's catalog or storage is unavailable".into()),
            other => Self::internal(other),
        }
    }
}

impl From<JoinError> for ApiError {
    fn from(error: JoinError) -> Self {
        Self::internal(error)
    }
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Forbidden(why) => Self::Forbidden(why),
            #[cfg(feature = "lake")]
            Denial::Unavailable => Self::Unreachable(denial.to_string()),
            denial => Self::Unauthenticated(denial),
        }
    }
}

impl From<RenderError> for ApiError {
    fn from(error: RenderError) -> Self {
        if matches!(error, RenderError::Busy) { Self::BUSY } else { Self::internal(error) }
    }
}

impl From<BodyError> for ApiError {
    fn from(error: BodyError) -> Self {
        if matches!(error, BodyError::Busy) { Self::BUSY } else { Self::BadRequest(error.to_string()) }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::TooManyConnections => Self::Overloaded("--max-connections"),
            Refusal::ShuttingDown => Self::Unavailable("the daemon is shutting down"),
            Refusal::Panicked => Self::internal("a request failed with a panic"),
        }
    }
}
