//! Keeps the hugetlb pages that were reserved for a layout from the program's own requests.
//!
//! PostgreSQL, for one, takes any that it finds, and would then run on more than its layout.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_pool::{PageSize, Plan};

use crate::Call;

static MOST: AtomicU64 = AtomicU64::new(u64::MAX);

pub fn start(plan: &Plan) {
    MOST.store(plan.own_hugetlb, Relaxed);
}

/// Whether the call would have failed for want of pages, had none been reserved.
pub fn is_denied(call: &Call) -> bool {
    let [_, len, c, d, ..] = call.args;
    // Without a reservation, either call succeeds whatever is free.
    let (flags, hugetlb, unreserved) = match call.number {
        libc::SYS_mmap => (d as i32, libc::MAP_HUGETLB, libc::MAP_NORESERVE),
        libc::SYS_shmget => (c as i32, libc::SHM_HUGETLB, libc::SHM_NORESERVE),
        _ => return false,
    };
    let bits = (flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK) as u64;
    flags & (hugetlb | unreserved) == hugetlb
        && (bits == 0 || bits == u64::from(PageSize::Huge2M.bits()))
        && len > MOST.load(Relaxed)
}
