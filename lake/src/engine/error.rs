//! What a caller of the lake can be told.

use formats::ingest::ConfigError;

/// The result of a call on a [`Lake`](super::Lake).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text holds no path, so it may go to a client; the lake logs the cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),

    /// There is no such index or template.
    #[error("{0}")]
    NotFound(String),

    /// The request does not fit what exists.
    #[error("{0}")]
    Conflict(String),

    /// An index was dropped, or made otherwise, after it was resolved, and nothing was stored. Resolve it again.
    #[error("the index was dropped or made during the request; send it again")]
    Replaced,

    /// These indexes were dropped while the rows were being stored, and the others have theirs.
    #[error(
        "an index was dropped during the request, and only the others have their rows; sending it again repeats those"
    )]
    PartlyReplaced(Vec<String>),

    /// The tenant is new, and all places are taken.
    #[error("the lake has no place for another tenant")]
    NoPlace,

    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),

    /// The rows are in the WAL, and will be committed later.
    #[error("the rows are stored but not yet committed; do not send them again")]
    CommitTimeout,

    /// A fault that trying again will not mend.
    #[error("storage failed; the daemon's log has the detail")]
    Storage(needle::Error),
}

impl Error {
    /// The HTTP status that says the same.
    pub fn status(&self) -> u16 {
        match self {
            Error::Invalid(_) => 400,
            Error::NoPlace => 403,
            Error::NotFound(_) => 404,
            Error::Conflict(_) => 409,
            Error::Storage(_) => 500,
            Error::Replaced | Error::Unavailable(_) => 503,
            Error::CommitTimeout | Error::PartlyReplaced(_) => 504,
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Error::Invalid(error.to_string())
    }
}

impl From<needle::Error> for Error {
    fn from(error: needle::Error) -> Self {
        // An outage refuses every request, and the thread that follows the catalog reports it once.
        if !matches!(&error, needle::Error::Catalog(why) if why == super::catalog::NO_ANSWER) {
            tracing::error!("{error}");
        }
        match error {
            needle::Error::Catalog(_) => Error::Unavailable("the catalog is unavailable; try again shortly".into()),
            needle::Error::Io { .. } => Error::Unavailable("storage is unavailable; try again shortly".into()),
            error => Error::Storage(error),
        }
    }
}

/// A failure of the `iceberg` crate on `file`.
pub(super) fn iceberg_failed(file: impl ToString) -> impl Fn(iceberg::Error) -> needle::Error {
    move |error| needle::Error::io(file.to_string(), std::io::Error::other(crate::file_io::reason(&error)))
}

/// A failure of the WAL, whose text names its own paths.
pub(super) fn wal_failed(error: wal::Error) -> needle::Error {
    needle::Error::io("the write-ahead log", std::io::Error::other(error))
}
