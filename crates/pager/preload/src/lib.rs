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
mod direct_io;
mod exec;
mod filter;
mod fork;
mod frames;
mod heap;
mod identity;
mod link;
mod originals;
mod protection;
mod take;
mod thread_exit;

use core::ffi::{c_char, c_int};

use pagelab_frontend::{FrontEnd, ProgramFile, classify};
use pagelab_glibc::{Constructor, Libc, OLD_LIBC, patch, wrapper};
use pagelab_in_process::file::File;
use pagelab_in_process::{Strings, die};

use crate::calls::Pager;

pagelab_glibc::export_forks!(Pager);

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
    direct_io::vet_inherited_files();
}

fn install(libc: &Libc) -> patch::Outcome {
    let hooks = [
        (c"mprotect", wrapper::<Pager, { libc::SYS_mprotect }> as *const ()),
        (c"pkey_mprotect", wrapper::<Pager, { libc::SYS_pkey_mprotect }> as *const ()),
        (c"mlock", wrapper::<Pager, { libc::SYS_mlock }> as *const ()),
        (c"mlock2", wrapper::<Pager, { libc::SYS_mlock2 }> as *const ()),
        (c"mlockall", wrapper::<Pager, { libc::SYS_mlockall }> as *const ()),
    ];
    // SAFETY: the program has one thread, and the agent does not use libc's patched functions.
    // Each hook takes the arguments of the function that it replaces, or more registers.
    unsafe {
        for (name, hook) in hooks {
            patch::replace(libc.function(name).ok_or(OLD_LIBC)?, hook as usize)?;
        }
        pagelab_glibc::install::<Pager>(libc)
    }
}
