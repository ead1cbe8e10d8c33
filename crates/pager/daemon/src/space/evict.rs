//! Sends blocks to the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;

use pagelab_pager_protocol::{BUFFER, CHUNK, MOST_STEPS, Outcome, Step};
use pagelab_pool::{PAGE, Span};
use rustix::io::Errno;

use super::Space;
use crate::budget::Verdict;
use crate::queue::{Class, runs};
use crate::stop::{Context, Result};
use crate::table::{BLOCK, State, blocks, round_down};

/// Evicting this much at once spreads the cost of waking the agent.
const BATCH: u64 = 8 * BLOCK;

/// A block's pages that have left the process.
#[derive(Default)]
struct Taken {
    pages: u16,
    /// Where they lie in the buffer.
    bytes: std::ops::Range<usize>,
    /// If some stayed. A block that was only behind one in use is queued apart from that one, or
    /// it would be behind it every time.
    requeue: Option<Class>,
}

impl Space {
    /// Claims room for `bytes` more, until the next `settle`.
    pub(super) fn make_room(&mut self, bytes: u64) -> Result {
        self.make_room_for(|_| bytes)
    }

    /// The same for an amount that depends on what stays resident.
    pub(super) fn make_room_for(&mut self, need: impl Fn(u64) -> u64) -> Result {
        let mut can_evict = true;
        loop {
            let resident = self.memory.table.usage().resident;
            match self.run.budget.ask(&self.agent.member, need(resident), can_evict) {
                Verdict::Granted => return Ok(()),
                Verdict::Evict(lack) => {
                    can_evict = self.evict(lack.min(self.widest_readahead()))?
                }
            }
        }
    }

    /// Evicts about `bytes`, or all that it can. Returns whether that was anything.
    pub(super) fn evict(&mut self, bytes: u64) -> Result<bool> {
        let resident = self.memory.table.usage().resident;
        let wanted = bytes.max(BATCH.min(resident / 16));
        let (mut evicted, mut tried) = (0, 0);
        while evicted < wanted && tried < resident {
            let mut victims = BTreeSet::new();
            while evicted + victims.len() as u64 * BLOCK < wanted
                && let Some(span) = self.memory.queue.pop()
            {
                let resident = blocks(span).filter(|block| self.memory.table.is_resident(*block));
                victims.extend(resident.filter(|block| !self.memory.is_kept(*block)));
            }
            if victims.is_empty() {
                break;
            }
            tried += victims.len() as u64 * BLOCK;
            self.evict_blocks(&victims)?;
            evicted = resident - self.memory.table.usage().resident;
        }
        Ok(evicted > 0)
    }

    /// Which pages still belong to huge frames cannot be told, so all go.
    pub(super) fn give_up_frames(&mut self) -> Result {
        if std::mem::take(&mut self.memory.has_had_frames) {
            let _hold = self.run.clock.hold();
            self.evict(self.memory.table.usage().resident)?;
            self.agent.order(&[Step::ResetFrames])?;
        }
        self.agent.member.may_have_frames.store(false, SeqCst);
        Ok(())
    }

    /// Evicts what touches `span`, but for blocks that are kept or that a device is using.
    pub(super) fn evict_span(&mut self, span: Span) -> Result {
        let mut rest = Span::new(round_down(span.start, BLOCK), span.end.next_multiple_of(BLOCK));
        let (table, mut victims) = (&self.memory.table, BTreeSet::new());
        while let Some(block) = table.first_touched(rest) {
            victims.extend(table.is_resident(block).then_some(block));
            rest.start = block + BLOCK;
        }
        victims.retain(|block| !self.memory.is_kept(*block));
        self.evict_blocks(&victims)
    }

    /// A block that a device is using stays, and goes to the back of the queue.
    fn evict_blocks(&mut self, victims: &BTreeSet<u64>) -> Result {
        let chunks = BTreeSet::from_iter(victims.iter().map(|block| round_down(*block, CHUNK)));
        let mut batch: Vec<Span> = Vec::new();
        for chunk in &chunks {
            for run in runs(Span::at(*chunk, CHUNK), |block| victims.contains(&block)) {
                let len = batch.iter().map(|it| it.len()).sum::<u64>() + run.len();
                if len > BUFFER.len() || batch.len() == MOST_STEPS {
                    self.evict_runs(&std::mem::take(&mut batch))?;
                }
                batch.push(run);
            }
        }
        self.evict_runs(&batch)?;
        self.settle();
        Ok(())
    }

    /// Each run lies in one chunk, and together they fit the buffer.
    fn evict_runs(&mut self, runs: &[Span]) -> Result {
        // A dump would show zeros in place of what is evicted.
        if !runs.is_empty() && !std::mem::replace(&mut self.memory.has_evicted, true) {
            self.agent.member.process.forbid_core_dumps();
        }
        let (mut steps, mut with_tables) = (Vec::new(), BTreeSet::new());
        for run in runs.iter().copied() {
            let is_frame = self.run.features.has_move
                && run.len() == CHUNK
                && self.memory.is_all_paged(run)
                && self.agent.member.process.is_huge(run);
            if is_frame {
                steps.push((run, Step::TakeFrame { chunk: run.start }));
                continue;
            }
            with_tables.insert(round_down(run.start, CHUNK));
            let parts = self.memory.paged_parts(run).into_iter();
            steps.extend(parts.map(|it| (it, Step::Take { start: it.start, end: it.end })));
        }
        let mut taken = BTreeMap::from_iter(
            runs.iter().flat_map(|run| blocks(*run)).map(|block| (block, Taken::default())),
        );
        // Each order starts at the buffer's start, so the pages of all but a lone one are set aside.
        let (is_lone, mut aside) = (steps.len() <= MOST_STEPS, Vec::<u64>::new());
        self.leaving.extend(runs);
        for order in steps.chunks(MOST_STEPS) {
            let outcomes =
                self.agent.order(&Vec::from_iter(order.iter().map(|(_, step)| *step)))?;
            let (start, mut used) = (size_of_val(&aside[..]), size_of_val(&aside[..]));
            for ((span, _), outcome) in order.iter().zip(&outcomes) {
                note(*span, outcome, &mut taken, &mut used)?;
            }
            if !is_lone {
                aside.extend(bytemuck::cast_slice(self.agent.buffer(used - start)?));
            }
        }
        for (block, taken) in taken {
            let may_spill = self.may_spill(block);
            let all = if is_lone {
                self.agent.buffer(taken.bytes.end)?
            } else {
                bytemuck::cast_slice_mut(&mut aside)
            };
            let packed =
                if taken.pages == 0 { &[] } else { bytemuck::cast_slice(&all[taken.bytes]) };
            let earlier = self.memory.table.get(block);
            let blob = self.packer.save(taken.pages, packed, earlier.blob(), may_spill)?;
            self.memory.table.set(block, State::Evicted(blob));
            if let Some(class) = taken.requeue {
                self.put_back(block, taken.pages, class)?;
            }
        }
        self.leaving.clear();
        self.run.tally().evicted += runs.iter().map(|run| run.len()).sum::<u64>();
        self.free_tables(with_tables)
    }

    /// Returns a block's pages that were taken before one that could not be.
    fn put_back(&mut self, block: u64, pages: u16, class: Class) -> Result {
        let state = self.memory.table.set(block, State::Resident(None));
        self.packer.unpack(state.blob(), &mut self.block)?;
        for (index, page) in self.block.chunks_exact(PAGE as usize).enumerate() {
            if pages >> index & 1 != 0 {
                self.agent.copy_in(page, block + index as u64 * PAGE)?;
            }
        }
        self.memory.queue.push(Span::at(block, BLOCK), class);
        Ok(())
    }

    /// Or page tables would keep 2 GiB for each TiB.
    fn free_tables(&mut self, chunks: impl IntoIterator<Item = u64>) -> Result {
        let is_empty = |chunk: &u64| {
            self.memory.table.resident_in_chunk(*chunk) == 0
                && self.memory.is_all_paged(Span::at(*chunk, CHUNK))
        };
        let steps = chunks.into_iter().filter(is_empty).map(|chunk| Step::FreeTable { chunk });
        Vec::from_iter(steps).chunks(MOST_STEPS).try_for_each(|it| self.agent.order(it).map(drop))
    }
}

/// Records which of `span`'s pages a step left in the buffer, from `used` on.
fn note(span: Span, outcome: &Outcome, all: &mut BTreeMap<u64, Taken>, used: &mut usize) -> Result {
    if outcome.result != 0 && outcome.result != -i64::from(libc::EBUSY) {
        return Err(Errno::from_raw_os_error(-outcome.result as i32)).context("evict a page");
    }
    for block in blocks(span) {
        let taken = all.get_mut(&block).expect("steps lie within the runs");
        let pages = outcome.nonzero.0[(block % CHUNK / BLOCK) as usize];
        if taken.pages == 0 {
            taken.bytes.start = *used;
        }
        *used += pages.count_ones() as usize * PAGE as usize;
        (taken.pages, taken.bytes.end) = (taken.pages | pages, *used);
        if outcome.reached < span.end.min(block + BLOCK) {
            let is_behind = outcome.reached < block;
            taken.requeue = Some(if is_behind { Class::Passing } else { Class::Reused });
        }
    }
    Ok(())
}
