//! Chooses what to evict.
//!
//! The pager sees faults, never accesses. So, as in "2Q: A Low Overhead High Performance Buffer
//! Management Replacement Algorithm", what has been needed again is kept apart from what a sweep
//! brought in, and the sweep evicts its own.

use std::collections::{HashSet, VecDeque};

use pagelab_pool::Span;

use crate::table::{BLOCK, Table, blocks};

#[derive(Clone, Copy)]
pub enum Class {
    Passing,
    Reused,
}

/// Spans of whole blocks, each in one chunk, the oldest first. Some may no longer be resident.
#[derive(Clone, Default)]
pub struct Queue {
    classes: [VecDeque<Span>; 2],
    bytes: [u64; 2],
}

impl Queue {
    pub fn push(&mut self, span: Span, class: Class) {
        self.classes[class as usize].push_back(span);
        self.bytes[class as usize] += span.len();
    }

    pub fn pop(&mut self) -> Option<Span> {
        let [passing, reused] = self.bytes;
        let class = if 3 * passing > reused { Class::Passing } else { Class::Reused } as usize;
        self.classes[class].pop_front().inspect(|span| self.bytes[class] -= span.len())
    }

    /// Drops what has been unmapped, once that is most of the queue.
    pub fn prune(&mut self, table: &Table) {
        if self.bytes.iter().sum::<u64>() <= 2 * table.usage().resident + 64 * BLOCK {
            return;
        }
        let (old, mut seen) = (std::mem::take(self), HashSet::new());
        for (spans, class) in old.classes.into_iter().zip([Class::Passing, Class::Reused]) {
            // The newest entry of a block is the one that counts.
            let newest_first = spans.into_iter().rev();
            let kept = newest_first.flat_map(|span| {
                runs(span, |block| table.is_resident(block) && seen.insert(block))
            });
            Vec::from_iter(kept).into_iter().rev().for_each(|span| self.push(span, class));
        }
    }
}

/// The longest stretches of blocks in `span` that are `wanted`.
pub fn runs(span: Span, mut wanted: impl FnMut(u64) -> bool) -> Vec<Span> {
    let mut runs: Vec<Span> = Vec::new();
    for block in blocks(span).filter(|block| wanted(*block)) {
        match runs.last_mut() {
            Some(last) if last.end == block => last.end += BLOCK,
            _ => runs.push(Span::at(block, BLOCK)),
        }
    }
    runs
}
