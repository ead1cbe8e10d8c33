//! Pages whose frames come from the buddy allocator: the page table, and what changes it.

mod eager;
mod fault;
mod policy;
mod pte;
mod reserve;
mod segment;
mod sharing;
mod vectors;

use std::collections::BTreeMap;

pub(crate) use policy::{Merging, Policy, Timing, WriteTracking};
use pte::Pte;
use rangemap::RangeMap;
use reserve::Reservations;
use rustc_hash::FxHashMap;
use vectors::Vectors;

use super::buddy::{Buddy, FreeCounts};
use super::{Books, Change, Found, Mapping, Novelty, PhysicalMemory, moved};
use crate::frames::{Distance, Frame};
use crate::pages::{Order, Pages, Space, block, bytes, common, len};
use crate::{Error, MemoryUse};

/// A frame is free, or belongs to the pages that map it, or is set aside for one address.
pub(super) struct Allocated {
    policy: Policy,
    buddy: Buddy,
    /// By each page's first 4K page.
    table: BTreeMap<u64, Pte>,
    set_aside: Reservations,
    /// What eager paging allocated.
    ranges: RangeMap<u64, Distance>,
    /// For frames that several processes map, the number of all but one.
    sharers: RangeMap<Frame, u32>,
    segments: FxHashMap<Space, Pages>,
    vectors: Option<Vectors>,
    free_at_start: FreeCounts,
    free_at_peak: FreeCounts,
    sizes_at_peak: Vec<(&'static str, u64)>,
}

fn mapping_of(first: u64, pte: Pte) -> Mapping {
    Mapping { first, order: pte.order(), frame: pte.frame() }
}

/// What reached beyond the end of an area goes with that end. Pages in use outside all areas stay.
fn end_of_overrun(pages: &Pages, books: &Books) -> u64 {
    let gap = pages.end..books.areas.next_start(pages.end, Space::of(pages.start));
    books.touched.pages(&gap).first().copied().unwrap_or(gap.end)
}

impl Allocated {
    pub fn new(policy: Policy, memory: &PhysicalMemory, trace: usize) -> Self {
        let buddy = Buddy::new(memory, trace);
        Self {
            policy,
            table: BTreeMap::new(),
            set_aside: Reservations::default(),
            ranges: RangeMap::new(),
            sharers: RangeMap::new(),
            segments: FxHashMap::default(),
            vectors: policy.tracking.map(Vectors::new),
            free_at_start: buddy.free_counts(),
            free_at_peak: buddy.free_counts(),
            sizes_at_peak: Vec::new(),
            buddy,
        }
    }

    fn entry(&self, page: u64) -> Option<(u64, Pte)> {
        let (first, pte) = self.table.range(..=page).next_back()?;
        (page - first < 1 << pte.order()).then_some((*first, *pte))
    }

    pub fn mapping(&self, page: u64) -> Option<Mapping> {
        self.entry(page).map(|(first, pte)| mapping_of(first, pte))
    }

    /// The pages that start in a range.
    fn entries(&self, pages: &Pages) -> Vec<(u64, Pte)> {
        self.table.range(pages.clone()).map(|(first, pte)| (*first, *pte)).collect()
    }

    /// Those that overlap a range.
    pub fn pages_in(&self, pages: &Pages, _: &Books) -> Vec<(u64, Order)> {
        let start = self.entry(pages.start).map_or(pages.start, |(first, _)| first);
        self.table.range(start..pages.end).map(|(first, pte)| (*first, pte.order())).collect()
    }

    /// Whether an aligned block holds neither a page nor frames that are set aside.
    fn is_vacant(&self, pages: &Pages) -> bool {
        let last = self.table.range(..pages.end).next_back();
        last.is_none_or(|(first, pte)| first + (1 << pte.order()) <= pages.start)
            && !self.set_aside.overlaps(pages)
    }

    pub fn run_around(&self, page: u64, limits: &Pages, books: &Books) -> Pages {
        let (Some((area, _)), Some((first, pte))) = (books.areas.at(page), self.entry(page)) else {
            return block(page, 0);
        };
        let (limits, distance) = (common(limits, &area), Distance::between(first, pte.frame()));
        let continues = |other: &u64| {
            self.table.get(other)
                == Some(&Pte::new(distance.frame_of(*other), 0).protected(pte.is_protected()))
        };
        let before = (limits.start..page).rev().take_while(continues).count() as u64;
        page - before..page + 1 + (page + 1..limits.end).take_while(continues).count() as u64
    }

    pub fn access(
        &mut self,
        page: u64,
        novelty: Novelty,
        books: &mut Books,
        found: &mut Found,
    ) -> Result<(), Error> {
        if self.segments.get(&Space::of(page)).is_some_and(|segment| segment.contains(&page)) {
            return Ok(());
        }
        let (mapping, faulted) = match self.entry(page) {
            Some((first, pte)) if !(novelty.first_store && pte.is_protected()) => {
                (mapping_of(first, pte), false)
            }
            Some(_) => (self.copy_on_write(page, books)?, true),
            None => self.map_missing(page, books)?,
        };
        if let Some(vectors) = &mut self.vectors {
            vectors.mark(page, mapping, novelty, books);
        }
        (found.mapping, found.faulted) = (Some(mapping), faulted);
        Ok(())
    }

    fn insert(&mut self, first: u64, pte: Pte, books: &mut Books) -> Mapping {
        self.table.insert(first, pte);
        books.add_page(first, pte.order());
        let mapping = mapping_of(first, pte);
        if let Some(vectors) = &mut self.vectors {
            vectors.adopt(mapping, books);
        }
        mapping
    }

    /// Takes the pages that start in a range out of the table. The caller gets their frames.
    fn take(&mut self, pages: &Pages, books: &mut Books) -> Vec<(u64, Pte)> {
        let entries = self.entries(pages);
        for (first, pte) in &entries {
            self.table.remove(first);
            books.remove_page(*first, pte.order());
        }
        entries
    }

    /// Inserts the fewest pages that map a range to the frames from `frame` on.
    fn insert_tiled(&mut self, pages: Pages, frame: Frame, is_protected: bool, books: &mut Books) {
        let distance = Distance::between(pages.start, frame);
        for (first, order) in self.policy.orders.tile(pages, distance.0) {
            let pte = Pte::new(distance.frame_of(first), order).protected(is_protected);
            self.insert(first, pte, books);
        }
    }

    /// Splits the pages that straddle either end of a range.
    pub fn split_around(&mut self, pages: &Pages, books: &mut Books) {
        for boundary in [pages.start, pages.end] {
            let Some((first, pte)) = self.entry(boundary).filter(|(first, _)| *first < boundary)
            else {
                continue;
            };
            let whole = mapping_of(first, pte);
            self.take(&whole.pages(), books);
            for part in [first..boundary, boundary..whole.pages().end] {
                self.insert_tiled(
                    part.clone(),
                    whole.frame_of(part.start),
                    pte.is_protected(),
                    books,
                );
            }
            books.count("splits", 1);
            books.changes.push(Change::Revoked(whole.pages()));
        }
    }

    /// Tells the TLBs, if they can hold anything here.
    fn revoke(&self, pages: &Pages, books: &mut Books) {
        if self.table.range(pages.clone()).next().is_some() || self.ranges.overlaps(pages) {
            books.changes.push(Change::Revoked(pages.clone()));
        }
    }

    pub fn release(&mut self, pages: &Pages, books: &mut Books) {
        books.changes.push(Change::Extended(pages.clone()));
        self.discard(&(pages.start..end_of_overrun(pages, books)), books);
    }

    fn discard(&mut self, pages: &Pages, books: &mut Books) {
        self.split_around(pages, books);
        self.revoke(pages, books);
        for (first, pte) in self.take(pages, books) {
            self.drop_frames(mapping_of(first, pte));
        }
        self.give_back(pages, books);
        self.ranges.remove(pages.clone());
        self.vectors.iter_mut().for_each(|vectors| vectors.clear(pages));
    }

    pub fn reprotect(&mut self, pages: &Pages, books: &mut Books) {
        self.split_around(pages, books);
        self.revoke(pages, books);
    }

    pub fn relocate(&mut self, pages: &Pages, offset: u64, _touched: &[u64], books: &mut Books) {
        books.changes.push(Change::Extended(pages.clone()));
        // First, because the pages may move into that gap.
        let overrun = pages.end..end_of_overrun(pages, books);
        if !overrun.is_empty() {
            self.discard(&overrun, books);
        }
        self.reprotect(pages, books);
        if let Some(vectors) = &mut self.vectors {
            vectors.copy(pages, offset);
        }
        for (first, pte) in self.take(pages, books) {
            let target = moved(&block(first, pte.order()), offset);
            self.insert_tiled(target, pte.frame(), pte.is_protected(), books);
        }
        self.relocate_ranges(pages, offset);
        self.discard(pages, books);
    }

    /// The areas in this range have changed.
    pub fn reconsider(&mut self, pages: &Pages, books: &mut Books) {
        if self.policy.has_segment {
            self.choose_segment(pages, books);
        }
        if self.policy.timing == Timing::Eager {
            self.populate(pages, books);
        }
    }

    /// Copies what an aligned block holds into one new page, if there is memory for it.
    fn migrate(&mut self, pages: &Pages, order: Order, books: &mut Books) -> Option<Mapping> {
        let frame = self.buddy.allocate_or_compact(order)?;
        self.revoke(pages, books);
        for (first, pte) in self.take(pages, books) {
            books.count("migrated_bytes", bytes(1 << pte.order()));
            self.drop_frames(mapping_of(first, pte));
        }
        self.ranges.remove(pages.clone());
        Some(self.insert(pages.start, Pte::new(frame, order), books))
    }

    pub fn note_peak(&mut self) {
        self.free_at_peak = self.buddy.free_counts();
        self.sizes_at_peak.clear();
        if self.policy.timing != Timing::Eager {
            self.sizes_at_peak.push(("reserved_bytes", self.set_aside.total()));
        }
        self.sizes_at_peak.push(("segment_bytes", self.segments.values().map(len).sum()));
        self.sizes_at_peak.extend(self.vectors.iter().flat_map(Vectors::totals));
    }

    pub fn complete(&self, memory: &mut MemoryUse) {
        if !self.buddy.is_unlimited() {
            memory.coverage_at_start = Some(self.free_at_start.coverage());
            memory.coverage_at_peak = Some(self.free_at_peak.coverage());
        }
        memory.events.extend(self.sizes_at_peak.iter().map(|(name, pages)| (*name, bytes(*pages))));
        memory.events.extend([
            ("memory_refills", self.buddy.refills),
            ("compactions", self.buddy.compactions),
            ("compacted_bytes", bytes(self.buddy.moved)),
        ]);
    }
}
