//! What a simulation yields. All counts are for the data side.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// H: L1 TLB misses that hit in the L2 TLB.
    pub l2_hits: u64,
    /// M: misses in both levels.
    pub walks: u64,
    /// Page-table entries read from the caches or memory.
    pub walk_refs: u64,
    /// C: the summed latency of those reads.
    pub walk_cycles: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RegionMisses {
    pub l2_hits: u64,
    pub walks: u64,
}

/// One design's results, summed over address spaces.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub counts: Counts,
    /// By the address of each 2 MiB region; empty unless a profile was asked for.
    pub profile: BTreeMap<u64, RegionMisses>,
}

impl Outcome {
    pub(crate) fn absorb(&mut self, other: Self) {
        self.counts.l2_hits += other.counts.l2_hits;
        self.counts.walks += other.counts.walks;
        self.counts.walk_refs += other.counts.walk_refs;
        self.counts.walk_cycles += other.counts.walk_cycles;
        for (region, misses) in other.profile {
            let sum = self.profile.entry(region).or_default();
            sum.l2_hits += misses.l2_hits;
            sum.walks += misses.walks;
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Simulation {
    pub instructions: u64,
    pub accesses: u64,
    /// The start and end of each thread's stack.
    pub stacks: BTreeSet<(u64, u64)>,
    /// In the order of the designs.
    pub outcomes: Vec<Outcome>,
}
