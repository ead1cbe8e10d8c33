//! The data caches, which decide what a walk's references cost.

mod exact;
mod sampled;

use exact::ExactCaches;
use pagelab_trace::Detail;
use sampled::SampledCaches;

use crate::Machine;
use crate::pages::Page;

pub(crate) const LINE_BYTES: usize = 64;
pub(crate) const LINES_IN_PAGE: u64 = 64;

/// A cache line. Those that translation reads are numbered apart from the program's.
#[derive(Clone, Copy)]
pub(crate) struct Line(u64);

impl Line {
    /// The program's, by its number in the trace, of which only the place in the page counts.
    #[inline(always)]
    pub fn of(page: Page, number: u64) -> Self {
        Self(page.0 * LINES_IN_PAGE + number % LINES_IN_PAGE)
    }

    /// Of one of the program's.
    #[inline(always)]
    pub fn page(self) -> Page {
        Page(self.0 / LINES_IN_PAGE)
    }

    /// `table` tells the levels apart, and a guest's from its host's.
    pub fn holding(table: usize, entry: u64) -> Self {
        Self(1 << 63 | (table as u64) << 56 | entry >> 3)
    }

    /// In memory that a design has to itself.
    pub fn own(number: u64) -> Self {
        Self(u64::MAX << 56 | number)
    }

    fn is_one(line: u64) -> bool {
        line >> 63 == 1
    }
}

/// Reads return the number of the level that served them; memory comes after the last.
pub(crate) enum Caches {
    Exact(ExactCaches),
    Sampled(SampledCaches),
}

impl Caches {
    pub fn new(machine: &Machine, detail: Detail) -> Self {
        match detail {
            Detail::Lines => Self::Exact(ExactCaches::new(machine)),
            Detail::Pages => Self::Sampled(SampledCaches::new(machine)),
        }
    }

    /// The program touches a line or, in a page-level trace, the sampled line of a page. Also
    /// returns how many accesses that stands for.
    #[inline(always)]
    pub fn touch_data(&mut self, line: Line) -> (usize, u64) {
        match self {
            Self::Exact(caches) => (caches.read(line), 1),
            Self::Sampled(caches) => (caches.probe(line.page()), LINES_IN_PAGE),
        }
    }

    /// Other machines use the last cache for so long.
    #[inline(always)]
    pub fn pass(&mut self, cycles: u64) {
        match self {
            Self::Exact(caches) => caches.pass(cycles),
            Self::Sampled(caches) => caches.pass(cycles),
        }
    }

    #[inline(always)]
    pub fn read_table(&mut self, line: Line) -> usize {
        match self {
            Self::Exact(caches) => caches.read(line),
            Self::Sampled(caches) => caches.read_table(line),
        }
    }
}
