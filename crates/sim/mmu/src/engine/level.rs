//! What a core has for an L1 TLB: one whose misses go on to the rows, or a curve that counts its own.

use pagelab_trace::{AccessKind, Code};

use crate::pages::{Page, Pages};
use crate::tlb::{Bindings, Curve, Entry, FirstLevel, MOST_SIZES};
use crate::{Error, Machine};

pub(super) enum Level {
    Single(FirstLevel),
    Curve(Box<Curve>),
}

impl Level {
    /// For the sizes of a curve, if there are any.
    pub fn new(machine: &Machine, sizes: &[Machine]) -> Result<Self, Error> {
        match sizes {
            [] => FirstLevel::new(machine).map(Self::Single),
            _ => Curve::new(sizes).map(Box::new).map(Self::Curve),
        }
    }

    /// How many things a code can be bound to.
    pub fn targets(&self) -> usize {
        match self {
            Self::Single(it) => it.ways(),
            Self::Curve(it) => it.residents(),
        }
    }

    #[inline(always)]
    pub fn replay_bound(&mut self, codes: &[Code], bound: &[u16; 1 << 16]) -> usize {
        match self {
            Self::Single(it) => it.hit_bound(codes, bound),
            Self::Curve(it) => it.replay_bound(codes, bound),
        }
    }

    /// Returns whether the rows need not see the access, and what to bind its code to.
    #[inline(always)]
    pub fn look_up(
        &mut self,
        entry: Entry,
        page: Page,
        kind: AccessKind,
        bindings: &mut Bindings,
    ) -> (bool, Option<usize>) {
        match self {
            Self::Single(it) => it.look_up(entry, page, kind, bindings),
            Self::Curve(it) => (true, it.look_up(entry, page, kind, bindings)),
        }
    }

    pub fn take_curve_misses(&mut self) -> Option<[u64; MOST_SIZES]> {
        if let Self::Curve(it) = self { Some(std::mem::take(&mut it.misses)) } else { None }
    }

    pub fn invalidate(&mut self, pages: &Pages, bindings: &mut Bindings) {
        match self {
            Self::Single(it) => it.invalidate(pages, bindings),
            Self::Curve(it) => it.invalidate(pages),
        }
    }
}
