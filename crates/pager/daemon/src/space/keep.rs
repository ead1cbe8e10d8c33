//! Pages that stay resident, because the kernel will use them where it cannot wait for the pager.

use pagelab_pool::{PAGE, Span};

use super::{Memory, Space};
use crate::queue::Class;
use crate::stop::Result;
use crate::table::{BLOCK, round_down};

impl Memory {
    /// The program writes there before the kernel does, which brings the pages in.
    pub(super) fn keep(&mut self, span: Span) {
        for part in self.paged_parts(span) {
            self.kept.extend((round_down(part.start, PAGE)..part.end).step_by(PAGE as usize));
        }
    }

    pub(super) fn is_kept(&self, block: u64) -> bool {
        self.kept.range(block..block + BLOCK).next().is_some()
    }

    pub(super) fn stop_keeping(&mut self, span: Span) {
        while let Some(&page) = self.kept.range(span.start..span.end).next() {
            self.kept.remove(&page);
            // The queue drops a kept block when its turn comes.
            self.queue.push(Span::at(round_down(page, BLOCK), BLOCK), Class::Passing);
        }
    }
}

impl Space {
    pub(super) fn bring_back_displaced(&mut self) -> Result {
        while let Some(block) = self.displaced.pop() {
            if self.memory.is_kept(block) && !self.memory.table.is_resident(block) {
                self.make_room(BLOCK)?;
                self.load(Span::at(block, BLOCK))?;
                self.settle();
            }
        }
        Ok(())
    }
}
