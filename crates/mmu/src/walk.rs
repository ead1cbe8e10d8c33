//! The page walker of a four-level radix table, with its caches of upper-level entries.

use pagelab_pool::PageSize;

use crate::cache::{Caches, TableLine};
use crate::lru::Lru;
use crate::{Counts, Machine};

/// Levels count up from the page table, which is level 0.
const TOP_LEVEL: usize = 3;

pub(crate) struct Walker {
    /// For levels 1 to 3.
    caches: [Lru; TOP_LEVEL],
}

impl Walker {
    pub fn new(machine: &Machine) -> Self {
        let mut caches = machine.walk_caches.map(Lru::new);
        caches.reverse();
        Self { caches }
    }

    #[inline(always)]
    pub fn walk(
        &mut self,
        address: u64,
        size: PageSize,
        memory: &mut impl Caches,
        counts: &mut Counts,
    ) {
        let entry = |level: usize| address >> (12 + 9 * level);
        let leaf = size as usize;
        // The deepest hit wins; the caches below it are filled by the walk.
        let mut top = leaf;
        while top < TOP_LEVEL && !self.caches[top].touch(entry(top + 1), entry(top + 1)) {
            top += 1;
        }
        counts.walks += 1;
        for level in (leaf..top + 1).rev() {
            counts.walk_refs += 1;
            counts.walk_cycles += memory.read_table(TableLine::holding(level, entry(level)));
        }
    }
}
