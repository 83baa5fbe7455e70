//! From a body to stored rows.

use std::collections::HashMap;
use std::time::Instant;

use arrow::array::RecordBatch;
use bytes::Bytes;
use formats::ingest::bulk::{self, NoTarget};
use formats::ingest::{Batching, otlp};
use http::StatusCode;
use lake::engine::{Error, Target};
use needle::Reservation;

use super::{Compression, Intake, Refused, Write};
use crate::listen::{BodyError, Refusal, charged};

/// A body up to this size is parsed in about the time that handing it to another thread would take.
const INLINE_BYTES: usize = 64 << 10;
/// A request's rows and reply may take this many times the cap on its body, and at least [`MIN_RESULT_BYTES`].
const MAX_GROWTH: usize = 8;
const MIN_RESULT_BYTES: usize = 128 << 20;
/// How often a request is parsed again because an index was dropped under it.
const RETRIES: usize = 2;

/// The indexes that have their rows of a request, while it is read again for another that was dropped under it.
type Stored = HashMap<String, Target>;

/// Where a request's documents go.
pub enum Documents<'a> {
    /// Where their actions say, or else to this index.
    Bulk(Option<&'a str>),
    /// The body is one document.
    Single { index: &'a str, id: Option<&'a str> },
}

impl Intake {
    /// Stores an OTLP export request, and gives the encoded response.
    pub async fn export(
        &self,
        write: Write,
        signal: otlp::Signal,
        encoding: otlp::Encoding,
        compression: Compression,
        body: Bytes,
    ) -> Result<Vec<u8>, Refused> {
        let (body, batching) = (self.inflate(compression, body).await?, self.batching(&write));
        let index = write.index.as_deref().unwrap_or(signal.default_index());
        for _ in 0..=RETRIES {
            let target = self.0.lake.target(&write.tenant, index).await?;
            let read = || otlp::read(signal, encoding, &body, target.mapping(), &batching);
            let export = self.compute(body.len(), read).await?;
            if self.store(&write, vec![(target, export.rows)], &mut Stored::new()).await? {
                self.0.meters.rejected_rows.inc_by(export.rejected);
                return Ok(export.response);
            }
        }
        Err(Error::Replaced.into())
    }

    /// Stores documents, and gives the reply.
    pub(super) async fn index(
        &self,
        write: Write,
        documents: Documents<'_>,
        compression: Compression,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), Refused> {
        let started = Instant::now();
        let (body, batching) = (self.inflate(compression, body).await?, self.batching(&write));
        let request = match documents {
            Documents::Bulk(index) => {
                self.compute(body.len(), || bulk::Request::split(&body, index, &batching)).await?
            }
            Documents::Single { index, id } => bulk::Request::single(&body, index, id),
        };
        let (_actions, mut stored) = (self.reserve(request.bytes())?, Stored::new());
        self.index_all(&write, &request, body.len(), started, &mut stored).await.map_err(|refused| {
            // Any other status would say that it is safe to send the request again.
            let is_true = stored.is_empty() || refused.status == StatusCode::GATEWAY_TIMEOUT;
            if is_true { refused } else { Error::PartlyReplaced(Vec::new()).into() }
        })
    }

    async fn index_all(
        &self,
        write: &Write,
        request: &bulk::Request<'_>,
        body_bytes: usize,
        started: Instant,
        stored: &mut Stored,
    ) -> Result<(StatusCode, Bytes), Refused> {
        let batching = self.batching(write);
        for _ in 0..=RETRIES {
            let mut targets = Vec::new();
            for index in request.indexes() {
                targets.push(match index.and_then(|index| stored.get(index)) {
                    Some(target) => Ok(target.clone()),
                    None => self.find(write, index).await?,
                });
            }
            let mappings: Vec<_> = targets
                .iter()
                .map(|found| found.as_ref().map(|target| &**target.mapping()).map_err(Clone::clone))
                .collect();
            let bulk::Outcome { rows, reply } =
                self.compute(body_bytes, || request.read(&mappings, rand::random(), &batching)).await?;
            let reservation = self.reserve(reply.bytes())?;
            let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::OK);
            let mut rows = Vec::from_iter(targets.into_iter().flatten().zip(rows));
            rows.retain(|(target, _)| !stored.contains_key(target.name()));
            // A single document that fails is a refusal, which makes no index.
            if !status.is_success() || rows.is_empty() || self.store(write, rows, stored).await? {
                self.0.meters.rejected_rows.inc_by(reply.failures as u64);
                let (json, start) = reply.finish(started.elapsed().as_millis() as u64);
                return Ok((status, charged(json, reservation).slice(start..)));
            }
        }
        Err(Error::Replaced.into())
    }

    /// An index that is wrong fails its own documents, and a lake that is unwell the whole request.
    async fn find(&self, write: &Write, index: Option<&str>) -> Result<Result<Target, NoTarget>, Refused> {
        let Some(index) = index else {
            return Ok(Err(NoTarget::Invalid("name an index, as `_index` in the action or in the path".into())));
        };
        match self.0.lake.target(&write.tenant, index).await {
            Ok(target) => Ok(Ok(target)),
            Err(Error::NotFound(why)) => Ok(Err(NoTarget::NotFound(why))),
            Err(Error::Invalid(why) | Error::Conflict(why)) => Ok(Err(NoTarget::Invalid(why))),
            Err(error) => Err(error.into()),
        }
    }

    /// False if an index was dropped meanwhile. Any others that have their rows by then are added to `stored`.
    async fn store(
        &self,
        write: &Write,
        rows: Vec<(Target, RecordBatch)>,
        stored: &mut Stored,
    ) -> Result<bool, Refused> {
        if self.0.aborting.is_cancelled() {
            return Err(Refusal::ShuttingDown.into());
        }
        let reservation = self.reserve(rows.iter().map(|(_, batch)| batch.get_array_memory_size()).sum())?;
        let (shared, tenant, commit) = (self.0.clone(), write.tenant.clone(), write.commit);
        let append = async move {
            let (_reservation, mut rows, place) = (reservation, rows, shared.tenancy.place_for(&tenant));
            let appended = shared.lake.append_enrolling(rows.clone(), commit, place.clone()).await;
            match &appended {
                Ok(()) | Err(Error::CommitTimeout) => {}
                Err(Error::PartlyReplaced(dropped)) => {
                    rows.retain(|(target, _)| !dropped.iter().any(|name| name == target.name()));
                }
                Err(_) => return (appended, Vec::new()),
            }
            if let Some((tenant, _)) = place {
                shared.tenancy.admit(tenant);
            }
            for (target, batch) in &rows {
                shared.meters.rows.inc_by(batch.num_rows() as u64);
                shared.stream.publish(&tenant, target.name(), batch.clone());
            }
            (appended, rows)
        };
        // Rows outlive a writer that hangs up, and then they must still reach the stream.
        let append = async {
            if self.0.stream.has_listeners(&write.tenant) { tokio::spawn(append).await } else { Ok(append.await) }
        };
        let (appended, kept) = tokio::select! {
            biased;
            appended = append => appended.map_err(|_| Refusal::Panicked)?,
            // A 503 would say that it is safe to send the rows again.
            () = self.0.aborting.cancelled() => {
                let message = "the server stopped while it was storing the rows; sending them again may repeat them";
                return Err(Refused::new(StatusCode::GATEWAY_TIMEOUT, message));
            }
        };
        match appended {
            Ok(()) => Ok(true),
            Err(Error::Replaced | Error::PartlyReplaced(_)) => {
                stored.extend(kept.into_iter().map(|(target, _)| (target.name().to_owned(), target)));
                Ok(false)
            }
            Err(Error::NoPlace) => Err(self.0.tenancy.at_capacity()),
            Err(error) => Err(error.into()),
        }
    }

    async fn inflate(&self, compression: Compression, mut body: Bytes) -> Result<Bytes, Refused> {
        if compression != Compression::None {
            // Deflate packs up to a thousandfold, so only a tiny body is sure to be quick.
            let weight = body.len().saturating_mul(32);
            let plain = self.compute(weight, || compression.inflate(&body, self.0.max_body_bytes)).await?;
            let reservation = self.reserve(plain.len())?;
            body = charged(plain, reservation);
        }
        self.0.meters.bytes.inc_by(body.len() as u64);
        Ok(body)
    }

    /// Does work on `bytes` of input. Long work stays on this thread, whose cache has the body, and hands the
    /// thread's other tasks away.
    async fn compute<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes <= INLINE_BYTES {
            return work();
        }
        let _turn = self.0.parsers.acquire().await;
        tokio::task::block_in_place(work)
    }

    fn reserve(&self, bytes: usize) -> Result<Reservation, BodyError> {
        self.0.budget.reserve(bytes as u64).map_err(|_| BodyError::Busy)
    }

    fn batching(&self, write: &Write) -> Batching {
        Batching { arrival: write.arrival, max_bytes: (self.0.max_body_bytes * MAX_GROWTH).max(MIN_RESULT_BYTES) }
    }
}
