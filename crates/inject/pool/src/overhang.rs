//! A reservation that is too large for the pool, such as MariaDB's 8 TiB for its buffers.
//!
//! Such a program uses the start of it, so that part gets the pool's upper half. The rest hangs
//! over the pool's end, and is the kernel's.

use crate::area::Area;
use crate::system::Outcome;
use crate::{Engine, MapCall, PoolKind, Span, System};

/// A smaller pool has been given its size by the user, and is to be full when it is.
const UNSIZED_POOL: u64 = 8 << 40;

impl<S: System> Engine<S> {
    pub(crate) fn reserve_with_overhang(&mut self, call: MapCall, len: u64) -> Option<u64> {
        let pool = &self.pools[PoolKind::Mmap as usize];
        let head = Span::new(pool.range.start + pool.range.len() / 2, pool.range.end);
        let tail = Span::of_call(head.end, len.checked_sub(head.len())?)?;
        let is_possible = call.prot == libc::PROT_NONE
            && pool.range.len() >= UNSIZED_POOL
            && pool.areas.is_free(head)
            && pool.areas.first_fit(pool.range, len).is_none()
            && !self.ranges().any(|range| range.overlaps(tail));
        if !is_possible {
            return None;
        }
        let flags = call.flags | libc::MAP_FIXED_NOREPLACE;
        self.system.mmap(MapCall { address: tail.start, len: tail.len(), flags, ..call }).ok()?;
        let pool = &mut self.pools[PoolKind::Mmap as usize];
        let area = Area::anonymous(call.prot, Span::at(head.start, len), pool.policy.strict);
        if pool.map_anonymous(head, area, call.flags).is_err() {
            let _ = self.system.munmap(tail);
            return None;
        }
        self.overhang = tail;
        Some(head.start)
    }

    /// A fixed mapping across the pool's end is made in two parts. `None` for any other.
    pub(crate) fn map_across_end(&mut self, call: MapCall) -> Option<Outcome<u64>> {
        let span = Span::of_call(call.address, call.len)?;
        let tail = span.clip(self.overhang);
        if tail.is_empty() || span.start >= tail.start || span.end > tail.end {
            return None;
        }
        let head = MapCall { len: tail.start - span.start, ..call };
        let offset = call.offset.wrapping_add(head.len);
        let rest = MapCall { address: tail.start, len: tail.len(), offset, ..call };
        Some(
            self.system
                .mmap(rest)
                .and_then(|_| self.mmap_fixed(head).inspect_err(|_| _ = self.system.munmap(tail))),
        )
    }
}
