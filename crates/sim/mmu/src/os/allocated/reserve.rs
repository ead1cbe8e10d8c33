//! Frames that are set aside for addresses, and the growth of pages within them.

use std::collections::BTreeMap;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::{Allocated, Pte, Timing};
use crate::frames::Distance;
use crate::os::{Books, Mapping};
use crate::pages::{ORDER_2M, Order, Pages, Space, block, common, covers, len};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reservation {
    pub distance: Distance,
    /// Of the block that was reserved.
    pub order: Order,
}

/// Only the frames that no page uses yet.
#[derive(Default)]
pub(super) struct Reservations {
    unused: RangeMap<u64, Reservation>,
    total: u64,
    /// When each block last gave a frame, and the blocks by that time.
    last_uses: FxHashMap<Pages, u64>,
    by_last_use: BTreeMap<u64, Pages>,
    now: u64,
}

impl Reservations {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn overlaps(&self, pages: &Pages) -> bool {
        self.unused.overlaps(pages)
    }

    pub fn at(&self, page: u64) -> Option<(Pages, Reservation)> {
        self.unused.get_key_value(&page).map(|(pages, it)| (pages.clone(), *it))
    }

    pub fn within(&self, pages: &Pages) -> impl Iterator<Item = (Pages, Reservation)> {
        self.unused.overlapping(pages.clone()).map(move |(own, it)| (common(own, pages), *it))
    }

    pub fn insert(&mut self, pages: Pages, reservation: Reservation) {
        self.total += len(&pages);
        self.unused.insert(pages, reservation);
    }

    pub fn take(&mut self, pages: &Pages) -> Vec<(Pages, Reservation)> {
        let parts: Vec<_> = self.within(pages).collect();
        if !parts.is_empty() {
            self.total -= parts.iter().map(|(part, _)| len(part)).sum::<u64>();
            self.unused.remove(pages.clone());
        }
        parts
    }

    fn note_use(&mut self, pages: Pages) {
        self.now += 1;
        if let Some(before) = self.last_uses.insert(pages.clone(), self.now) {
            self.by_last_use.remove(&before);
        }
        self.by_last_use.insert(self.now, pages);
    }

    fn pop_stalest(&mut self) -> Option<Pages> {
        let (_, pages) = self.by_last_use.pop_first()?;
        self.last_uses.remove(&pages);
        Some(pages)
    }
}

impl Allocated {
    /// Frees the frames that are set aside in a range.
    pub(super) fn give_back(&mut self, pages: &Pages, books: &mut Books) {
        let mut count = 0;
        for (part, reservation) in self.set_aside.take(pages) {
            self.buddy.free(reservation.distance.frames_of(&part));
            count += len(&part);
        }
        if self.policy.timing == Timing::Eager {
            books.replace_unpaged(count, 0);
        }
    }

    pub(super) fn break_stalest_reservation(&mut self, books: &mut Books) -> bool {
        while let Some(pages) = self.set_aside.pop_stalest() {
            // Blocks of other sizes may since have been reserved in it, or around it.
            let own = self.set_aside.within(&pages).filter(|(_, it)| 1 << it.order == len(&pages));
            let own: Vec<_> = own.map(|(part, _)| part).collect();
            own.iter().for_each(|part| self.give_back(part, books));
            if !own.is_empty() {
                books.count("broken_reservations", 1);
                return true;
            }
        }
        false
    }

    /// `None` if no block larger than the page can be reserved.
    pub(super) fn map_reserved(
        &mut self,
        page: u64,
        area: &Pages,
        is_heap: bool,
        books: &mut Books,
    ) -> Option<Mapping> {
        let Timing::Reserve { threshold, rounds_up } = self.policy.timing else {
            return None;
        };
        // A rounded page would make closed memory accessible, which a reservation does not.
        let end = if rounds_up { area.end } else { books.areas.end_of_closed(area.end) };
        let reach = match is_heap {
            true => area.start..books.areas.next_start(end, Space::of(page)),
            false => area.clone(),
        };
        // A heap that grows in small steps gets ever larger blocks, and none takes all free memory.
        let least = if rounds_up { 0 } else { ORDER_2M };
        let most = (len(area).next_power_of_two().ilog2() as Order).max(least);
        let reservation = match self.set_aside.at(page) {
            Some((_, reservation)) => reservation,
            None => self.reserve(page, &reach, most, books)?,
        };
        if !self.buddy.is_unlimited() {
            self.set_aside.note_use(block(page, reservation.order));
        }
        let is_ripe = |order: &Order| {
            let pages = block(page, *order);
            let needed = threshold * len(&common(&pages, area)) as f64;
            *order == 0
                || covers(if rounds_up { &reach } else { area }, &pages)
                    && books.touched.count(&pages) as f64 >= needed
                    && self.is_intact(&pages, reservation)
        };
        let order = self.policy.orders.down_from(reservation.order).find(is_ripe)?;
        let pages = block(page, order);
        self.take(&pages, books);
        self.set_aside.take(&pages);
        if order > 0 {
            books.count("promotions", 1);
        }
        let frame = reservation.distance.frame_of(pages.start);
        Some(self.insert(pages.start, Pte::new(frame, order), books))
    }

    fn reserve(
        &mut self,
        page: u64,
        reach: &Pages,
        most: Order,
        books: &mut Books,
    ) -> Option<Reservation> {
        let mut fell_back = false;
        let orders = self.policy.orders;
        let reserved = orders.down_from(most).filter(|order| *order > 0).find_map(|order| {
            let pages = block(page, order);
            if !covers(reach, &pages) || !self.is_vacant(&pages) {
                return None;
            }
            let frame = self.buddy.allocate_or_compact(order);
            fell_back |= frame.is_none();
            let reservation =
                Reservation { distance: Distance::between(pages.start, frame?), order };
            self.set_aside.insert(pages, reservation);
            Some(reservation)
        });
        books.count("fallbacks", fell_back.into());
        reserved
    }

    /// Whether every frame of a block is still where the reservation put it, and writable.
    fn is_intact(&self, pages: &Pages, reservation: Reservation) -> bool {
        let mapped = self.table.range(pages.clone()).map(|(first, pte)| {
            let is_in_place = pte.frame() == reservation.distance.frame_of(*first);
            (is_in_place && !pte.is_protected()).then_some(1 << pte.order())
        });
        let unused = self.set_aside.within(pages);
        let unused =
            unused.map(|(part, it)| (it.distance == reservation.distance).then(|| len(&part)));
        mapped.chain(unused).sum::<Option<u64>>() == Some(len(pages))
    }
}
