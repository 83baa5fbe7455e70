//! Failures inside the Parquet library, as this crate's errors.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::errors::ParquetError;

use crate::{Error, Result};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, which decodes the file at `path`. A panic on this thread becomes [`Error::Unreadable`] and prints
/// nothing. After an error, the caller must drop whatever `work` was changing.
pub(crate) fn guarded<T>(path: impl Display, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| match GUARDED.get() {
            true => tracing::debug!("contained: {info}"),
            false => report(info),
        }));
    });
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    outcome.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::unreadable(path, format!("the decoder gave up on it ({})", message.unwrap_or("no reason given"))))
    })
}

/// The [`Error`] that a reader passed through the Parquet library, or else [`Error::Unreadable`].
pub(crate) fn typed(path: impl Display, error: ParquetError) -> Error {
    let ParquetError::External(cause) = error else { return Error::unreadable(path, error) };
    match cause.downcast::<Error>().map_err(|cause| cause.downcast::<std::io::Error>()) {
        Ok(error) => *error,
        Err(Ok(io)) => io.downcast().unwrap_or_else(|io| Error::unreadable(path, io)),
        Err(Err(other)) => Error::unreadable(path, other),
    }
}

impl From<Error> for ParquetError {
    fn from(error: Error) -> Self {
        ParquetError::External(Box::new(error))
    }
}
