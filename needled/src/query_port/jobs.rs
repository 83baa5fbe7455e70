//! The settings and routes of batch jobs.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use clap::Args;
use futures::{StreamExt, TryStreamExt};
use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use lake::engine::{Caller, Job};
use query::{Audit, Engine, JobTimers, Jobs, Request};
use serde_json::Value;
use uuid::Uuid;

use super::{Call, QueryError, QueryPort, Response, json, respond_with};
use crate::flags;
use crate::listen::Server;
use crate::metrics::Metrics;

/// A result is sent in pieces of this size, so that one of any length takes little memory.
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Args, Clone)]
#[command(next_help_heading = "Jobs")]
pub struct JobFlags {
    /// Seconds between checks for jobs that were cancelled on another process
    #[arg(long, env = "SIGLAKE_JOBS_CANCEL_POLL_SECS", value_name = "SECS", default_value = "2", value_parser = flags::seconds)]
    jobs_cancel_poll_secs: Duration,
}

impl JobFlags {
    /// Starts running jobs, and recording them and the engine's queries.
    pub fn start(
        &self,
        engine: &Engine,
        sweep: Duration,
        server: &Server,
        metrics: &Metrics,
    ) -> anyhow::Result<(Jobs, Audit)> {
        let audit = Audit::start(engine.lake().clone(), metrics.registry())?;
        let recorder = audit.clone();
        engine.on_finished(move |finished| recorder.record(finished));
        let timers = JobTimers { cancel_poll: self.jobs_cancel_poll_secs, sweep };
        Ok((Jobs::start(engine.clone(), audit.clone(), timers, server.draining(), metrics.registry())?, audit))
    }
}

pub async fn submit(port: &QueryPort, caller: Caller, request: Request) -> Result<Response, QueryError> {
    let id = port.jobs.submit(caller, request).await?;
    let path = format!("/api/v1/jobs/{id}");
    let result = format!("{path}/result");
    let body = json!({"job_id": id.to_string(), "status_url": path, "result_url": result, "priority": "batch"});
    Ok(json(StatusCode::ACCEPTED, &body))
}

pub async fn job(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    let (tenant, id) = (&call.caller.tenant, id(&call)?);
    if call.head.method == Method::DELETE {
        port.jobs.cancel(tenant, id).await?;
        return Ok(json(StatusCode::ACCEPTED, &json!({"cancelled": id.to_string()})));
    }
    Ok(json(StatusCode::OK, &describe(&port.jobs.get(tenant, id).await?)))
}

pub async fn result(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    let (file, length) = port.jobs.result(&call.caller.tenant, id(&call)?).await?;
    let pieces = futures::stream::iter((0..length).step_by(PIECE_BYTES as usize)).then(move |start| {
        let (file, piece) = (file.clone(), start..length.min(start + PIECE_BYTES));
        let read = tokio::task::spawn_blocking(move || file.read(piece));
        async { Ok::<_, query::Error>(read.await??) }
    });
    let body = StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync();
    let mut response = respond_with(StatusCode::OK, "application/json", body);
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    Ok(response)
}

fn id(call: &Call) -> Result<Uuid, QueryError> {
    call.param("id").parse().map_err(|_| QueryError::new(StatusCode::BAD_REQUEST, "a job's id is a UUID"))
}

fn describe(job: &Job) -> Value {
    let time = |ms| Some(DateTime::from_timestamp_millis(ms)?.to_rfc3339_opts(SecondsFormat::Millis, true));
    json!({
        "job_id": job.id.to_string(),
        "status": job.status,
        "priority": "batch",
        "query": job.request["query"],
        "submitted_at": time(job.submitted_ms),
        "started_at": job.started_ms.and_then(time),
        "ended_at": job.ended_ms.and_then(time),
        "cost": job.outcome.as_ref().map(|outcome| &outcome.cost),
        "error": job.outcome.as_ref().map(|outcome| &outcome.error),
    })
}
