//! The little runtime that a library below malloc must bring itself.

use core::alloc::{GlobalAlloc, Layout};

use pagelab_pool::{MapCall, RemapCall, Span, System};

use crate::file::write_to;
use crate::kernel::{Kernel, call};

/// What `env` and `timeout` exit with when they, not their command, fail.
const LAUNCHER_FAILED: u64 = 125;

pub fn die(cause: &str) -> ! {
    for part in ["pagelab: cannot place this program's memory: ", cause, "\n"] {
        write_to(2, part.as_bytes());
    }
    loop {
        // SAFETY: the process ends here.
        let _ = unsafe { call(libc::SYS_exit_group, [LAUNCHER_FAILED]) };
    }
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    die("the pools ran out of memory for their bookkeeping, or met an internal error")
}

/// A mapping for each allocation, outside the pools. There are only a few vectors to serve.
struct PageAllocator;

#[cfg_attr(panic = "abort", global_allocator)]
#[cfg_attr(not(panic = "abort"), expect(dead_code, reason = "other profiles only lint this crate"))]
static ALLOCATOR: PageAllocator = PageAllocator;

// SAFETY: each block is a mapping of its own, and nothing here needs more than page alignment.
unsafe impl GlobalAlloc for PageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let map = MapCall::anonymous(layout.size() as u64, libc::PROT_READ | libc::PROT_WRITE);
        Kernel.mmap(map).unwrap_or(0) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _ = Kernel.munmap(Span::at(block as u64, layout.size() as u64));
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let (old_len, new_len) = (layout.size() as u64, new_size as u64);
        let remap = RemapCall {
            address: block as u64,
            old_len,
            new_len,
            flags: libc::MREMAP_MAYMOVE,
            new_address: 0,
        };
        Kernel.mremap(remap).unwrap_or(0) as *mut u8
    }
}
