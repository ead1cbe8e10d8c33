//! What a design's own hardware sees of an L1 miss, and what it can do.

use crate::cache::Line;
use crate::frames::Frame;
use crate::pages::{Order, Page, Pages};

/// Whatever is done here happens at once, in the order of the calls.
pub(crate) trait Lookup {
    fn page(&self) -> Page;

    /// Of the page that holds it.
    fn order(&self) -> Order;

    fn frame(&self) -> Frame;

    /// The address of the load or the store, for a design that needs addresses.
    fn instruction(&self) -> u64;

    fn is_mapped(&self, page: Page) -> bool;

    /// The pages around it that eager paging has made contiguous in memory.
    fn eager_range(&self) -> Option<Pages>;

    /// Adds one to a count that the results show under this name.
    fn count(&mut self, event: &'static str);

    /// The miss takes so many cycles longer.
    fn charge(&mut self, cycles: u64);

    /// Reads a line through the data caches, and waits for it.
    fn read(&mut self, line: Line);

    /// Reads a line only if one of the first `levels` caches has it. Otherwise it is put there, and
    /// that costs nothing.
    fn read_if_cached(&mut self, line: Line, levels: usize) -> bool;

    /// Puts a page's entry into the prefetch buffer at no cost, if the page is mapped.
    fn fill(&mut self, page: Page);

    /// The same by a walk, which also takes place for a page that is not mapped. The program does
    /// not wait for it.
    fn prefetch(&mut self, page: Page);
}
