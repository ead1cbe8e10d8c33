//! The program's mappings. Neighbours with the same attributes are one area, as in Linux.

use rangemap::RangeMap;

use super::moved;
use crate::pages::{Pages, Space, common};

/// The values of x86-64 Linux, which the trace records.
pub(crate) mod flags {
    pub const PROT_READ: u64 = 1;
    pub const PROT_WRITE: u64 = 2;
    pub const PROT_EXEC: u64 = 4;
    pub const MAP_SHARED: u64 = 1;
    pub const MAP_FIXED: u64 = 0x10;
    pub const MAP_ANONYMOUS: u64 = 0x20;
    pub const MAP_DENYWRITE: u64 = 0x800;
    pub const MAP_STACK_OR_GROWSDOWN: u64 = 0x2_0100;
    pub const MADV_DONTNEED: u64 = 4;
}
use flags::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    Heap,
    Stack,
    File,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Area {
    prot: u64,
    used_as: Use,
}

impl Area {
    pub const HEAP: Self = Self { prot: PROT_READ | PROT_WRITE, used_as: Use::Heap };
    pub const STACK: Self = Self { used_as: Use::Stack, ..Self::HEAP };

    pub fn new(prot: u64, flags: u64) -> Self {
        let used_as = if flags & MAP_SHARED != 0 {
            Use::Shared
        } else if flags & MAP_ANONYMOUS == 0 {
            Use::File
        } else if flags & MAP_STACK_OR_GROWSDOWN != 0 {
            Use::Stack
        } else {
            Use::Heap
        };
        Self { prot: prot & (PROT_READ | PROT_WRITE | PROT_EXEC), used_as }
    }

    /// Private anonymous memory that can be used, but for stacks.
    pub fn is_heap(self) -> bool {
        self.used_as == Use::Heap && self.prot != 0
    }

    pub fn is_stack(self) -> bool {
        self.used_as == Use::Stack
    }

    pub fn is_writable(self) -> bool {
        self.prot & PROT_WRITE != 0
    }

    pub fn is_private_file(self) -> bool {
        self.used_as == Use::File
    }

    pub fn is_shared(self) -> bool {
        self.used_as == Use::Shared
    }
}

#[derive(Default)]
pub(super) struct Areas(RangeMap<u64, Area>);

impl Areas {
    pub fn at(&self, page: u64) -> Option<(Pages, Area)> {
        self.0.get_key_value(&page).map(|(pages, area)| (pages.clone(), *area))
    }

    /// Whole areas, which may reach beyond the range.
    pub fn overlapping(&self, pages: &Pages) -> impl Iterator<Item = (Pages, Area)> {
        self.0.overlapping(pages.clone()).map(|(pages, area)| (pages.clone(), *area))
    }

    /// Where the next area at or after a page starts, or else its address space ends.
    pub fn next_start(&self, page: u64, space: Space) -> u64 {
        let rest = page.min(space.all().end)..space.all().end;
        self.overlapping(&rest).next().map_or(rest.end, |(pages, _)| pages.start.max(page))
    }

    /// Where the inaccessible anonymous memory that starts at a page ends, if there is any. A heap
    /// such as a thread's arena in glibc grows by opening it.
    pub fn end_of_closed(&self, page: u64) -> u64 {
        let closed = Area { prot: 0, used_as: Use::Heap };
        self.at(page).filter(|(_, area)| *area == closed).map_or(page, |(pages, _)| pages.end)
    }

    pub fn is_extended_by(&self, pages: &Pages, area: Area) -> bool {
        self.0.get(&pages.start.wrapping_sub(1)) == Some(&area) && !self.0.overlaps(pages)
    }

    pub fn set(&mut self, pages: Pages, area: Area) {
        if !pages.is_empty() {
            self.0.insert(pages, area);
        }
    }

    pub fn remove(&mut self, pages: Pages) {
        if !pages.is_empty() {
            self.0.remove(pages);
        }
    }

    /// Returns the parts whose protection changed.
    pub fn protect(&mut self, pages: Pages, prot: u64) -> Vec<(Pages, Area)> {
        let changed = self.overlapping(&pages).filter_map(|(own, area)| {
            let new = Area { used_as: area.used_as, ..Area::new(prot, 0) };
            Some((common(&own, &pages), new)).filter(|(part, _)| new != area && !part.is_empty())
        });
        let changed: Vec<_> = changed.collect();
        self.0.extend(changed.iter().cloned());
        changed
    }

    pub fn copy(&mut self, pages: &Pages, offset: u64) {
        let copies: Vec<_> = self.overlapping(pages).collect();
        self.0
            .extend(copies.into_iter().map(|(own, it)| (moved(&common(&own, pages), offset), it)));
    }
}
