//! The pools and windows of one run, as pagelab hands them over.

use alloc::vec::Vec;

use crate::{PageSize, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Brk,
    Mmap,
    File,
    /// The aligned 2 MiB regions of the executable's `.bss`, wherever the kernel put that.
    Bss,
}

pub const POOLS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Thp,
    Hugetlb,
}

/// The size and source of huge pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frames {
    pub size: PageSize,
    pub backing: Backing,
}

/// Addresses that are to sit on huge pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub span: Span,
    pub frames: Frames,
    /// Its row in the proof. The windows that a [`Rule`] grants share row 0.
    pub row: usize,
}

/// Gives the first `most_pages` pages of each mapping above `threshold` bytes a window.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub threshold: u64,
    pub most_pages: u64,
    pub frames: Frames,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The kernel hands out huge pages unasked, so 4K ranges must opt out.
    pub opt_out_of_thp: bool,
    /// Memory that faults natively must fault in a window too.
    pub strict: bool,
    pub rule: Option<Rule>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Indexed by [`PoolKind`].
    pub pools: [Span; POOLS],
    /// For each pool, in address order and disjoint. Those of `.bss` are offsets at first.
    pub windows: [Vec<Window>; POOLS],
    pub policy: Policy,
    /// The process runs under the tracer, whose memory would spoil a survey.
    pub traced: bool,
    /// The user chose the pools' addresses, so something else may lie there.
    pub custom_bases: bool,
    /// Names for the programs that the layout is for, with NULs between them; empty for all.
    pub target: Vec<u8>,
    /// What `GLIBC_TUNABLES` must end with.
    pub tunables: Vec<u8>,
    /// The paths of pagelab's native parts.
    pub library: Vec<u8>,
    pub launcher: Vec<u8>,
    pub image: Vec<u8>,
}

/// Little-endian words, and strings that follow their length.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn word(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_le_bytes(*word))
    }

    fn flag(&mut self) -> Option<bool> {
        Some(self.word()? != 0)
    }

    fn span(&mut self) -> Option<Span> {
        Some(Span::new(self.word()?, self.word()?))
    }

    fn frames(&mut self) -> Option<Frames> {
        let size = PageSize::from_bytes(self.word()?)?;
        Some(Frames { size, backing: if self.flag()? { Backing::Hugetlb } else { Backing::Thp } })
    }

    fn text(&mut self) -> Option<Vec<u8>> {
        let len = self.word()? as usize;
        Some(self.0.split_off(..len)?.to_vec())
    }
}

impl Plan {
    const MAGIC: u64 = u64::from_le_bytes(*b"PGLPLAN2");

    /// Reads what `pagelab/run/plan.py` writes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        if fields.word()? != Self::MAGIC {
            return None;
        }
        let mut plan = Self {
            policy: Policy { opt_out_of_thp: fields.flag()?, strict: fields.flag()?, rule: None },
            traced: fields.flag()?,
            custom_bases: fields.flag()?,
            target: fields.text()?,
            tunables: fields.text()?,
            library: fields.text()?,
            launcher: fields.text()?,
            image: fields.text()?,
            ..Self::default()
        };
        if fields.flag()? {
            let (threshold, most_pages) = (fields.word()?, fields.word()?);
            plan.policy.rule = Some(Rule { threshold, most_pages, frames: fields.frames()? });
        }
        for (pool, windows) in plan.pools.iter_mut().zip(&mut plan.windows) {
            *pool = fields.span()?;
            let count = fields.word()?;
            windows.reserve_exact(count as usize);
            for _ in 0..count {
                let (span, frames) = (fields.span()?, fields.frames()?);
                windows.push(Window { span, frames, row: fields.word()? as usize });
            }
        }
        Some(plan)
    }

    /// The rows of the proof.
    pub fn rows(&self) -> usize {
        self.windows.iter().flatten().map(|window| window.row + 1).max().unwrap_or(1)
    }

    /// Makes a pool of the aligned part of `bss`. A window keeps the whole pages that fit in it.
    pub fn locate_bss(&mut self, bss: Span) {
        let (pool, _) = bss.split_whole(PageSize::Huge2M);
        self.pools[PoolKind::Bss as usize] = pool;
        self.windows[PoolKind::Bss as usize].retain_mut(|window| {
            let wanted = Span::at(pool.start + window.span.start, window.span.len()).clip(pool);
            window.span = wanted.split_whole(window.frames.size).0;
            !window.span.is_empty()
        });
    }
}

impl Window {
    /// The indices of those `windows`, in address order, that overlap `span`.
    pub fn overlapping(windows: &[Self], span: Span) -> core::ops::Range<usize> {
        let first = windows.partition_point(|window| window.span.end <= span.start);
        first..first + windows[first..].partition_point(|window| window.span.start < span.end)
    }
}
