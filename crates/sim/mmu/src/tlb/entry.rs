//! What one TLB entry translates.

use crate::pages::{Order, Page, Pages};

const SHAPE_BITS: u32 = 7;
const SHORT_RUN: u64 = 0b100_0000;
const LONG_RUN: u64 = 0b110_0000;

/// Its first page, and in the low bits its shape: a page's order, or a run's kind and length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry(pub u64);

impl Entry {
    pub const SHAPES: usize = 1 << SHAPE_BITS;

    /// The page of that order which holds `page`.
    #[inline(always)]
    pub fn page(page: Page, order: Order) -> Self {
        Self(page.block(order).start << SHAPE_BITS | u64::from(order))
    }

    /// Up to 32 consecutive 4K pages, kept where a single one would be.
    pub fn short_run(pages: &Pages) -> Self {
        Self::run(pages, SHORT_RUN)
    }

    /// The same, but kept in an array that `holds_long_runs`.
    pub fn long_run(pages: &Pages) -> Self {
        Self::run(pages, LONG_RUN)
    }

    fn run(pages: &Pages, kind: u64) -> Self {
        match pages.end - pages.start {
            1 => Self::page(Page(pages.start), 0),
            len => Self(pages.start << SHAPE_BITS | kind | (len - 1)),
        }
    }

    #[inline(always)]
    pub fn first(self) -> u64 {
        self.0 >> SHAPE_BITS
    }

    #[inline(always)]
    pub fn shape(self) -> usize {
        self.0 as usize % Self::SHAPES
    }

    /// `None` for a run.
    #[inline(always)]
    pub fn order(self) -> Option<Order> {
        (self.0 & SHORT_RUN == 0).then_some(self.shape() as Order)
    }

    pub fn is_long_run(self) -> bool {
        self.0 & LONG_RUN == LONG_RUN
    }

    pub fn pages(self) -> Pages {
        self.first()..self.first() + self.order().map_or(self.0 % 32 + 1, |order| 1 << order)
    }

    pub fn overlaps(self, pages: &Pages) -> bool {
        let own = self.pages();
        own.start < pages.end && pages.start < own.end
    }

    /// The part around `page` that lies within one block of that order.
    pub fn within(self, page: Page, order: Order) -> Self {
        match self.order() {
            Some(own) => Self::page(page, own.min(order)),
            None if order == 0 => Self::page(page, 0),
            None => self,
        }
    }
}
