//! Anonymous memory, page by page.

use std::io;
use std::ops::Range;

pub const PAGE: usize = 4096;

pub struct Region {
    start: *mut u8,
    pages: usize,
}

pub fn checked(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Region {
    pub fn new(bytes: u64, huge: bool) -> io::Result<Self> {
        let pages = bytes as usize / PAGE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), pages * PAGE, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let region = Self { start: start.cast(), pages };
        // A kernel without THP refuses both, and gives 4K pages.
        let _ =
            region.advise(0..pages, if huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE });
        Ok(region)
    }

    pub fn pages(&self) -> usize {
        self.pages
    }

    /// Writes a zero, so that the page costs the pager one bit.
    pub fn touch(&self, page: usize) {
        assert!(page < self.pages);
        // SAFETY: the page lies in our mapping, to which no reference exists.
        unsafe { self.start.add(page * PAGE).write_volatile(0) }
    }

    pub fn advise(&self, pages: Range<usize>, advice: libc::c_int) -> io::Result<()> {
        assert!(pages.start <= pages.end && pages.end <= self.pages);
        // SAFETY: the range lies in our mapping, whose contents nothing relies on.
        checked(unsafe {
            libc::madvise(self.start.add(pages.start * PAGE).cast(), pages.len() * PAGE, advice)
        })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is our mapping, and this borrow is the only reference to it.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.pages * PAGE) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no pointer into it outlives `self`.
        unsafe { libc::munmap(self.start.cast(), self.pages * PAGE) };
    }
}
