//! One level of TLB: arrays that each hold some page sizes.

use pagelab_pool::{PageSize, Span};
use pagelab_trace::AccessKind;

use crate::TlbSpec;
use crate::lru::Lru;

/// An array that holds a page size, and the size of the entries that it keeps for it.
#[derive(Clone, Copy)]
struct Holder {
    array: usize,
    entry_size: PageSize,
}

pub(crate) struct Tlb {
    arrays: Vec<Lru>,
    /// By page size, then for loads and for stores.
    holders: [[Vec<Holder>; 2]; 3],
}

impl Tlb {
    pub fn new(specs: &[TlbSpec]) -> Self {
        let holder = |array: usize, size: PageSize, kind: AccessKind| {
            let spec = &specs[array];
            let entry_size = if spec.sizes.contains(&size.bytes()) {
                size
            } else if spec.splits.contains(&size.bytes()) {
                PageSize::from_bytes(*spec.sizes.iter().max()?)?
            } else {
                return None;
            };
            spec.serves.includes(kind).then_some(Holder { array, entry_size })
        };
        let holders =
            |size, kind| (0..specs.len()).filter_map(|array| holder(array, size, kind)).collect();
        Self {
            arrays: specs.iter().map(|spec| Lru::new(spec.geometry)).collect(),
            holders: PageSize::ALL
                .map(|size| [AccessKind::Load, AccessKind::Store].map(|kind| holders(size, kind))),
        }
    }

    pub fn holds_everything(&self) -> bool {
        self.holders.iter().flatten().all(|holders| !holders.is_empty())
    }

    /// Looks up an address on a page of `size`, and fills the entry if that misses.
    #[inline(always)]
    pub fn hits(&mut self, address: u64, size: PageSize, kind: AccessKind) -> bool {
        let Holder { array, entry_size } = match self.holders[size as usize][kind as usize & 1][..]
        {
            [] => return false,
            [only] => only,
            // The page-number bits above the set index choose among arrays that share a size.
            ref several => {
                let row = (address >> size.bits()) / self.arrays[several[0].array].sets();
                several[row as usize % several.len()]
            }
        };
        let page = address >> entry_size.bits();
        self.arrays[array].touch(page, tag(page, entry_size))
    }

    /// Drops the entries that lie wholly in `span`. A huge page that is freed in part stays mapped.
    pub fn invalidate(&mut self, span: Span) {
        for size in PageSize::ALL {
            let (whole, _) = span.split_whole(size);
            let pages = whole.start >> size.bits()..whole.end >> size.bits();
            let doomed = |entry: u64| entry & 3 == size as u64 && pages.contains(&(entry >> 2));
            for array in &mut self.arrays {
                pages
                    .clone()
                    .take(array.sets() as usize)
                    .for_each(|page| array.remove(page, doomed));
            }
        }
    }
}

fn tag(page: u64, size: PageSize) -> u64 {
    page << 2 | size as u64
}
