//! What can go wrong, by what the caller should do about it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use formats::wal::{ReadError, RowsError};

/// A result with the log's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the log. Messages name paths, so they are for operators and not for clients.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// Nothing was stored. Try again once the drain has caught up.
    #[error("{held} bytes of rows wait for their commit, and the buffer takes {limit}")]
    Full { held: u64, limit: u64 },

    /// Nothing was acknowledged. Try again once the disk works.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },

    /// Another process has the log open.
    #[error("another process is using {}; stop it, or give this one a data folder of its own", dir.display())]
    InUse { dir: PathBuf },

    /// Bytes that were synced have changed. An operator must decide.
    #[error("{} is damaged at offset {offset}: {problem}. {}", path.display(), remedy(path, "rename it to"))]
    Damaged { path: PathBuf, offset: u64, problem: String },

    /// A file that was synced is gone. An operator must decide.
    #[error("{} is missing. {}", path.display(), remedy(path, "create an empty"))]
    Missing { path: PathBuf },

    /// Another release wrote the log.
    #[error("cannot read {}: {}. Run the release that wrote it", path.display(), ReadError::Version(*version))]
    Version { path: PathBuf, version: u32 },

    /// The rows have no stored form. Trying again does not help.
    #[error(transparent)]
    Rows(#[from] RowsError),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn unreadable(path: &Path) -> impl FnOnce(ReadError) -> Error {
        move |error| match error {
            ReadError::Version(version) => Error::Version { path: path.to_owned(), version },
            ReadError::Damaged { offset, damage } => {
                Error::Damaged { path: path.to_owned(), offset, problem: damage.to_string() }
            }
        }
    }
}

fn remedy(path: &Path, how: &str) -> String {
    if path.ends_with(crate::folder::MANIFEST) {
        return "Restore it from a copy, or move its folder away to give up all uncommitted rows".into();
    }
    let salvage = path.with_extension(crate::folder::SALVAGE);
    format!("Restore it from a copy, or {how} {} to give up the rows that cannot be read", salvage.display())
}
