//! Which way of the running core's L1 TLB each code of a trace is known to hit.
//!
//! Ending a binding is always safe: the code is then looked up again.

use pagelab_trace::{AccessKind, Code};

/// No L1 has a way of this number.
pub(super) const UNBOUND: u16 = u16::MAX;
const CODES: usize = 1 << 16;
/// The codes of one slot are neighbours, and their bindings end together.
const KINDS: usize = 4;
/// No slot has these codes.
const NO_SLOT: u32 = (CODES / KINDS - 1) as u32;
/// A way that is never replaced would otherwise collect ended bindings without limit.
const MOST_LISTED: usize = 1 << 15;

/// The slots, numbered through all traces, that have named a way. A 4K page's way has one.
#[derive(Clone)]
struct Slots {
    first: u32,
    others: Vec<u32>,
}

pub(crate) struct Bindings {
    /// For each trace, the way of each code.
    ways: Vec<[u16; CODES]>,
    slots: Vec<Slots>,
}

#[inline(always)]
fn number_of(trace: usize, slot: usize) -> u32 {
    (trace * CODES / KINDS + slot) as u32
}

#[inline(always)]
fn end(ways: &mut [[u16; CODES]], slot: u32) {
    ways.as_flattened_mut().as_chunks_mut().0[slot as usize] = [UNBOUND; KINDS];
}

impl Bindings {
    pub fn new(traces: usize, ways: usize) -> Self {
        let slots = vec![Slots { first: NO_SLOT, others: Vec::new() }; ways];
        Self { ways: vec![[UNBOUND; CODES]; traces], slots }
    }

    #[inline(always)]
    pub fn of(&self, trace: usize) -> &[u16; CODES] {
        &self.ways[trace]
    }

    #[inline(always)]
    pub fn bind(&mut self, trace: usize, slot: usize, kind: AccessKind, way: usize) {
        let (number, first) = (number_of(trace, slot), &mut self.slots[way].first);
        if *first == NO_SLOT || *first == number {
            *first = number;
        } else {
            self.list(number, way);
        }
        self.ways[trace][usize::from(Code::new(slot, kind).0)] = way as u16;
    }

    fn list(&mut self, slot: u32, way: usize) {
        if self.slots[way].others.len() >= MOST_LISTED {
            self.release(way);
        }
        self.slots[way].others.push(slot);
    }

    /// The slot stands for another granule now, or for another translation.
    #[inline(always)]
    pub fn release_slot(&mut self, trace: usize, slot: usize) {
        end(&mut self.ways, number_of(trace, slot));
    }

    /// The way has lost its entry.
    #[inline(always)]
    pub fn release(&mut self, way: usize) {
        let Slots { first, others } = &mut self.slots[way];
        end(&mut self.ways, std::mem::replace(first, NO_SLOT));
        while let Some(slot) = others.pop() {
            end(&mut self.ways, slot);
        }
    }

    pub fn release_all(&mut self) {
        (0..self.slots.len()).for_each(|way| self.release(way));
    }
}
