//! Files, without libc: its wrappers are cancellation points and may be interposed.

use alloc::vec::Vec;
use core::ffi::CStr;

use pagelab_frontend::ProgramFile;
use pagelab_pool::Errno;

use crate::kernel::{call, file_size_limit};

pub struct File(u32);

impl File {
    pub fn open(path: &CStr, flags: i32) -> Option<Self> {
        Self::open_at(libc::AT_FDCWD, path.as_ptr() as u64, flags)
    }

    fn open_at(directory: i32, path: u64, flags: i32) -> Option<Self> {
        let args = [directory as u64, path, (flags | libc::O_CLOEXEC) as u64];
        // SAFETY: the kernel only reads the path, and answers EFAULT for a bad pointer.
        Self::opened(unsafe { call(libc::SYS_openat, args) })
    }

    fn opened(outcome: Result<u64, Errno>) -> Option<Self> {
        outcome.ok().map(|number| Self(number as u32))
    }

    /// A handle on the file that `execveat` would run.
    pub fn open_for_exec(directory: i32, path: u64, flags: i32) -> Option<Self> {
        // SAFETY: with this flag, the program vouches for the path.
        if flags & libc::AT_EMPTY_PATH != 0 && path != 0 && unsafe { *(path as *const u8) } == 0 {
            let args = [directory as u64, libc::F_DUPFD_CLOEXEC as u64];
            // SAFETY: duplicating a descriptor touches no memory.
            return Self::opened(unsafe { call(libc::SYS_fcntl, args) });
        }
        let follow = if flags & libc::AT_SYMLINK_NOFOLLOW != 0 { libc::O_NOFOLLOW } else { 0 };
        Self::open_at(directory, path, libc::O_PATH | follow)
    }

    /// A file that survives exec, unless a limit on file sizes could make writing it fatal.
    pub fn in_memory() -> Option<Self> {
        // SAFETY: the kernel reads a C string.
        let create = || unsafe { call(libc::SYS_memfd_create, [c"pagelab".as_ptr() as u64, 0]) };
        (file_size_limit() >= 8 << 20).then(create).and_then(Self::opened)
    }

    pub fn of_faults(flags: i32) -> Option<Self> {
        // SAFETY: this call touches no memory.
        Self::opened(unsafe { call(libc::SYS_userfaultfd, [(flags | libc::O_CLOEXEC) as u64]) })
    }

    /// The ends for reading and for writing.
    pub fn pipe() -> Option<[Self; 2]> {
        let mut ends = [0u32; 2];
        // SAFETY: the kernel writes two descriptors.
        unsafe { call(libc::SYS_pipe2, [&raw mut ends as u64, libc::O_CLOEXEC as u64]) }.ok()?;
        Some(ends.map(Self))
    }

    pub fn number(&self) -> u64 {
        self.0.into()
    }

    pub(crate) fn len(&self) -> u64 {
        // SAFETY: seeking touches no memory.
        unsafe { call(libc::SYS_lseek, [self.number(), 0, libc::SEEK_END as u64]) }.unwrap_or(0)
    }

    pub fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        let args = [self.number(), buffer.as_mut_ptr() as u64, buffer.len() as u64];
        // SAFETY: the kernel writes within the buffer.
        unsafe { call(libc::SYS_read, args) }.ok().map(|count| count as usize)
    }

    pub fn read_to_end(&self) -> Option<Vec<u8>> {
        let (mut bytes, mut filled) = (Vec::new(), 0);
        loop {
            if filled == bytes.len() {
                bytes.resize((2 * filled).max(4096), 0);
            }
            match self.read(&mut bytes[filled..])? {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Some(bytes)
    }

    /// # Safety
    /// `argument` must be what `request` expects, and any pointers in it valid.
    pub unsafe fn ioctl<T>(&self, request: u64, argument: &mut T) -> Result<u64, Errno> {
        // SAFETY: the caller answers for the argument.
        unsafe { call(libc::SYS_ioctl, [self.number(), request, argument as *mut T as u64]) }
    }

    /// One `write`, so that lines appended by several processes do not mix.
    pub fn write(&self, bytes: &[u8]) -> bool {
        write_to(self.number(), bytes)
    }
}

pub fn write_to(descriptor: u64, bytes: &[u8]) -> bool {
    let len = bytes.len() as u64;
    // SAFETY: the kernel only reads the slice.
    unsafe { call(libc::SYS_write, [descriptor, bytes.as_ptr() as u64, len]) == Ok(len) }
}

/// Empty if the file cannot be read.
pub fn contents(path: &CStr) -> Vec<u8> {
    File::open(path, libc::O_RDONLY).and_then(|it| it.read_to_end()).unwrap_or_default()
}

pub fn status(path: &CStr) -> Option<libc::stat> {
    // SAFETY: the structure is plain integers; the kernel reads the path and writes one of it.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        call(libc::SYS_stat, [path.as_ptr() as u64, &raw mut status as u64]).ok()?;
        Some(status)
    }
}

pub fn may_execute(path: &CStr) -> bool {
    // SAFETY: the kernel reads a C string.
    unsafe { call(libc::SYS_access, [path.as_ptr() as u64, libc::X_OK as u64]) }.is_ok()
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a CStr> {
    let args = [path.as_ptr() as u64, buffer.as_mut_ptr() as u64, buffer.len() as u64];
    // SAFETY: the kernel reads a C string and writes within the buffer.
    let len = unsafe { call(libc::SYS_readlink, args) }.ok()? as usize;
    *buffer.get_mut(len)? = 0;
    CStr::from_bytes_until_nul(buffer).ok()
}

impl ProgramFile for File {
    fn open_program(path: &CStr) -> Option<Self> {
        // Opening a pipe or a device could block, or have effects.
        let is_regular = status(path)?.st_mode & libc::S_IFMT == libc::S_IFREG;
        (is_regular && may_execute(path)).then(|| Self::open(path, libc::O_RDONLY))?
    }

    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let args = [self.number(), buffer.as_mut_ptr() as u64, buffer.len() as u64, offset];
        // SAFETY: the kernel writes within the buffer.
        let len = unsafe { call(libc::SYS_pread64, args) }.unwrap_or(0);
        &buffer[..len as usize]
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { call(libc::SYS_close, [self.number()]) };
    }
}
