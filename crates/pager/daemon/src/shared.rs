//! Memory that the pager shares with the program.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mremap, munmap};

use crate::stop::{Context, Result};

const ACTION: &str = "share memory with the program (is `ulimit -f` or `-v` low?)";

/// It starts as zeros.
pub fn file(name: &OsStr, len: u64) -> Result<OwnedFd> {
    let file = memfd_create(name, MemfdFlags::CLOEXEC).context(ACTION)?;
    ftruncate(&file, len).context(ACTION).map(|()| file)
}

/// A part of such a file.
pub struct SharedMemory {
    start: usize,
    len: usize,
}

impl SharedMemory {
    pub fn map(file: &OwnedFd, offset: u64, len: u64) -> Result<Self> {
        let (len, prot) = (len as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses an unused address.
        let start =
            unsafe { mmap(std::ptr::null_mut(), len, prot, MapFlags::SHARED, file, offset) };
        Ok(Self { start: start.context(ACTION)? as usize, len })
    }

    pub fn start(&self) -> *mut u8 {
        self.start as _
    }

    /// Maps at least `len` bytes, which the file must have.
    pub fn reach(&mut self, len: usize) -> Result {
        if len > self.len {
            // SAFETY: references to the memory borrow from this value, so there is none.
            let start = unsafe { mremap(self.start().cast(), self.len, len, MremapFlags::MAYMOVE) };
            (self.start, self.len) = (start.context(ACTION)? as usize, len);
        }
        Ok(())
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: references to the memory borrow from this value.
        let _ = unsafe { munmap(self.start().cast(), self.len) };
    }
}
