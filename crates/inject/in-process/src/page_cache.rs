//! What the page cache holds of a mapping, as the page tables of this process show it.

use pagelab_frontend::ProgramFile;
use pagelab_pool::{PAGE, Span, System};

use crate::file::File;
use crate::kernel::{Kernel, usage};

const PRESENT: u64 = 1 << 63;
const OF_A_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;
/// A fault also maps the cached pages of the aligned block of so many pages around it.
const AROUND: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Frame {
    Absent,
    Small,
    Huge,
}

pub struct Pagemap(Option<File>);

impl Pagemap {
    pub fn open() -> Self {
        Self(File::open(c"/proc/thread-self/pagemap", libc::O_RDONLY))
    }

    fn entry(&self, address: u64) -> u64 {
        self.entries::<1>(address)[0]
    }

    fn entries<const N: usize>(&self, address: u64) -> [u64; N] {
        let mut entries = [[0; 8]; N];
        if let Some(file) = &self.0 {
            file.read_at(address / PAGE * 8, entries.as_flattened_mut());
        }
        entries.map(u64::from_ne_bytes)
    }

    pub fn is_shared(&self, address: u64) -> bool {
        is_shared(self.entry(address))
    }

    pub fn is_anonymous(&self, address: u64) -> bool {
        self.entry(address) & (PRESENT | OF_A_FILE) == PRESENT
    }

    /// For a `frame` of a mapping that is untouched and has no advice on its page size. A fault on
    /// the first page of a huge one maps the last page too. The frame is left untouched again.
    pub fn probe(&self, frame: Span) -> Frame {
        let found = match map_if_cached(frame.start) {
            Some(true) if self.entry(frame.end - PAGE) & PRESENT != 0 => Frame::Huge,
            Some(true) => Frame::Small,
            _ => Frame::Absent,
        };
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        found
    }

    /// Whether a page of such a `frame` is in another mapping too.
    pub fn is_contended(&self, frame: Span) -> bool {
        if Kernel.is_absent(frame) {
            return false;
        }
        let mut blocks = (frame.start..frame.end)
            .step_by(AROUND * PAGE as usize)
            .map_while(|block| Some((block, map_if_cached(block)?)));
        let found = blocks.any(|(block, is_mapped)| {
            is_mapped && self.entries::<AROUND>(block).into_iter().any(is_shared)
        });
        let _ = Kernel.madvise(frame, libc::MADV_DONTNEED);
        found
    }
}

fn is_shared(entry: u64) -> bool {
    entry & (PRESENT | EXCLUSIVE) == PRESENT
}

/// `None` if the page had to be read: to one who may not write to a file, the kernel says that all
/// of it is cached.
fn map_if_cached(address: u64) -> Option<bool> {
    let (page, reads) = (Span::at(address, PAGE), || usage(libc::RUSAGE_THREAD).ru_majflt);
    if Kernel.is_absent(page) {
        return Some(false);
    }
    let before = reads();
    Kernel.madvise(page, libc::MADV_POPULATE_READ).ok()?;
    (reads() == before).then_some(true)
}
