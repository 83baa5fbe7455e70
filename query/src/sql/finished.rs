//! How a query ended, for the audit.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lake::engine::Caller;

use crate::scan::Cost;
use crate::{Engine, ErrorKind, Request, Result};

/// A query or job that ended.
pub struct Finished {
    /// Who sent it.
    pub caller: Caller,
    /// The path that it was sent to.
    pub endpoint: &'static str,
    /// What was asked.
    pub request: Arc<Request>,
    /// From its arrival to its end.
    pub duration: Duration,
    /// Absent if it was never planned.
    pub cost: Option<Cost>,
    /// Whether its result was truncated, or why it had none.
    pub outcome: Result<bool>,
}

impl Finished {
    /// The audit's word for the outcome.
    pub fn status(&self) -> &'static str {
        match &self.outcome {
            Ok(false) => "succeeded",
            Ok(true) => "truncated",
            Err(error) => match error.kind {
                ErrorKind::TooLarge => "truncated",
                ErrorKind::Timeout => "timeout",
                ErrorKind::Cancelled => "cancelled",
                ErrorKind::TooCostly | ErrorKind::ScannedTooMuch | ErrorKind::Busy | ErrorKind::Forbidden => "rejected",
                ErrorKind::Invalid if self.cost.is_none() => "rejected",
                _ => "failed",
            },
        }
    }
}

/// Reports a query when it is dropped: as cancelled, unless it was told otherwise.
pub struct Report {
    pub engine: Engine,
    pub caller: Caller,
    pub endpoint: &'static str,
    pub request: Arc<Request>,
    pub arrived: Instant,
    pub cost: Arc<OnceLock<Cost>>,
    pub outcome: Option<Result<bool>>,
}

impl Drop for Report {
    fn drop(&mut self) {
        self.engine.finished(Finished {
            caller: self.caller.clone(),
            endpoint: self.endpoint,
            request: self.request.clone(),
            duration: self.arrived.elapsed(),
            cost: self.cost.get().cloned(),
            outcome: self.outcome.take().unwrap_or_else(|| Err(crate::stop::cancelled())),
        });
    }
}
