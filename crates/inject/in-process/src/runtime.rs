//! The little runtime that a library below malloc must bring itself.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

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

/// A slot or a mapping for each allocation, outside the pools. There are only a few vectors to serve.
pub struct PageAllocator;

/// A small mapping would land in a hole that the program has made, and some unmap theirs again.
#[repr(align(64))]
#[expect(dead_code, reason = "it is reached only through pointers")]
struct Slot([u8; SLOT_BYTES]);

const SLOT_BYTES: usize = 4096;
const SLOT_COUNT: usize = u64::BITS as usize;
static mut SLOTS: [Slot; SLOT_COUNT] = [const { Slot([0; SLOT_BYTES]) }; SLOT_COUNT];
static TAKEN: AtomicU64 = AtomicU64::new(0);

fn take_slot(layout: Layout) -> Option<*mut u8> {
    if layout.size() > SLOT_BYTES || layout.align() > align_of::<Slot>() {
        return None;
    }
    let with_next = |taken: u64| Some(taken | taken.checked_add(1)?);
    let index = TAKEN.fetch_update(Acquire, Relaxed, with_next).ok()?.trailing_ones();
    Some((&raw mut SLOTS).cast::<Slot>().wrapping_add(index as usize).cast())
}

fn slot_of(block: *mut u8) -> Option<usize> {
    let index = block.addr().wrapping_sub((&raw const SLOTS).addr()) / SLOT_BYTES;
    (index < SLOT_COUNT).then_some(index)
}

// SAFETY: each block is a slot or a mapping of its own, and none needs more than page alignment.
unsafe impl GlobalAlloc for PageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let map = MapCall::anonymous(layout.size() as u64, libc::PROT_READ | libc::PROT_WRITE);
        take_slot(layout).unwrap_or_else(|| Kernel.mmap(map).unwrap_or(0) as *mut u8)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match slot_of(block) {
            Some(index) => _ = TAKEN.fetch_and(!(1 << index), Release),
            None => _ = Kernel.munmap(Span::at(block as u64, layout.size() as u64)),
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if slot_of(block).is_some() {
            if new_size <= SLOT_BYTES {
                return block;
            }
            // SAFETY: the caller vouches for the layout and the block, and the new one is larger.
            unsafe {
                let larger =
                    self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
                if !larger.is_null() {
                    larger.copy_from_nonoverlapping(block, layout.size());
                    self.dealloc(block, layout);
                }
                return larger;
            }
        }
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
