//! The threads that queries run on. They are apart from those that serve ports, and give way to them.

use std::io;
use std::num::NonZeroUsize;

use tokio::runtime::{Builder, Handle, Runtime};

/// DataFusion recurses over statements and plans. Only the part that is used takes memory.
pub(crate) const STACK_BYTES: usize = 64 << 20;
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
        let runtime = builder.on_thread_start(give_way(niceness)).build()?;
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

/// Lets a thread that has just woken, such as a lookup's, have this core. Despite its priority, the kernel may
/// otherwise leave it waiting for the next tick, at each of its hops.
pub(crate) fn offer_core() {
    std::thread::yield_now();
}

/// What lowers a thread's priority. Only on Linux does each thread have its own.
fn give_way(niceness: i32) -> impl Fn() + Send + Sync {
    // SAFETY: the call takes only numbers.
    let lowered = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) } + niceness;
    move || {
        if cfg!(target_os = "linux") {
            // SAFETY: the call takes only numbers. If it fails, the thread merely keeps its priority.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, lowered) };
        }
    }
}
