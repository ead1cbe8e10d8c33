//! Caches for a page-level trace, which names only one data line in 64.
//!
//! Those lines, and one page-table line in 64, compete in caches of a 64th of the real size. A set
//! of such a scaled cache is as busy as a real one, so any page-table line hits in a level if it
//! was used after the oldest line in the set that it maps to. As in a real cache, a line's place in
//! its page has a say in its set, so that a stride of whole pages leaves the other sets alone.

use std::hint::select_unpredictable;

use pagelab_trace::slot_of;
use rustc_hash::FxHashMap;

use super::{LINE_BYTES, LINES_IN_PAGE, Line};
use crate::hash::scatter;
use crate::pages::{Page, local};
use crate::{CacheSpec, Machine};

/// With fewer, the age of a set's oldest line would vary too much.
const FEWEST_WAYS: usize = 4;
/// In cycles: weeks, and yet small enough to multiply.
const UNLIMITED_LIFETIME: u64 = 1 << 54;

#[derive(Clone, Copy)]
struct Entry {
    line: u64,
    last_use: u64,
}

struct ScaledCache {
    ways: usize,
    /// A line's place in its page chooses among so many sets, and a hash among so many groups of those.
    columns: usize,
    rows: u64,
    entries: Vec<Entry>,
    /// For each set, when its oldest entry was last used; 0 while it has room.
    horizons: Vec<u64>,
}

impl ScaledCache {
    fn new(spec: &CacheSpec) -> Self {
        let lines = (spec.size / LINE_BYTES / LINES_IN_PAGE as usize).max(1);
        let columns = 1 << (lines / FEWEST_WAYS).clamp(1, LINES_IN_PAGE as usize).ilog2();
        let rows = (lines / columns / spec.ways).max(1);
        let ways = lines / columns / rows;
        let entries = vec![Entry { line: u64::MAX, last_use: 0 }; rows * columns * ways];
        Self { ways, columns, rows: rows as u64, entries, horizons: vec![0; rows * columns] }
    }

    #[inline(always)]
    fn set_of(&self, hash: u32, place: u64) -> usize {
        let row = ((u64::from(hash) * self.rows) >> 32) as usize;
        row * self.columns + (place as usize & (self.columns - 1))
    }

    /// Returns when the line was last used, or 0 if it was not there.
    fn touch(&mut self, line: u64, place: u64, now: u64) -> u64 {
        let index = self.set_of(scatter(line) as u32, place);
        // From the most to the least recently used.
        let set = &mut self.entries[index * self.ways..][..self.ways];
        let found = set.iter().position(|entry| entry.line == line);
        let last_use = found.map_or(0, |way| set[way].last_use);
        set.copy_within(..found.unwrap_or(self.ways - 1), 1);
        set[0] = Entry { line, last_use: now };
        self.horizons[index] = set[self.ways - 1].last_use;
        last_use
    }
}

pub(crate) struct SampledCaches {
    levels: Vec<ScaledCache>,
    /// For each page table, when each of its lines was last read.
    last_use: FxHashMap<u64, Box<[u64; LINES_IN_PAGE as usize]>>,
    /// Each use takes a tick, and so does each cycle that has been passed.
    now: u64,
    lifetime: u64,
}

impl SampledCaches {
    pub fn new(machine: &Machine) -> Self {
        let levels = machine.caches.iter().map(ScaledCache::new).collect();
        let lifetime = machine.last_cache_lifetime.unwrap_or(UNLIMITED_LIFETIME);
        Self { levels, last_use: FxHashMap::default(), now: 0, lifetime }
    }

    #[inline(always)]
    pub fn pass(&mut self, cycles: u64) {
        self.now += cycles.min(2 * self.lifetime);
    }

    /// The program touches the sampled line of a page.
    pub fn probe(&mut self, Page(page): Page) -> usize {
        self.touch(page, slot_of(local(page)) as u64)
    }

    fn touch(&mut self, line: u64, place: u64) -> usize {
        self.now += 1;
        for number in 0..self.levels.len() {
            let last_use = self.levels[number].touch(line, place, self.now);
            if last_use >= self.expiry(number, scatter(line) as u32) {
                return number;
            }
        }
        self.levels.len()
    }

    /// Other machines have evicted a line that was last used in that level before this time.
    ///
    /// Lines last from half to one and a half lifetimes, as timings show. If all lasted alike, a
    /// loop would lose all its lines or none, and a slightly faster design would seem to save all.
    #[inline(always)]
    fn expiry(&self, level: usize, hash: u32) -> u64 {
        let is_last = level + 1 == self.levels.len();
        let own = self.lifetime * (128 + u64::from(hash as u8)) / 256;
        if is_last { self.now.saturating_sub(own).max(1) } else { 1 }
    }

    #[inline(always)]
    pub fn read_table(&mut self, line: Line) -> usize {
        self.now += 1;
        let (table, index) = (line.0 / LINES_IN_PAGE, line.0 % LINES_IN_PAGE);
        let uses =
            self.last_use.entry(table).or_insert_with(|| Box::new([0; LINES_IN_PAGE as usize]));
        let last_use = std::mem::replace(&mut uses[index as usize], self.now);
        let (levels, hash) = (self.levels.iter().enumerate().rev(), scatter(line.0) as u32);
        let source = levels.fold(self.levels.len(), |farther, (number, level)| {
            let horizon = level.horizons[level.set_of(hash, index)];
            select_unpredictable(
                last_use >= horizon.max(self.expiry(number, hash)),
                number,
                farther,
            )
        });
        if index == scatter(table) % LINES_IN_PAGE {
            self.touch(line.0, index);
        }
        source
    }
}
