//! The hardware that a process runs on.

use pagelab_trace::Detail;
use rustc_hash::FxHashMap;

use crate::cache::Caches;
use crate::designs::{Design, Unit};
use crate::pages::Pages;
use crate::tlb::{Bindings, FirstLevel, SecondLevel};
use crate::walk::Walker;
use crate::{Error, Machine};

pub(super) struct Core {
    /// Unique in the simulation.
    pub id: u32,
    pub l1: FirstLevel,
    pub l2: SecondLevel,
    pub walker: Walker,
    pub unit: Option<Box<dyn Unit>>,
}

impl Core {
    pub fn new(machine: &Machine, design: &dyn Design, id: u32) -> Result<Self, Error> {
        Ok(Self {
            id,
            l1: FirstLevel::new(machine)?,
            l2: SecondLevel::new(&machine.l2_tlb, &machine.l2_itlb),
            walker: Walker::new(machine),
            unit: design.new_unit(),
        })
    }

    pub fn invalidate(&mut self, pages: &Pages, bindings: &mut Bindings) {
        self.l1.invalidate(pages, bindings);
        self.l2.invalidate(pages);
        if let Some(unit) = &mut self.unit {
            unit.invalidate(pages);
        }
    }
}

/// Cores that share data caches.
pub(super) struct Package {
    pub cores: Vec<Option<Core>>,
    pub caches: Caches,
    /// The core of each live thread, and the number of those on each core.
    seats: FxHashMap<u64, usize>,
    loads: Vec<u64>,
}

impl Package {
    pub fn new(machine: &Machine, detail: Detail) -> Self {
        let caches = Caches::new(machine, detail);
        Self { cores: Vec::new(), caches, seats: FxHashMap::default(), loads: Vec::new() }
    }

    /// A thread stays on its core. A new one takes the first with the fewest threads.
    pub fn seat(&mut self, thread: u64, most_cores: Option<u64>) -> usize {
        *self.seats.entry(thread).or_insert_with(|| {
            if !self.loads.contains(&0)
                && (self.loads.len() as u64) < most_cores.unwrap_or(u64::MAX)
            {
                self.loads.push(0);
            }
            let core = (0..self.loads.len()).min_by_key(|core| self.loads[*core]).unwrap_or(0);
            self.loads[core] += 1;
            core
        })
    }

    pub fn unseat(&mut self, thread: u64) {
        if let Some(core) = self.seats.remove(&thread) {
            self.loads[core] -= 1;
        }
    }

    /// Those that a shootdown interrupts. An idle core drops its entries without one.
    pub fn cores_besides(&self, own: usize) -> u64 {
        self.loads.iter().enumerate().filter(|(core, load)| *core != own && **load > 0).count()
            as u64
    }
}
