//! The allocator's settings for a lake.
//!
//! Rows are allocated on many threads and freed on others, by the hundred megabytes. With mimalloc's defaults, huge
//! pages and freed memory kept for a second, the process is twice the size of what it holds.

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

/// `mi_option_purge_delay` in `mimalloc.h`, which the bindings leave unnamed.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: std::ffi::c_long = 10;

/// Makes the process give freed memory back promptly. Call it before any thread is started.
pub fn keep_small() {
    // SAFETY: the option exists, and no other thread is using the allocator's options.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) };
    #[cfg(target_os = "linux")]
    // SAFETY: this call takes only numbers. If it fails, the process is merely larger.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unnamed_option_is_the_one_whose_default_is_a_second() {
        // SAFETY: it reads one number.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
    }
}
