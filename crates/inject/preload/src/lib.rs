//! The library that pagelab preloads into a dynamically linked program.
//!
//! It redirects libc's own mapping functions to the pool engine, so malloc's internal calls are
//! caught too and the program keeps its allocator.

// Only the `freestanding` profile makes a usable library; the others link std for the lints.
#![cfg_attr(panic = "abort", no_std)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("pagelab supports x86-64 Linux with glibc only");

mod exports;
mod hooks;
mod libraries;
mod sanitizers;
mod server;
mod sigaction;

use core::ffi::{c_char, c_int};

use pagelab_frontend::START_TRACING;
use pagelab_glibc::{Constructor, Server};
use pagelab_in_process::{Call, Strings};

#[cfg(panic = "abort")]
#[global_allocator]
static ALLOCATOR: pagelab_in_process::PageAllocator = pagelab_in_process::PageAllocator;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = start;

/// Runs before libc's own constructor, so `getenv` does not work yet.
unsafe extern "C" fn start(
    _: c_int,
    arguments: *const *const c_char,
    environment: *const *const c_char,
) {
    if pagelab_in_process::is_emulated() {
        return;
    }
    let libc = pagelab_glibc::find();
    let obstacle = sanitizers::obstacle(&libc);
    // SAFETY: the dynamic linker passes the kernel's arrays to the first constructor of all.
    let has_server = server::use_image()
        || unsafe {
            pagelab_in_process::start(Strings::new(arguments), Strings::new(environment), obstacle)
        };
    if has_server && let Err(cause) = hooks::install(&libc) {
        pagelab_in_process::die(cause);
    }
    // Some sanitizers stand in for the search, and are not ready for it.
    if has_server && obstacle.is_none() {
        libraries::add_code();
    }
    if has_server {
        // An image has started the tracer before there was a libc.
        server::Pools::serve(&Call::new(START_TRACING, []));
    }
}
