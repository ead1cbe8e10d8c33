//! Files, without libc: its wrappers are cancellation points and may be interposed.

use alloc::vec::Vec;
use core::ffi::CStr;

use pagelab_pool::Errno;

use crate::kernel::call;

pub struct File(u64);

impl File {
    pub fn open(path: &CStr, flags: i32) -> Option<Self> {
        let args = [libc::AT_FDCWD as u64, path.as_ptr() as u64, (flags | libc::O_CLOEXEC) as u64];
        // SAFETY: the kernel reads a C string.
        unsafe { call(libc::SYS_openat, args) }.ok().map(Self)
    }

    pub fn read_to_end(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::<u8>::new();
        loop {
            bytes.reserve(16 << 10);
            let spare = bytes.spare_capacity_mut();
            // SAFETY: the kernel writes within the spare capacity.
            let read = unsafe {
                call(libc::SYS_read, [self.0, spare.as_mut_ptr() as u64, spare.len() as u64])
            };
            match read.ok()? as usize {
                0 => return Some(bytes),
                // SAFETY: the kernel has initialised that many more bytes.
                count => unsafe { bytes.set_len(bytes.len() + count) },
            }
        }
    }

    /// # Safety
    /// `argument` must be what `request` expects, and any pointers in it valid.
    pub unsafe fn ioctl<T>(&self, request: u64, argument: &mut T) -> Result<u64, Errno> {
        // SAFETY: the caller answers for the argument.
        unsafe { call(libc::SYS_ioctl, [self.0, request, argument as *mut T as u64]) }
    }

    /// One `write`, so that lines appended by several processes do not mix.
    pub fn write(&self, bytes: &[u8]) {
        write_to(self.0, bytes);
    }
}

pub fn write_to(descriptor: u64, bytes: &[u8]) {
    // SAFETY: the kernel only reads the slice.
    let _ =
        unsafe { call(libc::SYS_write, [descriptor, bytes.as_ptr() as u64, bytes.len() as u64]) };
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { call(libc::SYS_close, [self.0]) };
    }
}
