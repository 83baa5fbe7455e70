//! One query's calls to its workers, from the coordinator or from another worker.
//!
//! Connections belong to the query. So they close when it ends, no query waits behind another's streams, and a worker
//! that has restarted is simply called again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse, Worker,
    WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use tonic::transport::Channel;
use url::Url;

use super::brief::Brief;
use super::dial::Dialer;
use super::refusal;
use super::tally::Tally;
use crate::Error;

/// A listener runs 128 streams of a connection at once. A call past that would wait for others that wait for it.
const CALLS_ON_A_CONNECTION: usize = 100;

/// Who is calling.
pub(super) enum Side {
    Coordinator(Arc<Tally>),
    /// A worker, which its peers know by this URL.
    Worker(Url, Weak<Worker>),
}

#[derive(Clone)]
pub(super) struct Calls(Arc<Shared>);

struct Shared {
    dialer: Arc<Dialer>,
    brief: Arc<Brief>,
    side: Side,
    /// Each peer's newest connection, and the calls made on it.
    connections: Mutex<HashMap<Url, (Channel, usize)>>,
}

impl Calls {
    pub fn new(dialer: Arc<Dialer>, brief: Arc<Brief>, side: Side) -> Self {
        Calls(Arc::new(Shared { dialer, brief, side, connections: Mutex::default() }))
    }
}

#[async_trait]
impl ChannelResolver for Calls {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(Box::new(Peer { calls: self.0.clone(), url: url.clone() }))
    }
}

#[derive(Clone)]
struct Peer {
    calls: Arc<Shared>,
    url: Url,
}

impl Peer {
    /// A client for one call, whose `headers` it completes.
    fn client(&self, headers: &mut HeaderMap) -> Result<Box<dyn WorkerChannel>> {
        let Shared { dialer, brief, connections, .. } = &*self.calls;
        brief.write(&self.url, headers)?;
        headers.extend(dialer.authorization.clone().map(|token| (AUTHORIZATION, token)));
        let mut connections = connections.lock();
        let (channel, calls) = match connections.remove(&self.url) {
            Some((channel, calls)) if calls < CALLS_ON_A_CONNECTION => (channel, calls),
            _ => (dialer.connect(&self.url).map_err(Error::internal)?, 0),
        };
        connections.insert(self.url.clone(), (channel.clone(), calls + 1));
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel)))
    }

    fn tally(&self) -> Option<&Tally> {
        if let Side::Coordinator(tally) = &self.calls.side { Some(tally) } else { None }
    }

    /// This process's own worker, if that is the one called.
    fn own_worker(&self) -> Option<Arc<Worker>> {
        match &self.calls.side {
            Side::Worker(url, worker) if *url == self.url => worker.upgrade(),
            _ => None,
        }
    }

    fn failed(&self, error: DataFusionError) -> DataFusionError {
        refusal::received(&self.url, error).into()
    }

    /// A worker that has refused its plan sends no rows, so this ends the query without waiting for any.
    fn plan_failed(&self, error: DataFusionError) -> DataFusionError {
        let error = refusal::received(&self.url, error);
        self.tally().inspect(|tally| tally.fail(error.clone()));
        error.into()
    }
}

#[async_trait]
impl WorkerChannel for Peer {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let (mut client, peer) = (self.client(&mut headers)?, self.clone());
        peer.tally().inspect(|tally| tally.add_worker(&peer.url));
        let replies = client.coordinator_channel(headers, messages).await.map_err(|error| peer.plan_failed(error))?;
        let noted = replies.map(move |reply| {
            if let (Ok(WorkerToCoordinatorMsg::TaskMetrics(metrics)), Some(tally)) = (&reply, peer.tally()) {
                tally.add_task(&peer.url, metrics);
            }
            reply.map_err(|error| peer.plan_failed(error))
        });
        Ok(noted.boxed())
    }

    async fn execute_task(
        &mut self,
        mut headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let streams = match self.own_worker() {
            Some(worker) => {
                let executed = worker.execute_task(request).await;
                executed.map(|(streams, _)| streams.into_iter().map(StreamExt::boxed).collect())
            }
            None => self.client(&mut headers)?.execute_task(headers, request, metrics, context).await,
        };
        let watched = |stream: BoxStream<'static, Result<RecordBatch>>| {
            let (timed, blamed) = (self.clone(), self.clone());
            let stream = stream.inspect_ok(move |_| timed.tally().into_iter().for_each(Tally::rows_arrived));
            stream.map_err(move |error| blamed.failed(error)).boxed()
        };
        Ok(streams.map_err(|error| self.failed(error))?.into_iter().map(watched).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.client(&mut HeaderMap::new())?.get_worker_info(request).await
    }
}
