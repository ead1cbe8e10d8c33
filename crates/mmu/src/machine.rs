//! The simulated CPU. `pagelab/host/cpu.py` validates presets before they arrive here.

use pagelab_trace::AccessKind;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Geometry {
    pub entries: usize,
    pub ways: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Serves {
    Loads,
    Stores,
    Both,
}

impl Serves {
    pub(crate) fn includes(self, kind: AccessKind) -> bool {
        self != if kind == AccessKind::Store { Self::Loads } else { Self::Stores }
    }
}

/// One array of a TLB level.
#[derive(Clone, Debug, Deserialize)]
pub struct TlbSpec {
    #[serde(flatten)]
    pub geometry: Geometry,
    /// The page sizes that it holds, in bytes.
    pub sizes: Vec<u64>,
    /// Larger page sizes that it holds in pieces of its own largest size.
    pub splits: Vec<u64>,
    pub serves: Serves,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct CacheSpec {
    pub size: usize,
    pub ways: usize,
    /// Cycles for a hit in this level, all told.
    pub latency: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Machine {
    pub l1_tlb: Vec<TlbSpec>,
    pub l2_tlb: Vec<TlbSpec>,
    /// The caches of PML4, page-directory-pointer and page-directory entries.
    pub walk_caches: [Geometry; 3],
    /// Nearest first.
    pub caches: Vec<CacheSpec>,
    pub memory_latency: u64,
}
