//! The cores that a process's threads run on, with their L1 TLBs.

use rustc_hash::FxHashMap;

use super::level::Level;

pub(super) struct Core {
    /// Unique in the simulation.
    pub id: u32,
    pub l1: Level,
}

/// Cores that share data caches.
#[derive(Default)]
pub(super) struct Package {
    pub cores: Vec<Option<Core>>,
    /// The core of each live thread, and the number of those on each core.
    seats: FxHashMap<u64, usize>,
    loads: Vec<u64>,
}

impl Package {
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
