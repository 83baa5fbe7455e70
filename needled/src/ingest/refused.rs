//! Why a request is not taken, in terms that HTTP and gRPC share.

use formats::ingest::RequestError;
use http::StatusCode;

use crate::listen::{BodyError, Denial, Refusal};

/// A refusal. Its message holds no secret and no path.
#[derive(Debug)]
pub struct Refused {
    pub status: StatusCode,
    pub message: String,
    /// Set for 429 and 503, and for nothing else.
    pub retry_after_secs: Option<u64>,
}

impl Refused {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let retry_after_secs = (status == StatusCode::SERVICE_UNAVAILABLE).then_some(1);
        Refused { status, message: message.to_string(), retry_after_secs }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Refused::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn unavailable(message: &str) -> Self {
        Refused::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<lake::engine::Error> for Refused {
    fn from(error: lake::engine::Error) -> Self {
        Refused::new(StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error)
    }
}

impl From<Denial> for Refused {
    fn from(denial: Denial) -> Self {
        let ways = "send an ingest token as `Authorization: Bearer`, as the Basic password or as an ApiKey";
        match denial {
            Denial::Missing | Denial::Wrong => Refused::new(denial.status(), ways),
            denial => Refused::new(denial.status(), denial),
        }
    }
}

impl From<RequestError> for Refused {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Malformed(_) => Refused::bad_request(error),
            RequestError::TooLarge(_) => Refused::new(StatusCode::PAYLOAD_TOO_LARGE, error),
        }
    }
}

impl From<BodyError> for Refused {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge(_) => {
                let remedy = "send smaller batches, or raise NEEDLE_INGEST_MAX_BODY_BYTES";
                Refused::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{error}; {remedy}"))
            }
            BodyError::TooSlow => Refused::new(StatusCode::REQUEST_TIMEOUT, error),
            BodyError::Broken => Refused::bad_request(error),
            BodyError::Busy => {
                Refused::unavailable("too many bytes are in flight (--max-inflight-bytes); try again shortly")
            }
        }
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::TooManyConnections => Refused::unavailable("too many connections (--max-connections)"),
            Refusal::ShuttingDown => Refused::unavailable("the server is shutting down"),
            Refusal::Panicked => Refused::new(StatusCode::INTERNAL_SERVER_ERROR, "internal error"),
        }
    }
}
