//! Recycles huge frames, so that a sweep neither allocates nor clears memory.
//!
//! The pager takes them all back before anything else may come to hold one.

use pagelab_pager_protocol::{CHUNK, FRAMES, Faults, MOST_FRAMES, Outcome, PageSet};
use pagelab_pool::Span;
use rustix::io::{Errno, Result};

use crate::take::{Buffer, Page, Taker, map_destination};

pub struct Frames<'a> {
    faults: &'a Faults,
    own: &'a Faults,
    /// The first slots hold this many frames of zeros, and the others nothing.
    spare: u64,
}

fn slot(index: u64) -> Span {
    Span::at(FRAMES.start + index * CHUNK, CHUNK)
}

impl<'a> Frames<'a> {
    pub fn new(faults: &'a Faults, own: &'a Faults) -> Result<Self> {
        let mut frames = Self { faults, own, spare: 0 };
        frames.reset().map(|()| frames)
    }

    pub fn reset(&mut self) -> Result<()> {
        self.spare = 0;
        map_destination(FRAMES, libc::MADV_HUGEPAGE, self.own)
    }

    pub fn take(
        &mut self,
        chunk: u64,
        taker: &Taker,
        buffer: &mut Buffer,
        outcome: &mut Outcome,
    ) -> Result<()> {
        if self.spare == MOST_FRAMES {
            self.reset()?;
        }
        let (span, frame) = (Span::at(chunk, CHUNK), slot(self.spare).start);
        // SAFETY: the chunk is paged, so whoever touches it next waits for the pager.
        let moved = unsafe { self.own.move_pages(span, frame) }.unwrap_or(0);
        // SAFETY: what has moved lies in our own memory.
        unsafe { buffer.gather(Span::at(chunk, moved), frame, outcome) };
        if moved < CHUNK {
            if moved > 0 {
                self.reset()?;
            }
            return taker.take(Span::new(chunk + moved, span.end), buffer, outcome);
        }
        for offset in outcome.nonzero.offsets() {
            // SAFETY: as above.
            unsafe { ((frame + offset) as *mut Page).write_bytes(0, 1) };
        }
        self.spare += 1;
        Ok(())
    }

    pub fn put(&mut self, chunk: u64, nonzero: &PageSet, buffer: &mut Buffer) -> Result<()> {
        self.spare = self.spare.saturating_sub(1);
        let frame = slot(self.spare);
        // SAFETY: the slot is our own memory, and the pager waits while we use the buffer. The
        // first write makes a frame if there is none.
        let moved = unsafe {
            (frame.start as *mut u64).write_volatile(0);
            for offset in nonzero.offsets() {
                ((frame.start + offset) as *mut Page)
                    .copy_from_nonoverlapping(buffer.next_page(), 1);
            }
            self.faults.move_pages(frame, chunk)
        };
        if moved == Ok(CHUNK) {
            return Ok(());
        }
        self.reset().and(Err(moved.err().unwrap_or(Errno::AGAIN)))
    }
}
