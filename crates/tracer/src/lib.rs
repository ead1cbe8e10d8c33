//! The native tracer: it runs a thread on translated copies of its code, which note each access.
//!
//! A front end loads it into the program. Between bursts a thread runs its own code, and only a
//! timer, a signal or one of a few system calls brings it here. All code here runs with every
//! signal blocked, and under one lock.

// Only the `freestanding` profile makes a usable tracer; the others link std for the lints.
#![cfg_attr(panic = "abort", no_std)]

extern crate alloc;

mod allocations;
mod allocators;
mod arch;
mod cache;
mod calls;
mod cells;
mod code;
mod descriptor;
mod dispatch;
mod fates;
mod mappings;
mod modules;
mod process;
mod schedule;
mod signals;
mod speed;
mod stream;
mod thread;
mod timer;
mod warm_up;

use linked_list_allocator::LockedHeap;
use pagelab_frontend::TRACER_BASE;
use pagelab_in_process::kernel::Kernel;
use pagelab_inject_protocol::plan;
use pagelab_pool::{MapCall, READ_WRITE, Span, System};

/// This module, its heap and its threads' memory, in that order.
const OWN: Span = Span { start: TRACER_BASE, end: TRACER_BASE + (1 << 40) };
const MODULE: Span = Span { start: OWN.start, end: HEAP.start };
const HEAP: Span = Span { start: OWN.start + (1 << 30), end: OWN.start + (9 << 30) };

/// The decoder's tables are thousands of small blocks, too many for a mapping each.
#[cfg_attr(panic = "abort", global_allocator)]
static ALLOCATOR: LockedHeap = LockedHeap::empty();

pagelab_in_process::freestanding_functions!();

/// Returns the gate, or 0 if this process cannot be traced.
///
/// # Safety
/// The arguments must describe the plan's bytes.
unsafe extern "C" fn start(plan: *const u8, len: usize) -> u64 {
    if map_own(HEAP, READ_WRITE).is_none() {
        return 0;
    }
    // SAFETY: the heap has just been mapped for the allocator, and the caller vouches for the rest.
    let plan = unsafe {
        ALLOCATOR.lock().init(HEAP.start as *mut u8, HEAP.len() as usize);
        plan::decode(core::slice::from_raw_parts(plan, len))
    };
    plan.and_then(|it| process::start(it.tracing?, &it.library)).map_or(0, |()| arch::gate())
}

fn map_own(span: Span, prot: i32) -> Option<()> {
    let call = MapCall::anonymous(span.len(), prot);
    let flags = call.flags | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    Kernel.mmap(MapCall { address: span.start, flags, ..call }).ok()?;
    // Most of it is touched only here and there.
    let _ = Kernel.madvise(span, libc::MADV_NOHUGEPAGE);
    Some(())
}
