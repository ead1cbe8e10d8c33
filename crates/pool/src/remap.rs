//! `mremap`: growing in place where there is room, else moving by first fit.

use crate::area::Area;
use crate::pool::Pool;
use crate::system::{Outcome, READ_WRITE};
use crate::{Engine, Errno, MapCall, PAGE, PoolKind, RemapCall, Span, System};

const MOVE_FLAGS: i32 = libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;

impl<S: System> Engine<S> {
    pub fn mremap(&mut self, call: RemapCall) -> Outcome<u64> {
        let (old, new_len) = validate(call).ok_or(Errno(libc::EINVAL))?;
        let Some((source, _)) = self.locate(old.start, PAGE)? else {
            return match self.fixed_target(call)? {
                Some((index, new)) => {
                    self.pools[index].map_foreign(new, |system| system.mremap(call))
                }
                None => self.system.mremap(call),
            };
        };
        let pool = &mut self.pools[source];
        let (mapping, area) =
            pool.areas.first_overlap(Span::at(old.start, PAGE)).ok_or(Errno(libc::EFAULT))?;
        if old.is_empty() && area != Area::Foreign {
            return Err(Errno(libc::EINVAL));
        }
        let must_move = call.flags & MOVE_FLAGS != 0;
        let kept = Span::at(old.start, old.len().min(new_len));
        if (must_move || new_len > old.len()) && !mapping.contains(kept) {
            return Err(Errno(libc::EFAULT));
        }
        if kept.end < old.end {
            self.munmap(kept.end, old.end - kept.end)?;
        }
        let grown = Span::at(old.start, new_len);
        if !must_move && new_len <= old.len() {
            return Ok(old.start);
        }
        if !must_move && self.pools[source].grow_in_place(old, grown, area) {
            self.log_placement(grown, area);
            return Ok(old.start);
        }
        if call.flags & libc::MREMAP_MAYMOVE == 0 {
            return Err(Errno(libc::ENOMEM));
        }
        self.relocate(source, area, RemapCall { old_len: kept.len(), new_len, ..call })
    }

    fn fixed_target(&self, call: RemapCall) -> Outcome<Option<(usize, Span)>> {
        if call.flags & libc::MREMAP_FIXED == 0 {
            Ok(None)
        } else {
            self.locate(call.new_address, call.new_len)
        }
    }

    fn relocate(&mut self, source: usize, area: Area, call: RemapCall) -> Outcome<u64> {
        let old = Span::at(call.address, call.old_len);
        let target = if call.flags & libc::MREMAP_FIXED != 0 {
            self.fixed_target(call)?
        } else {
            let index =
                if area == Area::Foreign { PoolKind::File } else { PoolKind::Mmap } as usize;
            self.pools[index].place(call.new_len).map(|span| (index, span))
        };
        let keep_old = call.flags & libc::MREMAP_DONTUNMAP;
        let address = match target {
            Some((index, new)) if area == Area::Foreign => {
                let moving = RemapCall::moving(old, new);
                let moving = RemapCall { flags: moving.flags | keep_old, ..moving };
                self.pools[index].map_foreign(new, |system| system.mremap(moving))?
            }
            None if area == Area::Foreign => self.system.mremap(call)?,
            Some((index, new)) => {
                self.move_anonymous(source, old, area, index, new)?;
                self.log_placement(new, area);
                new.start
            }
            None => self.move_out_of_pools(source, area, call)?,
        };
        if keep_old == 0 {
            self.pools[source].unmap(old)?;
        } else if area != Area::Foreign {
            self.pools[source].map_anonymous(old, area, 0)?;
        }
        Ok(address)
    }

    /// Leaves `old` for the caller to unmap or replace.
    fn move_anonymous(
        &mut self,
        source: usize,
        old: Span,
        area: Area,
        target: usize,
        new: Span,
    ) -> Outcome {
        if self.pools[source].is_plain(old)
            && self.pools[target].is_plain(new)
            && self.system.mremap(RemapCall::moving(old, new)).is_ok()
        {
            self.pools[target].record(new, area);
            return Ok(());
        }
        if !area.may_hold_data() {
            return self.pools[target].map_anonymous(new, area, libc::MAP_NORESERVE);
        }
        self.pools[target].map_anonymous(new, Area::WRITABLE, 0)?;
        self.pools[source].unlock(old, area)?;
        let mut copied = 0;
        for (part, frames) in self.pools[source].open.pieces(old) {
            let landing = Span::at(new.start + (part.start - old.start), part.len());
            for (to, to_frames) in self.pools[target].open.pieces(landing) {
                let from = Span::at(old.start + (to.start - new.start), to.len());
                // Between 4K ranges the kernel moves page tables, which spares the copy and its faults.
                if frames.is_none() && to_frames.is_none() {
                    if self.system.mremap(RemapCall::moving(from, to)).is_ok() {
                        continue;
                    }
                    self.pools[target].map_base_pages(to, READ_WRITE, 0)?;
                }
                self.system.copy(from, to.start);
                copied += from.len();
            }
        }
        self.pools[target].incidents.copied_bytes += copied;
        if area == Area::WRITABLE { Ok(()) } else { self.pools[target].protect(new, area.prot()) }
    }

    fn move_out_of_pools(&mut self, source: usize, area: Area, call: RemapCall) -> Outcome<u64> {
        let old = Span::at(call.address, call.old_len);
        let mut map = MapCall::anonymous(call.new_len, READ_WRITE);
        if call.flags & libc::MREMAP_FIXED != 0 {
            map = map.fixed_at(call.new_address);
        }
        let new = Span::at(self.system.mmap(map)?, call.new_len);
        if area.may_hold_data() {
            self.pools[source].unlock(old, area)?;
            self.system.copy(old, new.start);
        }
        self.system.mprotect(new, area.prot())?;
        Ok(new.start)
    }
}

impl<S: System> Pool<S> {
    fn grow_in_place(&mut self, old: Span, grown: Span, area: Area) -> bool {
        let extension = Span::new(old.end, grown.end);
        if !self.range.contains(grown) || !self.areas.is_free(extension) {
            return false;
        }
        let call = RemapCall { flags: 0, ..RemapCall::moving(old, grown) };
        if area == Area::Foreign {
            return self.map_foreign(extension, |system| system.mremap(call)).is_ok();
        }
        // The kernel's own growth keeps the mapping in one piece, which a later move needs.
        if self.is_plain(grown) && self.system.mremap(call).is_ok() {
            self.record(extension, area);
            return true;
        }
        self.map_anonymous(extension, area, 0).is_ok()
    }

    /// Makes data that is about to move readable and writable.
    fn unlock(&mut self, span: Span, area: Area) -> Outcome {
        if area == Area::WRITABLE { Ok(()) } else { self.protect(span, READ_WRITE) }
    }
}

/// The old pages and the new length, unless the kernel would answer `EINVAL`.
fn validate(call: RemapCall) -> Option<(Span, u64)> {
    let new_len = Span::of_call(0, call.new_len).filter(|new| new.end <= 1 << 47)?.len();
    let old_end = call.address.checked_add(call.old_len.checked_next_multiple_of(PAGE)?)?;
    let old = Span::new(call.address, old_end);
    let has = |flag| call.flags & flag != 0;
    let invalid = call.flags & !(libc::MREMAP_MAYMOVE | MOVE_FLAGS) != 0
        || !old.start.is_multiple_of(PAGE)
        || has(MOVE_FLAGS) && !has(libc::MREMAP_MAYMOVE)
        || has(libc::MREMAP_DONTUNMAP) && old.len() != new_len
        || has(libc::MREMAP_FIXED) && Span::of_call(call.new_address, new_len)?.overlaps(old);
    (!invalid).then_some((old, new_len))
}
