//! Threads for long work, so that no commit or lookup queues behind it.

use std::time::Duration;

use needle::{Error, Result};
use rayon::ThreadPoolBuilder;

/// SQL is parsed, planned and evaluated by recursion. Only the part of a stack that is used takes memory.
pub const STACK_BYTES: usize = 64 << 20;
/// Leaves a thread about a tenth of a core that is contended.
const GENTLE: Priority = Priority { niceness: 10, slice: Duration::ZERO };

/// How a thread gives way to others.
#[derive(Clone, Copy)]
pub struct Priority {
    /// Added to that of the thread that starts it.
    pub niceness: i32,
    /// Its turn on a core, or zero for the usual. Linux 6.12 and later let one with a shorter turn cut in as it wakes.
    pub slice: Duration,
}

impl Priority {
    /// What a new thread calls first. Only on Linux does each thread have a priority; elsewhere this does nothing.
    pub fn setter(self) -> impl Fn() + Send + Sync {
        // SAFETY: the call takes only numbers.
        let niceness = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) } + self.niceness;
        move || {
            #[cfg(target_os = "linux")]
            // SAFETY: zero is valid for every field, and the kernel only reads `wanted`, which outlives the call. If
            // it refuses, the thread keeps its priority.
            unsafe {
                let wanted = libc::sched_attr {
                    size: size_of::<libc::sched_attr>() as u32,
                    sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
                    sched_nice: niceness,
                    sched_runtime: self.slice.as_nanos() as u64,
                    ..std::mem::zeroed()
                };
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0);
            }
        }
    }
}

/// Runs `work` on threads of its own. With 0, one for each core.
pub(super) fn aside<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    run(ThreadPoolBuilder::new().num_threads(threads), work)
}

/// The same at a low priority. `work` must take no lock that a commit waits for.
pub(super) fn gently<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let give_way = GENTLE.setter();
    run(ThreadPoolBuilder::new().num_threads(threads).start_handler(move |_| give_way()), work)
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
