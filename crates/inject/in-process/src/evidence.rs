//! What one process's surveys have found, each by itself and all together.

use alloc::vec::Vec;

use pagelab_pool::{Engine, PAGE, PageSize, Span};

use crate::kernel::{Kernel, nanoseconds};
use crate::obstacles::{Obstacles, SmallPages};
use crate::survey::Residency;

/// Beyond this many ranges of touched memory, the last one takes in the rest.
const MOST_TOUCHED_RANGES: usize = 2048;

/// What one survey found.
#[derive(Default)]
pub struct Look {
    pub anonymous: u64,
    pooled: Residency,
    pub rows: Vec<Residency>,
    small_pages: SmallPages,
    /// The 2 MiB regions of the pools that hold any of it.
    touched: Vec<Span>,
}

impl Look {
    pub fn new(rows: usize) -> Self {
        Self { rows: alloc::vec![Residency::default(); rows], ..Self::default() }
    }

    pub fn clear(&mut self) {
        (self.anonymous, self.pooled) = Default::default();
        self.rows.fill(Residency::default());
        self.small_pages.clear();
        self.touched.clear();
    }

    pub fn add(&mut self, span: Span, found: Residency, engine: &Engine<Kernel>) {
        self.anonymous += found.resident;
        for pool in engine.ranges().filter(|pool| found.resident > 0 && pool.overlaps(span)) {
            self.pooled.add(found.within(span, pool));
            let regions = span.clip(pool).round_out(PageSize::Huge2M);
            let is_full = self.touched.len() >= MOST_TOUCHED_RANGES;
            match self.touched.last_mut() {
                Some(last) if last.end >= regions.start || is_full && pool.overlaps(*last) => {
                    last.end = regions.end;
                }
                _ => self.touched.push(regions),
            }
        }
        for window in engine.windows_over(span) {
            let inside = found.within(span, window.span);
            self.rows[window.row].add(inside);
            self.small_pages.add(window, span, inside.resident.saturating_sub(inside.huge));
        }
    }

    /// Whether the windows lack enough huge pages to be worth asking the kernel why.
    fn falls_short(&self) -> bool {
        let mut all = Residency::default();
        self.rows.iter().for_each(|row| all.add(*row));
        all.huge < all.resident - all.resident / 50
    }
}

#[derive(Clone, Copy, Default)]
pub struct WindowEvidence {
    pub peak_resident: u64,
    /// Summed over the looks, each weighted by the time that led up to it, so that every phase of
    /// the program counts by its length. Only the ratio has a meaning.
    pub total: Residency,
    /// Weighted like `total`.
    pub obstacles: Obstacles,
}

#[derive(Default)]
pub struct Evidence {
    /// With the process ID, this tells the images that one process execs apart.
    pub born_ns: u64,
    pub forked: bool,
    pub inherited_hugetlb: bool,
    pub method: Option<&'static str>,
    pub forks: u64,
    pub looking_cpu_ns: u64,
    /// The part of that time in which the process did nothing else.
    pub stalled_ns: u64,
    last_look_ns: u64,
    /// The most anonymous memory at any look.
    pub anonymous_bytes: u64,
    /// The part of it that was in the pools.
    pub pooled_bytes: u64,
    /// The most pool memory on huge pages outside the windows.
    pub stray_huge_bytes: u64,
    pub windows: Vec<WindowEvidence>,
    /// The windows' `total` up to the first fork.
    pub before_fork: Residency,
    /// The sum of their `peak_resident` by then.
    pub peak_before_fork: u64,
    /// At the largest look.
    pub touched: Vec<Span>,
}

impl Evidence {
    pub fn new(windows: usize, forked: bool) -> Self {
        let windows = alloc::vec![WindowEvidence::default(); windows];
        Self { born_ns: nanoseconds(libc::CLOCK_MONOTONIC), forked, windows, ..Self::default() }
    }

    pub fn keep_as_before_fork(&mut self) {
        self.windows.iter().for_each(|window| self.before_fork.add(window.total));
        self.peak_before_fork = self.windows.iter().map(|window| window.peak_resident).sum();
    }

    pub fn add_look(&mut self, method: &'static str, look: &mut Look) {
        self.method = Some(method);
        let now = nanoseconds(libc::CLOCK_MONOTONIC);
        let since = core::mem::replace(&mut self.last_look_ns, now).max(self.born_ns);
        let weigh = |bytes: u64| bytes / PAGE * (1 + (now - since) / 1_000_000);
        if look.anonymous > self.anonymous_bytes {
            (self.anonymous_bytes, self.pooled_bytes) = (look.anonymous, look.pooled.resident);
            core::mem::swap(&mut self.touched, &mut look.touched);
        }
        let mut stray = look.pooled.huge;
        for (window, seen) in self.windows.iter_mut().zip(&look.rows) {
            window.peak_resident = window.peak_resident.max(seen.resident);
            window.total.add(Residency { resident: weigh(seen.resident), huge: weigh(seen.huge) });
            stray = stray.saturating_sub(seen.huge);
        }
        self.stray_huge_bytes = self.stray_huge_bytes.max(stray);
        if look.falls_short() {
            look.small_pages.explain(|row, found| {
                self.windows[row].obstacles.file += weigh(found.file);
                self.windows[row].obstacles.divided += weigh(found.divided);
            });
        }
    }
}
