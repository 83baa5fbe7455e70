//! The threads that queries run on. They are apart from those that serve ports, and give way to them.

use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use lake::engine::threads::{Priority, STACK_BYTES};
use tokio::runtime::{Builder, Handle, Runtime};

/// Longer than any other thread's, so that a lookup that wakes need not wait for a query's turn to end.
const SLICE: Duration = Duration::from_millis(100);
/// With more threads than cores, a small query finds one free while large ones are in the middle of a batch.
const THREADS_PER_CORE: usize = 2;

pub(crate) struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    /// `niceness` is added to that of the calling thread.
    pub fn new(name: &str, niceness: i32) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores * THREADS_PER_CORE).thread_name(name).thread_stack_size(STACK_BYTES).enable_all();
        let runtime = builder.on_thread_start(Priority { niceness, slice: SLICE }.setter()).build()?;
        Ok(Threads { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // The last owner may be one of its own tasks, which cannot wait for it.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Lets another query, or a lookup that is in the middle of its work, have this core.
pub(crate) fn offer_core() {
    std::thread::yield_now();
}
