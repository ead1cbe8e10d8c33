//! Physical memory.

use std::collections::{BTreeMap, BTreeSet};

use pagelab_mmu::PhysicalMemory;

use crate::script::K4;

pub const LARGEST_ORDER: u32 = 34;

pub struct Frames {
    start: PhysicalMemory,
    /// Order and first frame, so that the first that is large enough is the one to split.
    free: BTreeSet<(u32, u64)>,
    /// By order, the scattered blocks that were never used, and those that have an address.
    pristine: Vec<u64>,
    placed: Vec<u64>,
    /// For each frame in use, the pages and reservations that hold it.
    users: BTreeMap<u64, u32>,
    pub refills: u64,
    pub compactions: u64,
}

impl Frames {
    pub fn new(start: &PhysicalMemory) -> Self {
        let none = vec![0; LARGEST_ORDER as usize + 1];
        let mut frames = Self {
            start: start.clone(),
            free: BTreeSet::new(),
            pristine: none.clone(),
            placed: none,
            users: BTreeMap::new(),
            refills: 0,
            compactions: 0,
        };
        frames.add_scattered_blocks();
        match start.contiguous {
            Some(size) => (0..size / K4).for_each(|frame| frames.coalesce(frame)),
            None if start.blocks.is_empty() => _ = frames.free.insert((LARGEST_ORDER, 0)),
            None => {}
        }
        frames
    }

    fn add_scattered_blocks(&mut self) {
        self.pristine.iter_mut().zip(&self.start.blocks).for_each(|(own, more)| *own += more);
    }

    pub fn refill(&mut self) -> bool {
        if self.start.refills {
            self.add_scattered_blocks();
            self.refills += 1;
        }
        self.start.refills
    }

    /// The docs say only that scattered blocks are not adjacent; the addresses are the simulator's.
    fn place(&mut self, order: u32) -> u64 {
        self.placed[order as usize] += 1;
        (u64::from(order + 1) << 40) + ((self.placed[order as usize] - 1) << (order + 1))
    }

    fn take_free(&mut self, order: u32) -> Option<u64> {
        let block = self.free.iter().copied().find(|block| block.0 == order)?;
        self.free.remove(&block);
        Some(block.1)
    }

    fn take_pristine(&mut self, order: u32) -> bool {
        let count = &mut self.pristine[order as usize];
        std::mem::replace(count, count.saturating_sub(1)) > 0
    }

    fn split_off(&mut self, order: u32) -> Option<u64> {
        if order > LARGEST_ORDER {
            return None;
        }
        self.take_free(order)
            .or_else(|| self.take_pristine(order).then(|| self.place(order)))
            .or_else(|| {
                let double = self.split_off(order + 1)?;
                self.free.insert((order, double + (1 << order)));
                Some(double)
            })
    }

    /// Uses up the smallest free blocks for one of this order.
    fn compact(&mut self, order: u32) -> Option<u64> {
        let pristine = (0..).zip(&self.pristine).map(|(order, count)| count << order);
        let free: u64 = self.free.iter().map(|block| 1 << block.0).chain(pristine).sum();
        let mut needed = 1 << order;
        if !self.start.compaction || free < needed {
            return None;
        }
        for small in 0..order {
            while needed >= 1 << small
                && (self.take_pristine(small) || self.take_free(small).is_some())
            {
                needed -= 1 << small;
            }
        }
        (0..needed).for_each(|_| _ = self.split_off(0));
        self.compactions += 1;
        Some(self.place(order))
    }

    pub fn allocate(&mut self, order: u32) -> Option<u64> {
        let first = self.split_off(order).or_else(|| self.compact(order))?;
        (first..first + (1 << order)).for_each(|frame| self.hold(frame));
        Some(first)
    }

    pub fn hold(&mut self, frame: u64) {
        *self.users.entry(frame).or_default() += 1;
    }

    pub fn is_shared(&self, frame: u64) -> bool {
        self.users[&frame] > 1
    }

    pub fn release(&mut self, frame: u64) {
        match self.users.remove(&frame).expect("the frame is in use") {
            1 => self.coalesce(frame),
            users => _ = self.users.insert(frame, users - 1),
        }
    }

    fn coalesce(&mut self, mut frame: u64) {
        let mut order = 0;
        while self.free.remove(&(order, frame ^ 1 << order)) {
            (frame, order) = (frame & !(1 << order), order + 1);
        }
        self.free.insert((order, frame));
    }
}
