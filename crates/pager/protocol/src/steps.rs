//! What the pager has the agent do. An order is a list of steps, answered by a list of outcomes.

use pagelab_pool::PAGE;

use crate::{CHUNK, CHUNK_PAGES};

pub const MOST_STEPS: usize = 16;

/// Some of a chunk's pages, sixteen to a word.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PageSet(pub [u16; CHUNK_PAGES / 16]);

impl PageSet {
    pub fn insert(&mut self, address: u64) {
        let page = (address % CHUNK / PAGE) as usize;
        self.0[page / 16] |= 1 << (page % 16);
    }

    /// The pages' offsets in their chunk.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        let words = self.0.iter().zip(0..).filter(|(word, _)| **word != 0);
        words.flat_map(|(word, index)| {
            let bits = (0..16).filter(move |bit| word >> bit & 1 != 0);
            bits.map(move |bit| (index * 16 + bit) * PAGE)
        })
    }
}

/// An order's steps use the buffer from its start, one after the other.
#[derive(Clone, Copy)]
#[repr(C, u64)]
pub enum Step {
    /// Makes a system call.
    Call { number: i64, args: [u64; 6] },
    /// Takes pages of one chunk away, and leaves the nonzero ones in the buffer.
    Take { start: u64, end: u64 },
    /// The same for a huge page, whose frame is kept.
    TakeFrame { chunk: u64 },
    /// Fills an empty chunk with a huge frame, whose nonzero pages are in the buffer.
    PutFrame { chunk: u64, nonzero: PageSet },
    /// Frees an empty chunk's page table.
    FreeTable { chunk: u64 },
    /// Starts afresh, after the kernel has split a frame.
    ResetFrames,
    /// Ends the agent, and no other thread.
    Leave,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Outcome {
    /// A call's result. Otherwise 0, or a negated errno; `EBUSY` means a page that a device uses.
    pub result: i64,
    /// The address up to which pages were taken.
    pub reached: u64,
    /// The bytes from there on that were taken too, and mapped in their place again.
    pub given_back: u64,
    pub nonzero: PageSet,
}
