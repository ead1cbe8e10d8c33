//! Addresses that a program suggests to `mmap`.
//!
//! A hint is followed where the kernel would follow it. The exception is a reservation for a heap:
//! Go, V8, HotSpot and mimalloc suggest far-flung addresses for theirs, which would leave the pools
//! empty, and take any other. A program that keeps refusing what it gets has its way.

use crate::area::Area;
use crate::system::PRIVATE_ANONYMOUS;
use crate::{Engine, MapCall, PAGE, Span, System};

/// The unit in which Go reserves its heap.
const LARGE_RESERVATION: u64 = 64 << 20;
/// Go tries 128 addresses before it takes any; ZGC tries thousands, and takes no other.
const MOST_REFUSALS: u32 = 256;

#[derive(Default)]
pub(crate) struct Hints {
    /// What the program last got in place of the address that it suggested.
    offered: Span,
    /// How many offers in a row it has given straight back.
    refusals: u32,
}

impl<S: System> Engine<S> {
    /// Makes the mapping at its hint, if that is free and is to be followed.
    pub(crate) fn follow_hint(&mut self, call: MapCall, is_poolable: bool) -> Option<u64> {
        let wanted = Span::of_call(call.address & !(PAGE - 1), call.len)?;
        let pool = self.pools.iter().find(|pool| pool.range.overlaps(wanted));
        // Such a hint comes from an address that the pool gave out.
        let is_near = pool.is_some_and(|pool| wanted.start <= pool.range.start + pool.extent);
        if is_poolable && is_for_a_heap(call) && !is_near && self.hints.refusals < MOST_REFUSALS {
            return None;
        }
        if let Some(pool) = pool {
            let flags = call.flags | libc::MAP_FIXED_NOREPLACE;
            let fixed = MapCall { address: wanted.start, flags, ..call };
            return pool.range.contains(wanted).then(|| self.mmap_fixed(fixed).ok())?;
        }
        let start = self.system.mmap(call).ok()?;
        if start != wanted.start && is_poolable {
            self.system.munmap(Span::at(start, wanted.len())).ok()?;
            return None;
        }
        Some(start)
    }

    /// After the pool has placed a mapping: in place of a hint, or else `None`.
    pub(crate) fn note_offer(&mut self, span: Option<Span>) {
        let is_settled = span.is_none() || !self.hints.offered.is_empty();
        if is_settled && self.hints.refusals < MOST_REFUSALS {
            self.hints.refusals = 0;
        }
        self.hints.offered = span.unwrap_or_default();
    }

    /// Before `span` is unmapped.
    pub(crate) fn note_refusal(&mut self, span: Span) {
        if span != self.hints.offered {
            return;
        }
        let mut areas = self.pools.iter().flat_map(|pool| pool.areas.entries(span));
        if areas.all(|(_, area)| matches!(area, Area::Reserved { .. } | Area::Guard)) {
            self.hints = Hints { offered: Span::default(), refusals: self.hints.refusals + 1 };
        }
    }
}

fn is_for_a_heap(call: MapCall) -> bool {
    let is_large_reservation = call.prot == libc::PROT_NONE && call.len >= LARGE_RESERVATION;
    let is_sparse = call.flags & libc::MAP_NORESERVE != 0 && call.prot & libc::PROT_EXEC == 0;
    call.flags & (libc::MAP_TYPE | libc::MAP_ANONYMOUS) == PRIVATE_ANONYMOUS
        && (is_large_reservation || is_sparse)
}
