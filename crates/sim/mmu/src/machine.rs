//! The simulated CPU. `pagelab/host/cpu.py` validates presets before they arrive here.

use pagelab_trace::AccessKind;
use serde::Deserialize;

use crate::pages::{COALESCED, bytes};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Geometry {
    pub entries: usize,
    pub ways: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Serves {
    Loads,
    Stores,
    #[default]
    Both,
}

impl Serves {
    pub(crate) fn includes(self, kind: AccessKind) -> bool {
        self != if kind == AccessKind::Store { Self::Loads } else { Self::Stores }
    }
}

/// How a page's number chooses its set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Index {
    #[default]
    Modulo,
    /// Its lowest bits, with as many of the next ones.
    Xor,
}

/// Which entry of a full set makes room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Replacement {
    #[default]
    Lru,
    /// A binary tree, each of whose nodes points away from the half that was used last.
    Plru,
    /// Skylake's L2: the tree of the group that follows the one that was used last.
    GroupedPlru,
    Fifo,
    Random,
    /// LRU, but most new entries are the next to go, unless they hit first.
    Bimodal,
}

/// One array of a TLB level.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct TlbSpec {
    #[serde(flatten)]
    pub geometry: Geometry,
    /// The page sizes that it holds, in bytes.
    pub sizes: Vec<u64>,
    /// Larger page sizes that it holds in pieces of its own largest size.
    pub splits: Vec<u64>,
    pub serves: Serves,
    pub index: Index,
    pub replacement: Replacement,
    /// The low bits of a 4K page's number that play no part in choosing its set.
    #[serde(skip)]
    pub index_shift: u8,
    /// It holds the runs of pages that a design marks as long.
    #[serde(skip)]
    pub holds_long_runs: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct CacheSpec {
    pub size: usize,
    pub ways: usize,
    /// Cycles for a hit in this level, all told.
    pub latency: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Perfect {
    L1,
    L2,
    WalkCache,
}

/// The hypervisor's page table, under a guest.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Host {
    pub page_size: u64,
    pub levels: usize,
    /// The share of its huge pages that it has broken into 4K pages.
    pub splintered: f64,
    /// The share of its 4K pages that lie in groups which the TLBs can join.
    pub contiguity: f64,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Machine {
    pub l1_tlb: Vec<TlbSpec>,
    /// Without one, fetches are not translated.
    pub l1_itlb: Vec<TlbSpec>,
    pub l2_tlb: Vec<TlbSpec>,
    /// Without one, fetches share `l2_tlb`.
    pub l2_itlb: Vec<TlbSpec>,
    /// The caches of upper-level entries. The last is for the page directory.
    pub walk_caches: Vec<Geometry>,
    /// Nearest first.
    pub caches: Vec<CacheSpec>,
    pub memory_latency: u64,
    /// The cycles after which other machines have evicted a line from the last cache.
    pub last_cache_lifetime: Option<u64>,
    /// The cycles of a lookup in the L2 TLB, and those of a walk beyond its reads.
    pub l2_tlb_latency: u64,
    pub walk_overhead: u64,
    pub walkers: usize,
    /// The instructions that the core can have in flight. With none, nothing overlaps.
    pub window: u64,
    /// The TLBs join four 4K pages whose frames are consecutive and aligned. This is the share of
    /// such groups among those that have faulted in order.
    pub contiguity: Option<f64>,
    pub prefetch_entries: usize,
    pub levels: usize,
    pub host: Option<Host>,
    /// The cores that the threads of a process share; by default each has its own.
    pub cores: Option<u64>,
    pub perfect: Option<Perfect>,
    /// The caches evict data before page-table lines.
    pub favour_tables: bool,
}

impl Machine {
    /// Lets each array that holds 4K pages hold entries of that size too.
    pub(crate) fn hold_with_base_pages(&mut self, size: u64) {
        let levels = [&mut self.l1_tlb, &mut self.l1_itlb, &mut self.l2_tlb, &mut self.l2_itlb];
        for level in levels.into_iter().filter(|it| it.iter().all(|it| !it.sizes.contains(&size))) {
            let holders = level.iter_mut().filter(|it| it.sizes.contains(&bytes(1)));
            holders.for_each(|array| array.sizes.push(size));
        }
    }

    pub(crate) fn hold_coalesced_pages(&mut self) {
        if self.contiguity.is_some() {
            self.hold_with_base_pages(bytes(1 << COALESCED));
        }
    }

    /// Whether its size may decide if a page's loads and stores share an entry.
    pub(crate) fn has_uneven_l1(&self) -> bool {
        let serve_both = self.l1_tlb.iter().filter(|it| it.serves == Serves::Both).count();
        0 < serve_both && serve_both < self.l1_tlb.len()
    }

    pub(crate) fn base_entries(&self) -> [usize; 2] {
        let holds_base =
            |it: &&TlbSpec| it.sizes.contains(&bytes(1)) && it.serves != Serves::Stores;
        let entries =
            |level: &[TlbSpec]| level.iter().filter(holds_base).map(|it| it.geometry.entries).sum();
        [entries(&self.l1_tlb), entries(&self.l2_tlb)]
    }
}

/// Changes the number of sets of each array, or the ways of one that has a single set.
pub(crate) fn scale(level: &mut [TlbSpec], factor: f64) {
    for Geometry { entries, ways } in level.iter_mut().map(|array| &mut array.geometry) {
        let scaled = ((*entries as f64 * factor) as usize).max(1);
        *ways = if entries == ways { scaled } else { scaled.min(*ways) };
        *entries = scaled / *ways * *ways;
    }
}
