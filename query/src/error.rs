//! What the sender of a query can be told.

use std::error::Error as StdError;
use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::scan::TooManyRows;

/// A message can quote a value or a statement of any size.
const MAX_MESSAGE_BYTES: usize = 2000;

/// The result of a query, or of a step in one.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text holds no secret and no storage path, so it may go to a client.
///
/// It passes through DataFusion unchanged, so a plan node or a function can refuse with one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What the sender can do about it.
    pub kind: ErrorKind,
    /// The cause and the remedy.
    pub message: String,
    /// More keys for the error's JSON body.
    pub details: Box<Map<String, Value>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request or its SQL is at fault.
    Invalid,
    /// The estimate is over `max_bytes_scanned`.
    TooCostly,
    /// The caller may not do this.
    Forbidden,
    /// There is no such thing.
    NotFound,
    /// The request does not fit what exists.
    Conflict,
    /// The result is over a limit.
    TooLarge,
    /// The scan passed `max_rows_scanned`.
    ScannedTooMuch,
    /// `limits` has a key that is no limit.
    UnknownLimit,
    /// The admission budget stayed full.
    Busy,
    /// A fault of ours, which the log describes.
    Internal,
    /// Nobody waits for the answer any more.
    Cancelled,
    /// The memory pool or the spill folder is full.
    OutOfMemory,
    /// The same request may work later.
    Unavailable,
    /// The deadline passed.
    Timeout,
}

impl Error {
    /// An error whose `message` is fit for a client.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            // Positions and remedies come last.
            let head = message.floor_char_boundary(MAX_MESSAGE_BYTES * 3 / 4);
            let tail = message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 4);
            message.replace_range(head..tail, " ... ");
        }
        Error { kind, message, details: Box::default() }
    }

    /// A fault of the request.
    pub fn invalid(message: impl ToString) -> Self {
        Error::new(ErrorKind::Invalid, message)
    }

    /// A fault of ours. `detail` is for the log alone.
    pub fn internal(detail: impl Display) -> Self {
        tracing::error!("a query failed: {}", detail.to_string().escape_debug());
        Error::new(ErrorKind::Internal, "internal error; the daemon's log has the detail")
    }

    /// Adds a key to the error's body.
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.details.insert(key.into(), json!(value));
        self
    }

    /// The HTTP status that says the same.
    pub fn status(&self) -> u16 {
        match self.kind {
            ErrorKind::Invalid | ErrorKind::TooCostly => 400,
            ErrorKind::Forbidden => 403,
            ErrorKind::NotFound => 404,
            ErrorKind::Conflict => 409,
            ErrorKind::TooLarge | ErrorKind::ScannedTooMuch => 413,
            ErrorKind::UnknownLimit => 422,
            ErrorKind::Busy => 429,
            ErrorKind::Internal | ErrorKind::Cancelled => 500,
            ErrorKind::OutOfMemory | ErrorKind::Unavailable => 503,
            ErrorKind::Timeout => 504,
        }
    }

    /// What an error from outside DataFusion means, if it is one that we know.
    fn of_cause(cause: &(dyn StdError + 'static)) -> Option<Error> {
        if let Some(needle::Error::Io { .. }) = cause.downcast_ref() {
            tracing::error!("a query failed: {cause}");
            return Some(Error::new(ErrorKind::Unavailable, "storage is unavailable; try again shortly"));
        }
        if let Some(TooManyRows { scanned, limit }) = cause.downcast_ref() {
            let message = format!("the query scanned {scanned} rows, and max_rows_scanned is {limit}; narrow it");
            return Some(Error::new(ErrorKind::ScannedTooMuch, message));
        }
        if let Some(error) = cause.downcast_ref::<lake::engine::Error>() {
            return Some(error.into());
        }
        cause.downcast_ref::<Error>().cloned().or_else(|| cause.is::<needle::Error>().then(|| Error::internal(cause)))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let first: &(dyn StdError + 'static) = &error;
        if let Some(known) = std::iter::successors(Some(first), |&cause| cause.source()).find_map(Error::of_cause) {
            return known;
        }
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
        let at = span.map(|span| format!(" (line {}, column {})", span.start.line, span.start.column));
        let invalid = |message: &dyn Display| Error::invalid(format!("{message}{}", at.as_deref().unwrap_or_default()));
        match error.find_root() {
            DataFusionError::ResourcesExhausted(detail) => {
                tracing::debug!("a query was refused memory: {detail}");
                let remedy =
                    "narrow it, try again later, or raise NEEDLE_QUERY_MEMORY_POOL_BYTES or NEEDLE_QUERY_SPILL_BYTES";
                Error::new(ErrorKind::OutOfMemory, format!("the query needs more memory than is free; {remedy}"))
            }
            DataFusionError::SQL(error, _) => match &**error {
                ParserError::ParserError(message) if message.contains("found: - at") => {
                    Error::invalid(format!("{message}; put an index id with dashes in double quotes"))
                }
                ParserError::TokenizerError(message) | ParserError::ParserError(message)
                    if message.contains(" at Line") =>
                {
                    Error::invalid(message)
                }
                ParserError::TokenizerError(message) | ParserError::ParserError(message) => invalid(message),
                ParserError::RecursionLimitExceeded => invalid(&"the statement is nested too deeply"),
            },
            DataFusionError::NotImplemented(what) => invalid(&format!("not supported: {}", unsupported(what))),
            // A column of a `CASE` or a union gets its type only in this step, so a call may not fit until then.
            DataFusionError::Internal(message) if matches!(&error, DataFusionError::Context(step, _) if step == "type_coercion") => {
                invalid(&format!("an argument has the wrong type: {message}"))
            }
            // What comes before this is a line for each signature, headed "Internal error".
            DataFusionError::Plan(message)
                if message.starts_with("Internal error")
                    && let Some(start) = message.find("No function matches") =>
            {
                invalid(&&message[start..])
            }
            // DataFusion reports a failure to make a spill file this way, with its path.
            DataFusionError::Execution(message) if message.contains("Failed to create partition file") => {
                Error::internal(message)
            }
            // It fails this way to add the column to what is unnested.
            DataFusionError::Internal(message) if message.contains("Unnest(") && message.contains("have no exprs") => {
                invalid(&"not supported: unnest with ORDER BY a column that is not selected; select that column too")
            }
            DataFusionError::Plan(message) | DataFusionError::Execution(message) => invalid(message),
            DataFusionError::External(cause) if cause.to_string().starts_with("regex parse error") => invalid(cause),
            DataFusionError::SchemaError(error, _) => invalid(error),
            DataFusionError::ArrowError(cause, _) => match **cause {
                ArrowError::IoError(..)
                | ArrowError::IpcError(_)
                | ArrowError::ParquetError(_)
                | ArrowError::ExternalError(_)
                | ArrowError::MemoryError(_) => Error::internal(&error),
                ArrowError::ArithmeticOverflow(_) => {
                    invalid(&format!("{cause}; for a larger number, cast to DECIMAL(38, 0) or DOUBLE first"))
                }
                _ => invalid(cause),
            },
            _ => Error::internal(&error),
        }
    }
}

/// Says what to write instead, where DataFusion would print its own structures or nothing.
fn unsupported(what: &str) -> &str {
    match what.strip_prefix("Physical plan does not support logical expression ").and_then(|it| it.split('(').next()) {
        Some("WindowFunction") => "a window function in this place; use QUALIFY, or select it in a subquery",
        Some("AggregateFunction") => "an aggregate in this place; select it in a subquery",
        Some("Exists" | "InSubquery" | "ScalarSubquery") => "this subquery in this place; write it as a join",
        _ if what.starts_with("Operator ->") => "-> and ->>; use attr_get(column, 'key')",
        _ => what,
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<&lake::engine::Error> for Error {
    fn from(error: &lake::engine::Error) -> Self {
        let kind = match error.status() {
            400 => ErrorKind::Invalid,
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            503 => ErrorKind::Unavailable,
            504 => ErrorKind::Timeout,
            _ => ErrorKind::Internal,
        };
        Error::new(kind, error)
    }
}

impl From<lake::engine::Error> for Error {
    fn from(error: lake::engine::Error) -> Self {
        (&error).into()
    }
}

/// A task that panicked.
impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Error::internal(error)
    }
}

impl From<needle::Error> for Error {
    fn from(error: needle::Error) -> Self {
        lake::engine::Error::from(error).into()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        DataFusionError::External(Box::new(error))
    }
}
