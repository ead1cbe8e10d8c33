//! One row's counts for one trace.

use pagelab_trace::AccessKind;
use rustc_hash::FxHashMap;

use super::blame::Blame;
use super::pace::Pace;
use super::{Miss, Process};
use crate::pages::{ORDER_2M, bytes, local};
use crate::{Burst, Outcome, Place, RegionMisses};

/// What one miss has cost, with its prefetches.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub reads: u64,
    pub active: u64,
    pub exposed: u64,
}

pub(super) struct Tally {
    pub outcome: Outcome,
    profile: Option<FxHashMap<Place, RegionMisses>>,
    pub blame: Option<Blame>,
    pub pace: Pace,
}

impl Tally {
    /// For that many caches.
    pub fn new(caches: usize, profile: bool, blame: bool) -> Self {
        let (profile, blame) = (profile.then(FxHashMap::default), blame.then(Blame::default));
        Self { outcome: blank_outcome(caches + 1), profile, blame, pace: Pace::default() }
    }

    pub fn has_places(&self) -> bool {
        self.profile.is_some() || self.blame.is_some()
    }

    pub fn start_counting(&mut self) {
        self.outcome = blank_outcome(self.outcome.walk_refs_by_level.len());
        self.profile.iter_mut().for_each(FxHashMap::clear);
        self.blame.iter_mut().for_each(Blame::start_counting);
    }

    #[inline(always)]
    pub fn count(&mut self, miss: &Miss, process: &Process, is_served: bool, cost: Cost) {
        let (outcome, weight) = (&mut self.outcome, process.weight);
        let is_data = miss.kind != AccessKind::Fetch;
        let counts = if is_data { &mut outcome.data } else { &mut outcome.fetches };
        let [hits, walks, cold] =
            [is_served, !is_served, miss.is_cold].map(|it| u64::from(it) * weight);
        counts.l2_hits += hits;
        counts.walks += walks;
        counts.walk_refs += cost.reads * weight;
        counts.walk_cycles += cost.active * weight;
        counts.exposed_cycles += cost.exposed * weight;
        if cold > 0 {
            counts.cold_misses += cold;
            counts.cold_walks += walks;
            counts.cold_walk_refs += cost.reads * weight;
        }
        if let Some(burst) = process.burst.filter(|_| is_data) {
            let burst = burst_of(outcome, burst);
            burst.l1_misses += weight;
            burst.walks += walks;
            burst.walk_cycles += cost.active * weight;
        }
        if self.has_places() && weight > 0 {
            self.place(miss, process, hits, walks);
        }
    }

    /// Plain misses that the L2 TLB has served.
    pub fn count_hits(&mut self, process: &Process, hits: u64, exposed: u64) {
        self.outcome.data.l2_hits += hits * process.weight;
        self.outcome.data.exposed_cycles += exposed * process.weight;
        if let Some(burst) = process.burst.filter(|_| hits > 0) {
            burst_of(&mut self.outcome, burst).l1_misses += hits * process.weight;
        }
    }

    fn place(&mut self, miss: &Miss, process: &Process, hits: u64, walks: u64) {
        let address = bytes(local(miss.page.block(ORDER_2M).start));
        let place = Place { program: process.program, address, kind: miss.memory };
        if let Some(profile) = &mut self.profile {
            let region = profile.entry(place).or_default();
            region.l2_hits += hits;
            region.walks += walks;
        }
        if let Some(blame) = self.blame.as_mut().filter(|_| walks > 0) {
            blame.count(miss.page, miss.addresses, miss.kind, place, walks);
        }
    }

    pub fn finish(self) -> Outcome {
        let mut profile: Vec<_> = self.profile.into_iter().flatten().collect();
        profile.sort_unstable_by_key(|(place, _)| *place);
        Outcome { profile, blamed: self.blame.map(Blame::finish), ..self.outcome }
    }
}

#[inline(always)]
fn burst_of(outcome: &mut Outcome, number: usize) -> &mut Burst {
    if number >= outcome.bursts.len() {
        outcome.bursts.resize(number + 1, Burst::default());
    }
    &mut outcome.bursts[number]
}

fn blank_outcome(levels: usize) -> Outcome {
    let none = vec![0; levels];
    Outcome { walk_refs_by_level: none.clone(), data_refs_by_level: none, ..Outcome::default() }
}
