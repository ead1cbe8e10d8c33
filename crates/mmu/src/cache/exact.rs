//! Set-associative caches that see every line of a line-level trace.

use pagelab_trace::Detail;

use super::{Caches, LINE_BYTES, LINES_IN_PAGE, TableLine, scatter};
use crate::lru::Lru;
use crate::{Geometry, Machine};

pub(crate) struct ExactCaches {
    levels: Vec<(Lru, u64)>,
    memory_latency: u64,
}

impl ExactCaches {
    #[inline(always)]
    fn read(&mut self, line: u64) -> u64 {
        let physical = scatter(line / LINES_IN_PAGE) * LINES_IN_PAGE + line % LINES_IN_PAGE;
        let mut levels = self.levels.iter_mut();
        levels
            .find_map(|(cache, latency)| cache.touch(physical, line).then_some(*latency))
            .unwrap_or(self.memory_latency)
    }
}

impl Caches for ExactCaches {
    const DETAIL: Detail = Detail::Lines;

    fn new(machine: &Machine) -> Self {
        let levels = machine.caches.iter().map(|cache| {
            (
                Lru::new(Geometry { entries: cache.size / LINE_BYTES, ways: cache.ways }),
                cache.latency,
            )
        });
        Self { levels: levels.collect(), memory_latency: machine.memory_latency }
    }

    #[inline(always)]
    fn touch_data(&mut self, line: u64) {
        self.read(line);
    }

    #[inline(always)]
    fn read_table(&mut self, line: TableLine) -> u64 {
        self.read(line.0)
    }
}
