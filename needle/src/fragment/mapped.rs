//! A mapped file that others may change or cut short without harming this process.
//!
//! Bytes are only ever copied out, and the copy is what gets checked. Touching a page past the end of a shortened file
//! raises SIGBUS; during such a copy, the handler maps zeros there instead, and the checksum then fails.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence};
use std::{io, mem, ptr};

use memmap2::{MmapOptions, MmapRaw};

thread_local! {
    /// The addresses of the mapping that this thread is copying from.
    static COPYING: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// The SIGBUS action from before ours, and the page size.
static INSTALLED: OnceLock<(libc::sigaction, usize)> = OnceLock::new();

#[derive(Debug)]
pub(super) struct Mapped(MmapRaw);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        INSTALLED.get_or_init(install_handler);
        MmapOptions::new().map_raw_read_only(file).map(Mapped)
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn copy(&self, range: Range<usize>) -> Option<Vec<u8>> {
        if range.start > range.end || range.end > self.0.len() {
            return None;
        }
        let (start, mut bytes) = (self.0.as_ptr(), Vec::with_capacity(range.len()));
        COPYING.set((start.addr(), start.addr() + self.0.len()));
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the range is inside the mapping, and `bytes` has room for it. No reference to mapped memory is made,
        // so a change to the file can only change what is copied, and any bytes are a valid `Vec<u8>`.
        unsafe {
            ptr::copy_nonoverlapping(start.add(range.start), bytes.as_mut_ptr(), range.len());
            bytes.set_len(range.len());
        }
        compiler_fence(Ordering::SeqCst);
        COPYING.set((0, 0));
        Some(bytes)
    }
}

fn install_handler() -> (libc::sigaction, usize) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let (mut ours, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        ours.sa_sigaction = on_sigbus as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, &mut previous);
        (previous, libc::sysconf(libc::_SC_PAGESIZE) as usize)
    }
}

extern "C" fn on_sigbus(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let Some((previous, page)) = INSTALLED.get() else { return };
    let (start, end) = COPYING.get();
    // SAFETY: the kernel passes a valid `info`. The page that is replaced belongs to a `Mapped` that this thread has
    // borrowed, which unmaps it with the rest. Both calls are plain system calls, and take no lock.
    unsafe {
        let address = (*info).si_addr();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let page_start = address.map_addr(|address| address / page * page);
        let replaced = (start..end).contains(&address.addr())
            && libc::mmap(page_start, *page, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED;
        if !replaced {
            // The fault happens again on return, and is then the previous handler's.
            libc::sigaction(libc::SIGBUS, previous, ptr::null_mut());
        }
    }
}
