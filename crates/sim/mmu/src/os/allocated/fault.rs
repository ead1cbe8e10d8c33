//! What happens on an access to a page that the table lacks.

use super::{Allocated, Merging, Pte, Timing, mapping_of};
use crate::Error;
use crate::frames::Frame;
use crate::os::{Books, Change, Mapping};
use crate::pages::{MAX_ORDER, Pages, block, covers};

impl Allocated {
    /// Returns the page, and whether making it was a fault.
    pub(super) fn map_missing(
        &mut self,
        page: u64,
        books: &mut Books,
    ) -> Result<(Mapping, bool), Error> {
        // An address outside all areas, such as the vDSO's, is an area of its own.
        let (area, is_heap) = books
            .areas
            .at(page)
            .map_or((block(page, 0), false), |(pages, area)| (pages, area.is_heap()));
        let chosen = match self.policy.timing {
            Timing::Demand { collapse } if is_heap => {
                self.map_largest(page, &area, collapse, books)
            }
            Timing::Demand { .. } => None,
            Timing::Reserve { .. } => self.map_reserved(page, &area, is_heap, books),
            Timing::Eager => self.map_populated(page, &area, books),
        };
        let faulted = !(chosen.is_some() && self.policy.timing == Timing::Eager);
        let mapping = match chosen {
            Some(mapping) => mapping,
            None => {
                let frame = self.last_resort_frame(books)?;
                self.insert(page, Pte::new(frame, 0), books)
            }
        };
        let mapping = self.merge(mapping, &area, books);
        books.changes.push(Change::Extended(mapping.pages()));
        Ok((mapping, faulted))
    }

    fn map_largest(
        &mut self,
        page: u64,
        area: &Pages,
        collapse: bool,
        books: &mut Books,
    ) -> Option<Mapping> {
        let orders = self.policy.orders;
        for order in orders.down_from(MAX_ORDER).filter(|order| *order > 0) {
            let pages = block(page, order);
            if !covers(area, &pages) {
                continue;
            } else if self.is_vacant(&pages) {
                match self.buddy.allocate_or_compact(order) {
                    Some(frame) => {
                        return Some(self.insert(pages.start, Pte::new(frame, order), books));
                    }
                    None => books.count("fallbacks", 1),
                }
            } else if collapse
                && order == orders.largest()
                && let Some(mapping) = self.migrate(&pages, order, books)
            {
                books.count("collapses", 1);
                return Some(mapping);
            }
        }
        None
    }

    /// One frame, even at the cost of a reservation.
    pub(super) fn last_resort_frame(&mut self, books: &mut Books) -> Result<Frame, Error> {
        loop {
            if let Some(frame) = self.buddy.allocate(0) {
                return Ok(frame);
            } else if !self.break_stalest_reservation(books) && !self.buddy.refill() {
                return Err(Error::OutOfMemory);
            }
        }
    }

    /// Joins a page with its buddy for as long as that has the same size.
    fn merge(&mut self, mut mapping: Mapping, area: &Pages, books: &mut Books) -> Mapping {
        while self.policy.merging != Merging::Off {
            let (order, pages) = (mapping.order + 1, block(mapping.first, mapping.order + 1));
            let other = mapping.first ^ 1 << mapping.order;
            let buddy = self.table.get(&other).filter(|it| !it.is_protected());
            let Some(buddy) = buddy.map(|pte| mapping_of(other, *pte)).filter(|buddy| {
                buddy.order == mapping.order
                    && self.policy.orders.contains(order)
                    && covers(area, &pages)
            }) else {
                break;
            };
            let (low, high) =
                if other < mapping.first { (buddy, mapping) } else { (mapping, buddy) };
            let merged = if low.frame.is_aligned(order) && high.frame == low.frame_of(high.first) {
                self.take(&pages, books);
                Some(self.insert(pages.start, Pte::new(low.frame, order), books))
            } else if self.policy.merging == Merging::Migrate {
                self.migrate(&pages, order, books)
            } else {
                None
            };
            let Some(merged) = merged else { break };
            books.count("merges", 1);
            mapping = merged;
        }
        mapping
    }
}
