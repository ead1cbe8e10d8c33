//! An L1 miss on its way through the L2 TLB and the walker.

use pagelab_trace::AccessKind;
use rustc_hash::FxHashSet;

use super::tally::{Cost, Tally};
use super::{Miss, Process};
use crate::cache::{Caches, Line};
use crate::designs::{Lookup, Unit};
use crate::frames::Frame;
use crate::os::Os;
use crate::pages::{Order, Page, Pages};
use crate::tlb::{Entry, Prefetched, SecondLevel};
use crate::translator::Translator;
use crate::walk::{Leaf, Overlap, Walker};
use crate::{Machine, Perfect};

/// What one core has behind its L1 TLB, whatever the design.
pub(super) struct Mmu {
    pub l2: SecondLevel,
    prefetched: Prefetched,
    walker: Walker,
    pub overlap: Overlap,
}

impl Mmu {
    pub fn new(machine: &Machine) -> Self {
        Self {
            l2: SecondLevel::new(&machine.l2_tlb, &machine.l2_itlb),
            prefetched: Prefetched::new(machine.prefetch_entries),
            walker: Walker::new(machine),
            overlap: Overlap::new(machine),
        }
    }

    pub fn invalidate(&mut self, pages: &Pages) {
        self.l2.invalidate(pages);
        self.prefetched.invalidate(pages);
    }
}

/// What all of a row's cores have alike.
pub(super) struct Rules {
    pub translator: Translator,
    pub machine: Machine,
    /// For each cache level, and then memory.
    pub latencies: Vec<u64>,
    pub counts_only: bool,
}

impl Rules {
    /// The core hides a lookup in the L2 TLB unless it has nothing else to do.
    #[inline(always)]
    pub fn exposed_by_lookups(&self, all: u64, awaited: u64) -> u64 {
        self.machine.l2_tlb_latency * if self.machine.window == 0 { all } else { awaited }
    }
}

pub(super) struct Passage<'a> {
    pub os: &'a Os,
    pub(super) miss: &'a Miss,
    pub(super) process: &'a Process,
    pub(super) rules: &'a Rules,
    pub(super) mmu: &'a mut Mmu,
    pub(super) caches: &'a mut Caches,
    pub(super) tally: &'a mut Tally,
    /// Pages that the OS has mapped since this miss, if it is dealt with late.
    pub(super) mapped_later: Option<&'a FxHashSet<u64>>,
    /// The cycles of the walk that is under way.
    pub(super) spent: u64,
    pub(super) cost: Cost,
}

impl Lookup for Passage<'_> {
    fn page(&self) -> Page {
        self.miss.page
    }

    fn order(&self) -> Order {
        self.miss.leaf.order
    }

    fn frame(&self) -> Frame {
        self.os.frame(self.page())
    }

    fn instruction(&self) -> u64 {
        self.miss.addresses.instruction()
    }

    #[inline(always)]
    fn count(&mut self, event: &'static str) {
        *self.tally.outcome.events.entry(event).or_default() += self.process.weight;
    }

    fn charge(&mut self, cycles: u64) {
        self.spent += cycles;
    }

    fn read(&mut self, line: Line) {
        let level = self.caches.read_table(line);
        self.note_read(level);
    }

    fn read_if_cached(&mut self, line: Line, levels: usize) -> bool {
        let level = self.caches.read_table(line);
        let is_cached = level < levels.min(self.rules.machine.caches.len());
        if is_cached {
            self.note_read(level);
        }
        is_cached
    }

    fn eager_range(&self) -> Option<Pages> {
        self.os.contiguous_range(self.miss.page)
    }

    fn is_mapped(&self, page: Page) -> bool {
        self.entry_of(page).is_some()
    }

    fn fill(&mut self, page: Page) {
        if let Some((entry, _)) = self.entry_of(page).filter(|it| !self.mmu.prefetched.holds(it.0))
        {
            self.mmu.prefetched.insert(entry);
        }
    }

    fn prefetch(&mut self, page: Page) {
        let found = self.entry_of(page);
        if found.is_some_and(|(entry, _)| self.mmu.prefetched.holds(entry)) {
            return;
        }
        self.count("prefetches");
        let demand = std::mem::take(&mut self.spent);
        self.walk(page, found.map(|it| it.1).unwrap_or_default());
        self.mmu.overlap.reach(self.miss.time);
        self.cost.active += self.mmu.overlap.walk(std::mem::replace(&mut self.spent, demand)).0;
        found.into_iter().for_each(|(entry, _)| self.mmu.prefetched.insert(entry));
    }
}

impl Passage<'_> {
    #[inline(always)]
    fn note_read(&mut self, level: usize) {
        self.spent += self.rules.latencies[level];
        self.cost.reads += 1;
        let is_data = self.miss.kind != AccessKind::Fetch;
        self.tally.outcome.walk_refs_by_level[level] += u64::from(is_data) * self.process.weight;
    }

    fn entry_of(&self, page: Page) -> Option<(Entry, Leaf)> {
        let mapping = self.os.mapping(page)?;
        let translation = self.rules.translator.translate(page, mapping, self.os);
        let is_later = self.mapped_later.is_some_and(|it| it.contains(&mapping.first));
        (!is_later).then_some((translation.l2, translation.leaf))
    }

    #[inline(always)]
    fn walk(&mut self, page: Page, leaf: Leaf) {
        if self.rules.counts_only {
            return;
        }
        let (weight, is_data) = (self.process.weight, self.miss.kind != AccessKind::Fetch);
        self.spent += self.rules.machine.walk_overhead;
        self.mmu.walker.walk(page, leaf, |line| {
            let level = self.caches.read_table(line);
            self.spent += self.rules.latencies[level];
            self.cost.reads += 1;
            self.tally.outcome.walk_refs_by_level[level] += u64::from(is_data) * weight;
        });
    }

    /// Whether the L2 TLB, or what a design has beside it, serves the miss. Otherwise it is filled.
    #[inline(always)]
    pub(super) fn hits_l2(&mut self, unit: Option<&mut (dyn Unit + 'static)>) -> bool {
        let &Miss { page, kind, entry, faulted, .. } = self.miss;
        if self.rules.machine.perfect == Some(Perfect::L2) {
            true
        } else if unit
            .is_some_and(|it| !faulted && kind != AccessKind::Fetch && it.hits_beside_l2(self))
        {
            _ = self.mmu.l2.holds(entry, page, kind) && self.mmu.l2.hits(entry, page, kind);
            true
        } else {
            self.mmu.l2.hits(entry, page, kind)
        }
    }

    /// Whether the prefetch buffer serves it. The prefetch may still be under way.
    #[inline(always)]
    pub(super) fn was_prefetched(&mut self) -> bool {
        let is_hit =
            self.miss.kind != AccessKind::Fetch && self.mmu.prefetched.take(self.miss.entry);
        if is_hit {
            self.count("prefetch_hits");
            self.mmu.overlap.reach(self.miss.time);
            self.cost.exposed += self.mmu.overlap.wait_until(self.mmu.overlap.all_done());
        }
        is_hit
    }

    /// Nothing can have the entry of a page that has only now been mapped.
    #[inline(always)]
    pub(super) fn hits_after_l2(&mut self, unit: Option<&mut (dyn Unit + 'static)>) -> bool {
        let is_data = self.miss.kind != AccessKind::Fetch;
        unit.is_some_and(|it| is_data && it.hits_after_l2(self)) && !self.miss.faulted
    }

    /// By the CPU's own walker, unless a design has replaced that.
    #[inline(always)]
    pub(super) fn walk_for_miss(&mut self, is_replaced: impl FnOnce(&mut Self) -> bool) {
        match is_replaced(self) {
            true => self.spent += self.rules.machine.walk_overhead,
            false => self.walk(self.miss.page, self.miss.leaf),
        }
    }

    /// The program waits for all that has been spent so far.
    #[inline(always)]
    pub(super) fn wait(&mut self) {
        if self.spent > 0 {
            let (overlap, cycles) = (&mut self.mmu.overlap, std::mem::take(&mut self.spent));
            overlap.reach(self.miss.time);
            let (active, end) = overlap.walk(cycles);
            let hidden = if self.miss.is_awaited { 0 } else { overlap.hidden(end - cycles) };
            self.cost.active += active;
            self.cost.exposed += overlap.wait_until(end - hidden);
            overlap.expect_data(self.miss.page);
        }
    }

    #[inline(always)]
    pub(super) fn finish(mut self, is_served: bool) {
        self.wait();
        self.cost.exposed += self.rules.exposed_by_lookups(1, self.miss.is_awaited.into());
        if self.miss.is_awaited && (!is_served || self.cost.reads > 0) {
            self.mmu.overlap.end_round();
        }
        if self.rules.machine.last_cache_lifetime.is_some() {
            self.caches.pass(self.tally.pace.reach(self.miss) + self.cost.exposed);
        }
        self.tally.count(self.miss, self.process, is_served, self.cost);
    }
}
