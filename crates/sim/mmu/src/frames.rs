//! Numbers of 4K frames of physical memory, which no page's number can pass for.

use std::ops::{Add, Range};

use crate::pages::{Order, Pages};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Frame(pub u64);

pub(crate) type Frames = Range<Frame>;

impl Frame {
    /// Where the simulation has no frames, a page lies at its own number.
    #[inline(always)]
    pub fn identical_to(page: u64) -> Self {
        Self(page)
    }

    /// The block that starts here.
    pub fn block(self, order: Order) -> Frames {
        self..self + (1 << order)
    }

    pub fn is_aligned(self, order: Order) -> bool {
        self.0.is_multiple_of(1 << order)
    }
}

impl Add<u64> for Frame {
    type Output = Self;

    fn add(self, frames: u64) -> Self {
        Self(self.0 + frames)
    }
}

/// From a page's number to its frame's, modulo 2^64. Pages that are contiguous in memory share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Distance(pub u64);

impl Distance {
    pub fn between(page: u64, frame: Frame) -> Self {
        Self(frame.0.wrapping_sub(page))
    }

    pub fn frame_of(self, page: u64) -> Frame {
        Frame(page.wrapping_add(self.0))
    }

    pub fn frames_of(self, pages: &Pages) -> Frames {
        self.frame_of(pages.start)..self.frame_of(pages.end)
    }
}
