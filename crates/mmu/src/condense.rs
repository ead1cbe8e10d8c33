//! Drops, once for all layouts, the accesses that hit in the L1 TLB under every layout.
//!
//! Take a *stretch* of accesses whose pages all fit in the L1 TLB together, whatever their sizes.
//! Under LRU only the first access to each page can miss, and only the order of the last accesses
//! outlives the stretch. So the firsts, followed by the lasts, leave every count as it was.

use pagelab_pool::PageSize;
use pagelab_trace::{Access, AccessKind, Block};

use crate::{Machine, Serves, TlbSpec};

const HINT_BITS: u32 = 12;

/// What a stretch might put in one L1 array.
struct Occupancy {
    serves: Serves,
    ways: usize,
    /// From a 4K page's number to its entry's.
    shift: u32,
    sets: Vec<Vec<u64>>,
}

impl Occupancy {
    fn new(spec: &TlbSpec) -> Self {
        let (sets, size) = match spec.sizes[..] {
            [only] => (spec.geometry.entries / spec.geometry.ways, PageSize::from_bytes(only)),
            // With mixed sizes a page could be an entry of its own in any set.
            _ => (1, None),
        };
        let shift = size.unwrap_or(PageSize::Base4K).bits() - PageSize::Base4K.bits();
        Self { serves: spec.serves, ways: spec.geometry.ways, shift, sets: vec![Vec::new(); sets] }
    }

    fn admits(&mut self, access: Access) -> bool {
        if !self.serves.includes(access.kind()) {
            return true;
        }
        let (entry, set_count) = (access.granule() >> self.shift, self.sets.len() as u64);
        let set = &mut self.sets[(entry % set_count) as usize];
        // Pages come here once each, so only larger entries can repeat.
        if self.shift == 0 || !set.contains(&entry) {
            set.push(entry);
        }
        set.len() <= self.ways
    }
}

#[derive(Clone, Copy)]
struct Page {
    access: Access,
    last_position: usize,
}

pub(crate) struct Condenser {
    arrays: Vec<Occupancy>,
    /// Loads and stores share their arrays, so they count as the same page.
    merges_kinds: bool,
    /// The stretch's pages, in order of first access.
    pages: Vec<Page>,
    /// Where a page may be in `pages`. A wrong hint lists it twice, which is harmless.
    hints: Box<[u32; 1 << HINT_BITS]>,
    by_last_access: Vec<usize>,
}

impl Condenser {
    pub fn new(machine: &Machine) -> Self {
        Self {
            arrays: machine.l1_tlb.iter().map(Occupancy::new).collect(),
            merges_kinds: machine
                .l1_tlb
                .iter()
                .chain(&machine.l2_tlb)
                .all(|array| array.serves == Serves::Both),
            pages: Vec::new(),
            hints: Box::new([0; 1 << HINT_BITS]),
            by_last_access: Vec::new(),
        }
    }

    /// For a page-level block without fetches. No stretch crosses a notice.
    pub fn condense(&mut self, block: &mut Block) {
        let (mut accesses, mut notices) = (Vec::new(), Vec::new());
        for (mut rest, notice) in block.segments() {
            while !rest.is_empty() {
                rest = &rest[self.take_stretch(rest, &mut accesses)..];
            }
            notices.extend(notice.map(|notice| (accesses.len(), notice)));
        }
        (block.accesses, block.notices) = (accesses, notices);
    }

    /// Condenses the longest stretch at the front of `input`, and returns its length.
    fn take_stretch(&mut self, input: &[Access], output: &mut Vec<Access>) -> usize {
        self.pages.clear();
        self.arrays.iter_mut().flat_map(|array| &mut array.sets).for_each(Vec::clear);
        let (start, mut len) = (output.len(), input.len());
        for (position, &access) in input.iter().enumerate() {
            if access.kind() == AccessKind::Probe {
                output.push(access);
                continue;
            }
            let access = if self.merges_kinds {
                Access::new(access.granule(), AccessKind::Load)
            } else {
                access
            };
            let hash =
                (access.granule() * 2 + access.kind() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let hint = &mut self.hints[(hash >> (64 - HINT_BITS)) as usize];
            if let Some(page) =
                self.pages.get_mut(*hint as usize).filter(|page| page.access == access)
            {
                page.last_position = position;
            } else if self.arrays.iter_mut().all(|array| array.admits(access)) {
                *hint = self.pages.len() as u32;
                self.pages.push(Page { access, last_position: position });
                output.push(access);
            } else {
                len = position;
                break;
            }
        }
        if output.len() - start < len {
            self.restore_recency(output);
            if output.len() - start > len {
                output.truncate(start);
                output.extend_from_slice(&input[..len]);
            }
        }
        len
    }

    fn restore_recency(&mut self, output: &mut Vec<Access>) {
        let order = &mut self.by_last_access;
        order.clear();
        order.extend(0..self.pages.len());
        order.sort_unstable_by_key(|index| self.pages[*index].last_position);
        // The oldest pages need no second touch as long as they are in order already.
        let settled = 1 + order.windows(2).take_while(|pair| pair[0] < pair[1]).count();
        output.extend(order[settled..].iter().map(|index| self.pages[*index].access));
    }
}
