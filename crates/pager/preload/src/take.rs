//! Takes pages away from the program in one atomic act, and only then reads them.
//!
//! `UFFDIO_MOVE` is the cheaper way, and refuses a page that a device is using. `mremap` with
//! `MREMAP_DONTUNMAP` serves older kernels. It also takes pages of any other protection than the
//! usual, which can then be given that, and moved.

use pagelab_in_process::kernel::{Kernel, call};
use pagelab_pager_protocol::{BUFFER, CHUNK, CHUNK_PAGES, Faults, LANDING, Mode, Outcome, SCRATCH};
use pagelab_pool::{PAGE, READ_WRITE, RemapCall, Span, System};
use rustix::io::{Errno, Result};

use crate::link;
use crate::protection::{self, Protection};

pub type Page = [u64; PAGE as usize / 8];

/// How much of the shared buffer an order has used.
#[derive(Default)]
pub struct Buffer(u64);

impl Buffer {
    pub fn next_page(&mut self) -> *mut Page {
        assert!(self.0 < BUFFER.len());
        self.0 += PAGE;
        (BUFFER.start + self.0 - PAGE) as _
    }

    /// Saves the nonzero pages of `span`, which now lie at `copy`.
    ///
    /// # Safety
    /// They must be readable there, and nothing may write to them.
    pub unsafe fn gather(&mut self, span: Span, copy: u64, outcome: &mut Outcome) {
        for offset in (0..span.len()).step_by(PAGE as usize) {
            // SAFETY: the caller answers for the page, and the pager waits while we use the buffer.
            unsafe {
                let page = &*((copy + offset) as *const Page);
                if page.iter().fold(0, |all, word| all | word) != 0 {
                    self.next_page().copy_from_nonoverlapping(page, 1);
                    outcome.nonzero.insert(span.start + offset);
                }
            }
        }
        outcome.reached = span.end;
    }
}

pub fn errno(error: pagelab_pool::Errno) -> Errno {
    Errno::from_raw_os_error(error.0)
}

/// Maps memory that `UFFDIO_MOVE` may bring pages to.
pub fn map_destination(span: Span, advice: i32, own: &Faults) -> Result<()> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    link::map_own(span, flags, -1).map_err(|_| Errno::NOMEM)?;
    // A kernel without huge pages refuses the advice.
    let _ = Kernel.madvise(span, advice);
    Kernel.madvise(span, libc::MADV_DONTFORK).map_err(errno)?;
    own.register(span, Mode::WriteProtect)
}

pub struct Taker<'a> {
    faults: &'a Faults,
    own: Option<&'a Faults>,
}

impl<'a> Taker<'a> {
    pub fn new(faults: &'a Faults, own: Option<&'a Faults>) -> Result<Self> {
        own.map(|own| map_destination(LANDING, libc::MADV_NOHUGEPAGE, own)).transpose()?;
        Ok(Self { faults, own })
    }

    pub fn take(&self, span: Span, buffer: &mut Buffer, outcome: &mut Outcome) -> Result<()> {
        outcome.reached = span.start;
        while outcome.reached < span.end {
            let rest = Span::new(outcome.reached, span.end);
            let moved = self.own.map_or(Err(Errno::INVAL), |own| {
                within_one_mapping(rest, Errno::INVAL, |part| land(own, part))
            });
            match moved {
                Ok(part) => gather_landed(part, buffer, outcome)?,
                Err(Errno::INVAL) => {
                    let part = within_one_mapping(rest, Errno::FAULT, |part| self.remap(part))?;
                    let taken = self.empty_scratch(part, buffer, outcome);
                    Kernel.munmap(SCRATCH).map_err(errno).and(taken)?;
                }
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// The pages of `span` lie in the scratch range.
    fn empty_scratch(&self, span: Span, buffer: &mut Buffer, outcome: &mut Outcome) -> Result<()> {
        let scratch = Span::at(SCRATCH.start, span.len());
        let access = if self.own.is_some() { READ_WRITE } else { libc::PROT_READ };
        Protection { access, key: 0 }.apply(scratch).map_err(errno)?;
        let Some(own) = self.own else {
            // SAFETY: the pages lie in our own memory now.
            unsafe { buffer.gather(span, scratch.start, outcome) };
            return Ok(());
        };
        // SAFETY: this touches no memory. Pages locked behind libc's back would not move.
        let _ = unsafe { call(libc::SYS_munlock, [scratch.start, scratch.len()]) };
        while outcome.reached < span.end {
            let rest = Span::new(scratch.start + outcome.reached - span.start, scratch.end);
            match land(own, rest) {
                Ok(part) => gather_landed(Span::at(outcome.reached, part.len()), buffer, outcome)?,
                Err(Errno::BUSY) => {
                    outcome.given_back = rest.len();
                    return self.give_back(rest, outcome.reached).and(Err(Errno::BUSY));
                }
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// The same frames return, since a device is using the first.
    fn give_back(&self, scratch: Span, to: u64) -> Result<()> {
        let (address, len) = (scratch.start, scratch.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let replace = |protection: Protection| {
            protection.apply(scratch).map_err(errno)?;
            self.faults.register(scratch, Mode::Missing)?;
            let remap = RemapCall { address, old_len: len, new_len: len, flags, new_address: to };
            Kernel.mremap(remap).map(drop).map_err(errno)
        };
        protection::replacing(to, replace).unwrap_or(Err(Errno::NOENT))
    }

    /// `mremap` takes a whole chunk's table along, and leaves no moment at which the chunk is
    /// unmapped or out of the pager's sight.
    pub fn free_table(&self, chunk: u64) -> Result<()> {
        self.remap(Span::at(chunk, CHUNK))?;
        Kernel.munmap(SCRATCH).map_err(errno)
    }

    fn remap(&self, span: Span) -> Result<Span> {
        let (address, len) = (span.start, span.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
        let remap =
            RemapCall { address, old_len: len, new_len: len, flags, new_address: SCRATCH.start };
        Kernel.mremap(remap).map_err(errno)?;
        // Or reading a missing page there would wait for the pager, which waits for us.
        self.faults.unregister(Span::at(SCRATCH.start, len)).map(|()| span)
    }
}

/// The pages of `span` lie in the landing.
fn gather_landed(span: Span, buffer: &mut Buffer, outcome: &mut Outcome) -> Result<()> {
    // SAFETY: that is our own memory.
    unsafe { buffer.gather(span, LANDING.start, outcome) };
    Kernel.madvise(Span::at(LANDING.start, span.len()), libc::MADV_DONTNEED).map_err(errno)
}

/// Tries ever shorter starts of `span`, while the kernel answers that it crosses mappings.
fn within_one_mapping(
    mut span: Span,
    crossing: Errno,
    attempt: impl Fn(Span) -> Result<Span>,
) -> Result<Span> {
    loop {
        match attempt(span) {
            Err(error) if error == crossing && span.len() > PAGE => {
                span = Span::at(span.start, span.len() / PAGE / 2 * PAGE);
            }
            done => return done,
        }
    }
}

/// Moves a start of `span` to the landing, and returns it.
fn land(own: &Faults, span: Span) -> Result<Span> {
    let mut is_unshared = false;
    loop {
        // SAFETY: the span is our own or paged, so whoever touches it next waits for the pager.
        match unsafe { own.move_pages(span, LANDING.start) } {
            Err(Errno::AGAIN) => {}
            Err(Errno::BUSY) if !is_unshared => is_unshared = unshare(span).map(|()| true)?,
            done => return done.map(|len| Span::at(span.start, len)),
        }
    }
}

/// A page that was shared by a fork cannot move until it is written. The span's first page is
/// there; a missing one must not be touched.
fn unshare(span: Span) -> Result<()> {
    let mut pages = [0u8; CHUNK_PAGES];
    // SAFETY: the kernel writes a byte for each page, and the span is at most a chunk.
    unsafe { call(libc::SYS_mincore, [span.start, span.len(), &raw mut pages as u64]) }
        .map_err(errno)?;
    let present = pages.iter().take_while(|page| **page & 1 != 0).count().max(1) as u64;
    let written = Span::at(span.start, present * PAGE);
    Kernel.madvise(written, libc::MADV_POPULATE_WRITE).map_err(|_| Errno::BUSY)?;
    // Of a huge page the kernel looks only at the head, which may be unmapped. This splits it.
    let _ = Kernel.madvise(Span::at(span.start, PAGE), libc::MADV_COLD);
    Ok(())
}
