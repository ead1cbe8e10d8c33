//! What this library overrides in the ordinary way, because libc's own use must stay as it is.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::symbols::Libc;
use crate::{arch, hooks, server};

type Task = extern "C" fn(*mut c_void) -> c_int;
type Clone = unsafe extern "C" fn(Option<Task>, u64, c_int, *mut c_void, u64, u64, u64) -> c_int;

static LIBC_FORK: AtomicUsize = AtomicUsize::new(0);
static LIBC_CLONE: AtomicUsize = AtomicUsize::new(0);

/// Must come first, and also in a process that belongs to no run.
pub fn find_originals(libc: &Libc) -> Option<()> {
    LIBC_FORK.store(libc.function(c"_Fork")?.address, Relaxed);
    LIBC_CLONE.store(libc.function(c"clone")?.address, Relaxed);
    Some(())
}

/// A child that inherited the engine's lock from another thread would hang at its first mapping.
#[unsafe(export_name = "_Fork")]
pub extern "C" fn fork() -> libc::pid_t {
    extern "C" fn original() -> i64 {
        type Fork = extern "C" fn() -> libc::pid_t;
        // SAFETY: this is the address of libc's function, which has that type.
        unsafe { core::mem::transmute::<usize, Fork>(LIBC_FORK.load(Relaxed))().into() }
    }
    server::fork(original) as libc::pid_t
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clone(
    task: Option<Task>,
    stack: u64,
    flags: c_int,
    argument: *mut c_void,
    parent_id: u64,
    thread_pointer: u64,
    child_id: u64,
) -> c_int {
    let Some(task) = task.filter(|_| stack != 0 && flags & libc::CLONE_VM == 0) else {
        // SAFETY: this is the address of libc's function, which has that type.
        return unsafe {
            let original = core::mem::transmute::<usize, Clone>(LIBC_CLONE.load(Relaxed));
            original(task, stack, flags, argument, parent_id, thread_pointer, child_id)
        };
    };
    // The child comes back here on its copy of this stack, as from a fork.
    let flags = u64::from(flags as u32);
    match hooks::syscall(libc::SYS_clone, flags, 0, parent_id, child_id, thread_pointer, 0) {
        // SAFETY: the program gave this stack for the task.
        0 => unsafe { arch::run_and_exit(task as usize, argument, stack) },
        result => result as c_int,
    }
}

/// AddressSanitizer would refuse to start behind another preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
