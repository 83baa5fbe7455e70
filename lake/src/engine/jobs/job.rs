//! A job, and its row in `needle_jobs`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::engine::{Caller, Tenant};

pub(super) const COLUMNS: &str =
    "job_id, tenant, submission, runs, status, submitted_ms, started_ms, ended_ms, ended_by, outcome";
type Row = (String, String, String, i64, String, i64, Option<i64>, Option<i64>, Option<String>, Option<String>);

/// A batch query.
#[derive(Clone, Debug)]
pub struct Job {
    /// A UUIDv7.
    pub id: Uuid,
    /// Who submitted it.
    pub caller: Caller,
    /// What to run. The lake does not look inside.
    pub request: Value,
    /// How many processes have set out to run it.
    pub runs: i64,
    /// Where it stands.
    pub status: JobStatus,
    /// In Unix milliseconds, as are the other times.
    pub submitted_ms: i64,
    /// When its first run began.
    pub started_ms: Option<i64>,
    /// When it ended.
    pub ended_ms: Option<i64>,
    /// Who ended it.
    pub ended_by: Option<Ender>,
    /// How it ended.
    pub outcome: Option<Outcome>,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    /// Accepted.
    Pending,
    /// Begun, and no end is written yet.
    Running,
    /// It has a result.
    Succeeded,
    /// It has an error.
    Failed,
    /// A client ended it.
    Cancelled,
    /// Its deadline passed.
    Timeout,
}

/// Who ends a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ender {
    /// The process that was given it.
    Executor,
    /// A client.
    Cancellation,
    /// Any process, once the lease has run out.
    Recovery,
}

/// How a job ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Neither pending nor running.
    pub status: JobStatus,
    /// In words for a client.
    pub error: Option<String>,
    /// The estimate, if the query was planned.
    pub cost: Option<Value>,
    /// Whether the result holds only the first rows.
    pub truncated: bool,
}

/// Users' text is kept as JSON, since Postgres takes no NUL.
#[derive(Serialize, Deserialize)]
pub(super) struct Submission {
    pub subject: String,
    pub email: Option<String>,
    pub request: Value,
}

impl JobStatus {
    /// As the API and the catalog spell it.
    pub fn name(self) -> &'static str {
        match self {
            JobStatus::Pending => "pending",
            JobStatus::Running => "running",
            JobStatus::Succeeded => "succeeded",
            JobStatus::Failed => "failed",
            JobStatus::Cancelled => "cancelled",
            JobStatus::Timeout => "timeout",
        }
    }
}

impl Ender {
    /// As metrics and the catalog spell it.
    pub fn name(self) -> &'static str {
        match self {
            Ender::Executor => "executor",
            Ender::Cancellation => "cancellation",
            Ender::Recovery => "recovery",
        }
    }
}

impl Outcome {
    /// An end of which only the status is known.
    pub fn new(status: JobStatus) -> Self {
        Outcome { status, error: None, cost: None, truncated: false }
    }

    /// A failure.
    pub fn failed(error: impl Into<String>) -> Self {
        Outcome { error: Some(error.into()), ..Outcome::new(JobStatus::Failed) }
    }

    pub(super) fn to_json(&self) -> String {
        json!(self).to_string()
    }
}

impl Job {
    pub(super) fn from_row(row: Row) -> needle::Result<Self> {
        fn word<T: DeserializeOwned>(text: String) -> serde_json::Result<T> {
            serde_json::from_value(text.into())
        }
        let (id, tenant, submission, runs, status, submitted_ms, started_ms, ended_ms, ended_by, outcome) = row;
        let parse = || {
            let Submission { subject, email, request } = serde_json::from_str(&submission)?;
            Ok::<_, Box<dyn std::error::Error>>(Job {
                id: id.parse()?,
                caller: Caller { tenant: Tenant(tenant.into()), subject, email },
                request,
                runs,
                status: word(status)?,
                submitted_ms,
                started_ms,
                ended_ms,
                ended_by: ended_by.map(word).transpose()?,
                outcome: outcome.as_deref().map(serde_json::from_str).transpose()?,
            })
        };
        parse().map_err(|error| needle::Error::unreadable(format!("the job {id} in the catalog"), error))
    }
}
