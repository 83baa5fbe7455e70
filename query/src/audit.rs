//! Records each finished query and job in its tenant's `query_audit`.
//!
//! A query only adds its row to a list in memory. The lists are committed every few seconds, past the WAL, so that this
//! works in any role and costs a query no I/O. A crash, a full list or a failed commit loses rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray};
use lake::engine::{Caller, Lake, Tenant};
use parking_lot::Mutex;
use prometheus::{IntCounter, Registry};

use crate::scan::Cost;
use crate::{Finished, Request};

const COMMIT_EVERY: Duration = Duration::from_secs(4);
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A longer statement is cut.
const MAX_QUERY_BYTES: usize = 16 << 10;

/// The audit tables' writer. Clones share it.
#[derive(Clone)]
pub struct Audit(Arc<Shared>);

struct Shared {
    lake: Lake,
    /// Held for a whole flush, so that the last one waits for one that is under way.
    flushing: Mutex<()>,
    waiting: Mutex<Waiting>,
    dropped: IntCounter,
}

#[derive(Default)]
struct Waiting {
    rows: HashMap<Tenant, Vec<Row>>,
    bytes: usize,
}

/// How a query or a job ended.
pub(crate) struct Ending {
    pub duration: Duration,
    pub status: &'static str,
    pub cost: Option<Cost>,
    pub error: Option<String>,
}

struct Row {
    micros: i64,
    caller: Caller,
    endpoint: &'static str,
    query: String,
    format: &'static str,
    priority: &'static str,
    ending: Ending,
}

impl Audit {
    /// Starts committing, on the current runtime.
    pub fn start(lake: Lake, registry: &Registry) -> prometheus::Result<Self> {
        let dropped = IntCounter::new("needle_query_audit_dropped_total", "Rows left out of query_audit.")?;
        registry.register(Box::new(dropped.clone()))?;
        let audit = Audit(Arc::new(Shared { lake, flushing: Mutex::default(), waiting: Mutex::default(), dropped }));
        let shared = Arc::downgrade(&audit.0);
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval(COMMIT_EVERY);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let Some(audit) = shared.upgrade().map(Audit) else { return };
                // A panic has been reported where it happened.
                let _ = tokio::task::spawn_blocking(move || audit.flush()).await;
            }
        });
        Ok(audit)
    }

    /// Records a query. It does not block.
    pub fn record(&self, finished: Finished) {
        let status = finished.status();
        let error = finished.outcome.err().map(|error| error.message);
        let ending = Ending { duration: finished.duration, status, cost: finished.cost, error };
        self.add(finished.caller, finished.endpoint, &finished.request, ending);
    }

    pub(crate) fn add(&self, caller: Caller, endpoint: &'static str, request: &Request, mut ending: Ending) {
        if let Some(cost) = &mut ending.cost {
            cost.warnings = Vec::new();
        }
        let query = request.query[..request.query.floor_char_boundary(MAX_QUERY_BYTES)].to_owned();
        let texts = [Some(&query), Some(&caller.subject), caller.email.as_ref(), ending.error.as_ref()];
        let bytes = size_of::<Row>() + texts.into_iter().flatten().map(String::len).sum::<usize>();
        let (format, priority) = (request.format.name(), request.priority.name());
        let micros = chrono::Utc::now().timestamp_micros();
        let row = Row { micros, caller, endpoint, query, format, priority, ending };

        let mut waiting = self.0.waiting.lock();
        if waiting.bytes + bytes > MAX_WAITING_BYTES {
            return self.0.dropped.inc();
        }
        waiting.bytes += bytes;
        waiting.rows.entry(row.caller.tenant.clone()).or_default().push(row);
    }

    /// Commits the rows that wait. It blocks.
    pub fn flush(&self) {
        let _flushing = self.0.flushing.lock();
        let waiting = std::mem::take(&mut *self.0.waiting.lock());
        for (tenant, rows) in waiting.rows {
            if let Err(error) = self.0.lake.commit_audit(&tenant, columns(&rows)) {
                tracing::warn!("cannot commit {} rows of query_audit: {error}", rows.len());
                self.0.dropped.inc_by(rows.len() as u64);
            }
        }
    }
}

/// In the table's order.
fn columns(rows: &[Row]) -> [ArrayRef; 14] {
    let texts = |get: fn(&Row) -> Option<&str>| Arc::new(rows.iter().map(get).collect::<StringArray>()) as ArrayRef;
    let longs = |get: fn(&Row) -> Option<u64>| {
        let values = rows.iter().map(|row| get(row).map(|value| value.try_into().unwrap_or(i64::MAX)));
        Arc::new(values.collect::<Int64Array>()) as ArrayRef
    };
    [
        Arc::new(TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.micros)).with_timezone("UTC")),
        texts(|row| Some(&row.caller.subject)),
        texts(|row| row.caller.email.as_deref()),
        texts(|row| Some(row.endpoint)),
        texts(|row| Some(&row.query)),
        texts(|row| Some(row.format)),
        texts(|row| Some(row.priority)),
        longs(|row| row.ending.duration.as_millis().try_into().ok()),
        texts(|row| Some(row.ending.status)),
        texts(|row| Some(row.ending.cost.as_ref()?.complexity_class.as_str())),
        longs(|row| Some(row.ending.cost.as_ref()?.estimated_bytes_scanned)),
        longs(|row| Some(row.ending.cost.as_ref()?.estimated_rows_processed)),
        Arc::new(rows.iter().map(|row| Some(row.ending.status == "truncated")).collect::<BooleanArray>()),
        texts(|row| row.ending.error.as_deref()),
    ]
}
