//! The skewed TLB of "Concurrent Support of Multiple Page Sizes on a Skewed Associative TLB", in
//! place of the L2. Each way has a hash of its own. For any address, half the ways hold 4K pages and
//! the others 2M, so one probe finds either.

use serde::{Deserialize, Serialize};

use super::options::{geometry, require};
use super::reservation::Reservation;
use super::{Design, Lookup, Unit};
use crate::hash::scatter;
use crate::os::Paging;
use crate::pages::{ORDER_2M, Pages};
use crate::tlb::Entry;
use crate::{Error, Machine};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Skewed {
    entries: usize,
    ways: usize,
    /// On top of 2M reservations, rather than of 4K pages alone.
    huge: bool,
}

impl Default for Skewed {
    fn default() -> Self {
        Self { entries: 1536, ways: 12, huge: false }
    }
}

impl Design for Skewed {
    fn paging(&self) -> Paging {
        if self.huge { Reservation::default().paging() } else { Paging::base_pages() }
    }

    fn adapt(&self, machine: &mut Machine) -> Result<(), Error> {
        geometry(self.entries, Some(self.ways))?;
        let replaced = std::mem::take(&mut machine.l2_tlb);
        if machine.l2_itlb.is_empty() {
            machine.l2_itlb = replaced;
        }
        require(self.ways.is_multiple_of(2), "ways must be even")
    }

    fn new_unit(&self) -> Option<Box<dyn Unit>> {
        Some(Box::new(Array { ways: self.ways, slots: vec![(0, None); self.entries], now: 0 }))
    }
}

struct Array {
    ways: usize,
    /// Way by way, each with the time of its last use.
    slots: Vec<(u64, Option<Entry>)>,
    now: u64,
}

impl Unit for Array {
    fn hits_after_l2(&mut self, lookup: &mut dyn Lookup) -> bool {
        let (page, order) = (lookup.page(), lookup.order());
        let (entry, rows) = (Entry::page(page, order), self.slots.len() / self.ways);
        let first = (page.number(ORDER_2M) as usize + usize::from(order > 0)) % 2;
        let hash = |way| scatter(page.number(order) * self.ways as u64 + way as u64) as usize;
        let places = (first..self.ways).step_by(2).map(|way| way * rows + hash(way) % rows);
        let place = places.min_by_key(|at| (self.slots[*at].1 != Some(entry), self.slots[*at].0));
        self.now += 1;
        let slot = &mut self.slots[place.expect("there are two ways")];
        std::mem::replace(slot, (self.now, Some(entry))).1 == Some(entry)
    }

    fn invalidate(&mut self, pages: &Pages) {
        let revoked = self.slots.iter_mut().filter(|it| it.1.is_some_and(|it| it.overlaps(pages)));
        revoked.for_each(|slot| *slot = (0, None));
    }
}
