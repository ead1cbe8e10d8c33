//! Notices a thread that makes no progress.
//!
//! One instruction may need several blocks. Among many threads, the first can be evicted before the
//! second has come, for ever.

use std::collections::HashMap;

/// A copy whose source and target both cross a boundary needs this many.
const MOST_PAGES: usize = 4;
/// Threads end unseen, so the records are dropped when there are this many.
const MOST_THREADS: usize = 1 << 15;

/// The pages of each thread's latest faults, the newest first, or zeros.
#[derive(Default)]
pub struct Refaults(HashMap<u32, [u64; MOST_PAGES]>);

impl Refaults {
    /// Returns the thread's latest pages, if this one was among them already.
    pub fn note(&mut self, thread: u32, page: u64) -> Option<[u64; MOST_PAGES]> {
        if self.0.len() == MOST_THREADS {
            self.0.clear();
        }
        let pages = self.0.entry(thread).or_default();
        let known = pages.iter().position(|it| *it == page);
        pages[..=known.unwrap_or(MOST_PAGES - 1)].rotate_right(1);
        pages[0] = page;
        known.map(|_| *pages)
    }
}
