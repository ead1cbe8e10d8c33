//! Lets a heap on 4K pages open its reservation without the engine's lock.
//!
//! glibc's thread arenas grow by one `mprotect` for each page. After one such call, a *cursor*
//! lets the following ones go straight to the kernel, up to the end of that 2 MiB region. The
//! engine learns of them all at once, before any other call that could depend on them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use pagelab_pool::{Engine, PageSize, Span};

use crate::kernel::Kernel;

const SLOTS: usize = 32;
/// The size of an arena's reservation, so that neighbouring arenas get different slots.
const SLOT_BITS: u32 = 26;
const REGION: u64 = PageSize::Huge2M.bytes();

/// Where each heap's next call must start, or 0.
static NEXT: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

fn slot(address: u64) -> usize {
    (address >> SLOT_BITS) as usize % SLOTS
}

/// Whether a call that makes `span` writable may go straight to the kernel.
#[inline]
pub fn advance(span: Span) -> bool {
    let offset = span.start % REGION;
    let is_within_region = offset > 0 && span.len() <= REGION - offset;
    is_within_region
        && NEXT[slot(span.start)].compare_exchange(span.start, span.end, AcqRel, Relaxed).is_ok()
}

#[derive(Default)]
pub struct Cursors {
    /// What each may open.
    rooms: [Span; SLOTS],
    /// A bit for each slot that has a cursor.
    active: u32,
}

impl Cursors {
    /// After the engine has made the memory up to `address` writable.
    pub fn offer(&mut self, address: u64, engine: &mut Engine<Kernel>) {
        let (slot, room) = (slot(address), Span::new(address, address.next_multiple_of(REGION)));
        if !room.is_empty() && engine.is_plain_reservation(room) {
            self.retire(slot, engine);
            (self.rooms[slot], self.active) = (room, self.active | 1 << slot);
            NEXT[slot].store(address, Release);
        }
    }

    /// Tells the engine of the calls in `span` that went straight to the kernel.
    #[inline]
    pub fn settle(&mut self, span: Span, engine: &mut Engine<Kernel>) {
        let mut slots = self.active;
        while slots != 0 {
            let slot = slots.trailing_zeros() as usize;
            slots &= slots - 1;
            if self.rooms[slot].overlaps(span) {
                self.retire(slot, engine);
            }
        }
    }

    fn retire(&mut self, slot: usize, engine: &mut Engine<Kernel>) {
        if self.active & 1 << slot != 0 {
            self.active &= !(1 << slot);
            engine.note_opened(Span::new(self.rooms[slot].start, NEXT[slot].swap(0, AcqRel)));
        }
    }
}
