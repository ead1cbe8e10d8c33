//! Today's hardware, with each address on the page size that a layout gives it.

use pagelab_pool::{PAGE, PageSize, Span};
use pagelab_trace::{Access, AccessKind, Detail, Notice};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::Design;
use crate::cache::Caches;
use crate::tlb::Tlb;
use crate::walk::Walker;
use crate::{Counts, Machine, Outcome, RegionMisses};

const MADV_DONTNEED: u64 = 4;

#[derive(Clone, Debug, Deserialize)]
pub struct MosaicSpec {
    /// Start address, end address and page size in bytes; in order and disjoint. The rest is 4K.
    pub windows: Vec<(u64, u64, u64)>,
    /// Also count misses by 2 MiB region.
    pub profile: bool,
}

pub(super) struct Mosaic<C> {
    /// `sizes[i]` holds below `bounds[i]`, and the last size above the last bound.
    bounds: Vec<u64>,
    sizes: Vec<PageSize>,
    l1: Tlb,
    l2: Tlb,
    walker: Walker,
    caches: C,
    counts: Counts,
    profile: Option<FxHashMap<u64, RegionMisses>>,
    program_break: u64,
}

impl<C: Caches> Mosaic<C> {
    pub fn new(spec: &MosaicSpec, machine: &Machine) -> Self {
        let size =
            |bytes| PageSize::from_bytes(bytes).expect("layouts hold only x86-64 page sizes");
        let sizes = spec.windows.iter().flat_map(|window| [PageSize::Base4K, size(window.2)]);
        Self {
            bounds: spec.windows.iter().flat_map(|window| [window.0, window.1]).collect(),
            sizes: sizes.chain([PageSize::Base4K]).collect(),
            l1: Tlb::new(&machine.l1_tlb),
            l2: Tlb::new(&machine.l2_tlb),
            walker: Walker::new(machine),
            caches: C::new(machine),
            counts: Counts::default(),
            profile: spec.profile.then(FxHashMap::default),
            program_break: 0,
        }
    }

    fn miss_l1(&mut self, address: u64, size: PageSize, kind: AccessKind) {
        let hit = self.l2.hits(address, size, kind);
        if hit {
            self.counts.l2_hits += 1;
        } else {
            self.walker.walk(address, size, &mut self.caches, &mut self.counts);
        }
        if let Some(profile) = &mut self.profile {
            let region = profile.entry(address & !(PageSize::Huge2M.bytes() - 1)).or_default();
            region.l2_hits += u64::from(hit);
            region.walks += u64::from(!hit);
        }
    }

    /// The pages are gone, so the next touch of each is a first touch.
    fn forget(&mut self, address: u64, len: u64) {
        let end = address.saturating_add(len).min(1 << 57).next_multiple_of(PAGE);
        if address < end {
            self.l1.invalidate(Span::new(address, end));
            self.l2.invalidate(Span::new(address, end));
        }
    }
}

impl<C: Caches> Design for Mosaic<C> {
    fn translate(&mut self, accesses: &[Access]) {
        for access in accesses {
            match access.kind() {
                AccessKind::Fetch => {}
                AccessKind::Probe => self.caches.touch_data(access.granule()),
                kind => {
                    let address = access.granule() << C::DETAIL.granule_bits();
                    let size = self.sizes[self.bounds.partition_point(|bound| *bound <= address)];
                    if !self.l1.hits(address, size, kind) {
                        self.miss_l1(address, size, kind);
                    }
                    if C::DETAIL == Detail::Lines {
                        self.caches.touch_data(access.granule());
                    }
                }
            }
        }
    }

    fn observe(&mut self, notice: Notice) {
        match notice {
            Notice::Map { address, len, .. }
            | Notice::Unmap { address, len }
            | Notice::Advise { address, len, advice: MADV_DONTNEED } => self.forget(address, len),
            Notice::Remap { address, len, new_address, new_len } if new_address == address => {
                self.forget(address.saturating_add(new_len), len.saturating_sub(new_len));
            }
            Notice::Remap { address, len, new_address, new_len } => {
                self.forget(address, len);
                self.forget(new_address, new_len);
            }
            Notice::Break { address } => {
                let old = std::mem::replace(&mut self.program_break, address);
                self.forget(address, old.saturating_sub(address));
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>) -> Outcome {
        Outcome { counts: self.counts, profile: self.profile.into_iter().flatten().collect() }
    }
}
