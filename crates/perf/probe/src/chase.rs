//! Chains of dependent loads, whose latency includes that of translating their addresses.

use std::hint::black_box;
use std::io;
use std::ptr;
use std::time::{Duration, Instant};

use crate::arch;

const LINE: usize = 64;
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Enough to dwarf reading the clock, and few enough to fit between interruptions.
const LEAST_LOADS: usize = 4096;
/// The first only fills the TLBs and the caches.
const BURSTS: usize = 4;
const FLUSHED_LAPS: usize = 31;
const AGED_LAPS: usize = 9;
/// A cache may learn to keep its lines against ones that are used only once. So a filler is used
/// again and again, a part at a time.
const FILLER_PARTS: usize = 8;
const FILLER_PASSES: usize = 3;

/// Loads the word at each offset once.
type Lap = fn(&Arena, &[u32]) -> usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Small,
    /// Transparent huge pages are asked for; the kernel need not grant them.
    Huge,
    /// Never written, so that every 4K page is the kernel's one page of zeros. However many pages
    /// a chase visits, it needs no more of the data caches.
    Aliased,
}

/// Memory to chase through, which starts at a huge page's boundary.
pub struct Arena {
    mapping: usize,
    start: usize,
    size: usize,
    backing: Backing,
}

impl Arena {
    pub fn new(size: u32, backing: Backing) -> io::Result<Self> {
        let size = (size as usize).next_multiple_of(HUGE_PAGE);
        let (protection, advice) = match backing {
            Backing::Small => (libc::PROT_READ | libc::PROT_WRITE, libc::MADV_NOHUGEPAGE),
            Backing::Huge => (libc::PROT_READ | libc::PROT_WRITE, libc::MADV_HUGEPAGE),
            Backing::Aliased => (libc::PROT_READ, libc::MADV_NOHUGEPAGE),
        };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, at an address of the kernel's choice, replaces nothing.
        let mapping =
            unsafe { libc::mmap(ptr::null_mut(), padded(size), protection, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = mapping.expose_provenance();
        let start = (mapping + PAGE).next_multiple_of(HUGE_PAGE);
        // SAFETY: the range is inside the mapping, and the advice changes no contents. It fails
        // only in a kernel without huge pages, where all pages are small anyway.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), size, advice) };
        Ok(Self { mapping, start, size, backing })
    }

    pub fn address(&self) -> usize {
        self.start
    }

    /// Visits the offsets in their order, round and round, and returns the nanoseconds a load of
    /// the fastest burst. None unless there are offsets, and each is that of a word in the arena.
    pub fn time_chase(&mut self, offsets: &[u32]) -> Option<f64> {
        self.require_words(offsets)?;
        let laps = LEAST_LOADS.div_ceil(offsets.len());
        let loads = laps * offsets.len();
        let seconds = if self.backing == Backing::Aliased {
            flush_tlbs();
            fastest(|| self.follow_zeros(offsets, laps))
        } else {
            self.link(offsets);
            fastest(|| self.follow_links(offsets[0], loads))
        };
        Some(seconds * 1e9 / loads as f64)
    }

    /// The same for single laps that find no line in any cache, of which it takes the median.
    pub fn time_flushed_chase(&mut self, offsets: &[u32]) -> Option<f64> {
        self.time_flushed_laps(offsets, Self::chase_once)
    }

    /// The instructions that the core has in flight at once. Of loads that are independent, and
    /// that all miss the caches, it overlaps as many as lie within those.
    pub fn measure_window(&mut self, offsets: &[u32]) -> Option<f64> {
        let spaced = self.time_flushed_laps(offsets, |arena, offsets| {
            // SAFETY: `time_laps` has checked the offsets.
            unsafe { arch::load_spaced(arena.word(0), offsets) };
            0
        })?;
        let overlapping = self.time_flushed_chase(offsets)? / spaced;
        // The window ends somewhere between the last of those and the next.
        Some((overlapping - 0.5).max(0.0) * arch::SPACING as f64)
    }

    fn time_flushed_laps(&mut self, offsets: &[u32], lap: Lap) -> Option<f64> {
        self.time_laps(offsets, FLUSHED_LAPS, lap, |arena| {
            // SAFETY: `time_laps` has checked the offsets.
            unsafe { arch::flush(offsets.iter().map(|it| arena.word(*it as usize))) };
        })
    }

    /// Like `time_flushed_chase`, for laps that follow a pause, before which the arena's last
    /// `filler` bytes have pushed the lines out of the nearer caches.
    pub fn time_aged_chase(
        &mut self,
        offsets: &[u32],
        filler: usize,
        pause: Duration,
    ) -> Option<f64> {
        let start = self.size.checked_sub(filler.next_multiple_of(LINE))?;
        let part = (filler / FILLER_PARTS).max(1).next_multiple_of(LINE);
        self.time_laps(offsets, AGED_LAPS, Self::chase_once, |arena| {
            let passes = (start..arena.size).step_by(part).flat_map(|it| [it; FILLER_PASSES]);
            let filling = passes.flat_map(|it| (it..arena.size.min(it + part)).step_by(LINE));
            let lines = offsets.iter().map(|it| *it as usize).chain(filling);
            for word in lines.map(|it| arena.word(it)) {
                // SAFETY: each is a word of the arena, and `time_laps` has checked that it is writable.
                unsafe { word.write_volatile(word.read_volatile()) };
            }
            let since = Instant::now();
            while since.elapsed() < pause {}
        })
    }

    fn time_laps(
        &mut self,
        offsets: &[u32],
        count: usize,
        lap: Lap,
        prepare: impl Fn(&Self),
    ) -> Option<f64> {
        self.require_words(offsets).filter(|()| self.backing != Backing::Aliased)?;
        self.link(offsets);
        let timed = |_| {
            prepare(self);
            seconds_of(|| lap(self, offsets))
        };
        let mut laps: Vec<_> = (0..count).map(timed).collect();
        laps.sort_by(f64::total_cmp);
        Some(laps[count / 2] * 1e9 / offsets.len() as f64)
    }

    fn require_words(&self, offsets: &[u32]) -> Option<()> {
        let is_word = |&offset: &u32| offset % 8 == 0 && (offset as usize) < self.size;
        (!offsets.is_empty() && offsets.iter().all(is_word)).then_some(())
    }

    fn word(&self, offset: usize) -> *mut usize {
        ptr::with_exposed_provenance_mut(self.start + offset)
    }

    fn link(&mut self, offsets: &[u32]) {
        for (&from, &to) in offsets.iter().zip(offsets.iter().cycle().skip(1)) {
            // SAFETY: `time_chase` checked the offsets, and this backing is writable.
            unsafe { self.word(from as usize).write(self.start + to as usize) };
        }
    }

    fn chase_once(&self, offsets: &[u32]) -> usize {
        self.follow_links(offsets[0], offsets.len())
    }

    fn follow_links(&self, first: u32, loads: usize) -> usize {
        // SAFETY: `link` left the address of a linked word in every linked word.
        let next = |at, _| unsafe { ptr::with_exposed_provenance::<usize>(at).read_volatile() };
        (0..loads).fold(self.start + first as usize, next)
    }

    /// Adding what one load read to the next one's address makes it wait, as a pointer would.
    fn follow_zeros(&self, offsets: &[u32], laps: usize) -> usize {
        // SAFETY: callers pass only offsets of words in the arena, and this backing holds zeros.
        let next =
            |zero, &offset: &u32| unsafe { self.word(offset as usize + zero).read_volatile() };
        (0..laps).fold(0, |zero, _| offsets.iter().fold(zero, next))
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours alone, and nothing points into it any more.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.mapping), padded(self.size)) };
    }
}

/// A margin on both sides keeps the kernel from merging the arena with a neighbour.
fn padded(size: usize) -> usize {
    size + HUGE_PAGE + PAGE
}

/// Drops this process's TLB entries. Zen 5's L2 TLB favours old entries, so that those of an
/// earlier chase would keep their places for dozens of laps and make it look smaller.
fn flush_tlbs() {
    // Linux flushes everything when it unmaps used pages that lie more than 33 apart.
    if let Ok(scratch) = Arena::new(HUGE_PAGE as u32, Backing::Aliased) {
        scratch.follow_zeros(&[0, (HUGE_PAGE - PAGE) as u32], 1);
    }
}

fn fastest(burst: impl Fn() -> usize) -> f64 {
    black_box(burst());
    (1..BURSTS).map(|_| seconds_of(&burst)).fold(f64::INFINITY, f64::min)
}

fn seconds_of(burst: impl Fn() -> usize) -> f64 {
    let start = Instant::now();
    black_box(burst());
    start.elapsed().as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_lead_through_the_offsets_in_order_and_back() {
        let mut arena = Arena::new(1, Backing::Small).unwrap();
        let offsets = [4096, 8, HUGE_PAGE as u32 - 8];
        arena.link(&offsets);
        let reached = [1, 2, 3].map(|loads| arena.follow_links(4096, loads) - arena.address());
        assert_eq!(reached, [8, HUGE_PAGE - 8, 4096]);
    }

    #[test]
    fn only_words_of_the_arena_are_chased() {
        for backing in [Backing::Small, Backing::Huge, Backing::Aliased] {
            let mut arena = Arena::new(1, backing).unwrap();
            assert!(arena.time_chase(&[0, 64, 0]).is_some());
            for offsets in [&[][..], &[4], &[0, HUGE_PAGE as u32]] {
                assert_eq!(arena.time_chase(offsets), None);
                assert_eq!(arena.measure_window(offsets), None);
            }
        }
    }
}
