//! Tells the pools of the libraries' code, which the dynamic linker maps without libc.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_glibc::Server;
use pagelab_in_process::{Call, code_segments};

use crate::server::Pools;

/// How many modules had ever been loaded at the last search; 0 if there is to be none.
static LOADS: AtomicU64 = AtomicU64::new(0);

/// Every library's `_init` calls this function, if there is one, for `gprof`. Standing in for
/// `dlopen` instead would change whose search path that uses.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if LOADS.load(Relaxed) != 0 {
        add_code();
    }
}

pub fn add_code() {
    let mut is_first = true;
    // SAFETY: the pointer is what `visit` expects, and outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut is_first).cast()) };
}

unsafe extern "C" fn visit(
    info: *mut libc::dl_phdr_info,
    _: usize,
    is_first: *mut c_void,
) -> c_int {
    // SAFETY: libc passes a module's description, and `add_code` the flag.
    let (info, is_first) = unsafe { (&*info, &mut *is_first.cast::<bool>()) };
    if core::mem::take(is_first) && LOADS.swap(info.dlpi_adds, Relaxed) == info.dlpi_adds {
        return 1;
    }
    // SAFETY: the module has so many program headers there.
    let headers = unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    for segment in code_segments(headers, info.dlpi_addr) {
        Pools::serve(&Call::new(Call::ADD_CODE, [segment.start, segment.len()]));
    }
    0
}
