//! Brings blocks in.

use std::collections::BTreeSet;

use pagelab_pager_protocol::{CHUNK, PageSet, Step};
use pagelab_pool::{PAGE, Span};

use super::Space;
use crate::events::Fault;
use crate::queue::{Class, runs};
use crate::stop::Result;
use crate::store::Blob;
use crate::table::{BLOCK, State, blocks, by_chunk, round_down};

/// After this many, the kernel is taken to have no huge pages for us.
const MOST_FRAME_FAILURES: u32 = 32;
static ZEROS: [u8; BLOCK as usize] = [0; _];

impl Space {
    /// Returns a span around `page` in which nobody need wait any longer.
    pub(super) fn serve_fault(&mut self, Fault { page, thread, .. }: Fault) -> Result<Span> {
        let (block, alone) = (round_down(page, BLOCK), Span::at(page, PAGE));
        let Some((area, _)) = self.memory.areas.get_key_value(&page) else { return Ok(alone) };
        let area = Span::new(round_down(area.start, BLOCK), area.end.next_multiple_of(BLOCK));
        if self.memory.table.is_resident(block) {
            return self.fill_with_zeros(page);
        }
        if let Some(pages) = self.refaults.note(thread, page) {
            return self.load_together(&pages, block).map(|()| Span::at(block, BLOCK));
        }
        let distance = self.memory.table.evicted_since(block);
        let widest = self.widest_readahead();
        let span = self.streams.readahead(block, distance.is_none(), widest).clip(area);
        let is_reused = distance.is_some_and(|it| span.len() == BLOCK || it < self.run.budget.cap);

        let absent = runs(span, |block| !self.memory.table.is_resident(block));
        self.make_room(absent.iter().map(|run| run.len()).sum())?;
        let parts = Vec::from_iter(absent.into_iter().flat_map(by_chunk));
        let framed = self.put_frames(&parts, round_down(page, CHUNK))?;
        for part in parts {
            if span.len() == BLOCK && self.memory.is_all_paged(part) {
                self.copy_lone_block(part.start, page)?;
            } else if !framed.contains(&part) {
                self.copy_blocks(part)?;
            }
            self.admit(part, if is_reused { Class::Reused } else { Class::Passing });
        }
        Ok(span)
    }

    /// Brings in the `wanted` block, and those of `pages` that are still in use.
    fn load_together(&mut self, pages: &[u64], wanted: u64) -> Result {
        let mut blocks = BTreeSet::from_iter(pages.iter().map(|page| round_down(*page, BLOCK)));
        blocks
            .retain(|it| *it == wanted || !matches!(self.memory.table.get(*it), State::Untouched));
        // Also for those that are resident, since making room may evict them.
        self.make_room(blocks.len() as u64 * BLOCK)?;
        for block in blocks.into_iter().map(|block| Span::at(block, BLOCK)) {
            if !self.memory.table.is_resident(block.start) {
                self.copy_blocks(block)?;
                self.admit(block, Class::Reused);
            }
        }
        Ok(())
    }

    /// The page was dropped or mapped after its block came in, or is there by now.
    pub(super) fn fill_with_zeros(&mut self, page: u64) -> Result<Span> {
        let rest = Span::new(page, round_down(page, BLOCK) + BLOCK);
        let part = self.memory.paged_parts(rest)[0];
        // One call, which stops at the first page that is there.
        if self.agent.faults.copy(&ZEROS[..part.len() as usize], page).is_err() {
            self.agent.copy_in(&ZEROS[..PAGE as usize], page)?;
        }
        Ok(Span::at(page, PAGE))
    }

    /// Brings in blocks of one chunk that are not resident. There must be room.
    pub(super) fn load(&mut self, span: Span) -> Result {
        self.copy_blocks(span).map(|()| self.admit(span, Class::Passing))
    }

    /// Brings in the blocks of these addresses. There must be room.
    pub(super) fn bring_in(&mut self, addresses: impl IntoIterator<Item = u64>) -> Result {
        for block in addresses.into_iter().map(|it| Span::at(round_down(it, BLOCK), BLOCK)) {
            if self.memory.is_any_paged(block) && !self.memory.table.is_resident(block.start) {
                self.load(block)?;
            }
        }
        Ok(())
    }

    fn admit(&mut self, span: Span, class: Class) {
        let table = &mut self.memory.table;
        for block in blocks(span) {
            table.set(block, State::Resident(table.get(block).blob().cloned()));
        }
        self.memory.queue.push(span, class);
    }

    fn copy_blocks(&mut self, span: Span) -> Result {
        for block in blocks(span) {
            let contents = match self.memory.table.get(block).blob() {
                None => &ZEROS[..],
                blob => self.packer.unpack(blob, &mut self.block).map(|()| &self.block[..])?,
            };
            for part in self.memory.paged_parts(Span::at(block, BLOCK)) {
                let bytes = &contents[(part.start - block) as usize..(part.end - block) as usize];
                self.agent.copy_in(bytes, part.start)?;
            }
        }
        Ok(())
    }

    /// Outside a sweep, the zero pages beside the `wanted` one are unlikely to be written, and
    /// so get no frames.
    fn copy_lone_block(&mut self, block: u64, wanted: u64) -> Result {
        let state = self.memory.table.get(block);
        self.packer.unpack(state.blob(), &mut self.block)?;
        let needed = state.blob().map_or(0, Blob::pages) | 1 << ((wanted - block) / PAGE);
        let (mut at, mut rest) = (0, u32::from(needed));
        while at < BLOCK {
            let is_needed = rest & 1 != 0;
            let count = if is_needed { rest.trailing_ones() } else { rest.trailing_zeros() };
            let run = Span::at(block + at, (u64::from(count) * PAGE).min(BLOCK - at));
            if is_needed || self.agent.faults.map_zeros(run) != Ok(run.len()) {
                self.agent.copy_in(&self.block[at as usize..][..run.len() as usize], run.start)?;
            }
            (at, rest) = (at + run.len(), rest.unbounded_shr(count));
        }
        Ok(())
    }

    /// Fills with huge frames those `parts` that are whole chunks, and returns the ones it did.
    fn put_frames(&mut self, parts: &[Span], faulting_chunk: u64) -> Result<Vec<Span>> {
        let is_whole = |part: &Span| part.len() == CHUNK && self.memory.is_all_paged(*part);
        let chunks = Vec::from_iter(parts.iter().copied().filter(is_whole));
        let has_frames = self.run.allows_frames() && self.frame_failures < MOST_FRAME_FAILURES;
        if chunks.is_empty() || !has_frames {
            return Ok(Vec::new());
        }
        self.memory.has_had_frames = true;
        // A fault leaves a page table, into which a frame would be split.
        let faulted = chunks.iter().map(|it| it.start).filter(|chunk| {
            let mut others = self.agent.waiting.iter().map(|it| round_down(it.page, CHUNK));
            *chunk == faulting_chunk || others.any(|other| other == *chunk)
        });
        let mut steps = Vec::from_iter(faulted.map(|chunk| Step::FreeTable { chunk }));
        let (first_put, mut used) = (steps.len(), 0);
        for chunk in &chunks {
            let mut nonzero = PageSet::default();
            for (block, pages) in blocks(*chunk).zip(&mut nonzero.0) {
                if let Some(blob) = self.memory.table.get(block).blob() {
                    let packed: &[u8] = bytemuck::cast_slice(self.packer.load(blob)?);
                    self.agent.buffer(used + packed.len())?[used..].copy_from_slice(packed);
                    (*pages, used) = (blob.pages(), used + packed.len());
                }
            }
            steps.push(Step::PutFrame { chunk: chunk.start, nonzero });
        }
        let outcomes = self.agent.order(&steps)?;
        let done = chunks.into_iter().zip(&outcomes[first_put..]).filter(|(_, it)| it.result == 0);
        let done = Vec::from_iter(done.map(|(chunk, _)| chunk));
        let huge = done.iter().filter(|it| self.agent.member.process.is_huge(**it)).count();
        if huge < done.len() {
            self.agent.order(&[Step::ResetFrames])?;
        }
        self.frame_failures =
            if huge > 0 { 0 } else { self.frame_failures + u32::from(!done.is_empty()) };
        Ok(done)
    }
}
