//! What each mapping shows, so that a page of several processes counts once, and a miss has a kind.

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::areas::flags::*;
use super::moved;
use crate::Kind;
use crate::pages::{ORDER_2M, Order, Pages, common, len};

/// Shared memory, a file or a program's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    Named(u64),
    /// Only forks share it.
    Unnamed(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Content {
    pub kind: Kind,
    /// With the distance from a page to its number in the object, modulo 2^64.
    pub object: Option<(Object, u64)>,
}

/// What a process can have of an object's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Hold {
    Touched,
    /// By a page of any size, which may differ between processes.
    Covered,
    /// A page of this order starts there.
    Mapped(Order),
}

const REGION: usize = 1 << ORDER_2M;

#[derive(Default)]
pub(super) struct Contents {
    /// A heap has no entry.
    ranges: RangeMap<u64, Content>,
    /// For each page in 2 MiB of an object, the number of mappings that hold it.
    holders: FxHashMap<(Object, u64, Hold), Box<[u32; REGION]>>,
}

impl Contents {
    pub fn kind_at(&self, page: u64) -> Kind {
        self.ranges.get(&page).map_or(Kind::Heap, |it| it.kind)
    }

    /// For a new mapping. The loader marks a module, and then maps its zero-filled data in place.
    pub fn kind_of(&self, pages: &Pages, flags: u64) -> Kind {
        let has = |flag| flags & flag != 0;
        match (has(MAP_SHARED), has(MAP_ANONYMOUS)) {
            (true, true) => Kind::Shared,
            (false, _) if has(MAP_DENYWRITE) => Kind::Static,
            (_, false) => Kind::File,
            _ if has(MAP_FIXED) && self.kind_at(pages.start) == Kind::Static => Kind::Static,
            _ => Kind::Heap,
        }
    }

    /// What a range shows at its start, as it would be if the range were moved by `offset`.
    pub fn moved_from(&self, page: u64, offset: u64) -> Option<Content> {
        let content = *self.ranges.get(&page)?;
        let object = content.object.map(|(it, distance)| (it, distance.wrapping_sub(offset)));
        Some(Content { object, ..content })
    }

    /// The parts of a range that show an object.
    pub fn objects_in(&self, pages: &Pages) -> Vec<Pages> {
        let found = self.ranges.overlapping(pages.clone()).filter(|(_, it)| it.object.is_some());
        found.map(|(own, _)| common(own, pages)).collect()
    }

    /// Nothing may be held in the range, which must not be empty.
    pub fn set(&mut self, pages: Pages, content: Option<Content>) {
        match content {
            Some(content) => self.ranges.insert(pages, content),
            None => self.ranges.remove(pages),
        }
    }

    pub fn copy(&mut self, pages: &Pages, offset: u64) {
        let parts = self.ranges.overlapping(pages.clone()).map(|(own, _)| common(own, pages));
        for part in parts.collect::<Vec<_>>() {
            self.set(moved(&part, offset), self.moved_from(part.start, offset));
        }
    }

    /// Returns how many of `count` pages no other mapping holds.
    pub fn hold(&mut self, first: u64, count: u64, hold: Hold) -> u64 {
        self.count_sole(first, count, hold, |holders| std::mem::replace(holders, *holders + 1))
    }

    /// Likewise.
    pub fn let_go(&mut self, first: u64, count: u64, hold: Hold) -> u64 {
        self.count_sole(first, count, hold, |holders| std::mem::replace(holders, *holders - 1) - 1)
    }

    /// `change` returns the number of a page's other holders.
    fn count_sole(
        &mut self,
        first: u64,
        count: u64,
        hold: Hold,
        change: fn(&mut u32) -> u32,
    ) -> u64 {
        let (pages, mut sole) = (first..first + count, count);
        for (own, content) in self.ranges.overlapping(pages.clone()) {
            let Some((object, distance)) = content.object else { continue };
            let part = common(own, &pages);
            let (mut number, mut left) = (part.start.wrapping_add(distance), len(&part) as usize);
            while left > 0 {
                let region = self.holders.entry((object, number >> ORDER_2M, hold));
                let region = region.or_insert_with(|| Box::new([0; REGION]));
                let taken = left.min(REGION - number as usize % REGION);
                let holders = region[number as usize % REGION..][..taken].iter_mut();
                sole -= holders.map(change).filter(|others| *others > 0).count() as u64;
                (number, left) = (number.wrapping_add(taken as u64), left - taken);
            }
        }
        sole
    }

    /// An unnamed object that no mapping holds is gone, and each program brings several.
    pub fn tidy(&mut self) {
        self.holders.retain(|_, counts| counts.iter().any(|count| *count > 0));
    }
}
