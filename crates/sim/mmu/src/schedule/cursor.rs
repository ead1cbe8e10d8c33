//! A position in a trace, and its time in instructions.

use std::sync::Arc;

use pagelab_trace::{Block, Notice, Totals};
use rustc_hash::FxHashMap;

use super::{Blocks, Region, Step, Trace};
use crate::Error;

/// At any time it is within one *stretch* of codes, which ends at a notice.
pub(super) struct Cursor {
    number: usize,
    trace: Trace,
    blocks: Blocks,
    block: Arc<Block>,
    position: usize,
    next_notice: usize,
    unannounced: FxHashMap<u32, Vec<Region>>,
    /// Instructions up to the last progress notice.
    pub time: u64,
    /// Where the codes since that notice began.
    stretch_start: usize,
    has_exited: bool,
}

impl Cursor {
    pub fn new(number: usize, mut trace: Trace) -> Result<Self, Error> {
        let mut cursor = Self {
            number,
            blocks: (trace.open)()?,
            trace,
            block: Arc::default(),
            position: 0,
            next_notice: 0,
            unannounced: FxHashMap::default(),
            time: 0,
            stretch_start: 0,
            has_exited: true,
        };
        cursor.list_regions();
        Ok(cursor)
    }

    /// Goes back to the start of a trace that has ended. The time runs on.
    pub fn start_over(&mut self) -> Result<(), Error> {
        self.blocks = (self.trace.open)()?;
        self.list_regions();
        Ok(())
    }

    fn list_regions(&mut self) {
        for region in &self.trace.regions {
            self.unannounced.entry(region.address_space).or_default().push(*region);
        }
    }

    fn duration(&self, done: Totals) -> u64 {
        if self.trace.lacks_instructions {
            done.loads.saturating_add(done.stores)
        } else {
            done.instructions
        }
    }

    fn stretch_end(&self) -> usize {
        self.block.notices.get(self.next_notice).map_or(self.block.codes.len(), |(at, _)| *at)
    }

    /// The instructions so far, taking those of a stretch as evenly spread over its codes.
    pub fn estimated_time(&self) -> u64 {
        let Some(&(end, Notice::Progress(done))) = self.block.notices.get(self.next_notice) else {
            return self.time;
        };
        let (passed, all) = (self.position - self.stretch_start, end - self.stretch_start);
        let elapsed = self.duration(done).saturating_mul(passed as u64) / all.max(1) as u64;
        self.time.saturating_add(elapsed)
    }

    /// Moves on by some codes, a notice or a block. `None` at the end of the trace.
    pub fn advance(&mut self, most: usize, steps: &mut Vec<Step>) -> Result<Option<Totals>, Error> {
        if self.position < self.stretch_end() {
            self.position = self.stretch_end().min(self.position.saturating_add(most));
            match steps.last_mut() {
                Some(Step::Codes(number, end)) if *number == self.number => *end = self.position,
                _ => steps.push(Step::Codes(self.number, self.position)),
            }
        } else if let Some(&(_, notice)) = self.block.notices.get(self.next_notice) {
            (self.next_notice, self.stretch_start) = (self.next_notice + 1, self.position);
            if let Notice::Progress(done) = notice {
                self.time = self.time.saturating_add(self.duration(done));
                return Ok(Some(done));
            }
            steps.push(Step::Notice(self.number, notice));
        } else if self.block.is_last && !std::mem::replace(&mut self.has_exited, true) {
            steps.push(Step::Exit(self.number));
        } else if let Some(block) = self.blocks.next() {
            self.enter(block?, steps);
        } else {
            return Ok(None);
        }
        Ok(Some(Totals::default()))
    }

    fn enter(&mut self, block: Block, steps: &mut Vec<Step>) {
        self.block = Arc::new(block);
        (self.position, self.next_notice, self.stretch_start, self.has_exited) = (0, 0, 0, false);
        steps.push(Step::Enter(self.number, Arc::clone(&self.block)));
        let regions = self.unannounced.remove(&self.block.address_space).unwrap_or_default();
        steps.extend(regions.iter().map(|region| Step::Notice(self.number, region.as_call())));
    }
}
