//! The file that all processes of a run append their records to.
//!
//! It takes no lock, because the child of a raw `clone` may write to it.

use alloc::ffi::CString;
use alloc::string::String;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_inject_protocol::log::{LARGEST, SUFFIX};

use crate::file::File;
use crate::kernel::file_size_limit;

static PATH: AtomicPtr<c_char> = AtomicPtr::new(c"".as_ptr().cast_mut());

pub fn start_beside(plan_path: &CStr) {
    let path = [plan_path.to_bytes(), SUFFIX.as_bytes()].concat();
    let path = CString::new(path).expect("a path holds no NUL");
    PATH.store(path.into_raw(), Relaxed);
}

/// Takes the line by value so that it is freed here: a vfork child would leak it into its parent.
pub fn append(line: String) {
    append_within(line, LARGEST);
}

/// For a process with much memory, which a crowd of small ones must not keep out of the proof.
pub fn append_weighty(line: String) {
    append_within(line, LARGEST + LARGEST / 2);
}

fn append_within(line: String, most: u64) {
    // A write beyond the limit would kill the program with SIGXFSZ.
    if file_size_limit() < 2 * LARGEST {
        return;
    }
    // SAFETY: the pointer is a literal or a string that is never freed.
    let path = unsafe { CStr::from_ptr(PATH.load(Relaxed)) };
    // Kept closed in between, because programs close and reuse descriptors that they did not open.
    if let Some(log) = File::open(path, libc::O_WRONLY | libc::O_APPEND)
        && log.len() < most
    {
        log.write(line.as_bytes());
    }
}
