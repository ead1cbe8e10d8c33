//! A read-only mapping of a whole file or segment, aligned so that it shows any huge pages.

use std::fs::File;
use std::os::fd::AsRawFd;

use pagelab_in_process::kernel::{Kernel, segment_size};
use pagelab_in_process::page_cache::{Frame, Pagemap};
use pagelab_pool::{MapCall, PAGE, PageSize, Span, System};

const FRAME: u64 = PageSize::Huge2M.bytes();

pub struct View {
    room: Span,
    mapping: Span,
}

impl View {
    pub fn of_file(file: &File) -> Option<Self> {
        let (flags, fd) = (libc::MAP_SHARED | libc::MAP_FIXED, file.as_raw_fd());
        Self::new(file.metadata().ok()?.len(), |Span { start, end }| {
            let (len, prot) = (end - start, libc::PROT_READ);
            Kernel.mmap(MapCall { address: start, len, prot, flags, fd, offset: 0 }).is_ok()
        })
    }

    pub fn of_segment(segment: u64) -> Option<Self> {
        let flags = libc::SHM_RDONLY | libc::SHM_REMAP;
        // SAFETY: it replaces only our own reservation.
        let attach = |at: Span| unsafe { libc::shmat(segment as i32, at.start as _, flags) };
        Self::new(segment_size(segment)?, |at| attach(at) as u64 == at.start)
    }

    /// Then nothing can split it.
    pub fn is_hugetlb(&self) -> bool {
        Kernel.is_hugetlb(self.mapping)
    }

    fn new(len: u64, map: impl FnOnce(Span) -> bool) -> Option<Self> {
        let reserved = len.next_multiple_of(FRAME) + FRAME;
        let start = Kernel.mmap(MapCall::anonymous(reserved, libc::PROT_NONE)).ok()?;
        let mapping = Span::at(start.next_multiple_of(FRAME), len.next_multiple_of(PAGE));
        let view = Self { room: Span::at(start, reserved), mapping };
        // A probe must not make the kernel read ahead.
        (map(mapping) && Kernel.madvise(mapping, libc::MADV_RANDOM).is_ok()).then_some(view)
    }

    fn huge_frames(&self, offsets: Span) -> impl Iterator<Item = Span> {
        let span = Span::at(self.mapping.start + offsets.start, offsets.len()).clip(self.mapping);
        let pagemap = Pagemap::open();
        span.pages(PageSize::Huge2M).filter(move |frame| pagemap.probe(*frame) == Frame::Huge)
    }

    /// Whether no other process maps the first of the huge pages at `offsets`.
    pub fn is_ours_alone(&self, offsets: Span) -> bool {
        self.huge_frames(offsets).next().is_none_or(|frame| {
            let _ = Kernel.madvise(Span::at(frame.start, PAGE), libc::MADV_POPULATE_READ);
            let is_shared = Kernel.is_shared(frame.start);
            let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
            !is_shared
        })
    }

    /// Splits the huge pages at `offsets`, and returns the bytes of those that resist.
    pub fn split(&self, offsets: Span) -> u64 {
        for frame in self.huge_frames(offsets) {
            // Advice for a part of a huge page splits it, unless another process maps it.
            for advice in [libc::MADV_POPULATE_READ, libc::MADV_COLD] {
                let _ = Kernel.madvise(Span::at(frame.start, PAGE), advice);
            }
            let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        }
        self.huge_frames(offsets).count() as u64 * FRAME
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let _ = Kernel.munmap(self.room);
    }
}
