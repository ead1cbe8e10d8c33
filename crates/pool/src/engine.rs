//! Routes each mapping call to a pool or to the kernel.

use alloc::vec::Vec;

use crate::area::Area;
use crate::pool::{Incidents, Pool};
use crate::system::{Outcome, PRIVATE_ANONYMOUS, READ_WRITE};
use crate::{Errno, MapCall, PAGE, Plan, PoolKind, Span, System};

/// `PROT_NONE` mappings up to this size are guard or polling pages, which would split a huge page.
const SMALL_GUARD: u64 = 64 << 10;
/// Mappings from this size up are logged, to compare a run's placement with the trace's.
const LARGE_MAPPING: u64 = 2 << 20;
const MOST_LOGGED: usize = 1024;
const ANY_PROT: i32 = READ_WRITE | libc::PROT_EXEC;
/// These ask for a place or a kind of memory that a pool cannot give.
const UNPOOLED_FLAGS: i32 =
    libc::MAP_STACK | libc::MAP_GROWSDOWN | libc::MAP_32BIT | libc::MAP_HUGETLB | libc::MAP_LOCKED;

pub struct Engine<S> {
    pub(crate) system: S,
    pub(crate) pools: [Pool<S>; 3],
    program_break: u64,
    large_mappings: Vec<Span>,
}

impl<S: System + Clone> Engine<S> {
    pub fn new(system: S, plan: &Plan) -> Self {
        Self {
            pools: plan
                .pools
                .map(|range| Pool::new(system.clone(), range, &plan.windows, plan.opt_out_of_thp)),
            system,
            program_break: plan.pools[PoolKind::Brk as usize].start,
            large_mappings: Vec::new(),
        }
    }
}

impl<S: System> Engine<S> {
    pub fn mmap(&mut self, call: MapCall) -> Outcome<u64> {
        if call.flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0 {
            return self.mmap_fixed(call);
        }
        let Some(len) = Span::of_call(0, call.len).map(Span::len) else {
            return self.system.mmap(call);
        };
        if is_poolable_anonymous(call) && (call.prot != libc::PROT_NONE || len > SMALL_GUARD) {
            let pool = &mut self.pools[PoolKind::Mmap as usize];
            if let Some(span) = pool.place(len) {
                let area = Area::anonymous(call.prot, len, false);
                pool.map_anonymous(span, area, call.flags)?;
                self.log_placement(span, area);
                return Ok(span.start);
            }
        } else if call.flags & (libc::MAP_TYPE | libc::MAP_ANONYMOUS | UNPOOLED_FLAGS)
            == libc::MAP_PRIVATE
        {
            let pool = &mut self.pools[PoolKind::File as usize];
            // Some files dictate their alignment; the kernel places those.
            if let Some(span) = pool.place(len)
                && pool.map_foreign(span, |system| system.mmap(call.fixed_at(span.start))).is_ok()
            {
                return Ok(span.start);
            }
        }
        // A hint must not lead the kernel into a pool.
        let hinted = Span::new(call.address, call.address.saturating_add(len));
        let into_pool = self.pools.iter().any(|pool| pool.range.overlaps(hinted));
        self.system.mmap(MapCall { address: if into_pool { 0 } else { call.address }, ..call })
    }

    fn mmap_fixed(&mut self, call: MapCall) -> Outcome<u64> {
        let Some((index, span)) = self.locate(call.address, call.len)? else {
            return self.system.mmap(call);
        };
        let pool = &mut self.pools[index];
        let replaces = !pool.areas.is_free(span);
        if replaces && call.flags & libc::MAP_FIXED_NOREPLACE != 0 {
            return Err(Errno(libc::EEXIST));
        }
        if is_poolable_anonymous(call) {
            pool.map_anonymous(span, Area::anonymous(call.prot, span.len(), replaces), call.flags)?;
            return Ok(span.start);
        }
        let call = MapCall { flags: call.flags & !libc::MAP_FIXED_NOREPLACE, ..call };
        pool.map_foreign(span, |system| system.mmap(call.fixed_at(span.start)))
    }

    pub fn munmap(&mut self, address: u64, len: u64) -> Outcome {
        let Some(mut rest) = Span::of_call(address, len).filter(|span| span.end <= 1 << 47) else {
            return self.system.munmap(raw_span(address, len));
        };
        for pool in &mut self.pools {
            let inside = rest.clip(pool.range);
            if !inside.is_empty() {
                if rest.start < inside.start {
                    self.system.munmap(Span::new(rest.start, inside.start))?;
                }
                pool.unmap(inside)?;
                rest.start = inside.end;
            }
        }
        if rest.is_empty() { Ok(()) } else { self.system.munmap(rest) }
    }

    pub fn mprotect(&mut self, address: u64, len: u64, prot: i32) -> Outcome {
        match self.locate(address, len)? {
            Some((index, span)) if prot & !ANY_PROT == 0 => self.pools[index].protect(span, prot),
            _ => self.system.mprotect(raw_span(address, len), prot),
        }
    }

    pub fn madvise(&mut self, address: u64, len: u64, advice: i32) -> Outcome {
        match self.locate(address, len)? {
            Some((index, span)) => self.pools[index].advise(span, advice),
            None => self.system.madvise(raw_span(address, len), advice),
        }
    }

    /// Prepares a range for a call that the engine does not emulate, such as `pkey_mprotect`.
    pub fn surrender(&mut self, address: u64, len: u64) -> Outcome {
        self.locate(address, len)?.map_or(Ok(()), |(index, span)| self.pools[index].surrender(span))
    }

    /// Like the system call, this returns the new break, or the old one on failure.
    pub fn brk(&mut self, wanted: u64) -> u64 {
        let pool = &mut self.pools[PoolKind::Brk as usize];
        if wanted > pool.range.end && wanted < 1 << 47 {
            pool.incidents.overflow_bytes =
                pool.incidents.overflow_bytes.max(wanted - pool.range.end);
        }
        if (pool.range.start..=pool.range.end).contains(&wanted) {
            let [old_end, new_end] =
                [self.program_break, wanted].map(|end| end.next_multiple_of(PAGE));
            let growth = Span::new(old_end, new_end);
            let moved = if growth.is_empty() {
                pool.unmap(Span::new(new_end, old_end)).is_ok()
            } else {
                pool.areas.is_free(growth) && pool.map_anonymous(growth, Area::WRITABLE, 0).is_ok()
            };
            if moved {
                self.program_break = wanted;
            }
        }
        self.program_break
    }

    pub fn program_break(&self) -> u64 {
        self.program_break
    }

    /// Indexed by [`PoolKind`].
    pub fn incidents(&self) -> [Incidents; 3] {
        self.pools.each_ref().map(|pool| pool.incidents)
    }

    /// Where the data has lain: the first distinct large mappings, and then the ranges that were
    /// ever in use, which stand for the small ones. Reservations are left out, since threads race
    /// for them and they hold nothing.
    pub fn placement(&self) -> impl Iterator<Item = Span> {
        let used =
            self.pools.iter().flat_map(|pool| pool.used.entries(pool.range).take(MOST_LOGGED));
        self.large_mappings.iter().copied().chain(used.map(|(span, ())| span))
    }

    /// Starts a forked child's own account.
    pub fn forget_history(&mut self) {
        self.large_mappings.clear();
        for pool in &mut self.pools {
            pool.incidents = Incidents::default();
            pool.used.clear();
        }
    }

    pub(crate) fn log_placement(&mut self, span: Span, area: Area) {
        let log = &mut self.large_mappings;
        let matters = span.len() >= LARGE_MAPPING && area.prot() != libc::PROT_NONE;
        if matters && log.len() < MOST_LOGGED && !log.contains(&span) {
            log.push(span);
        }
    }

    /// The pool that holds a call's range. Invalid ranges are for the kernel to reject.
    pub(crate) fn locate(&self, address: u64, len: u64) -> Outcome<Option<(usize, Span)>> {
        let Some(span) = Span::of_call(address, len) else { return Ok(None) };
        match self.pools.iter().position(|pool| pool.range.overlaps(span)) {
            Some(index) if self.pools[index].range.contains(span) => Ok(Some((index, span))),
            // Nothing is mapped next to a pool.
            Some(_) => Err(Errno(libc::ENOMEM)),
            None => Ok(None),
        }
    }
}

fn is_poolable_anonymous(call: MapCall) -> bool {
    call.flags & (libc::MAP_TYPE | libc::MAP_ANONYMOUS | UNPOOLED_FLAGS) == PRIVATE_ANONYMOUS
        && call.prot & !ANY_PROT == 0
        && call.offset.is_multiple_of(PAGE)
}

/// A range to pass on unchecked: one that wraps stays too long for the kernel.
fn raw_span(address: u64, len: u64) -> Span {
    Span::new(address, address.saturating_add(len))
}
