//! The library that pagelab preloads into a dynamically linked program.
//!
//! It redirects libc's own mapping functions to the pool engine, so malloc's internal calls are
//! caught too and the program keeps its allocator. It also surveys what the kernel really backed.

// Only the `preload` profile makes a usable library; the others link std so that lints can run.
#![cfg_attr(panic = "abort", no_std)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("pagelab supports x86-64 Linux with glibc only");

extern crate alloc;

mod arch;
mod file;
mod hooks;
mod kernel;
mod lock;
mod log;
mod patch;
mod process;
mod record;
mod runtime;
mod survey;
mod symbols;
mod witness;

use core::ffi::{CStr, c_char, c_int};

use pagelab_pool::Plan;

use crate::file::File;

const PLAN_VARIABLE: &[u8] = b"PAGELAB_PLAN=";

type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = start;

/// Runs before libc's own constructor, so `getenv` does not work yet.
unsafe extern "C" fn start(_: c_int, _: *const *const c_char, environment: *const *const c_char) {
    let plan_path = (0..)
        // SAFETY: the dynamic linker passes a null-terminated array, and this stops at the null.
        .map(|index| unsafe { *environment.add(index) })
        .take_while(|entry| !entry.is_null())
        // SAFETY: each entry is a C string.
        .map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes_with_nul())
        .find_map(|entry| CStr::from_bytes_with_nul(entry.strip_prefix(PLAN_VARIABLE)?).ok());
    // A daemon that outlives the run finds no plan; what it starts runs natively.
    let Some(path) = plan_path else { return };
    let Some(bytes) = File::open(path, libc::O_RDONLY).and_then(|file| file.read_to_end()) else {
        return;
    };
    let Some(plan) = Plan::parse(&bytes) else {
        runtime::die("the plan comes from another version of pagelab; rebuild with `make setup`");
    };
    log::start_beside(path);
    process::install(plan);
    if let Err(cause) = hooks::install() {
        runtime::die(cause);
    }
}
