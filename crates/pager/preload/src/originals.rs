//! libc's own versions of the functions that this library overrides.
//!
//! They are looked up on first use, and not with `dlsym`, which may call malloc.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use alloc::boxed::Box;
use pagelab_glibc::{Libc, OLD_LIBC};
use pagelab_in_process::die;

static LIBC: AtomicPtr<Libc> = AtomicPtr::new(core::ptr::null_mut());

pub fn find(libc: &Libc) {
    LIBC.store(Box::into_raw(Box::new(*libc)), Relaxed);
}

/// `name` ends with a NUL, and `cache` starts as zero.
pub fn address(name: &str, cache: &AtomicUsize) -> usize {
    if cache.load(Relaxed) == 0 {
        // SAFETY: the pointer is null, if another library's constructor has come first, or leaked.
        let libc = unsafe { LIBC.load(Relaxed).as_ref() }.copied().or_else(Libc::find);
        let name = CStr::from_bytes_with_nul(name.as_bytes()).ok();
        let found = libc.zip(name).and_then(|(libc, name)| libc.function(name));
        cache.store(found.unwrap_or_else(|| die(OLD_LIBC)).address, Relaxed);
    }
    cache.load(Relaxed)
}

/// Calls libc's function, which must take these types and return an `int`.
macro_rules! original {
    ($name:ident($($value:expr => $type:ty),*)) => {{
        static CACHE: core::sync::atomic::AtomicUsize = core::sync::atomic::AtomicUsize::new(0);
        let address = $crate::originals::address(concat!(stringify!($name), "\0"), &CACHE);
        core::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> i32>(address)($($value),*)
    }};
}
pub(crate) use original;
