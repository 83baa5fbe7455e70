//! One SQL request on the engine's threads: from the cache or from a plan, to its bytes.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use super::prepare::{Planned, Resolved};
use super::render::Renderer;
use crate::cache::{Entry, MAX_ENTRY_BYTES};
use crate::scan::{Cost, ScanStats, ServedBy};
use crate::{CacheKey, Error, ErrorKind, Format, Request, Result, Session, Share};

const MAX_CACHED_ROWS: u64 = 128;

pub struct Execution {
    pub session: Session,
    pub request: Arc<Request>,
    /// Set as soon as it is known, for whoever reports a failure.
    pub cost: Arc<OnceLock<Cost>>,
    /// A job holds its share from the moment that it is accepted.
    pub is_admitted: bool,
    /// Takes the lines of NDJSON as they come.
    pub lines: Option<Sender<Bytes>>,
}

/// The end of a result.
pub struct Output {
    /// All of it that did not go to `lines`.
    pub body: Bytes,
    /// The cap, if it cut the result short.
    pub truncated_at: Option<u64>,
}

#[derive(Default, Serialize)]
struct Stats {
    #[serde(flatten)]
    scans: ScanStats,
    spill_bytes: u64,
    phases: Phases,
}

#[derive(Default, Serialize)]
struct Phases {
    plan_micros: u64,
    buffer_delta_micros: u64,
    collect_micros: u64,
    render_micros: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    distributed: Option<Value>,
}

impl Execution {
    pub async fn run(self) -> Result<Output> {
        let (session, request, started) = (&self.session, &*self.request, Instant::now());
        let resolved = Resolved::new(session, request).await?;
        if request.dry_run {
            return self.explain(&resolved.plan().await?).await;
        }
        if resolved.is_reordered {
            session.engine().0.meters.default_orders.inc();
        }
        let key = resolved.cache_key(request);
        if let Some(entry) = key.as_ref().and_then(|key| session.engine().0.cache.as_ref()?.get(key)) {
            return self.replay(entry, started).await;
        }
        let planned = resolved.plan().await?;
        let cost = self.cost.get_or_init(|| planned.cost.clone());
        let (estimate, limit) = (cost.estimated_bytes_scanned, session.limits().max_bytes_scanned);
        if estimate > limit && !planned.has_limit {
            let message = format!(
                "the query would scan about {estimate} bytes, and max_bytes_scanned is {limit}; narrow it or add a LIMIT"
            );
            return Err(Error::new(ErrorKind::TooCostly, message).with("cost", cost));
        }
        let phases = Phases { plan_micros: micros(started.elapsed()), ..Phases::default() };
        let _share = self.admit(cost).await?;
        self.execute(&planned, key.filter(|_| !session.is_timed()), phases).await
    }

    async fn explain(&self, planned: &Planned) -> Result<Output> {
        let placed = self.place(planned).await?;
        let plan = displayable(placed.as_ref().unwrap_or(&planned.physical).as_ref()).indent(false).to_string();
        let cost = self.cost.get_or_init(|| planned.cost.clone());
        Ok(Output { body: json!({"plan": plan, "cost": cost}).to_string().into(), truncated_at: None })
    }

    /// The plan that the request's placement has in place of the local one.
    async fn place(&self, planned: &Planned) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(placement) = self.session.placement() else { return Ok(None) };
        placement.plan(&self.session, &planned.logical, &planned.physical).await
    }

    async fn admit(&self, cost: &Cost) -> Result<Option<Share>> {
        if self.is_admitted {
            return Ok(None);
        }
        self.session.engine().0.admission.reserve(cost.estimated_bytes_scanned).await.map(Some)
    }

    async fn replay(&self, Entry { mut body, cost }: Entry, started: Instant) -> Result<Output> {
        let phases = Phases { plan_micros: micros(started.elapsed()), ..Phases::default() };
        let cost = self.cost.get_or_init(|| cost);
        self.admit(cost).await?;
        self.session.check()?;
        if self.request.format == Format::Records {
            let scans = ScanStats { served_by: ServedBy::Cache, scan: None, ..ScanStats::default() };
            let mut records = body.to_vec();
            end_records(&mut records, None, cost, &Stats { scans, spill_bytes: 0, phases })?;
            body = records.into();
        }
        Ok(Output { body, truncated_at: None })
    }

    async fn execute(&self, planned: &Planned, key: Option<CacheKey>, mut phases: Phases) -> Result<Output> {
        let (session, request, started) = (&self.session, &*self.request, Instant::now());
        let Planned { logical, physical, cost, .. } = planned;
        let context = session.engine().task_context()?;
        let mut renderer = Renderer::new(request, logical.schema(), &physical.schema(), context.memory_pool())?;
        let placed = self.place(planned).await?;
        let context = session.placement().and_then(|placement| placement.task_context()).unwrap_or(context);
        let plan = placed.map_or_else(|| session.interruptible(physical.clone()), Ok)?;

        let cap = session.limits().max_rows_returned;
        let (mut rendering, mut sent) = (Duration::ZERO, key.is_some().then(Vec::new));
        let pumped: Result<Option<u64>> = async {
            let mut batches = execute_stream(plan.clone(), context)?;
            // Once lines are being sent, nothing else watches the deadline while a store or a peer stalls.
            while let Some(batch) = session.stop().within(batches.try_next()).await?? {
                session.check()?;
                let (began, room) = (Instant::now(), (cap - renderer.rows) as usize);
                renderer.write(&batch.slice(0, batch.num_rows().min(room)))?;
                rendering += began.elapsed();
                if batch.num_rows() > room {
                    return Ok(Some(cap));
                }
                if let Some(lines) = self.lines.as_ref().filter(|_| batch.num_rows() > 0) {
                    let chunk = renderer.take();
                    sent.take_if(|sent| sent.len() + chunk.len() > MAX_ENTRY_BYTES);
                    sent.iter_mut().for_each(|sent| sent.extend_from_slice(&chunk));
                    session.stop().within(lines.send(chunk)).await?.map_err(|_| crate::stop::cancelled())?;
                }
            }
            Ok(None)
        }
        .await;

        let scans = session.scans().stats();
        phases.buffer_delta_micros = scans.buffer_delta_micros;
        (phases.collect_micros, phases.render_micros) = (micros(started.elapsed() - rendering), micros(rendering));
        phases.distributed = session.placement().and_then(|placement| placement.phases());
        let stats = Stats { scans, spill_bytes: spilled(plan.as_ref()), phases };
        let truncated_at = pumped.map_err(|error| match error.kind {
            ErrorKind::ScannedTooMuch => error.with("cost", cost).with("stats", &stats),
            _ => error,
        })?;

        renderer.finish()?;
        let is_small = renderer.rows <= MAX_CACHED_ROWS && renderer.bytes().len() <= MAX_ENTRY_BYTES;
        if let Some(((key, mut body), cache)) = key.zip(sent).zip(session.engine().0.cache.as_ref())
            && is_small
            && truncated_at.is_none()
        {
            body.extend_from_slice(renderer.bytes());
            cache.insert(key, Entry { body: body.into_boxed_slice().into(), cost: cost.clone() });
        }
        match (request.format, truncated_at) {
            (Format::Records, _) => end_records(renderer.bytes(), truncated_at, cost, &stats)?,
            (Format::Ndjson, Some(cap)) => {
                let trailer = json!({"_meta": "truncated", "row_count": cap, "max_rows": cap});
                renderer.bytes().extend_from_slice(format!("{trailer}\n").as_bytes());
            }
            (Format::Arrow, Some(cap)) => {
                let message = format!("the result has more than {cap} rows; add a LIMIT or raise max_rows_returned");
                return Err(Error::new(ErrorKind::TooLarge, message).with("max_rows", cap));
            }
            (_, None) => {}
        }
        Ok(Output { body: renderer.take(), truncated_at })
    }
}

/// Writes the keys that follow the rows, and closes the object.
fn end_records(out: &mut Vec<u8>, truncated_at: Option<u64>, cost: &Cost, stats: &Stats) -> Result<()> {
    if let Some(cap) = truncated_at {
        out.extend_from_slice(format!(",\"truncated\":true,\"max_rows\":{cap}").as_bytes());
    }
    out.extend_from_slice(b",\"cost\":");
    serde_json::to_writer(&mut *out, cost).map_err(Error::internal)?;
    out.extend_from_slice(b",\"stats\":");
    serde_json::to_writer(&mut *out, stats).map_err(Error::internal)?;
    out.push(b'}');
    Ok(())
}

fn spilled(plan: &dyn ExecutionPlan) -> u64 {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0) as u64;
    own + plan.children().into_iter().map(|child| spilled(child.as_ref())).sum::<u64>()
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}
