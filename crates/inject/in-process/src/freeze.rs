//! Makes other threads wait at a range of hugetlb memory, with userfaultfd (Linux 5.19).

use pagelab_frontend::UFFDIO_REGISTER;
use pagelab_pool::Span;

use crate::file::{self, File};
use crate::kernel::{call, figures_in, is_single_threaded};

const UFFDIO_API: u64 = 0xc018_aa3f;
const UFFDIO_WRITEPROTECT: u64 = 0xc018_aa06;
const API: u64 = 0xaa;
const ON_ABSENT_PAGES_AND_WRITES: u64 = 1 | 2;
const PROTECT: u64 = 1;
/// All that an unprivileged process may have. A system call then fails where a thread would wait.
const USER_MODE_ONLY: i32 = 1;

/// Nothing reads the file. Closing it wakes the threads, which then find whatever is mapped.
pub fn freeze(span: Span) -> Option<File> {
    let faults = File::of_faults(0).or_else(|| File::of_faults(USER_MODE_ONLY))?;
    let mut range = [span.start, span.len(), ON_ABSENT_PAGES_AND_WRITES, 0];
    // SAFETY: each array has the layout of its request's structure, which holds no pointer.
    unsafe {
        faults.ioctl(UFFDIO_API, &mut [API, 0, 0]).ok()?;
        faults.ioctl(UFFDIO_REGISTER.into(), &mut range).ok()?;
        faults.ioctl(UFFDIO_WRITEPROTECT, &mut [span.start, span.len(), PROTECT]).ok()?;
    }
    Some(faults)
}

/// Nothing holds a device back. It may have pages pinned, as with RDMA or io_uring's registered
/// buffers, or be filling them for a direct read that another thread or a queue has started.
pub fn devices_may_write() -> bool {
    let [pinned, descriptors] = figures_in(c"/proc/thread-self/status", [b"VmPin:", b"FDSize:"]);
    let is_direct = |number| {
        // SAFETY: this request touches no memory.
        let flags = unsafe { call(libc::SYS_fcntl, [number, libc::F_GETFL as u64]) };
        flags.is_ok_and(|it| it & libc::O_DIRECT as u64 != 0)
    };
    let has_queue = || {
        let mappings = file::contents(c"/proc/thread-self/maps");
        mappings.split(|it| b"[]".contains(it)).any(|it| it == b"aio" || it == b"io_uring")
    };
    pinned > 0 || (0..descriptors).any(is_direct) && (!is_single_threaded() || has_queue())
}
