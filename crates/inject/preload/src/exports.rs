//! What this library overrides in the ordinary way.

use core::ffi::c_char;

pagelab_glibc::export_forks!(crate::server::Pools);

/// AddressSanitizer would refuse to start behind another preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
