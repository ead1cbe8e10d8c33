//! The page walker of a radix table, with its caches of upper-level entries.

mod nested;
mod overlap;

pub(crate) use nested::HostPages;
use nested::HostWalker;
pub(crate) use overlap::Overlap;

use crate::cache::Line;
use crate::frames::Frame;
use crate::lru::Lru;
use crate::pages::{LEVEL, Order, Page, block};
use crate::{Machine, Perfect};

/// What a walk finds at its end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Leaf {
    /// Of the page that the last entry maps.
    pub order: Order,
    /// Only the first of that page's entries is complete; the others are aliases of it.
    pub has_aliases: bool,
}

/// Levels count up from the page table, which is level 0.
struct Table {
    top: usize,
    /// For level 1 and up; the highest levels may have none.
    caches: Vec<Lru>,
    is_perfect: bool,
}

#[inline(always)]
fn entry_number(page: u64, level: usize) -> u64 {
    page >> (usize::from(LEVEL) * level)
}

impl Table {
    fn new(machine: &Machine, levels: usize) -> Self {
        let caches = machine.walk_caches.iter().rev().copied().map(Lru::new).collect();
        Self { top: levels - 1, caches, is_perfect: machine.perfect == Some(Perfect::WalkCache) }
    }

    /// The level of the first entry to be read, given which of the caches hit. The deepest wins.
    #[inline(always)]
    fn start(&mut self, page: u64, leaf: usize, hits: impl Fn(&mut Lru, u64) -> bool) -> usize {
        let mut level = leaf;
        while level < self.top && !self.is_perfect {
            let above = entry_number(page, level + 1);
            if self.caches.get_mut(level).is_some_and(|cache| hits(cache, above)) {
                break;
            }
            level += 1;
        }
        level
    }

    /// `start`, with the caches below the hit filled as the walk would.
    #[inline(always)]
    fn begin_walk(&mut self, page: u64, leaf: usize) -> usize {
        self.start(page, leaf, |cache, entry| cache.touch(entry, entry))
    }
}

pub(crate) struct Walker {
    table: Table,
    host: Option<HostWalker>,
}

impl Walker {
    pub fn new(machine: &Machine) -> Self {
        let host = machine.host.map(|host| HostWalker::new(machine, host));
        Self { table: Table::new(machine, machine.levels), host }
    }

    /// Calls `read` for each entry that the walk reads.
    #[inline(always)]
    pub fn walk(&mut self, Page(page): Page, leaf: Leaf, mut read: impl FnMut(Line)) {
        let last = usize::from(leaf.order / LEVEL);
        let first = self.table.begin_walk(page, last);
        for level in (last..first + 1).rev() {
            // A cached entry holds the host's address of the table below it.
            let is_located = level == first && (first < self.table.top || self.table.is_perfect);
            if let Some(host) = self.host.as_mut().filter(|_| !is_located) {
                host.walk(nested::table_frame(Page(page), level), &mut read);
            }
            read(Line::holding(level, entry_number(page, level)));
        }
        if leaf.has_aliases {
            let true_entry = entry_number(block(page, leaf.order).start, last);
            if true_entry != entry_number(page, last) {
                read(Line::holding(last, true_entry));
            }
        }
        if let Some(host) = &mut self.host {
            // The same frames for every design, or their order would pass for the design's merit.
            host.walk(Frame::identical_to(page), &mut read);
            host.fill_caches();
        }
    }
}
