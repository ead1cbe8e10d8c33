//! Set-associative caches that see every line of a line-level trace.

use super::{LINE_BYTES, LINES_IN_PAGE, Line};
use crate::hash::scatter;
use crate::lru::Lru;
use crate::{CacheSpec, Geometry, Machine};

/// Among the tables' lines, where there is no table.
const FIRST_FOREIGN_LINE: u64 = 3 << 62;

pub(crate) struct ExactCaches {
    levels: Vec<Lru>,
    favours_tables: bool,
    /// Other machines fill the last cache once in a lifetime: at this rate, with so many lines so
    /// far, and with so many due.
    foreign_lines_a_cycle: f64,
    foreign_lines: u64,
    due: f64,
}

impl ExactCaches {
    pub fn new(machine: &Machine) -> Self {
        let level = |cache: &CacheSpec| {
            let geometry = Geometry { entries: cache.size / LINE_BYTES, ways: cache.ways };
            if machine.favour_tables { Lru::unindexed(geometry) } else { Lru::new(geometry) }
        };
        let levels = machine.caches.iter().map(level).collect();
        let shared = machine.caches.last().zip(machine.last_cache_lifetime);
        let foreign_lines_a_cycle =
            shared.map_or(0.0, |(it, lifetime)| (it.size / LINE_BYTES) as f64 / lifetime as f64);
        let favours_tables = machine.favour_tables;
        Self { levels, favours_tables, foreign_lines_a_cycle, foreign_lines: 0, due: 0.0 }
    }

    pub fn pass(&mut self, cycles: u64) {
        let Some(last) = self.levels.last_mut() else { return };
        self.due += cycles as f64 * self.foreign_lines_a_cycle;
        for _ in 0..(self.due as u64).min(last.entries()) {
            self.foreign_lines += 1;
            last.touch(scatter(self.foreign_lines), FIRST_FOREIGN_LINE + self.foreign_lines);
        }
        self.due = self.due.fract();
    }

    #[inline(always)]
    pub fn read(&mut self, Line(line): Line) -> usize {
        let physical = scatter(line / LINES_IN_PAGE) * LINES_IN_PAGE + line % LINES_IN_PAGE;
        let hits = |(number, cache): (usize, &mut Lru)| {
            // The first level is too small to give half of it away.
            if self.favours_tables && number > 0 {
                cache.touch_favouring(physical, line, Line::is_one)
            } else {
                cache.touch(physical, line)
            }
        };
        self.levels.iter_mut().enumerate().position(hits).unwrap_or(self.levels.len())
    }
}
