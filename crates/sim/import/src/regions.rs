//! Infers regions from touched pages, for want of mapping calls.

use pagelab_trace::{Block, Detail};
use rustc_hash::{FxHashMap, FxHashSet};

const PAGE_BITS: u32 = Detail::Pages.granule_bits();
const WIDEST_GAP: u64 = 2 << 20;
const GROUP_PAGES: u64 = 512;

/// Whole pages, from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Region {
    pub address_space: u32,
    pub start: u64,
    pub end: u64,
    pub is_code: bool,
}

/// A bitmap for each touched 2 MiB, which is at most about 60 MB for 1 TiB.
#[derive(Default)]
pub struct TouchedPages {
    bitmap_of_group: FxHashMap<u64, usize>,
    bitmaps: Vec<[u64; GROUP_PAGES as usize / 64]>,
    code: FxHashSet<u64>,
    last_code: Option<(u64, u64)>,
}

impl TouchedPages {
    #[inline]
    pub fn note_instruction(&mut self, address: u64, len: u32) {
        let last_byte = address.saturating_add(u64::from(len.max(1)) - 1);
        let pages = (address >> PAGE_BITS, last_byte >> PAGE_BITS);
        if self.last_code.replace(pages) != Some(pages) {
            self.code.extend(pages.0..=pages.1);
        }
    }

    /// Every granule of a block is fresh in it once, so the codes need not be read.
    pub fn note_block(&mut self, block: &Block, detail: Detail) {
        for granule in &block.fresh {
            let page = granule >> (PAGE_BITS - detail.granule_bits());
            let index = *self.bitmap_of_group.entry(page / GROUP_PAGES).or_insert_with(|| {
                self.bitmaps.push(Default::default());
                self.bitmaps.len() - 1
            });
            self.bitmaps[index][(page % GROUP_PAGES / 64) as usize] |= 1 << (page % 64);
        }
    }

    /// What its memory grows with: the touched 2 MiB, and the pages of code.
    pub fn entries(&self) -> usize {
        self.bitmaps.len() + self.code.len()
    }

    pub fn into_regions(self, address_space: u32) -> Vec<Region> {
        let mut groups: Vec<_> = self.bitmap_of_group.into_iter().collect();
        groups.sort_unstable();
        let pages = groups.into_iter().flat_map(|(group, index)| {
            let words = self.bitmaps[index].into_iter().zip((group * GROUP_PAGES..).step_by(64));
            words.flat_map(|(word, first)| set_bits(word).map(move |bit| first + bit))
        });
        let mut regions: Vec<Region> = Vec::new();
        for page in pages {
            let (start, is_code) = (page << PAGE_BITS, self.code.contains(&page));
            // The very last page has no end in 64 bits, and no system maps it.
            let Some(end) = start.checked_add(1 << PAGE_BITS) else { break };
            match regions.last_mut() {
                Some(last) if last.is_code == is_code && start - last.end <= WIDEST_GAP => {
                    last.end = end;
                }
                _ => regions.push(Region { address_space, start, end, is_code }),
            }
        }
        regions
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros().into());
        word &= word.wrapping_sub(1);
        bit
    })
}
