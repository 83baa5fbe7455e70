//! The reads of Jaeger's HTTP API, over any index that has the columns of `traces`.
//!
//! Spans are fetched through the key index, with no query plan. A search scans only for the ids of its traces. Both
//! use one view of the table, so a trace is whole whatever is committed meanwhile.

mod columns;
mod id;
mod read;
mod render;
mod search;

use std::time::Instant;

use arrow::array::RecordBatch;
use bytes::Bytes;
use lake::engine::{Tenant, View};

pub use self::id::TraceId;
pub use self::search::Search;
use crate::{Breaker, CacheKey, Engine, Error, ErrorKind, Priority, Result, Session, Work};

/// The most spans or names in an answer.
const MAX_ITEMS: u64 = 100_000;
const MAX_BYTES: u64 = 256 << 20;
const MAX_CACHED_BYTES: usize = 512 << 10;

/// What a client asks for.
#[derive(Clone, Debug)]
pub enum Read {
    /// The name of every service.
    Services,
    /// The names of this service's spans.
    Operations(String),
    /// One trace.
    Trace(TraceId),
    /// The newest traces that match.
    Traces(Search),
}

/// The JSON body that answers `read`. It takes one admission, and has one deadline from `arrived`.
pub async fn answer(engine: &Engine, tenant: &Tenant, index: String, read: Read, arrived: Instant) -> Result<Bytes> {
    let share = engine.admit(Priority::Interactive).await?;
    let bounds = Bounds { items: MAX_ITEMS.min(engine.settings().max_rows), bytes: MAX_BYTES.min(share.bytes()) };
    let quick = match (&read, engine.lake().known_view(tenant, &index)) {
        (Read::Trace(id), Some(view)) => quick_trace(&view, id, &bounds).transpose(),
        _ => None,
    };
    let outcome = match quick {
        Some(outcome) => outcome,
        None => {
            let mut limits = engine.limits(Priority::Interactive, &Default::default());
            // Names are over all time, and a client has no way to raise this limit. The deadline bounds the work.
            limits.max_rows_scanned = u64::MAX;
            let mut work = Work::new(tenant.clone(), Priority::Interactive, limits);
            work.arrived = arrived;
            engine.run(work, move |session| async move { run(&session, &index, read, bounds).await }).await
        }
    };
    if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::TooLarge) {
        engine.trip(Breaker::JaegerLimit);
    }
    outcome
}

/// A small trace on a local disk takes less time than a hop to another thread would add.
fn quick_trace(view: &View, id: &TraceId, bounds: &Bounds) -> Result<Option<Bytes>> {
    columns::check(view.config())?;
    read::spans_if_quick(view, id, bounds)?.map(|spans| one_trace(view, id, &[spans], bounds)).transpose()
}

async fn run(session: &Session, index: &str, read: Read, bounds: Bounds) -> Result<Bytes> {
    let view = session.view(index).await?;
    columns::check(view.config())?;
    match read {
        Read::Services => names(session, &view, None, &bounds).await,
        Read::Operations(service) => names(session, &view, Some(&service), &bounds).await,
        Read::Trace(id) => {
            let spans = read::spans(session, &view, std::slice::from_ref(&id), bounds).await?;
            one_trace(&view, &id, &spans, &bounds)
        }
        Read::Traces(search) => {
            let ids = if search.ids.is_empty() { read::newest(session, &view, &search).await? } else { search.ids };
            let spans = read::spans(session, &view, &ids, bounds).await?;
            Ok(render::traces(&ids, &spans, &view.config().doc_mapping, &bounds)?.0.into())
        }
    }
}

fn one_trace(view: &View, id: &TraceId, spans: &[RecordBatch], bounds: &Bounds) -> Result<Bytes> {
    match render::traces(std::slice::from_ref(id), spans, &view.config().doc_mapping, bounds)? {
        (_, 0) => Err(Error::new(ErrorKind::NotFound, "trace not found")),
        (body, _) => Ok(body.into()),
    }
}

/// The operations of `service`, or else the services.
async fn names(session: &Session, view: &View, service: Option<&str>, bounds: &Bounds) -> Result<Bytes> {
    let list = if service.is_some() { "jaeger-operations" } else { "jaeger-services" };
    let key = CacheKey::new(session.tenant(), &[list, view.version(), service.unwrap_or_default()]);
    if let Some(body) = session.engine().cached(&key) {
        return bounds.check_bytes(body.len()).map(|()| body);
    }
    let body = render::names(&read::names(session, view, service, bounds).await?, bounds)?;
    // The cache counts a body's length, so it must not hold spare capacity.
    let body = Bytes::from(body.into_boxed_slice());
    if body.len() <= MAX_CACHED_BYTES {
        session.engine().cache(key, body.clone());
    }
    Ok(body)
}

/// How large one answer may be. A larger one is refused whole, since part of a trace would mislead.
#[derive(Clone, Copy)]
struct Bounds {
    items: u64,
    bytes: u64,
}

impl Bounds {
    fn check_items(&self, count: u64, noun: &str) -> Result<()> {
        if count > self.items { Err(too_large(self.items, noun)) } else { Ok(()) }
    }

    fn check_bytes(&self, bytes: usize) -> Result<()> {
        if bytes as u64 > self.bytes { Err(too_large(self.bytes, "bytes")) } else { Ok(()) }
    }
}

fn too_large(most: u64, noun: &str) -> Error {
    let remedy = "ask for fewer traces, or read the table with POST /api/v1/sql";
    Error::new(ErrorKind::TooLarge, format!("the answer would have over {most} {noun}; {remedy}"))
}
