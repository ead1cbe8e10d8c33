//! Pages that stay resident, because the kernel will use them where it cannot wait for the pager.

use pagelab_pool::{PAGE, Span};

use super::{Lock, Memory, Space};
use crate::queue::Class;
use crate::stop::Result;
use crate::table::{BLOCK, blocks, round_down};

impl Memory {
    pub(super) fn is_kept(&self, block: u64) -> bool {
        self.kept.range(block..block + BLOCK).next().is_some()
            || self.lock_of(block) == Lock::Resident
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
    pub(super) fn keep(&mut self, span: Span) -> Result {
        let parts = self.memory.paged_parts(span);
        for part in &parts {
            let pages = round_down(part.start, PAGE)..part.end;
            self.memory.kept.extend(pages.step_by(PAGE as usize));
        }
        parts.into_iter().try_for_each(|part| self.make_resident(part))
    }

    /// For blocks that are kept, so that making room for one cannot evict another.
    pub(super) fn make_resident(&mut self, span: Span) -> Result {
        for block in blocks(span) {
            if !self.memory.table.is_resident(block) {
                self.make_room(BLOCK)?;
                self.load(Span::at(block, BLOCK))?;
                self.settle();
            }
        }
        Ok(())
    }
}
