//! The spare hugetlb pages that the forked children of a run may yet need for their writes.
//!
//! The kernel reserves none for them. A promise is a lock on a range of the plan's file, a byte
//! for a page. A mapping keeps the file open, so the promise ends with the child's address space.

use alloc::ffi::CString;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_pool::{MapCall, PAGE, PageSize, Span, System};

use crate::file::File;
use crate::kernel::{Kernel, call};
use crate::process::is_sandboxed;

/// The bytes of the file that each page size has.
const REGION: u64 = 1 << 32;

static PATH: AtomicPtr<c_char> = AtomicPtr::new(c"".as_ptr().cast_mut());

pub fn start_on(plan_path: &CStr) {
    PATH.store(CString::from(plan_path).into_raw(), Relaxed);
}

/// The parent drops it after the fork, and the child forgets it.
pub struct Promise(Span);

impl Drop for Promise {
    fn drop(&mut self) {
        let _ = Kernel.munmap(self.0);
    }
}

/// At least the bytes that are promised.
pub fn promised(size: PageSize) -> u64 {
    open().map_or(0, |file| (first_unpromised(&file, size) - region(size).start) * size.bytes())
}

/// Returns the promise, and the bytes that others have been promised.
pub fn promise(bytes: u64, size: PageSize) -> Option<(Promise, u64)> {
    let file = open()?;
    let ours = Span::at(first_unpromised(&file, size), bytes / size.bytes());
    lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK, ours)?;
    // Another process may have taken the same range meanwhile.
    let others = (first_unpromised(&file, size) <= ours.start).then_some(ours.start)?;
    let (flags, fd) = (libc::MAP_PRIVATE, file.number() as i32);
    let start = Kernel.mmap(MapCall { flags, fd, ..MapCall::anonymous(PAGE, libc::PROT_NONE) });
    Some((Promise(Span::at(start.ok()?, PAGE)), (others - region(size).start) * size.bytes()))
}

fn open() -> Option<File> {
    // SAFETY: the pointer is a literal or a string that is never freed.
    let path = unsafe { CStr::from_ptr(PATH.load(Relaxed)) };
    (!is_sandboxed()).then(|| File::open(path, libc::O_RDONLY))?
}

fn region(size: PageSize) -> Span {
    Span::at(u64::from(size.bits()) * REGION, REGION)
}

/// The end of the highest of others' promises, by bisection.
fn first_unpromised(file: &File, size: PageSize) -> u64 {
    let Span { start: mut low, end: mut high } = region(size);
    let mut probe = low;
    while low < high {
        match lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, Span::new(probe, high)) {
            Some(other) if other.l_type != libc::F_UNLCK as i16 => {
                low = (probe + 1).max((other.l_start + other.l_len) as u64);
            }
            _ => high = probe,
        }
        probe = low.midpoint(high);
    }
    low
}

fn lock(file: &File, command: i32, kind: i32, range: Span) -> Option<libc::flock> {
    let (l_start, l_len) = (range.start as i64, range.len() as i64);
    let mut request = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the kernel reads and writes one such structure.
    unsafe { call(libc::SYS_fcntl, [file.number(), command as u64, &raw mut request as u64]) }
        .ok()
        .map(|_| request)
}
