//! The pools and windows of one run, as the launcher hands them over.

use alloc::vec::Vec;

use crate::{PageSize, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Brk,
    Mmap,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Thp,
    Hugetlb,
}

/// Addresses that are to sit on huge pages of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub span: Span,
    pub size: PageSize,
    pub backing: Backing,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Indexed by [`PoolKind`].
    pub pools: [Span; 3],
    /// In address order, aligned and disjoint.
    pub windows: Vec<Window>,
    /// The kernel hands out huge pages unasked, so 4K ranges must opt out.
    pub opt_out_of_thp: bool,
    /// The process runs under the tracer, whose memory would spoil a survey.
    pub traced: bool,
}

impl Plan {
    const MAGIC: u64 = u64::from_le_bytes(*b"PGLPLAN1");

    /// Reads the little-endian words that `pagelab/measure/plan.py` writes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mut next = || words.next();
        if next()? != Self::MAGIC {
            return None;
        }
        let mut plan =
            Self { opt_out_of_thp: next()? != 0, traced: next()? != 0, ..Self::default() };
        for pool in &mut plan.pools {
            *pool = Span::new(next()?, next()?);
        }
        for _ in 0..next()? {
            plan.windows.push(Window {
                span: Span::new(next()?, next()?),
                size: PageSize::from_bytes(next()?)?,
                backing: if next()? == 0 { Backing::Thp } else { Backing::Hugetlb },
            });
        }
        Some(plan)
    }
}

impl Window {
    /// The indices of those `windows`, in address order, that overlap `span`.
    pub fn overlapping(windows: &[Self], span: Span) -> core::ops::Range<usize> {
        let first = windows.partition_point(|window| window.span.end <= span.start);
        first..first + windows[first..].partition_point(|window| window.span.start < span.end)
    }
}
