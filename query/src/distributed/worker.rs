//! Running tasks for a coordinator.
//!
//! Each query gets a [`Worker`] of its own, which lives as long as a coordinator's call keeps a plan on it. A shared
//! one would keep ended tasks, with their memory, until some later query made its cache tidy up.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, DistributedTaskContext, Worker, WorkerPlanRewriteEvent,
    WorkerPlanRewriteEventResponse, WorkerQueryContext, WorkerSessionBuilder,
};
use futures::StreamExt;
use futures::future::try_join_all;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use lake::engine::{Tenant, View};
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::{Body, StdError};
use tower::ServiceExt;
use url::Url;
use uuid::Uuid;

use super::brief::Brief;
use super::calls::{Calls, Side};
use super::leaf::{Codec, Tables};
use super::{Cluster, refusal, task};
use crate::{Error, Priority, Result, Share, Stop};

/// The method whose call brings a plan, and stays open until the query ends.
const PLAN_METHOD: &str = "/CoordinatorChannel";
/// A coordinator that still runs gets to notice its deadline first, and so answers 504.
const GRACE: Duration = Duration::from_secs(1);

/// The queries that this process is a worker of: by id, and by the URL that it is called under.
pub(super) type Served = Mutex<HashMap<(Uuid, Url), Weak<Query>>>;

pub(super) struct Query {
    worker: Arc<Worker>,
    deadline: Instant,
    ended: CancellationToken,
    stop: Stop,
}

/// Makes a session for each of a query's tasks.
struct Sessions {
    cluster: Cluster,
    brief: Arc<Brief>,
    calls: Calls,
    stop: Stop,
    admitted: OnceCell<Result<Admitted>>,
}

struct Admitted {
    views: Arc<HashMap<String, Arc<View>>>,
    /// What all of its tasks' sessions have in common.
    state: SessionState,
    _share: Option<Share>,
}

/// DataFusion's own scans and sinks reach files through this, so a peer's plan can reach none.
#[derive(Debug)]
struct NoStores;

impl ObjectStoreRegistry for NoStores {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>, DataFusionError> {
        Err(Error::invalid("a plan can read only the lake's tables").into())
    }
}

fn without_stores(state: &SessionState, runtime: &RuntimeEnv) -> SessionStateBuilder {
    let runtime = RuntimeEnv { object_store_registry: Arc::new(NoStores), ..runtime.clone() };
    SessionStateBuilder::new_from_existing(state.clone()).with_runtime_env(Arc::new(runtime))
}

impl Cluster {
    /// Answers a gRPC call of a peer, whose token has been checked. Dropping the response stops the call's work.
    pub async fn serve<B>(&self, request: Request<B>) -> Result<Response<UnsyncBoxBody<Bytes, Error>>>
    where
        B: Body<Data = Bytes, Error: Into<StdError> + Send> + Send + 'static,
    {
        let (brief, url) = Brief::read(request.headers())?;
        let (query, brings_plan) = (self.query(brief, url), request.uri().path().ends_with(PLAN_METHOD));
        let (deadline, ended) = (query.deadline, query.ended.clone());
        // The transport keeps a plan for as long as the request that brought it is open.
        let request =
            request.map(|body| StreamBody::new(BodyStream::new(body).take_until(ended.clone().cancelled_owned())));
        let ((send_head, head), (send_frame, mut frames)) = (oneshot::channel(), mpsc::channel(1));
        // A task of its own ends at the deadline even if the peer has stopped reading.
        let call = async move {
            let Ok(response) = Worker::clone(&query.worker).into_worker_server().oneshot(request).await;
            // Workers that wait for each other's rows must not keep the query alive between them.
            let _kept = brings_plan.then_some(query);
            let (head, mut body) = response.into_parts();
            if send_head.send(head).is_ok() {
                while let Some(frame) = body.frame().await
                    && send_frame.send(frame.map_err(Error::internal)).await.is_ok()
                {}
            }
        };
        let call = timeout_at(deadline, ended.run_until_cancelled_owned(call));
        let call = AbortOnDropHandle::new(self.0.engine.runtime(Priority::Interactive).spawn(call));
        let head = head.await.map_err(|_| Error::internal("a peer's call ended before it was answered"))?;
        // A body that is cut short lacks its trailers, which the peer takes as a failure.
        let frames = futures::stream::poll_fn(move |context| {
            let _running = &call;
            frames.poll_recv(context)
        });
        Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
    }

    fn query(&self, brief: Brief, url: Url) -> Arc<Query> {
        let (key, mut queries) = ((brief.id, url.clone()), self.0.served.lock());
        if let Some(query) = queries.get(&key).and_then(Weak::upgrade) {
            return query;
        }
        let (now, timeout) = (Instant::now(), Duration::from_millis(brief.millis.into()) + GRACE);
        let (brief, stop, deadline) = (Arc::new(brief), Stop::after(now.into_std(), timeout), now + timeout);
        let worker = Arc::new_cyclic(|worker| {
            let calls = Calls::new(self.0.peers.dialer.clone(), brief.clone(), Side::Worker(url, worker.clone()));
            let (cluster, admitted) = (self.clone(), OnceCell::new());
            Worker::from_session_builder(Sessions { cluster, brief, calls, stop: stop.clone(), admitted })
        });
        let query = Arc::new(Query { worker, deadline, ended: CancellationToken::new(), stop });
        queries.retain(|_, query| query.strong_count() > 0);
        queries.insert(key, Arc::downgrade(&query));
        query
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.ended.cancel();
        self.stop.cancel();
    }
}

impl Sessions {
    async fn admit(&self) -> Result<Admitted> {
        let (shared, brief) = (&*self.cluster.0, &*self.brief);
        let tenant = Tenant::new(&brief.tenant).ok_or_else(|| Error::invalid("the tenant's id is malformed"))?;
        let is_own = shared.coordinated.lock().contains(&brief.id);
        let share = if is_own { None } else { Some(shared.engine.admit(Priority::Interactive).await?) };
        let views = try_join_all(brief.pins.iter().map(|pin| shared.pins.view(&tenant, pin))).await?;
        let views = views.into_iter().map(|view| (view.config().index_id.clone(), Arc::new(view)));
        let runtime = shared.engine.task_context()?.runtime_env();
        let state = without_stores(shared.engine.state(), &runtime)
            .with_distributed_user_codec(Codec)
            .with_distributed_channel_resolver(self.calls.clone());
        Ok(Admitted { views: Arc::new(views.collect()), state: state.build(), _share: share })
    }
}

#[async_trait]
impl WorkerSessionBuilder for Sessions {
    async fn build_session_state(&self, mut sent: WorkerQueryContext) -> Result<SessionState, DataFusionError> {
        let admitted = self.admitted.get_or_init(|| self.admit()).await;
        let Admitted { views, state, .. } = admitted.as_ref().map_err(|error| refusal::to_send(error.clone()))?;
        let scans = self.cluster.0.engine.0.scanner.begin(Some(self.brief.max_rows_scanned));

        // The transport's own session refers back to its worker, which would then never be freed. `Calls` does that job.
        let (sent, mut state) = (sent.builder.config().get_or_insert_default(), state.clone());
        let config = state.config_mut();
        config.set_distributed_option_extension(DistributedConfig::from_session_config(sent)?.clone());
        sent.get_extension::<DistributedTaskContext>().into_iter().for_each(|task| config.set_extension(task));
        config.set_extension(Arc::new(Tables { views: views.clone(), scans: scans.clone() }));
        let stop = self.stop.clone();
        config.set_distributed_worker_plan_rewrite_handler(move |event: WorkerPlanRewriteEvent| {
            task::prepare(event.plan, &scans, &stop).map(WorkerPlanRewriteEventResponse::new)
        });
        Ok(state)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::physical_plan::collect;
    use datafusion::prelude::SessionContext;
    use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};

    use super::*;

    #[tokio::test]
    async fn a_plan_that_names_a_file_neither_reads_nor_writes_it() {
        let (folder, open) = (tempfile::tempdir().unwrap(), SessionContext::new().enable_url_table());
        let [read, written] = ["read.csv", "written.csv"].map(|name| folder.path().join(name));
        std::fs::write(&read, "a\n1\n").unwrap();
        let sealed = without_stores(&open.state(), &open.runtime_env()).build().task_ctx();
        for sql in
            [format!("SELECT * FROM '{}'", read.display()), format!("COPY (SELECT 1) TO '{}'", written.display())]
        {
            let plan = open.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
            let sent = physical_plan_to_bytes(plan).unwrap();
            let outcome = async { collect(physical_plan_from_bytes(&sent, &sealed)?, sealed.clone()).await };
            assert_eq!(Error::from(outcome.await.unwrap_err()).message, "a plan can read only the lake's tables");
        }
        assert!(!written.exists());
    }
}
