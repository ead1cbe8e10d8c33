//! What the engine asks of the kernel.

use crate::{Declined, Mark, Object, PageSize, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub(crate) type Outcome<T = ()> = Result<T, Errno>;

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
pub(crate) const PRIVATE_ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub const MADV_COLLAPSE: i32 = 25;

/// The arguments of `mmap`.
#[derive(Clone, Copy, Debug)]
pub struct MapCall {
    pub address: u64,
    pub len: u64,
    pub prot: i32,
    pub flags: i32,
    pub fd: i32,
    pub offset: u64,
}

impl MapCall {
    /// Private anonymous memory wherever the kernel likes.
    pub fn anonymous(len: u64, prot: i32) -> Self {
        Self { address: 0, len, prot, flags: PRIVATE_ANONYMOUS, fd: -1, offset: 0 }
    }

    pub(crate) fn fixed_at(self, address: u64) -> Self {
        Self { address, ..self.with_flags(libc::MAP_FIXED) }
    }

    pub(crate) fn over(span: Span, prot: i32) -> Self {
        Self::anonymous(span.len(), prot).fixed_at(span.start)
    }

    pub(crate) fn on_hugetlb(self, size: PageSize) -> Self {
        self.with_flags(libc::MAP_HUGETLB | (size.bits() as i32) << libc::MAP_HUGE_SHIFT)
    }

    pub(crate) fn with_flags(self, flags: i32) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

/// The arguments of `mremap`.
#[derive(Clone, Copy, Debug)]
pub struct RemapCall {
    pub address: u64,
    pub old_len: u64,
    pub new_len: u64,
    pub flags: i32,
    pub new_address: u64,
}

impl RemapCall {
    pub(crate) fn moving(from: Span, to: Span) -> Self {
        Self {
            address: from.start,
            old_len: from.len(),
            new_len: to.len(),
            flags: libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
            new_address: to.start,
        }
    }
}

/// The kernel, and the memory of the process that the engine serves.
pub trait System {
    fn mmap(&self, call: MapCall) -> Outcome<u64>;
    fn mremap(&self, call: RemapCall) -> Outcome<u64>;
    fn munmap(&self, span: Span) -> Outcome;
    fn mprotect(&self, span: Span, prot: i32) -> Outcome;
    fn madvise(&self, span: Span, advice: i32) -> Outcome;
    fn mark(&self, span: Span, mark: Mark) -> Outcome;
    /// Fills writable memory with zeros.
    fn zero(&self, span: Span);
    /// Copies readable memory over writable zeros, leaving pages of zeros untouched.
    fn copy(&self, from: Span, to: u64);
    /// The same for memory that must stay unreadable to the program meanwhile.
    fn copy_unreadable(&self, from: Span, to: u64) -> Outcome;
    /// Whether readable memory is all zeros.
    fn is_zero(&self, span: Span) -> bool;
    /// The spare hugetlb bytes that forked children may yet need. A child that has made a copy
    /// instead counts as one 4K page.
    fn promised(&self, size: PageSize) -> u64;
    /// Whether no page of `span` is in memory. Memory that can be swapped may yet hold data.
    fn is_absent(&self, span: Span) -> bool;
    /// Whether another process maps the page at `address` too.
    fn is_shared(&self, address: u64) -> bool;
    /// Whether the page at `address` is private memory, and not a file's.
    fn is_anonymous(&self, address: u64) -> bool;
    /// Whether a fresh mapping of two pages or more is on hugetlb.
    fn is_hugetlb(&self, span: Span) -> bool;
    /// Whether the program has a seccomp filter, which may kill it for calls that are not its own.
    fn is_sandboxed(&self) -> bool;
    /// What a descriptor names, if that can be put on huge pages. Its `origin` is left at 0.
    fn identify(&self, file: i32) -> Option<Object>;
    /// Puts whole frames of `object` on huge pages, and returns the rest if one cannot be read.
    fn collapse(
        &self,
        run: Span,
        object: Object,
        file: Option<i32>,
        declined: &mut Declined,
    ) -> Span;
    /// Whether nothing can write to `span` meanwhile: no thread, no device, and not this call.
    fn is_still(&self, span: Span) -> bool;
    /// Holds back other threads' writes to hugetlb pages for as long as the result lives.
    fn freeze(&self, span: Span) -> Option<impl Sized + use<Self>>;
}

/// `MADV_COLLAPSE`, asked again after `prepare` while the kernel is busy with one of the pages.
pub fn collapse_frame(system: &impl System, frame: Span, prepare: impl Fn()) -> Outcome {
    const ATTEMPTS: usize = 5;
    for _ in 1..ATTEMPTS {
        match system.madvise(frame, MADV_COLLAPSE) {
            Err(Errno(libc::EAGAIN)) => prepare(),
            outcome => return outcome,
        }
    }
    system.madvise(frame, MADV_COLLAPSE)
}
