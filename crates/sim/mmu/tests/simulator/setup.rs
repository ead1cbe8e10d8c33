//! A design on a machine, and running the simulator on it.

use pagelab_mmu::{
    CacheSpec, Counts, Error, Geometry, Host, Interval, Machine, Outcome, PhysicalMemory, Replay,
    Simulation, TlbSpec, Variant,
};
use pagelab_trace::Detail;
use serde_json::{Value, json};

use crate::script::{G1, K4, M2, Script};

#[derive(Clone, Debug)]
pub struct Setup {
    pub design: &'static str,
    pub options: Value,
    pub machine: Machine,
    pub memory: PhysicalMemory,
    pub detail: Detail,
    pub premapped: bool,
}

pub fn array(entries: usize, ways: usize, sizes: &[u64]) -> TlbSpec {
    TlbSpec { geometry: Geometry { entries, ways }, sizes: sizes.to_vec(), ..TlbSpec::default() }
}

/// Skylake's TLBs, before one cache that evicts nothing in these tests.
pub fn skylake() -> Machine {
    let walk_caches = [(2, 2), (2, 2), (4, 4), (32, 4)];
    Machine {
        l1_tlb: vec![array(64, 4, &[K4]), array(32, 4, &[M2]), array(4, 4, &[G1])],
        l2_tlb: vec![array(1536, 12, &[K4, M2]), array(16, 4, &[G1])],
        l1_itlb: vec![array(128, 8, &[K4]), TlbSpec { splits: vec![G1], ..array(8, 8, &[M2]) }],
        walk_caches: walk_caches.map(|(entries, ways)| Geometry { entries, ways }).into(),
        caches: vec![CacheSpec { size: 16 << 20, ways: 16, latency: 7 }],
        memory_latency: 100,
        walkers: 1,
        prefetch_entries: 64,
        levels: 4,
        ..Machine::default()
    }
}

impl Setup {
    pub fn new(design: &'static str, options: Value) -> Self {
        let memory = PhysicalMemory::default();
        Self {
            design,
            options,
            machine: skylake(),
            memory,
            detail: Detail::Pages,
            premapped: false,
        }
    }

    pub fn plain(design: &'static str) -> Self {
        Self::new(design, json!({}))
    }

    pub fn all_on(page_size: u64) -> Self {
        Self::new("mosaic", json!({ "windows": [[0, 1u64 << 57, page_size]] }))
    }

    pub fn with_frames(mut self, frames: u64) -> Self {
        self.memory.contiguous = Some(frames * K4);
        self
    }

    /// The number of free blocks of each order.
    pub fn with_blocks(mut self, blocks: &[u64]) -> Self {
        self.memory.blocks = blocks.to_vec();
        self
    }

    pub fn hosted(mut self, page_size: u64, levels: usize, splintered: f64) -> Self {
        self.machine.host = Some(Host { page_size, levels, splintered, contiguity: 0.0 });
        self
    }

    pub fn variant(&self) -> Variant {
        Variant {
            blame: false,
            label: self.design.into(),
            design: self.design.into(),
            options: self.options.clone(),
            machine: self.machine.clone(),
            memory: self.memory.clone(),
            curve: None,
            has_sibling: false,
            premapped: self.premapped,
            profile: false,
            judge: None,
        }
    }

    pub fn simulate(&self, script: &Script, interval: Interval) -> Result<Simulation, Error> {
        let replay = Replay::new(vec![self.variant()], self.detail, 1)?;
        replay.run(script.trace(self.detail), None, interval, || Ok(()))
    }

    /// `None` if memory runs out.
    pub fn try_run(&self, script: &Script) -> Option<Outcome> {
        match self.simulate(script, Interval::default()) {
            Ok(mut simulation) => simulation.outcomes.pop(),
            Err(Error::InVariant { cause, .. }) if matches!(*cause, Error::OutOfMemory) => None,
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn run(&self, script: &Script) -> Outcome {
        self.try_run(script).expect("memory suffices")
    }

    /// Counts only what `rest` adds to the script.
    pub fn run_after(&self, warm_up: Script, rest: impl Fn(Script) -> Script) -> Outcome {
        let interval = Interval { warmup: warm_up.accesses(), ..Interval::default() };
        // Any notice ends a stretch, and so lets the interval begin exactly here.
        let script = rest(warm_up.call(pagelab_trace::Notice::End));
        self.simulate(&script, interval).unwrap().outcomes.remove(0)
    }

    pub fn run_beside(&self, script: &Script, sibling: &Script) -> Outcome {
        let variant = Variant { has_sibling: true, ..self.variant() };
        let replay = Replay::new(vec![variant], self.detail, 1).unwrap();
        let (trace, sibling) = (script.trace(self.detail), sibling.trace(self.detail));
        replay.run(trace, Some(sibling), Interval::default(), || Ok(())).unwrap().outcomes.remove(0)
    }
}

pub fn l1_misses(counts: Counts) -> u64 {
    counts.l2_hits + counts.walks
}

/// One of the OS model's events.
pub fn event(outcome: &Outcome, name: &str) -> u64 {
    outcome.memory.events.get(name).copied().unwrap_or(0)
}

/// The size in KiB and the number of the pages at the peak, smallest first.
pub fn pages(outcome: &Outcome) -> Vec<(u64, u64)> {
    outcome.memory.pages.iter().map(|(size, count)| (size >> 10, *count)).collect()
}
