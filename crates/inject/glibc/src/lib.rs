//! Leads glibc's own mapping and forking functions to a preloaded library's [`Server`].
//!
//! They are patched in memory, because malloc calls them where interposition does not reach.

#![no_std]

extern crate alloc;

mod arch;
pub mod forks;
mod hooks;
pub mod patch;
mod symbols;

use core::ffi::{c_char, c_int};

pub use hooks::{install, syscall, with_errno, wrapper};
use pagelab_in_process::Call;
pub use symbols::{Function, Libc};

pub const OLD_LIBC: &str = "it needs glibc 2.34 or later";

/// An entry of `.init_array`. It is given the arguments and the environment.
pub type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);
pub type LibcFork = extern "C" fn() -> i64;

pub trait Server {
    /// Answers as the kernel does: a result in -4095..0 is a negated errno.
    fn serve(call: &Call) -> i64;

    /// Forks through libc's function, and returns its result.
    fn fork(libc_fork: LibcFork) -> i64;
}

/// Must come first, and also in a process that belongs to no run.
pub fn find() -> Libc {
    let libc = Libc::find().filter(|libc| forks::find_originals(libc).is_some());
    libc.unwrap_or_else(|| pagelab_in_process::die(OLD_LIBC))
}
