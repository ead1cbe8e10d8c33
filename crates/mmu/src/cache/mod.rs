//! The data caches, which decide what a walk's references cost.

mod exact;
mod sampled;

pub(crate) use exact::ExactCaches;
use pagelab_trace::Detail;
pub(crate) use sampled::SampledCaches;

use crate::Machine;

const LINE_BYTES: usize = 64;
const LINES_IN_PAGE: u64 = 64;

/// A cache line of page-table entries, numbered like the program's lines but apart from them.
#[derive(Clone, Copy)]
pub(crate) struct TableLine(u64);

impl TableLine {
    pub fn holding(level: usize, entry: u64) -> Self {
        Self((level as u64 + 1) << 56 | entry >> 3)
    }
}

pub(crate) trait Caches: Send + 'static {
    /// The kind of trace that this model is fed from.
    const DETAIL: Detail;

    fn new(machine: &Machine) -> Self;
    /// The program touches the granule of a line-level access, or the sampled line of a page.
    fn touch_data(&mut self, granule: u64);
    /// The walker reads a line; returns the cycles that this takes.
    fn read_table(&mut self, line: TableLine) -> u64;
}

/// Stands in for the kernel's choice of a physical frame.
fn scatter(number: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = number.wrapping_mul(ODD);
    (mixed ^ (mixed >> 32)).wrapping_mul(ODD) >> 24
}
