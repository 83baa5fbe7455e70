//! Errors on their way from a worker. The transport keeps only the text of one that is not DataFusion's own.

use datafusion::error::DataFusionError;
use serde_json::{Map, Value, json};
use url::Url;

use crate::{Error, ErrorKind};

const MARK: &str = "needle refusal: ";

/// The kinds that a client hears as they are. A kind travels as its place here.
const FORWARDED: [ErrorKind; 8] = [
    ErrorKind::Invalid,
    ErrorKind::TooCostly,
    ErrorKind::TooLarge,
    ErrorKind::ScannedTooMuch,
    ErrorKind::Busy,
    ErrorKind::OutOfMemory,
    ErrorKind::Unavailable,
    ErrorKind::Timeout,
];

/// `error` in a form that [`received`] can undo.
pub(super) fn to_send(error: impl Into<Error>) -> DataFusionError {
    let Error { kind, message, details } = error.into();
    let text = match FORWARDED.iter().position(|forwarded| *forwarded == kind) {
        Some(place) => format!("{MARK}{}", json!((place, message, details))),
        None => message,
    };
    DataFusionError::External(text.into())
}

/// What a failed call to the worker at `url` means for the client.
pub(super) fn received(url: &Url, error: DataFusionError) -> Error {
    let refusal = match error.find_root() {
        DataFusionError::External(sent) => parse(&sent.to_string()),
        // The shuffle at the top of a task is the transport's, so its errors have no mark.
        DataFusionError::ResourcesExhausted(_) | DataFusionError::ArrowError(..) => return error.into(),
        _ => None,
    };
    refusal.unwrap_or_else(|| {
        tracing::error!("the query peer {url} failed: {}", error.to_string().escape_debug());
        Error::new(ErrorKind::Internal, "a query peer failed or cannot be reached; the daemon's log names it")
    })
}

fn parse(text: &str) -> Option<Error> {
    let (place, message, details): (usize, String, Box<Map<String, Value>>) =
        serde_json::from_str(text.strip_prefix(MARK)?).ok()?;
    Some(Error { kind: *FORWARDED.get(place)?, message, details })
}
