//! What the page cache holds of a mapping, as the page tables of this process show it.

use pagelab_frontend::ProgramFile;
use pagelab_pool::{PAGE, Span, System};

use crate::file::File;
use crate::kernel::Kernel;

const PRESENT: u64 = 1 << 63;
const OF_A_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

#[derive(Clone, Copy, PartialEq)]
pub enum Frame {
    Absent,
    Small,
    /// On small pages that another process maps too.
    Contended,
    Huge,
}

pub struct Pagemap(Option<File>);

impl Pagemap {
    pub fn open() -> Self {
        Self(File::open(c"/proc/thread-self/pagemap", libc::O_RDONLY))
    }

    fn entry(&self, address: u64) -> u64 {
        let mut entry = [0; 8];
        if let Some(file) = &self.0 {
            file.read_at(address / PAGE * 8, &mut entry);
        }
        u64::from_ne_bytes(entry)
    }

    pub fn is_shared(&self, address: u64) -> bool {
        self.entry(address) & (PRESENT | EXCLUSIVE) == PRESENT
    }

    pub fn is_anonymous(&self, address: u64) -> bool {
        self.entry(address) & (PRESENT | OF_A_FILE) == PRESENT
    }

    /// For a `frame` of a mapping that is untouched and has no advice on its page size. A fault on
    /// the first page of a huge one maps the last page too. The frame is left untouched again.
    pub fn probe(&self, frame: Span) -> Frame {
        let first = Span::at(frame.start, PAGE);
        if Kernel.is_absent(first) || Kernel.madvise(first, libc::MADV_POPULATE_READ).is_err() {
            return Frame::Absent;
        }
        let found = if self.entry(frame.end - PAGE) & PRESENT != 0 {
            Frame::Huge
        } else if self.is_shared(frame.start) {
            Frame::Contended
        } else {
            Frame::Small
        };
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        found
    }
}
