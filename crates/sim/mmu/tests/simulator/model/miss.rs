//! What becomes of an L1 miss, and what it costs. A core's window is nothing, or the whole script.

use pagelab_mmu::{Counts, Outcome};
use pagelab_trace::AccessKind;

use super::caches::{Caches, Line};
use super::core::{Core, entries};
use super::process::{Page, Process};
use super::rules::number;
use super::tlb::Entry;
use super::units::Unit;
use super::{ALL, block};
use crate::setup::Setup;

/// The walks that are under way together.
#[derive(Default)]
pub struct Round {
    /// When each has ended, and on which walker.
    ends: Vec<(u64, usize)>,
    waited: u64,
}

impl Round {
    fn end(&self) -> u64 {
        self.ends.iter().map(|it| it.0).max().unwrap_or(0)
    }

    fn add(&mut self, cycles: u64, walkers: usize) -> u64 {
        let free_at = |walker| self.ends.iter().filter(|it| it.1 == walker).map(|it| it.0).max();
        let walker = (0..walkers).min_by_key(|it| free_at(*it)).unwrap();
        self.ends.push((free_at(walker).unwrap_or(0) + cycles, walker));
        self.ends[self.ends.len() - 1].0
    }
}

pub struct Miss<'a> {
    pub setup: &'a Setup,
    pub process: &'a Process,
    /// The process as it would be with eager paging.
    pub eager: &'a Process,
    pub space: usize,
    pub core: &'a mut Core,
    pub caches: &'a mut Caches,
    pub outcome: &'a mut Outcome,
    pub page: u64,
    pub kind: AccessKind,
    pub instruction: u64,
    pub faulted: bool,
    pub is_cold: bool,
}

impl Miss<'_> {
    fn counts(&mut self) -> &mut Counts {
        if self.kind == AccessKind::Fetch {
            &mut self.outcome.fetches
        } else {
            &mut self.outcome.data
        }
    }

    fn count(&mut self, event: &'static str, happened: bool) -> bool {
        if happened {
            *self.outcome.events.entry(event).or_default() += 1;
        }
        happened
    }

    fn global(&self, page: u64) -> u64 {
        (self.space as u64) << 45 | page
    }

    /// Returns its cycles.
    fn note_read(&mut self, level: usize) -> u64 {
        let (machine, is_cold) = (&self.setup.machine, self.is_cold);
        self.counts().walk_refs += 1;
        self.counts().cold_walk_refs += u64::from(is_cold);
        self.outcome.walk_refs_by_level[level] += u64::from(self.kind != AccessKind::Fetch);
        machine.caches.get(level).map_or(machine.memory_latency, |it| it.latency)
    }

    fn read(&mut self, line: Line) -> u64 {
        let level = self.caches.read(line);
        self.note_read(level)
    }

    fn walk(&mut self, page: u64) -> u64 {
        let absent = Page { first: page, order: 0, frame: 0, is_protected: false };
        let (mapped, options) = (self.process.page_at(page).unwrap_or(absent), &self.setup.options);
        let own = self.core.unit.walk(options, (self.space as u64) << 45 | page);
        let lines = own.unwrap_or_else(|| {
            self.core.walker.walk(self.space, page, mapped, options["aliases"] == "pointer")
        });
        self.setup.machine.walk_overhead + lines.into_iter().map(|it| self.read(it)).sum::<u64>()
    }

    /// Returns when that ends.
    fn occupy_walker(&mut self, cycles: u64) -> u64 {
        if self.setup.machine.window == 0 {
            self.core.round = Round::default();
        }
        let before = self.core.round.end();
        let end = self.core.round.add(cycles, self.setup.machine.walkers);
        self.counts().walk_cycles += self.core.round.end() - before;
        end
    }

    fn wait_until(&mut self, time: u64) {
        self.counts().exposed_cycles += time.saturating_sub(self.core.round.waited);
        self.core.round.waited = self.core.round.waited.max(time);
    }

    /// Whether the design's hardware has the entry, and the cycles that it takes to ask.
    fn ask_unit(&mut self, mapped: Page) -> (bool, u64) {
        let (page, options) = (self.global(self.page), &self.setup.options);
        match &mut self.core.unit {
            Unit::ThirdLevel(tlb) => {
                let hit = tlb.touch(page, page);
                (self.count("l3_hits", hit), 0)
            }
            Unit::InMemory(tlb) => {
                let (hit, set) = (tlb.touch(page, page), page % tlb.sets.len() as u64);
                (self.count("memory_tlb_hits", hit), self.read(Line::Own(set)))
            }
            Unit::Victima(valid) => {
                let level = self.caches.read(Line::Own(page / 8));
                let is_near = (level as u64) < number(&options["level"])
                    && level < self.setup.machine.caches.len();
                let hit = is_near && valid.contains(&page);
                if !hit {
                    let is_mapped = |it: &u64| self.process.page_at(it % ALL.end).is_some();
                    valid.extend(block(page, 3).filter(is_mapped));
                }
                (
                    self.count("cached_entry_hits", hit),
                    if is_near { self.note_read(level) } else { 0 },
                )
            }
            unit => (unit.skewed_hits(options, page, mapped.order), 0),
        }
    }

    fn prefetch(&mut self, page: u64) {
        let entry = self
            .process
            .page_at(page)
            .map(|it| entries(self.setup, self.process, page, it)[1].clone());
        if !entry.as_ref().is_some_and(|it| self.core.prefetched.contains(it)) {
            self.count("prefetches", true);
            let cycles = self.walk(page);
            self.occupy_walker(cycles);
            self.core.prefetched.extend(entry);
            let excess =
                self.core.prefetched.len().saturating_sub(self.setup.machine.prefetch_entries);
            self.core.prefetched.drain(..excess);
        }
    }

    pub fn serve(mut self, entry: &Entry, mapped: Page) {
        let (machine, page, is_data) =
            (&self.setup.machine, self.page, self.kind != AccessKind::Fetch);
        let reads_before = self.counts().walk_refs;
        let access = (entry, page, self.kind, self.faulted);
        let is_hit = self.core.hits_l2(self.setup, self.eager, access, &mut self.outcome.events);
        let (mut is_served, mut cycles) = (is_hit, 0);
        if !is_hit && is_data {
            if self.core.prefetched.contains(entry) {
                self.core.prefetched.retain(|it| it != entry);
                is_served = self.count("prefetch_hits", true);
                if machine.window > 0 {
                    self.wait_until(self.core.round.end());
                }
            } else {
                (is_served, cycles) = self.ask_unit(mapped);
                is_served &= !self.faulted;
            }
        }
        if !is_served {
            cycles += self.walk(page);
        }
        if cycles > 0 {
            let end = self.occupy_walker(cycles);
            self.wait_until(match self.kind {
                AccessKind::Store => end.saturating_sub(self.core.data_latency).max(cycles),
                _ => end,
            });
            self.core.walked = Some(page);
        }
        if !is_hit && is_data {
            for distance in self.core.unit.predict(&self.setup.options, page, self.instruction) {
                self.prefetch(page.wrapping_add_signed(distance) % ALL.end);
            }
        }
        if self.kind != AccessKind::Store || machine.window == 0 {
            self.counts().exposed_cycles += machine.l2_tlb_latency;
            if self.counts().walk_refs > reads_before {
                self.core.round = Round::default();
            }
        }
        let is_cold = self.is_cold;
        let counts = self.counts();
        *if is_served { &mut counts.l2_hits } else { &mut counts.walks } += 1;
        counts.cold_misses += u64::from(is_cold);
        counts.cold_walks += u64::from(is_cold && !is_served);
    }
}
