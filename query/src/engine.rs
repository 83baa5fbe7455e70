//! What all queries of a process share, and how one is started and stopped.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::execution::session_state::SessionState;
use lake::engine::{Lake, Tenant};
use prometheus::Registry;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::admission::Admission;
use crate::cache::{Entry, ResultCache};
use crate::memory::Memory;
use crate::meters::Meters;
use crate::scan::{Cost, Scanner, Slice};
use crate::threads::Threads;
use crate::{
    Breaker, CacheKey, Finished, Limits, LimitsAsked, Placement, PoolReport, Priority, Result, Session, Settings,
    Share, Stop,
};

/// What a read that has no estimate asks of the admission budget.
const READ_BYTES: u64 = 256 << 20;

/// Runs queries over a lake. Clones share it.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    lake: Lake,
    settings: Settings,
    pub scanner: Scanner,
    pub admission: Admission,
    memory: Memory,
    pub cache: Option<Arc<ResultCache>>,
    pub meters: Meters,
    interactive: Threads,
    batch: Threads,
    on_finished: OnceLock<Box<dyn Fn(Finished) + Send + Sync>>,
}

/// Whose work something is, and its bounds.
pub struct Work {
    /// Whose tables it reads.
    pub tenant: Tenant,
    /// Which threads run it.
    pub priority: Priority,
    /// Its limits.
    pub limits: Limits,
    /// When its timeout began.
    pub arrived: Instant,
    /// The part of each table that it reads.
    pub shard: Option<Slice>,
    /// Chooses its views and where it runs.
    pub placement: Option<Arc<dyn Placement>>,
}

impl Work {
    /// Work that starts now, here, on whole tables.
    pub fn new(tenant: Tenant, priority: Priority, limits: Limits) -> Self {
        Work { tenant, priority, limits, arrived: Instant::now(), shard: None, placement: None }
    }
}

impl Engine {
    /// Starts the threads, and registers the metrics.
    pub fn new(lake: Lake, settings: Settings, registry: &Registry) -> std::io::Result<Self> {
        let cache = settings.result_cache.then(|| Arc::new(ResultCache::new()));
        let scanner = Scanner::new(settings.scan.clone());
        let (scanned, results) = (scanner.clone(), cache.clone());
        lake.on_erasure(move || {
            scanned.clear();
            results.iter().for_each(|results| results.clear());
        });
        Ok(Engine(Arc::new(Shared {
            scanner,
            admission: Admission::new(&settings),
            memory: Memory::new(&settings)?,
            meters: Meters::new(registry, cache.clone()).map_err(std::io::Error::other)?,
            interactive: Threads::new("sql", 5)?,
            batch: Threads::new("sql-batch", 10)?,
            on_finished: OnceLock::new(),
            cache,
            lake,
            settings,
        })))
    }

    /// The lake that it reads.
    pub fn lake(&self) -> &Lake {
        &self.0.lake
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// All functions and rules, and no tables. It does not know the time.
    pub fn state(&self) -> &SessionState {
        &self.0.memory.state
    }

    /// What plans run in: the memory pool and the spill folder.
    pub fn task_context(&self) -> Result<Arc<TaskContext>> {
        Ok(self.0.memory.context()?)
    }

    /// The threads of a priority.
    pub fn runtime(&self, priority: Priority) -> &Handle {
        match priority {
            Priority::Interactive => self.0.interactive.handle(),
            Priority::Batch => self.0.batch.handle(),
        }
    }

    /// What the memory pool holds now.
    pub fn pool_report(&self) -> PoolReport {
        self.0.memory.report()
    }

    /// Counts a refusal. Those of [`admit`](Self::admit) and [`run`](Self::run) are counted already.
    pub fn trip(&self, breaker: Breaker) {
        self.0.meters.trip(breaker);
    }

    /// The limits of a priority, changed as asked within its ceilings.
    pub fn limits(&self, priority: Priority, asked: &LimitsAsked) -> Limits {
        Limits::new(priority, asked, self.0.settings.max_rows)
    }

    /// Reserves a whole share for a job, and at most one for anything else.
    pub async fn admit(&self, priority: Priority) -> Result<Share> {
        let bytes = if priority == Priority::Batch { u64::MAX } else { READ_BYTES };
        self.0.admission.reserve(bytes).await.inspect_err(|error| self.0.meters.count(error))
    }

    /// Runs `task` on the work's threads until its deadline. Dropping the future stops it, and a panic fails only it.
    pub fn run<T, F, Task>(&self, work: Work, task: Task) -> impl Future<Output = Result<T>> + Send + use<T, F, Task>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        Task: FnOnce(Session) -> F,
    {
        let (engine, runtime) = (self.clone(), self.runtime(work.priority));
        let session = Session::new(self.clone(), work);
        let stop = CancelOnDrop(session.stop().clone());
        let running = AbortOnDropHandle::new(runtime.spawn(task(session)));
        async move {
            // The whole guard moves in, not just its field.
            let stop = stop;
            let outcome = stop.0.within(running).await.and_then(|joined| joined?);
            outcome.inspect_err(|error| engine.0.meters.count(error))
        }
    }

    /// What [`cache`](Self::cache) kept under `key`.
    pub fn cached(&self, key: &CacheKey) -> Option<Bytes> {
        Some(self.0.cache.as_ref()?.get(key)?.body)
    }

    /// Keeps a complete result, if the cache is on.
    pub fn cache(&self, key: CacheKey, body: Bytes) {
        if let Some(cache) = &self.0.cache {
            cache.insert(key, Entry { body, cost: Cost::default() });
        }
    }

    /// Has `listener` told of each query that ends. It must not block. Only the first is kept.
    pub fn on_finished(&self, listener: impl Fn(Finished) + Send + Sync + 'static) {
        self.0.on_finished.get_or_init(|| Box::new(listener));
    }

    /// Tells the listener of a query that ended.
    pub fn finished(&self, finished: Finished) {
        if let Some(listener) = self.0.on_finished.get() {
            listener(finished);
        }
    }
}

/// Aborting a task is not enough: that takes effect only when it next yields, and spares the tasks that it started.
struct CancelOnDrop(Stop);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
