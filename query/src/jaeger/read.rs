//! Reads names, trace ids and spans from one view of a table.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::functions::string::expr_fn::lower;
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use futures::TryStreamExt;
use lake::engine::View;
use needle::{Answer, Control, Query};

use super::columns::{detached, numbers, texts};
use super::id::TraceId;
use super::search::{Search, instant, text};
use super::{Bounds, too_large};
use crate::{Result, Session};

const KEY: &str = "trace_id";
/// More spans or bytes than these take too long to write on a thread that serves connections.
const QUICK_SPANS: u64 = 256;
const QUICK_BYTES: u64 = 512 << 10;
/// A search first reads this many matching spans for each trace that it wants, and then this many times more.
const GROWTH: usize = 8;

/// The distinct operations of `service`, or else the distinct services, sorted.
pub(super) async fn names(
    session: &Session,
    view: &View,
    service: Option<&str>,
    bounds: &Bounds,
) -> Result<Vec<String>> {
    let table = session.table(&view.config().index_id).await?;
    let column = if service.is_some() { "name" } else { "service" };
    let filters = Vec::from_iter(service.map(|service| ident("service").eq(text(service))));
    let mut lists = table.distinct(column, filters, session.engine().task_context()?).await?;
    let (mut names, mut bytes) = (BTreeSet::new(), 0);
    while let Some(list) = lists.try_next().await? {
        for name in list.iter().map(|name| &**name) {
            if !names.contains(name) {
                names.insert(name.to_owned());
                bytes += name.len();
            }
        }
        session.check()?;
        bounds.check_items(names.len() as u64, "names")?;
        bounds.check_bytes(bytes)?;
    }
    Ok(Vec::from_iter(names))
}

/// The traces that a search finds, by their newest matching span.
///
/// Each page is a newest-first query with a limit, which stops early. The next starts at its last time again, since
/// more spans may have that time; as pages grow, one gets past any number of them.
pub(super) async fn newest(session: &Session, view: &View, search: &Search) -> Result<Vec<TraceId>> {
    let table = session.scan(&view.config().index_id).await?;
    let filter = search.filter(&view.config().doc_mapping).and(ident("timestamp").is_not_null());
    let (mut ids, mut seen) = (Vec::new(), HashSet::new());
    let (mut page, mut until) = (search.limit * GROWTH, None);
    while ids.len() < search.limit {
        let earlier = until.map(|until| ident("timestamp").lt_eq(instant(until)));
        let spans = table.clone().filter(earlier.into_iter().fold(filter.clone(), Expr::and))?;
        let spans = spans.project([ident(KEY), ident("timestamp")])?.sort([ident("timestamp").sort(false, true)])?;
        let mut spans = session.stream(spans.limit(0, Some(page))?.build()?).await?;
        let mut rows = 0;
        while let Some(batch) = spans.try_next().await? {
            for id in texts(&batch, KEY)?.iter().flatten().map(|id| TraceId(id.to_owned())) {
                if seen.insert(id.canonical().into_owned()) {
                    ids.push(id);
                }
                if ids.len() == search.limit {
                    return Ok(ids);
                }
            }
            rows += batch.num_rows();
            until = numbers(&batch, "timestamp")?.values().last().copied().or(until);
        }
        if rows < page {
            break;
        }
        page = page.saturating_mul(GROWTH);
    }
    Ok(ids)
}

fn is_keyed(view: &View) -> bool {
    view.config().doc_mapping.key_fields.iter().any(|field| field == KEY)
}

fn by_trace_id(limit: u64, max_bytes: u64) -> Query {
    Query { by: Some(KEY.to_owned()), limit: Some(limit), max_bytes: Some(max_bytes), ..Query::default() }
}

fn matched(answer: &Answer) -> u64 {
    answer.keys.iter().map(|key| key.value_count).sum()
}

/// All of a trace's spans, if they can be had without blocking for long.
pub(super) fn spans_if_quick(view: &View, id: &TraceId, bounds: &Bounds) -> Result<Option<RecordBatch>> {
    if !is_keyed(view) {
        return Ok(None);
    }
    let query = by_trace_id(QUICK_SPANS, QUICK_BYTES);
    let Some(answer) = view.lookup_if_quick(&id.spellings(), &query, &Control::default())? else { return Ok(None) };
    bounds.check_items(matched(&answer), "spans")?;
    Ok((answer.rows.num_rows() as u64 == matched(&answer)).then_some(answer.rows))
}

/// All of these traces' spans, in any order.
pub(super) async fn spans(
    session: &Session,
    view: &Arc<View>,
    ids: &[TraceId],
    bounds: Bounds,
) -> Result<Vec<RecordBatch>> {
    let mut keys: Vec<_> = ids.iter().flat_map(TraceId::spellings).collect();
    keys.sort_unstable();
    keys.dedup();
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    if !is_keyed(view) {
        let is_wanted = lower(ident(KEY)).in_list(keys.iter().map(|key| text(&key.to_lowercase())).collect(), false);
        let spans = session.scan(&view.config().index_id).await?.filter(is_wanted)?;
        return scan(session, spans.build()?, bounds).await;
    }
    let (view, control) = (view.clone(), Control::default());
    let _stop = control.cancel.clone().drop_guard();
    let looked_up = tokio::task::spawn_blocking(move || look_up(&view, &keys, bounds, &control));
    Ok(vec![looked_up.await??])
}

fn look_up(view: &View, keys: &[String], bounds: Bounds, control: &Control) -> Result<RecordBatch> {
    let query = by_trace_id(bounds.items, bounds.bytes);
    // The index alone counts the spans, so too many are refused before any is read.
    let counted = view.lookup(keys, &Query { covering_only: true, ..query.clone() }, control)?;
    bounds.check_items(matched(&counted), "spans")?;
    let answer = view.lookup(keys, &query, control)?;
    if (answer.rows.num_rows() as u64) < matched(&answer) {
        return Err(too_large(bounds.bytes, "bytes"));
    }
    Ok(answer.rows)
}

async fn scan(session: &Session, plan: LogicalPlan, bounds: Bounds) -> Result<Vec<RecordBatch>> {
    let (mut stream, mut batches) = (session.stream(plan).await?, Vec::new());
    let (mut spans, mut bytes) = (0, 0);
    while let Some(batch) = stream.try_next().await? {
        let batch = detached(&batch)?;
        spans += batch.num_rows() as u64;
        bytes += batch.get_array_memory_size();
        bounds.check_items(spans, "spans")?;
        bounds.check_bytes(bytes)?;
        batches.push(batch);
    }
    Ok(batches)
}
