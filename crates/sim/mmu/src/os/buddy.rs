//! The buddy allocator, and the state of free memory that it starts from.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::frames::{Frame, Frames};
use crate::pages::{MAX_ORDER, ORDER_1G, ORDERS, Order, Orders, PAGE_BITS, bytes};

/// Frames when memory is unlimited. Each order's scattered blocks have a zone of this size above.
const ZONE: u64 = 1 << 40;
/// Each trace's frames lie apart, or a host would serve two guests from one page table.
const FRAMES_IN_TRACE: u64 = (1 + ORDERS as u64).next_power_of_two() * ZONE;

/// Free memory at the start.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct PhysicalMemory {
    /// Bytes in one piece. Without these or any blocks, memory is unlimited.
    pub contiguous: Option<u64>,
    /// For each order, the number of free blocks that lie between memory in use by others.
    pub blocks: Vec<u64>,
    /// Whenever all is used up, the same blocks come again.
    pub refills: bool,
    /// A request that no block can serve makes one, by moving what others use.
    pub compaction: bool,
}

/// The number of free blocks of each order.
#[derive(Clone, Copy)]
pub(super) struct FreeCounts([u64; ORDERS]);

impl FreeCounts {
    fn frames_from(&self, order: Order) -> u64 {
        (order..=MAX_ORDER).map(|order| self.0[usize::from(order)] << order).sum()
    }

    /// For each page size up to 1G, the share of free memory that such pages could use.
    pub fn coverage(&self) -> BTreeMap<u64, f64> {
        let share = |order| self.frames_from(order) as f64 / self.frames_from(0).max(1) as f64;
        (0..=ORDER_1G).map(|order| (bytes(1 << order), share(order))).collect()
    }
}

pub(super) struct Buddy {
    start: PhysicalMemory,
    first_frame: u64,
    free: [BTreeSet<u64>; ORDERS],
    /// Scattered blocks that were never handed out, and so need no address yet.
    unnamed: [u64; ORDERS],
    named: [u64; ORDERS],
    pub refills: u64,
    pub compactions: u64,
    /// The frames that compaction moved.
    pub moved: u64,
}

impl Buddy {
    pub fn new(start: &PhysicalMemory, trace: usize) -> Self {
        let first_frame = trace as u64 * FRAMES_IN_TRACE;
        let mut buddy = Self {
            start: start.clone(),
            first_frame,
            free: std::array::from_fn(|_| BTreeSet::new()),
            unnamed: [0; ORDERS],
            named: [0; ORDERS],
            refills: 0,
            compactions: 0,
            moved: 0,
        };
        let unlimited = if buddy.is_unlimited() { ZONE } else { 0 };
        let frames = start.contiguous.map_or(unlimited, |size| ZONE.min(size >> PAGE_BITS));
        buddy.free(Frame(first_frame)..Frame(first_frame + frames));
        buddy.add_blocks();
        buddy
    }

    pub fn is_unlimited(&self) -> bool {
        self.start.contiguous.is_none() && self.start.blocks.is_empty()
    }

    fn add_blocks(&mut self) {
        self.unnamed.iter_mut().zip(&self.start.blocks).for_each(|(own, more)| *own += more);
    }

    /// Returns whether more memory came.
    pub fn refill(&mut self) -> bool {
        let can = self.start.refills && self.start.blocks.iter().any(|count| *count > 0);
        if can {
            self.add_blocks();
            self.refills += 1;
        }
        can
    }

    pub fn free_counts(&self) -> FreeCounts {
        FreeCounts(std::array::from_fn(|order| self.free[order].len() as u64 + self.unnamed[order]))
    }

    /// A scattered block's buddy belongs to others for good.
    fn name_block(&mut self, order: Order) -> u64 {
        let named = &mut self.named[usize::from(order)];
        *named += 1;
        self.first_frame + ZONE * (1 + u64::from(order)) + ((*named - 1) << (order + 1))
    }

    fn take(&mut self, order: Order) -> Option<u64> {
        self.free[usize::from(order)].pop_first().or_else(|| {
            let unnamed = &mut self.unnamed[usize::from(order)];
            *unnamed = unnamed.checked_sub(1)?;
            Some(self.name_block(order))
        })
    }

    /// Splits the smallest block that is large enough, and of those the lowest.
    pub fn allocate(&mut self, order: Order) -> Option<Frame> {
        let (frame, found) = (order..=MAX_ORDER).find_map(|it| Some((self.take(it)?, it)))?;
        for half in order..found {
            self.free[usize::from(half)].insert(frame + (1 << half));
        }
        Some(Frame(frame))
    }

    pub fn allocate_or_compact(&mut self, order: Order) -> Option<Frame> {
        self.allocate(order).or_else(|| self.compact(order))
    }

    /// A block that is half free is emptied into the smallest free blocks.
    fn compact(&mut self, order: Order) -> Option<Frame> {
        if !self.start.compaction || self.free_counts().frames_from(0) < 1 << order {
            return None;
        }
        let mut needed = 1u64 << order;
        for small in 0..order {
            let unnamed = &mut self.unnamed[usize::from(small)];
            let taken = (*unnamed).min(needed >> small);
            (*unnamed, needed) = (*unnamed - taken, needed - (taken << small));
            while needed >> small > 0 && self.free[usize::from(small)].pop_first().is_some() {
                needed -= 1 << small;
            }
        }
        // The rest is less than the smallest block that is left.
        for part in (0..order).rev().filter(|part| needed >> part & 1 == 1) {
            self.allocate(part);
        }
        self.compactions += 1;
        self.moved += 1 << (order - 1);
        Some(Frame(self.name_block(order)))
    }

    pub fn free(&mut self, frames: Frames) {
        for (mut frame, mut order) in
            Orders::of(0..=MAX_ORDER).tile(frames.start.0..frames.end.0, 0)
        {
            while order < MAX_ORDER && self.free[usize::from(order)].remove(&(frame ^ 1 << order)) {
                (frame, order) = (frame & !(1 << order), order + 1);
            }
            self.free[usize::from(order)].insert(frame);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FRAMES: usize = 200;

    fn compacting(blocks: Vec<u64>) -> Buddy {
        Buddy::new(&PhysicalMemory { blocks, compaction: true, ..Default::default() }, 0)
    }

    #[test]
    fn compaction_takes_no_step_for_each_frame() {
        let blocks = [vec![1], vec![0; 32], vec![3]].concat();
        let mut buddy = compacting(blocks);
        assert!(buddy.allocate_or_compact(34).is_some());
        assert_eq!(buddy.free_counts().frames_from(0), (1 << 33) + 1);
    }

    proptest! {
        /// The model is a flag for each frame.
        #[test]
        fn a_request_fails_only_when_no_aligned_block_is_free(
            steps in prop::collection::vec((0..7u8, any::<Option<prop::sample::Index>>()), 1..300),
        ) {
            let contiguous = Some(bytes(FRAMES as u64));
            let mut buddy = Buddy::new(&PhysicalMemory { contiguous, ..Default::default() }, 0);
            let (mut is_free, mut held) = ([true; FRAMES], Vec::<Frames>::new());
            for (order, to_free) in steps {
                if let Some(index) = to_free.filter(|_| !held.is_empty()) {
                    let frames = held.swap_remove(index.index(held.len()));
                    is_free[frames.start.0 as usize..frames.end.0 as usize].fill(true);
                    buddy.free(frames);
                }
                let free_blocks = |is_free: &[bool]| {
                    is_free.chunks_exact(1 << order).filter(|it| !it.contains(&false)).count()
                };
                let usable = buddy.free_counts().frames_from(order);
                prop_assert_eq!(usable, (free_blocks(&is_free) as u64) << order);
                let frame = buddy.allocate(order);
                prop_assert_eq!(frame.is_some(), usable > 0);
                if let Some(frame) = frame {
                    let taken = &mut is_free[frame.0 as usize..][..1 << order];
                    prop_assert!(frame.is_aligned(order) && !taken.contains(&false));
                    taken.fill(false);
                    held.push(frame.block(order));
                }
            }
        }

        #[test]
        fn compaction_neither_makes_nor_loses_memory(
            blocks in prop::collection::vec(0..40u64, 1..6), order in 1..9u8, used in 0..30,
        ) {
            let mut buddy = compacting(blocks);
            (0..used).for_each(|_| _ = buddy.allocate(0));
            let before = buddy.free_counts().frames_from(0);
            let taken = buddy.allocate_or_compact(order).map_or(0, |_| 1 << order);
            prop_assert_eq!(taken > 0, before >= 1 << order);
            prop_assert_eq!(buddy.free_counts().frames_from(0), before - taken);
        }
    }
}
