//! Shared memory on hugetlb pages, which the kernel cannot divide.

use crate::pool::Pool;
use crate::system::{Outcome, READ_WRITE};
use crate::{Errno, MapCall, PageSize, RemapCall, Span, System};

const SHARED_ANONYMOUS: i32 = libc::MAP_SHARED | libc::MAP_ANONYMOUS;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SharedPages {
    pub size: PageSize,
    /// Their protection, for as long as no other process can have them.
    pub sole_prot: Option<i32>,
}

impl<S: System> Pool<S> {
    /// Puts hugetlb pages over `run`, which `call` has just mapped.
    pub fn share_hugetlb(&mut self, run: Span, size: PageSize, call: MapCall) {
        let fresh = MapCall { flags: SHARED_ANONYMOUS, ..MapCall::anonymous(run.len(), call.prot) };
        let fresh = fresh.fixed_at(run.start);
        if self.has_hugetlb_for(self.system.promised(size) + run.len(), size) {
            if self.system.mmap(fresh.on_hugetlb(size)).is_ok() {
                return self.hugetlb.insert(run, SharedPages { size, sole_prot: Some(call.prot) });
            }
            // A failed MAP_FIXED may have left a hole.
            let _ = self.system.mmap(fresh.with_flags(call.flags));
        }
        match call.flags & libc::MAP_NORESERVE {
            0 => self.incidents.hugetlb_shortages += 1,
            _ => self.incidents.declined.sparse += run.len(),
        }
    }

    /// After `span` has got `prot`, or with `None` as the process forks.
    pub fn note_shared_prot(&mut self, mut span: Span, prot: Option<i32>) {
        while let Some((run, pages)) = self.hugetlb.next_piece(&mut span) {
            if let Some(pages) = pages {
                let sole_prot = pages.sole_prot.and(prot);
                self.hugetlb.insert(run, SharedPages { sole_prot, ..pages });
            }
        }
    }

    /// Before a call that needs the mappings to end where `span` does.
    pub fn divide_shared(&mut self, span: Span) -> Outcome {
        for at in [span.start, span.end] {
            if let Some((_, pages)) = self.hugetlb.first_overlap(Span::at(at, 1))
                && !at.is_multiple_of(pages.size.bytes())
            {
                let outcome = self.copy_shared(Span::at(at, 1).round_out(pages.size), pages);
                self.incidents.refused_calls += u64::from(outcome.is_err());
                outcome?;
            }
        }
        Ok(())
    }

    /// Moves as much as it can of the pages that `span` touches to ordinary shared memory.
    pub fn copy_all_shared(&mut self, mut span: Span) {
        while let Some((run, pages)) = self.hugetlb.next_piece(&mut span) {
            if let Some(pages) = pages {
                let _ = self.copy_shared(run.round_out(pages.size), pages);
            }
        }
    }

    fn copy_shared(&mut self, run: Span, pages: SharedPages) -> Outcome {
        const REFUSED: Errno = Errno(libc::EINVAL);
        let prot = pages.sole_prot.ok_or(REFUSED)?;
        let is_at_risk = prot & libc::PROT_WRITE != 0 && !self.system.is_still(run);
        let _frozen = is_at_risk.then(|| self.system.freeze(run).ok_or(REFUSED)).transpose()?;
        let fresh =
            MapCall { flags: SHARED_ANONYMOUS, ..MapCall::anonymous(run.len(), READ_WRITE) };
        let copy = Span::at(self.system.mmap(fresh)?, run.len());
        let _ = self.system.madvise(copy, libc::MADV_NOHUGEPAGE);
        // An absent page is zeros, and reading it would wait for the freeze to end.
        let mut present = run.pages(pages.size).filter(|page| !self.system.is_absent(*page));
        let moved = present
            .try_for_each(|page| {
                let to = copy.start + (page.start - run.start);
                match prot & libc::PROT_READ {
                    0 => self.system.copy_unreadable(page, to)?,
                    _ => self.system.copy(page, to),
                }
                Ok(())
            })
            .and_then(|()| self.system.mprotect(copy, prot))
            .and_then(|()| self.system.mremap(RemapCall::moving(copy, run)));
        moved.inspect_err(|_| _ = self.system.munmap(copy))?;
        self.hugetlb.remove(run);
        self.restore_marks(run);
        self.incidents.left_hugetlb += run.len();
        Ok(())
    }
}
