//! What an engine passes on to its rows.

use pagelab_trace::{AccessKind, Addresses};

use crate::Kind;
use crate::cache::Line;
use crate::pages::{Page, Space};
use crate::tlb::Entry;
use crate::walk::Leaf;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Process {
    pub space: Space,
    pub program: u32,
    pub package: usize,
    /// That of the thread that runs.
    pub core: usize,
    /// How many times a miss counts, and the burst in the outcome that it also counts in.
    pub weight: u64,
    pub burst: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Context {
    pub stream: usize,
    pub process: Process,
    /// Unique in the simulation.
    pub core_id: u32,
}

/// An access that missed the L1 TLB.
#[derive(Clone, Copy)]
pub(crate) struct Miss {
    pub page: Page,
    pub kind: AccessKind,
    /// For the L2.
    pub entry: Entry,
    pub leaf: Leaf,
    pub faulted: bool,
    pub is_cold: bool,
    /// The accesses after it cannot start without it.
    pub is_awaited: bool,
    /// In instructions.
    pub time: u64,
    /// Known only for a profile, or for blame.
    pub memory: Kind,
    pub addresses: Addresses,
}

impl Miss {
    /// A hit in the L2 TLB changes only the commonest counts.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        (self.kind != AccessKind::Fetch) & !self.is_cold
    }
}

#[derive(Clone)]
pub(crate) enum Work {
    /// What follows is that of this thread. In a box, since it is rare and the largest.
    Switch(Box<Context>),
    Miss(Miss),
    /// A line, which in a page-level trace stands for the sampled one of its page.
    Data(Line),
}
