//! Caches for a page-level trace, which names only one data line in 64.
//!
//! Those lines, and one page-table line in 64, compete in caches of a 64th of the real size. What
//! such a miniature evicts shows how long an unused line survives in the real cache, and so a
//! page-table line hits in a level if it was used after that level's latest victim.

use pagelab_trace::Detail;
use rustc_hash::FxHashMap;

use super::{Caches, LINE_BYTES, LINES_IN_PAGE, TableLine, scatter};
use crate::{CacheSpec, Machine};

#[derive(Clone, Copy)]
struct Entry {
    line: u64,
    last_use: u64,
}

struct Miniature {
    ways: usize,
    entries: Vec<Entry>,
    /// When the latest victim was last used.
    horizon: u64,
    latency: u64,
}

impl Miniature {
    fn new(spec: &CacheSpec) -> Self {
        let lines = (spec.size / LINE_BYTES / LINES_IN_PAGE as usize).max(1);
        let ways = spec.ways.min(lines);
        let entries = vec![Entry { line: u64::MAX, last_use: 0 }; lines / ways * ways];
        Self { ways, entries, horizon: 0, latency: spec.latency }
    }

    fn hits(&mut self, line: u64, now: u64) -> bool {
        let set = scatter(line) as usize % (self.entries.len() / self.ways);
        let set = &mut self.entries[set * self.ways..][..self.ways];
        if let Some(entry) = set.iter_mut().find(|entry| entry.line == line) {
            entry.last_use = now;
            return true;
        }
        let victim = set.iter_mut().min_by_key(|entry| entry.last_use).expect("a set has a way");
        self.horizon = std::mem::replace(victim, Entry { line, last_use: now }).last_use;
        false
    }
}

pub(crate) struct SampledCaches {
    levels: Vec<Miniature>,
    memory_latency: u64,
    last_use: FxHashMap<TableLine, u64>,
    now: u64,
}

impl Caches for SampledCaches {
    const DETAIL: Detail = Detail::Pages;

    fn new(machine: &Machine) -> Self {
        let levels = machine.caches.iter().map(Miniature::new).collect();
        Self {
            levels,
            memory_latency: machine.memory_latency,
            last_use: FxHashMap::default(),
            now: 0,
        }
    }

    fn touch_data(&mut self, page: u64) {
        self.now += 1;
        for level in &mut self.levels {
            if level.hits(page, self.now) {
                break;
            }
        }
    }

    #[inline(always)]
    fn read_table(&mut self, line: TableLine) -> u64 {
        self.now += 1;
        let last_use = self.last_use.insert(line, self.now).unwrap_or(0);
        // From the farthest level in, so that the choice compiles to conditional moves.
        let levels = self.levels.iter().rev();
        let latency = levels.fold(self.memory_latency, |far, level| {
            if last_use > level.horizon { level.latency } else { far }
        });
        if line.0 % LINES_IN_PAGE == scatter(line.0 / LINES_IN_PAGE) % LINES_IN_PAGE {
            self.touch_data(line.0);
        }
        latency
    }
}
