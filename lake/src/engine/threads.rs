//! Threads for long work, so that no commit or lookup queues behind it.

use needle::{Error, Result};
use rayon::ThreadPoolBuilder;

/// A delete task's predicate is parsed and evaluated by recursion. Only what is used is ever in memory.
const STACK_BYTES: usize = 64 << 20;

/// Runs `work` on threads of its own. With 0, one for each core.
pub(super) fn aside<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    run(ThreadPoolBuilder::new().num_threads(threads), work)
}

/// The same at a low priority. `work` must take no lock that a commit waits for.
pub(super) fn gently<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    run(ThreadPoolBuilder::new().num_threads(threads).start_handler(|_| lower_priority()), work)
}

pub(super) fn half_the_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).clamp(1, 8)
}

/// For work that takes rows out, which someone may be waiting for. Each thread may have a row group in memory.
pub(super) fn erasing_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}

fn run<T: Send>(pool: ThreadPoolBuilder, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pool = pool.thread_name(|_| "needle-rewrite".into()).stack_size(STACK_BYTES).build();
    pool.map_err(|error| Error::io("a thread", std::io::Error::other(error)))?.install(work)
}

/// Leaves this thread about a tenth of a core that is contended. Elsewhere than on Linux, it would slow the process.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes a number and touches no memory. If it fails, the priority stays.
    unsafe {
        libc::nice(10);
    }
}
