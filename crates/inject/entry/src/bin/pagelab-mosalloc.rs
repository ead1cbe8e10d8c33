//! `pagelab mosalloc` as one executable, for scripts that hold `runMosalloc.py`'s path.

// Rust's own start-up would ignore SIGPIPE and open closed standard streams.
#![no_main]

use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    // SAFETY: no thread has been started.
    unsafe { pagelab_entry::enter(&["mosalloc"]) }
}
