//! One pool: what is mapped in it, and the calls that change that.
//!
//! A *frame* is one huge page of a window. It is *open* from the first accessible mapping in it
//! until it is empty again, and calls inside open frames are emulated (see `frames.rs`).
//! Everywhere else the kernel's mappings are exactly the program's.

use alloc::vec::Vec;

use crate::area::Area;
use crate::frames::{Frames, SPARE_FRAMES};
use crate::range_map::RangeMap;
use crate::system::Outcome;
use crate::{Errno, MapCall, PageSize, Span, System, Window};

/// Everything that makes a run differ from its layout or from a native run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Incidents {
    /// Bytes that did not fit in the pool.
    pub overflow_bytes: u64,
    /// Times that hugetlb had no page for a frame.
    pub hugetlb_shortages: u64,
    /// Protections that a hugetlb page was too coarse to enforce.
    pub unenforced_protections: u64,
    /// Calls that failed because they would have split a hugetlb page under running threads.
    pub refused_calls: u64,
    /// Times that freed or reserved memory stayed accessible inside a huge page.
    pub left_accessible: u64,
    /// Bytes that `mremap` copied, where the kernel would have moved page tables.
    pub copied_bytes: u64,
}

pub(crate) struct Pool<S> {
    pub system: S,
    pub range: Span,
    pub windows: Vec<Window>,
    pub opt_out_of_thp: bool,
    pub areas: RangeMap<Area>,
    pub open: RangeMap<Frames>,
    /// Free memory in open frames that may hold old data. It is zeroed when it is reused.
    pub stale: RangeMap<()>,
    /// Frames that were emptied lately, oldest first.
    pub spare: [Span; SPARE_FRAMES],
    /// The 2 MiB regions that have ever held accessible anonymous memory.
    pub used: RangeMap<()>,
    pub incidents: Incidents,
}

impl<S: System> Pool<S> {
    pub fn new(system: S, range: Span, all_windows: &[Window], opt_out_of_thp: bool) -> Self {
        Self {
            system,
            range,
            windows: all_windows[Window::overlapping(all_windows, range)].to_vec(),
            opt_out_of_thp,
            areas: RangeMap::default(),
            open: RangeMap::default(),
            stale: RangeMap::default(),
            spare: Default::default(),
            used: RangeMap::default(),
            incidents: Incidents::default(),
        }
    }

    /// First fit. It looks at the program's mappings alone, so it never depends on the layout.
    pub fn place(&mut self, len: u64) -> Option<Span> {
        let fit = self.areas.first_fit(self.range, len);
        // A request that exceeds the address space fails natively too.
        if fit.is_none() && len < 1 << 47 {
            self.incidents.overflow_bytes += len;
        }
        fit
    }

    pub fn record(&mut self, span: Span, area: Area) {
        self.areas.insert(span, area);
        self.note_use(span, area);
    }

    fn note_use(&mut self, span: Span, area: Area) {
        let is_known =
            || self.used.first_overlap(span).is_some_and(|(used, ())| used.contains(span));
        if area.prot() != libc::PROT_NONE && !is_known() {
            self.used.insert(span.round_out(PageSize::Huge2M), ());
        }
    }

    /// Whether the kernel alone handles `span`, now and after any mapping there.
    pub fn is_plain(&self, span: Span) -> bool {
        Window::overlapping(&self.windows, span).is_empty()
    }

    /// Puts fresh private anonymous memory over `span`, as `MAP_FIXED` does.
    pub fn map_anonymous(&mut self, span: Span, area: Area, flags: i32) -> Outcome {
        let outcome = self.back(span, area, flags & libc::MAP_NORESERVE);
        if outcome.is_err() {
            let _ = self.unmap(span);
            return outcome;
        }
        self.note_use(span, area);
        if flags & libc::MAP_POPULATE != 0 {
            // Like the flag, this is best effort.
            let _ = self.system.madvise(span, libc::MADV_POPULATE_WRITE);
        }
        Ok(())
    }

    fn back(&mut self, span: Span, area: Area, flags: i32) -> Outcome {
        if area.may_hold_data() && !self.is_plain(span) {
            // What is being replaced must not keep its frames from opening.
            for (piece, _) in self.open.pieces(span).filter(|(_, frames)| frames.is_none()) {
                self.areas.remove(piece);
            }
            // Frames open writable, but the kernel would not count read-only memory as committed.
            let is_writable = area.prot() & libc::PROT_WRITE != 0;
            self.open_frames(span, if is_writable { flags } else { libc::MAP_NORESERVE })?;
        }
        let mut rest = span;
        while let Some((piece, frames)) = self.open.next_piece(&mut rest) {
            match frames {
                None => {
                    self.map_base_pages(piece, area.prot(), flags)?;
                    self.areas.insert(piece, area);
                }
                Some(frames) => {
                    self.discard(piece, frames)?;
                    self.stale.entries(piece).for_each(|(stale, ())| self.system.zero(stale));
                    self.stale.remove(piece);
                    self.set_in_frames(piece, Some(area), frames)?;
                }
            }
        }
        Ok(())
    }

    pub fn map_base_pages(&self, span: Span, prot: i32, flags: i32) -> Outcome {
        self.system.mmap(MapCall::over(span, prot).with_flags(flags))?;
        if self.opt_out_of_thp {
            self.system.madvise(span, libc::MADV_NOHUGEPAGE)?;
        }
        Ok(())
    }

    /// Lets the kernel make, through `call`, a mapping over `span` that the pool cannot emulate.
    pub fn map_foreign(
        &mut self,
        span: Span,
        call: impl FnOnce(&S) -> Outcome<u64>,
    ) -> Outcome<u64> {
        self.demote(span, span)?;
        let address = call(&self.system)?;
        self.record(span, Area::Foreign);
        Ok(address)
    }

    /// Leaves what is mapped in `span` to the kernel, which is about to give it a property that
    /// emulation would lose.
    pub fn surrender(&mut self, mut span: Span) -> Outcome {
        self.demote(span, Span::default())?;
        while let Some((piece, area)) = self.areas.next_piece(&mut span) {
            if area.is_some() {
                self.areas.insert(piece, Area::Foreign);
            }
        }
        Ok(())
    }

    pub fn unmap(&mut self, mut span: Span) -> Outcome {
        while let Some((piece, frames)) = self.open.next_piece(&mut span) {
            match frames {
                None => {
                    self.system.munmap(piece)?;
                    self.areas.remove(piece);
                }
                Some(frames) => self.free_in_frames(piece, frames)?,
            }
        }
        Ok(())
    }

    /// Like the kernel, this changes everything up to the first hole and then fails.
    pub fn protect(&mut self, mut span: Span, prot: i32) -> Outcome {
        while let Some((mut run, old)) = self.areas.next_piece(&mut span) {
            let old = old.ok_or(Errno(libc::ENOMEM))?;
            let new = old.after_mprotect(prot);
            self.note_use(run, new);
            if new.may_hold_data() && !old.may_hold_data() {
                self.open_frames(run, libc::MAP_NORESERVE)?;
            }
            while let Some((piece, frames)) = self.open.next_piece(&mut run) {
                match frames {
                    None => {
                        self.system.mprotect(piece, prot)?;
                        self.areas.insert(piece, new);
                    }
                    Some(frames) => self.set_in_frames(piece, Some(new), frames)?,
                }
            }
        }
        Ok(())
    }
}
