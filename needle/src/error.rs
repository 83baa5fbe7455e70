//! What can go wrong, with one variant for each thing a caller does differently.

use formats::file::Identity;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Messages name the cause and, where there is one, the remedy; none holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The query is at fault; the message names the parameter.
    #[error("{0}")]
    BadQuery(String),

    /// The settings do not fit the data or the index.
    #[error("{0}")]
    Settings(String),

    /// There is no index at this location.
    #[error("no index at {0}; build one with `needle index --data D --index I --key-column C`")]
    NoIndex(String),

    /// A data file is not the version that was indexed.
    #[error(transparent)]
    Stale(Box<StaleFile>),

    /// A data file is not valid Parquet, or uses what cannot be read.
    #[error("cannot read {path}: {reason}")]
    Unreadable {
        /// The data file.
        path: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A file of the index fails its checks.
    #[error("index file {path} is damaged ({reason}); repair the index with `needle index --rebuild`")]
    Damaged {
        /// The index's file.
        path: String,
        /// The check that failed.
        reason: String,
    },

    /// Another process is writing this index, or has changed it meanwhile. Nothing was published.
    #[error("another writer is changing the index at {0}; try again when it has finished")]
    Conflict(String),

    /// A catalog, metadata file, snapshot or manifest cannot be loaded.
    #[error("{0}")]
    Catalog(String),

    /// A table has deletes that cannot be applied.
    #[error("{0}")]
    UnsupportedDeletes(String),

    /// The disk or the object store failed.
    #[error("{path}: {source}")]
    Io {
        /// The file or URL.
        path: String,
        /// The cause.
        source: std::io::Error,
    },

    /// The memory budget is used up by other work. Try again shortly.
    #[error("too many bytes in flight")]
    Busy,

    /// The deadline passed, or the caller gave up.
    #[error("stopped before it finished")]
    Stopped,
}

/// A data file that differs from the indexed one.
#[derive(Debug, thiserror::Error)]
#[error("{path} {}; {}", self.change(), self.remedy())]
pub struct StaleFile {
    /// The file.
    pub path: String,
    /// Whether it is on an object store.
    pub remote: bool,
    /// Whether it was its bytes that failed a checksum, and not its identity that differed.
    pub bad_checksum: bool,
    /// The version that was indexed.
    pub stored: Identity,
    /// The version that is there, or `None` if it is gone.
    pub live: Option<Identity>,
}

impl StaleFile {
    fn change(&self) -> &'static str {
        match (self.bad_checksum, &self.live) {
            (true, _) => "has bytes that fail the checksum taken when it was indexed",
            (false, Some(_)) => "has changed since it was indexed",
            (false, None) => "is gone",
        }
    }

    /// A refresh goes by identity, so it passes over a file whose bytes alone have changed.
    fn remedy(&self) -> &'static str {
        match self.bad_checksum {
            true => "restore it, or run `needle index --rebuild` if the change was meant",
            false => "run `needle index` to bring the index up to date",
        }
    }
}

impl From<StaleFile> for Error {
    fn from(stale: StaleFile) -> Self {
        Error::Stale(Box::new(stale))
    }
}

impl Error {
    /// An I/O failure on `path`.
    pub fn io(path: impl ToString, source: impl Into<std::io::Error>) -> Self {
        Error::Io { path: path.to_string(), source: source.into() }
    }

    /// A data file that cannot be read.
    pub fn unreadable(path: impl ToString, reason: impl ToString) -> Self {
        Error::Unreadable { path: path.to_string(), reason: reason.to_string() }
    }

    /// A damaged file of the index.
    pub fn damaged(path: impl ToString, reason: impl ToString) -> Self {
        Error::Damaged { path: path.to_string(), reason: reason.to_string() }
    }
}
