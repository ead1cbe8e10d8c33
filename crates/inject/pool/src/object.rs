//! Shared memory and files, which a mapping only shows.

use crate::{PageSize, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// `MAP_SHARED | MAP_ANONYMOUS`.
    Anonymous,
    /// System V.
    Segment,
    /// A memfd, or a file of tmpfs, as POSIX shared memory is.
    Memory,
    /// A file whose pages the kernel can drop and read again.
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub source: Source,
    /// The device and inode of one that can outlive the run, or 0 and a segment's number.
    pub identity: Option<(u64, u64)>,
    /// The address that its offset 0 has, or would have.
    pub origin: u64,
    /// Its length when it was mapped.
    pub size: u64,
    /// The most memory that filling its holes can take, and the most that it may.
    pub holes: u64,
    pub room: u64,
    /// A window has left it in parts that the kernel cannot join again, and so cannot move.
    pub is_pieced: bool,
}

impl Object {
    /// A mapping that says that it is sparse is filled only up to this size.
    const MOST_UNRESERVED: u64 = 1 << 30;

    pub fn new(source: Source, len: u64) -> Self {
        Self {
            source,
            identity: None,
            origin: 0,
            size: len,
            holes: len,
            room: u64::MAX,
            is_pieced: false,
        }
    }

    pub(crate) fn mapped_with(self, flags: i32) -> Self {
        let most = if flags & libc::MAP_NORESERVE != 0 { Self::MOST_UNRESERVED } else { u64::MAX };
        Self { room: self.room.min(most), ..self }
    }

    /// The part of `span` that huge pages of `size` can map: their offsets must be aligned too.
    pub fn frames(&self, span: Span, size: PageSize) -> Span {
        let is_in_step = self.origin.is_multiple_of(PageSize::Huge2M.bytes());
        if is_in_step { span.split_whole(size).0 } else { Span::default() }
    }
}

/// Bytes of shared memory, files or code that a window wanted on huge pages in vain, by cause.
#[derive(Clone, Copy, Debug, Default)]
pub struct Declined {
    /// Huge pages would fill their holes, and there is no room for that.
    pub sparse: u64,
    /// The kernel or the file system has no way to do it.
    pub unsupported: u64,
    /// Other programs map those pages of the file, so the change could not be undone.
    pub contended: u64,
    /// The change could not be noted for undoing.
    pub unrecorded: u64,
    /// They were closed, or beyond the end of their file.
    pub unreadable: u64,
    /// The kernel had no huge page, or could not move the small ones.
    pub starved: u64,
}
