//! The library that puts a program's memory and clocks under the pager.
//!
//! It keeps no account of memory: it brings mapping calls to the pager, and lends it a thread.

// Only the `freestanding` profile makes a usable library; the others link std for the lints.
#![cfg_attr(panic = "abort", no_std)]

extern crate alloc;

mod agent;
mod arch;
mod calls;
mod clocks;
mod exec;
mod filter;
mod fork;
mod frames;
mod heap;
mod identity;
mod keep;
mod link;
mod originals;
mod own_faults;
mod protection;
mod take;
mod threads;
mod transfers;

use core::ffi::{c_char, c_int};

use pagelab_frontend::{FrontEnd, ProgramFile, classify};
use pagelab_glibc::{Constructor, Libc, OLD_LIBC, patch, wrapper};
use pagelab_in_process::file::File;
use pagelab_in_process::{Strings, die};

use crate::calls::Pager;

#[cfg(panic = "abort")]
#[global_allocator]
static ALLOCATOR: pagelab_in_process::PageAllocator = pagelab_in_process::PageAllocator;

pagelab_glibc::export_forks!(Pager);

/// AddressSanitizer would refuse to start behind another preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = start;

/// Runs before libc's own constructor, so `getenv` does not work yet.
unsafe extern "C" fn start(_: c_int, _: *const *const c_char, environment: *const *const c_char) {
    let libc = pagelab_glibc::find();
    originals::find(&libc);
    // SAFETY: the dynamic linker passes the kernel's array to the first constructor of all.
    let Some(library) = exec::find_library(unsafe { Strings::new(environment) }) else { return };
    // Go's runtime maps memory through libc, and gives it up behind libc's back.
    if matches!(File::open_program(c"/proc/self/exe").and_then(classify), Some(FrontEnd::Both)) {
        return;
    }
    if let Err(cause) = link::start(library).and_then(|()| install(&libc)) {
        die(cause);
    }
}

fn install(libc: &Libc) -> patch::Outcome {
    let hooks = [
        (c"mprotect", wrapper::<Pager, { libc::SYS_mprotect }> as *const ()),
        (c"pkey_mprotect", wrapper::<Pager, { libc::SYS_pkey_mprotect }> as *const ()),
        (c"mlock", wrapper::<Pager, { libc::SYS_mlock }> as *const ()),
        (c"mlock2", wrapper::<Pager, { libc::SYS_mlock2 }> as *const ()),
        (c"munlock", wrapper::<Pager, { libc::SYS_munlock }> as *const ()),
        (c"munlockall", wrapper::<Pager, { libc::SYS_munlockall }> as *const ()),
        (c"mlockall", wrapper::<Pager, { libc::SYS_mlockall }> as *const ()),
    ];
    let transfers = transfers::hooks().into_iter().filter(|_| link::pages_system_calls());
    // SAFETY: the program has one thread, and the agent does not use libc's patched functions.
    // Each hook takes the arguments of the function that it replaces, or more registers.
    unsafe {
        for (name, hook) in hooks.into_iter().chain(transfers) {
            patch::replace(libc.function(name).ok_or(OLD_LIBC)?, hook as usize)?;
        }
        pagelab_glibc::install::<Pager>(libc)
    }
}
