//! Memory that the pager shares with the program.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::stop::{Context, Result};

/// It starts as zeros.
pub struct SharedMemory {
    pub file: OwnedFd,
    start: usize,
    len: usize,
}

impl SharedMemory {
    pub fn new(name: &OsStr, len: u64) -> Result<Self> {
        const ACTION: &str = "share memory with the program (is `ulimit -f` or `-v` low?)";
        let file = memfd_create(name, MemfdFlags::CLOEXEC).context(ACTION)?;
        ftruncate(&file, len).context(ACTION)?;
        let (len, prot) = (len as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe { mmap(std::ptr::null_mut(), len, prot, MapFlags::SHARED, &file, 0) };
        Ok(Self { start: start.context(ACTION)? as usize, file, len })
    }

    pub fn start(&self) -> *mut u8 {
        self.start as _
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: references to the memory borrow from this value.
        let _ = unsafe { munmap(self.start().cast(), self.len) };
    }
}
