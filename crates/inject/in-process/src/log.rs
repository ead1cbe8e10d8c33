//! The files that all processes of a run append their records to.
//!
//! It takes no lock, because the child of a raw `clone` may write to it.

use alloc::string::String;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_inject_protocol::changes;
use pagelab_inject_protocol::log::{LARGEST, SUFFIX};

use crate::file::File;
use crate::kernel::file_size_limit;

static LOG: AtomicPtr<c_char> = AtomicPtr::new(c"".as_ptr().cast_mut());
static CHANGES: AtomicPtr<c_char> = AtomicPtr::new(c"".as_ptr().cast_mut());

pub fn start_beside(plan_path: &CStr) {
    let plan = plan_path.to_bytes();
    // Both in one allocation, since each is a system call.
    let paths = [plan, SUFFIX.as_bytes(), b"\0", plan, changes::SUFFIX.as_bytes(), b"\0"].concat();
    let (log, changes) = paths.leak().split_at_mut(plan.len() + SUFFIX.len() + 1);
    LOG.store(log.as_mut_ptr().cast(), Relaxed);
    CHANGES.store(changes.as_mut_ptr().cast(), Relaxed);
}

fn path(of: &AtomicPtr<c_char>) -> &CStr {
    // SAFETY: the pointer is a literal or a string that is never freed.
    unsafe { CStr::from_ptr(of.load(Relaxed)) }
}

pub fn append_change(record: &[u8]) -> bool {
    append_within(path(&CHANGES), record, LARGEST)
}

/// Takes the line by value so that it is freed here: a vfork child would leak it into its parent.
pub fn append(line: String) {
    append_within(path(&LOG), line.as_bytes(), LARGEST);
}

/// For a process with much memory, which a crowd of small ones must not keep out of the proof.
pub fn append_weighty(line: String) {
    append_within(path(&LOG), line.as_bytes(), LARGEST + LARGEST / 2);
}

fn append_within(path: &CStr, record: &[u8], most: u64) -> bool {
    // Kept closed in between, because programs close and reuse descriptors that they did not open.
    let open = || File::open(path, libc::O_WRONLY | libc::O_APPEND);
    // A write beyond the limit would kill the program with SIGXFSZ.
    file_size_limit() >= 2 * LARGEST && open().is_some_and(|it| it.len() < most && it.write(record))
}
