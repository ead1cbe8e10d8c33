//! Eager paging. The frames wait among the reservations, and their pages enter the table when
//! first touched, without a fault; so a vast mapping costs the simulator little.

use super::reserve::Reservation;
use super::{Allocated, Pte};
use crate::frames::Distance;
use crate::os::{Books, Mapping, moved};
use crate::pages::{MAX_ORDER, Order, Pages, block, common, covers, len};

impl Allocated {
    /// Gives frames to the heap memory in a range that has none.
    pub(super) fn populate(&mut self, pages: &Pages, books: &mut Books) {
        let heaps = books.areas.overlapping(pages).filter(|(_, area)| area.is_heap());
        let heaps: Vec<_> = heaps.map(|(own, _)| common(&own, pages)).collect();
        for heap in heaps {
            for gap in self.ranges.gaps(&heap).collect::<Vec<_>>() {
                // Memory that was given up and touched again has pages of its own.
                let mut start = self.mapping(gap.start).map_or(gap.start, |it| it.pages().end);
                for (first, pte) in self.entries(&gap) {
                    self.populate_vacant(start..first, books);
                    start = first + (1 << pte.order());
                }
                self.populate_vacant(start..gap.end, books);
            }
        }
    }

    fn populate_vacant(&mut self, mut pages: Pages, books: &mut Books) {
        let mut most = MAX_ORDER;
        while !pages.is_empty() {
            // A range starts in its block so that the largest pages that fit in it are aligned.
            let largest = self.largest_page_within(&pages).min(most);
            let lead = pages.start % (1 << largest);
            let order = ((lead + len(&pages)).next_power_of_two().ilog2() as Order).min(most);
            let Some(frame) = self.buddy.allocate_or_compact(order) else {
                match order.checked_sub(1) {
                    Some(smaller) => most = smaller,
                    None if self.buddy.refill() => most = MAX_ORDER,
                    // The rest is left to demand paging.
                    None => return,
                }
                continue;
            };
            let part = pages.start..pages.end.min(pages.start + (1 << order) - lead);
            self.buddy.free(frame..frame + lead);
            self.buddy.free(frame + lead + len(&part)..frame + (1 << order));
            let distance = Distance::between(part.start, frame + lead);
            books.replace_unpaged(0, len(&part));
            self.ranges.insert(part.clone(), distance);
            pages.start = part.end;
            self.set_aside.insert(part, Reservation { distance, order: MAX_ORDER });
        }
    }

    fn largest_page_within(&self, pages: &Pages) -> Order {
        let fits =
            |order: &Order| pages.start.next_multiple_of(1 << order) + (1 << order) <= pages.end;
        self.policy.orders.down_from(MAX_ORDER).find(fits).unwrap_or(0)
    }

    pub(super) fn map_populated(
        &mut self,
        page: u64,
        area: &Pages,
        books: &mut Books,
    ) -> Option<Mapping> {
        let (unused, Reservation { distance, .. }) = self.set_aside.at(page)?;
        let (room, most) = (common(&unused, area), distance.0.trailing_zeros() as Order);
        let fits = |order: &Order| covers(&room, &block(page, *order));
        let order = self.policy.orders.down_from(most).find(fits)?;
        let pages = block(page, order);
        self.set_aside.take(&pages);
        books.replace_unpaged(len(&pages), 0);
        Some(self.insert(pages.start, Pte::new(distance.frame_of(pages.start), order), books))
    }

    pub fn contiguous_range(&self, page: u64) -> Option<Pages> {
        self.ranges.get_key_value(&page).map(|(pages, _)| pages.clone())
    }

    /// The frames of eager paging move with their addresses.
    pub(super) fn relocate_ranges(&mut self, pages: &Pages, offset: u64) {
        let ranges =
            self.ranges.overlapping(pages.clone()).map(|(own, it)| (common(own, pages), *it));
        for (range, distance) in ranges.collect::<Vec<_>>() {
            let distance = Distance(distance.0.wrapping_sub(offset));
            for (part, reservation) in self.set_aside.take(&range) {
                self.set_aside
                    .insert(moved(&part, offset), Reservation { distance, ..reservation });
            }
            self.ranges.insert(moved(&range, offset), distance);
        }
    }
}
