//! The private runtime on which requests to stores run.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{LazyLock, mpsc};

use futures::FutureExt;
use tokio::runtime::{Builder, Runtime};

const MAX_WORKERS: usize = 8;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let runtime = Builder::new_multi_thread().worker_threads(workers).thread_name("needle-store").enable_all().build();
    runtime.expect("the system has threads and descriptors for a runtime")
});

/// Runs `work` on the stores' runtime and waits for it. Works on any thread, another runtime's included.
///
/// `work` itself must not block: it reaches this module's blocking calls through `spawn_blocking`.
pub fn block_on<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    // Tokio's own ways to wait panic inside a runtime; a plain channel does not.
    let (sender, receiver) = mpsc::sync_channel(1);
    RUNTIME.spawn(async move { sender.send(AssertUnwindSafe(work).catch_unwind().await).is_ok() });
    receiver.recv().expect("the runtime is never shut down").unwrap_or_else(|panic| resume_unwind(panic))
}
