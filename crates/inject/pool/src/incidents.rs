//! Everything that makes a run differ from its layout or from a native run.

use crate::Declined;

#[derive(Clone, Copy, Debug, Default)]
pub struct Incidents {
    /// Bytes that did not fit in the pool.
    pub overflow_bytes: u64,
    /// Times that hugetlb had no page for a frame.
    pub hugetlb_shortages: u64,
    /// Bytes that went from hugetlb pages to 4K pages, since a hugetlb page cannot be divided.
    pub left_hugetlb: u64,
    /// Calls that needed a copy of a hugetlb page whose writers could not be held back.
    pub refused_calls: u64,
    /// Times that freed or reserved memory stayed accessible inside a huge page.
    pub left_accessible: u64,
    /// Bytes that `mremap` copied, where the kernel would have moved page tables.
    pub copied_bytes: u64,
    /// Times that the kernel answered a request for memory with `ENOMEM`.
    pub denials: u64,
    /// Times that a huge page was refused because `mlockall` could not lock all of it.
    pub lock_denials: u64,
    /// Bytes of hugetlb pages that a forked child copied, for want of spare ones.
    pub copied_at_fork: u64,
    pub declined: Declined,
}

impl Incidents {
    pub(crate) fn troubles(&self) -> u32 {
        let counts = [
            self.overflow_bytes,
            self.hugetlb_shortages,
            self.left_hugetlb,
            self.refused_calls,
            self.denials,
            self.lock_denials,
            self.copied_at_fork,
        ];
        counts.iter().fold(0, |bits, count| bits << 1 | u32::from(*count > 0))
    }
}
