//! Accessed and dirty bits of tailored pages, and the writes to page-table entries that they cost.

use rangemap::RangeSet;

use super::WriteTracking;
use crate::os::{Books, Mapping, Novelty, moved};
use crate::pages::{LEVEL, Order, Pages, block, common, len};

/// The memory whose bit is set.
#[derive(Default)]
struct Marks {
    ranges: RangeSet<u64>,
    total: u64,
}

impl Marks {
    fn within(&self, pages: &Pages) -> Vec<Pages> {
        self.ranges.overlapping(pages.clone()).map(|own| common(own, pages)).collect()
    }

    /// Returns whether any of it was clear.
    fn set(&mut self, pages: Pages) -> bool {
        let added: u64 = self.ranges.gaps(&pages).map(|gap| len(&gap)).sum();
        if added > 0 {
            self.total += added;
            self.ranges.insert(pages);
        }
        added > 0
    }
}

pub(super) struct Vectors {
    tracking: WriteTracking,
    /// Accessed, then dirty.
    marks: [Marks; 2],
}

/// The entries of one table that a page spans, as an order.
fn entries(mapping: Mapping) -> Order {
    mapping.order % LEVEL
}

impl Vectors {
    pub fn new(tracking: WriteTracking) -> Self {
        Self { tracking, marks: Default::default() }
    }

    /// What one bit stands for. A page without aliases has no room for a vector.
    fn granule(&self, mapping: Mapping) -> Order {
        match self.tracking {
            WriteTracking::Vectors(bits) if entries(mapping) > 0 => {
                mapping.order.saturating_sub(bits)
            }
            _ => mapping.order,
        }
    }

    pub fn mark(&mut self, page: u64, mapping: Mapping, novelty: Novelty, books: &mut Books) {
        let granule = block(page, self.granule(mapping));
        let is_news = (novelty.first_touch && self.marks[0].set(granule.clone()))
            | (novelty.first_store && self.marks[1].set(granule));
        if is_news {
            let has_copies = matches!(self.tracking, WriteTracking::FullCopies);
            books.count("pte_writes", if has_copies { 1 << entries(mapping) } else { 1 });
        }
    }

    /// A new page's bits stand for more memory than those of the pages that it replaces.
    pub fn adopt(&mut self, mapping: Mapping, books: &mut Books) {
        books.count("pte_writes", 1 << entries(mapping));
        let order = self.granule(mapping);
        for marks in self.marks.iter_mut().filter(|_| order > 0) {
            for part in marks.within(&mapping.pages()) {
                marks.set(block(part.start, order).start..block(part.end - 1, order).end);
            }
        }
    }

    pub fn clear(&mut self, pages: &Pages) {
        for marks in &mut self.marks {
            marks.total -= marks.within(pages).iter().map(len).sum::<u64>();
            marks.ranges.remove(pages.clone());
        }
    }

    pub fn copy(&mut self, pages: &Pages, offset: u64) {
        for marks in &mut self.marks {
            marks.within(pages).iter().for_each(|part| _ = marks.set(moved(part, offset)));
        }
    }

    pub fn totals(&self) -> [(&'static str, u64); 2] {
        [("accessed_bytes", self.marks[0].total), ("dirty_bytes", self.marks[1].total)]
    }
}
