//! Emulation of 4K-granular calls inside huge pages.

use crate::area::Area;
use crate::pool::Pool;
use crate::system::{Outcome, READ_WRITE};
use crate::{Backing, Errno, MapCall, PageSize, RemapCall, Span, System, Window};

/// Emptied frames stay open for a while, or a small mapping that comes and goes would have the
/// kernel clear a whole huge page each time.
pub(crate) const SPARE_FRAMES: usize = 4;

/// How a run of open frames is backed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frames {
    pub size: PageSize,
    pub backing: Backing,
}

impl<S: System> Pool<S> {
    /// Opens the frames that `span` touches, except those that already hold data on 4K pages.
    pub fn open_frames(&mut self, span: Span, flags: i32) -> Outcome {
        for index in Window::overlapping(&self.windows, span) {
            let Window { span: window, size, backing } = self.windows[index];
            let mut wanted = span.clip(window).round_out(size);
            while let Some((mut closed, state)) = self.open.next_piece(&mut wanted) {
                while state.is_none() && !closed.is_empty() {
                    let occupied =
                        self.areas.entries(closed).find(|(_, area)| area.may_hold_data());
                    let skip =
                        occupied.map_or(Span::at(closed.end, 0), |(data, _)| data.round_out(size));
                    self.open_run(
                        Span::new(closed.start, skip.start),
                        Frames { size, backing },
                        flags,
                    )?;
                    closed.start = skip.end;
                }
            }
        }
        Ok(())
    }

    fn open_run(&mut self, mut run: Span, frames: Frames, flags: i32) -> Outcome {
        if run.is_empty() {
            return Ok(());
        }
        match frames.backing {
            Backing::Thp => {
                self.system.mmap(MapCall::over(run, READ_WRITE).with_flags(flags))?;
                // A refusal shows in the survey of what was really backed.
                let _ = self.system.madvise(run, libc::MADV_HUGEPAGE);
            }
            Backing::Hugetlb => run = self.map_hugetlb(run, frames.size)?,
        }
        self.open.insert(run, frames);
        if self.areas.entries(run).any(|(_, area)| area == Area::Reserved) {
            self.incidents.left_accessible += 1;
        }
        if self.is_protected(run) {
            self.enforce(run, frames)?;
        }
        Ok(())
    }

    /// Maps as much of `run` as there are pages for, and returns that part.
    fn map_hugetlb(&mut self, run: Span, size: PageSize) -> Outcome<Span> {
        let flags = libc::MAP_HUGETLB | (size.bits() as i32) << libc::MAP_HUGE_SHIFT;
        let map =
            |span| self.system.mmap(MapCall::over(span, READ_WRITE).with_flags(flags)).is_ok();
        if map(run) {
            return Ok(run);
        }
        let mut end = run.start;
        while end < run.end && map(Span::at(end, size.bytes())) {
            end += size.bytes();
        }
        self.incidents.hugetlb_shortages += u64::from(end < run.end);
        // A failed MAP_FIXED may have removed the reservations that were there.
        for (reservation, _) in self.areas.entries(Span::new(end, run.end)) {
            self.map_base_pages(reservation, libc::PROT_NONE, libc::MAP_NORESERVE)?;
        }
        Ok(Span::new(run.start, end))
    }

    fn close_frames(&mut self, run: Span) -> Outcome {
        if !run.is_empty() {
            self.system.munmap(run)?;
            self.areas.remove(run);
            self.open.remove(run);
            self.stale.remove(run);
        }
        Ok(())
    }

    pub fn free_in_frames(&mut self, piece: Span, frames: Frames) -> Outcome {
        let (whole, edges) = piece.split_whole(frames.size);
        self.close_frames(whole)?;
        for edge in edges {
            if self.areas.is_free(edge) {
                continue;
            }
            for (data, _) in self.areas.entries(edge).filter(|(_, area)| area.may_hold_data()) {
                self.stale.insert(data, ());
            }
            self.set_in_frames(edge, None, frames)?;
            self.incidents.left_accessible += 1;
            let frame = edge.round_out(frames.size);
            if self.areas.is_free(frame) && !self.spare.contains(&frame) {
                let oldest = core::mem::replace(&mut self.spare[0], frame);
                self.spare.rotate_left(1);
                if self.areas.is_free(oldest) {
                    self.close_frames(oldest)?;
                }
            }
        }
        Ok(())
    }

    /// Records a new area, or a gap, inside open frames and gives it its protection.
    pub fn set_in_frames(&mut self, piece: Span, area: Option<Area>, frames: Frames) -> Outcome {
        let was_protected = self.is_protected(piece);
        match area {
            Some(area) => self.areas.insert(piece, area),
            None => self.areas.remove(piece),
        }
        self.incidents.left_accessible += u64::from(area == Some(Area::Reserved));
        if was_protected || Area::prot_in_frame(area) != READ_WRITE {
            self.enforce(piece, frames)?;
        }
        Ok(())
    }

    fn is_protected(&self, span: Span) -> bool {
        self.areas.pieces(span).any(|(_, area)| Area::prot_in_frame(area) != READ_WRITE)
    }

    /// Brings the kernel's protections in line with the areas in `span`.
    fn enforce(&mut self, span: Span, frames: Frames) -> Outcome {
        if frames.backing == Backing::Thp {
            let mut pieces = self.areas.pieces(span);
            return pieces.try_for_each(|(piece, area)| {
                self.system.mprotect(piece, Area::prot_in_frame(area))
            });
        }
        let mut rest = span.round_out(frames.size);
        while let Some((uniform, area)) = self.areas.next_piece(&mut rest.clone()) {
            let (mut run, _) = uniform.split_whole(frames.size);
            let mut prot = Area::prot_in_frame(area);
            if run.is_empty() {
                // A hugetlb page has one protection, so a mixed one gets the loosest.
                run = Span::at(rest.start, frames.size.bytes());
                let wanted = || self.areas.pieces(run).map(|(_, area)| Area::prot_in_frame(area));
                prot = wanted().fold(READ_WRITE, |all, one| all | one);
                self.incidents.unenforced_protections += u64::from(wanted().any(|one| one != prot));
            }
            self.system.mprotect(run, prot)?;
            rest.start = run.end;
        }
        Ok(())
    }

    /// Makes the data in `piece` read as zeros without splitting a huge page.
    pub fn discard(&mut self, mut piece: Span, frames: Frames) -> Outcome {
        while let Some((data, area)) = self.areas.next_piece(&mut piece) {
            let Some(Area::Data { prot }) = area else { continue };
            let (whole, edges) = data.split_whole(frames.size);
            // Before Linux 5.18 hugetlb refuses this advice.
            if !whole.is_empty() && self.system.madvise(whole, libc::MADV_DONTNEED).is_err() {
                self.wipe(whole, prot, frames)?;
            }
            for edge in edges {
                self.wipe(edge, prot, frames)?;
            }
        }
        Ok(())
    }

    fn wipe(&mut self, span: Span, prot: i32, frames: Frames) -> Outcome {
        if prot & libc::PROT_WRITE != 0 {
            self.system.zero(span);
            return Ok(());
        }
        let unlocked = match frames.backing {
            Backing::Thp => span,
            Backing::Hugetlb => span.round_out(frames.size),
        };
        let loosest =
            self.areas.entries(unlocked).fold(READ_WRITE, |all, (_, area)| all | area.prot());
        self.system.mprotect(unlocked, loosest)?;
        self.system.zero(span);
        self.enforce(span, frames)
    }

    /// Hands the open frames that `span` touches back to the kernel, with their contents, for a
    /// call that cannot be emulated. That call is about to replace `doomed`.
    pub fn demote(&mut self, mut span: Span, doomed: Span) -> Outcome {
        while let Some((piece, frames)) = self.open.next_piece(&mut span) {
            let Some(frames) = frames else { continue };
            let run = piece.round_out(frames.size);
            if frames.backing == Backing::Hugetlb {
                self.copy_to_base_pages(run, doomed)?;
            }
            self.open.remove(run);
            self.stale.remove(run);
            for (part, area) in self.areas.pieces(run) {
                match area {
                    Some(area) => self.system.mprotect(part, area.prot())?,
                    None => self.system.munmap(part)?,
                }
            }
        }
        Ok(())
    }

    fn copy_to_base_pages(&mut self, run: Span, doomed: Span) -> Outcome {
        let in_use = |(span, area): (Span, Area)| {
            area.prot() & libc::PROT_WRITE != 0 && !doomed.contains(span)
        };
        // Another thread's write during the copy would be lost.
        if !self.system.is_single_threaded() && self.areas.entries(run).any(in_use) {
            self.incidents.refused_calls += 1;
            return Err(Errno(libc::EINVAL));
        }
        let copy =
            Span::at(self.system.mmap(MapCall::anonymous(run.len(), READ_WRITE))?, run.len());
        let loosest = self.areas.entries(run).fold(READ_WRITE, |all, (_, area)| all | area.prot());
        self.system.mprotect(run, loosest)?;
        self.system.mprotect(copy, loosest)?;
        for (data, _) in self.areas.entries(run).filter(|(_, area)| area.may_hold_data()) {
            self.system.copy(data, copy.start + (data.start - run.start));
        }
        self.system.mremap(RemapCall::moving(copy, run)).map(drop)
    }
}
