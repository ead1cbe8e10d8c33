//! What the OS knows whatever its policy, and what it reports.

use std::collections::BTreeMap;

use super::areas::Areas;
use super::touched::Touched;
use crate::MemoryUse;
use crate::pages::{ORDERS, Order, Pages, bytes};

/// News for the TLBs.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// Larger entries have become possible; those that exist are still right.
    Extended(Pages),
    /// Entries must go.
    Revoked(Pages),
}

#[derive(Clone, Copy)]
struct Residence {
    /// In 4K pages.
    total: u64,
    by_order: [u64; ORDERS],
}

pub(crate) struct Books {
    pub(super) areas: Areas,
    pub(super) touched: Touched,
    pub(super) faults: u64,
    /// The caller empties this.
    pub changes: Vec<Change>,
    now: Residence,
    peak: Residence,
    most_touched: u64,
    events: BTreeMap<&'static str, u64>,
}

impl Books {
    /// Touched pages are counted quickly in blocks up to `largest`.
    pub(super) fn new(largest: Order) -> Self {
        let nothing = Residence { total: 0, by_order: [0; ORDERS] };
        Self {
            areas: Areas::default(),
            touched: Touched::new(largest),
            faults: 0,
            changes: Vec::new(),
            now: nothing,
            peak: nothing,
            most_touched: 0,
            events: BTreeMap::new(),
        }
    }

    /// Adds to a count that the results show under this name.
    pub(super) fn count(&mut self, event: &'static str, amount: u64) {
        *self.events.entry(event).or_default() += amount;
    }

    /// Events so far do not count. Memory in use does.
    pub fn start_counting(&mut self) {
        self.faults = 0;
        self.events.clear();
    }

    #[inline(always)]
    pub(super) fn add_pages(&mut self, order: Order, count: u64) {
        self.now.by_order[usize::from(order)] += count;
        self.now.total += count << order;
    }

    pub(super) fn remove_pages(&mut self, order: Order, count: u64) {
        self.now.by_order[usize::from(order)] -= count;
        self.now.total -= count << order;
    }

    /// Memory that is mapped, though no page that the program touched stands for it.
    pub(super) fn replace_unpaged(&mut self, old: u64, new: u64) {
        self.now.total = self.now.total - old + new;
    }

    /// Call this before memory is given up. Returns whether as much was never in use.
    pub(super) fn note_peak(&mut self) -> bool {
        self.most_touched = self.most_touched.max(self.touched.total());
        let is_peak = self.now.total >= self.peak.total;
        if is_peak {
            self.peak = self.now;
        }
        is_peak
    }

    pub(super) fn report(&self) -> MemoryUse {
        let sizes = (0..).map(|order| bytes(1 << order)).zip(self.peak.by_order);
        MemoryUse {
            faults: self.faults,
            resident_bytes: bytes(self.peak.total),
            touched_bytes: bytes(self.most_touched),
            pages: sizes.filter(|(_, count)| *count > 0).collect(),
            events: self.events.clone(),
            ..MemoryUse::default()
        }
    }
}
