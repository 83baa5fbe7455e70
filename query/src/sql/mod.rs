//! SQL requests.
//!
//! ```text
//! parse -> find tables -> cache? -> plan -> cost -> admit -> run -> render
//! ```
//!
//! All of it is one task on the engine's threads, so a small query changes threads once each way.

mod execute;
mod finished;
mod prepare;
mod render;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use lake::engine::{Caller, Tenant};
use serde_json::json;
use tokio::sync::mpsc;

use crate::scan::Cost;
use crate::{Engine, Error, ErrorKind, Format, Limits, Placement, Priority, Request, Result, Statement, Work};
use execute::{Execution, Output};
pub use finished::Finished;
use finished::Report;

/// A SQL request, and who sent it where.
pub struct Call {
    /// Who sent it.
    pub caller: Caller,
    /// The path that it was sent to.
    pub endpoint: &'static str,
    /// What it asks.
    pub request: Request,
    /// When its timeout began.
    pub arrived: Instant,
    /// Chooses its views and where it runs.
    pub placement: Option<Arc<dyn Placement>>,
}

/// The answer to a [`Call`].
pub struct Reply {
    /// 200, or 413 for records that the row cap cut short.
    pub status: u16,
    /// The type of the body.
    pub content_type: &'static str,
    /// The result.
    pub body: ReplyBody,
}

/// The bytes of a [`Reply`].
pub enum ReplyBody {
    /// All of them.
    Whole(Bytes),
    /// Lines as they come. Dropping the stream stops the query.
    Lines(BoxStream<'static, Bytes>),
}

/// A job's result.
pub struct Records {
    /// The whole JSON object.
    pub body: Vec<u8>,
    /// Whether the row cap cut it short.
    pub truncated: bool,
    /// What it was estimated to cost.
    pub cost: Cost,
}

impl Engine {
    /// Admits and answers a request, and reports how it ended. Dropping the future stops its work.
    pub async fn sql(&self, call: Call) -> Result<Reply> {
        let Call { caller, endpoint, request, arrived, placement } = call;
        let format = if request.dry_run { Format::Records } else { request.format };
        let work = Work { arrived, placement, ..self.work_of(caller.tenant.clone(), &request) };
        let (limits, request, cost) = (work.limits, Arc::new(request), Arc::new(OnceLock::new()));
        let (engine, outcome) = (self.clone(), None);
        let report =
            Report { engine, caller, endpoint, request: request.clone(), arrived, cost: cost.clone(), outcome };

        let (lines, receiver) = (format == Format::Ndjson).then(|| mpsc::channel(2)).unzip();
        let running =
            self.run(work, move |session| Execution { session, request, cost, is_admitted: false, lines }.run());
        let ending = running.map(move |output| {
            let mut report = report;
            report.outcome = Some(output.as_ref().map(|output| output.truncated_at.is_some()).map_err(Error::clone));
            output
        });
        let whole = |Output { body, truncated_at }| {
            let status = if truncated_at.is_some() && format == Format::Records { 413 } else { 200 };
            Reply { status, content_type: format.content_type(), body: ReplyBody::Whole(body) }
        };
        let Some(mut receiver) = receiver else { return ending.await.map(whole) };

        // Until there is a row, a failure can still have its own status.
        let mut ending = ending.boxed();
        let mut ended = None;
        let first = tokio::select! {
            biased;
            first = receiver.recv() => first,
            output = &mut ending => {
                ended = Some(output);
                receiver.try_recv().ok()
            }
        };
        let ending = ended.map_or(ending, |output| std::future::ready(output).boxed());
        let Some(first) = first else { return ending.await.map(whole) };
        let last = ending.map(move |output| output.map_or_else(|error| trailer(&error, &limits), |output| output.body));
        let lines = stream::iter([first]).chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
        let lines = lines.chain(last.into_stream()).filter(|chunk| std::future::ready(!chunk.is_empty()));
        Ok(Reply { status: 200, content_type: format.content_type(), body: ReplyBody::Lines(lines.boxed()) })
    }

    /// Whether the request's SQL is one statement that only reads. It looks at no table.
    pub async fn check(&self, request: &Request) -> Result<()> {
        let (priority, query) = (Priority::Interactive, request.query.clone());
        let work = Work::new(Tenant::default(), priority, self.limits(priority, &Default::default()));
        self.run(work, |_| async move { Statement::parse(&query).map(drop) }).await
    }

    /// Runs a job that holds its share, and reports nothing. An error has the key `cost` if it came after planning.
    pub async fn records(&self, tenant: Tenant, request: Request) -> Result<Records> {
        let request = Request { format: Format::Records, priority: Priority::Batch, dry_run: false, ..request };
        let (work, request, known) = (self.work_of(tenant, &request), Arc::new(request), Arc::new(OnceLock::new()));
        let cost = known.clone();
        let running =
            self.run(work, move |session| Execution { session, request, cost, is_admitted: true, lines: None }.run());
        match (running.await, known.get().cloned()) {
            (Ok(Output { body, truncated_at }), cost) => {
                Ok(Records { body: body.into(), truncated: truncated_at.is_some(), cost: cost.unwrap_or_default() })
            }
            (Err(error), Some(cost)) => Err(error.with("cost", cost)),
            (Err(error), None) => Err(error),
        }
    }

    fn work_of(&self, tenant: Tenant, request: &Request) -> Work {
        let limits = self.limits(request.priority, &request.limits);
        Work { shard: request.shard, ..Work::new(tenant, request.priority, limits) }
    }
}

/// The last line of NDJSON that `error` cut short.
fn trailer(error: &Error, limits: &Limits) -> Bytes {
    let line = match error.kind {
        ErrorKind::ScannedTooMuch => json!({
            "_meta": "midflight_rows_scanned_exceeded",
            "rows_scanned": error.details.get("stats").map(|stats| &stats["rows_scanned"]),
            "max_rows_scanned": limits.max_rows_scanned,
        }),
        ErrorKind::OutOfMemory => json!({"_meta": "error", "code": 503, "error": error.message, "retry_after_secs": 5}),
        ErrorKind::Timeout => json!({"_meta": "error", "code": 504, "error": error.message}),
        _ => json!({"_meta": "error", "code": 500, "error": error.message}),
    };
    format!("{line}\n").into()
}
