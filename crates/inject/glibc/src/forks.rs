//! What a library overrides in the ordinary way, because libc's own use must stay as it is.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_in_process::Call;

use crate::{Libc, Server, arch, syscall};

pub type Task = extern "C" fn(*mut c_void) -> c_int;
type Clone = unsafe extern "C" fn(Option<Task>, u64, c_int, *mut c_void, u64, u64, u64) -> c_int;

static LIBC_FORK: AtomicUsize = AtomicUsize::new(0);
static LIBC_CLONE: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn find_originals(libc: &Libc) -> Option<()> {
    LIBC_FORK.store(libc.function(c"_Fork")?.address, Relaxed);
    LIBC_CLONE.store(libc.function(c"clone")?.address, Relaxed);
    Some(())
}

/// Exports `_Fork` and `clone` for a [`Server`].
#[macro_export]
macro_rules! export_forks {
    ($server:ty) => {
        #[unsafe(export_name = "_Fork")]
        extern "C" fn fork() -> i32 {
            $crate::forks::fork::<$server>()
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn clone(
            task: Option<$crate::forks::Task>,
            stack: u64,
            flags: i32,
            argument: *mut core::ffi::c_void,
            parent_id: u64,
            thread_pointer: u64,
            child_id: u64,
        ) -> i32 {
            let rest = [parent_id, thread_pointer, child_id];
            // SAFETY: the program vouches for its arguments.
            unsafe { $crate::forks::clone::<$server>(task, stack, flags, argument, rest) }
        }
    };
}

/// A child that inherited the server's lock from another thread would hang at its first mapping.
pub extern "C" fn fork<S: Server>() -> libc::pid_t {
    extern "C" fn original() -> i64 {
        type Fork = extern "C" fn() -> libc::pid_t;
        // SAFETY: this is the address of libc's function, which has that type.
        unsafe { core::mem::transmute::<usize, Fork>(LIBC_FORK.load(Relaxed))().into() }
    }
    S::fork(original) as libc::pid_t
}

/// # Safety
/// As for libc's function.
pub unsafe fn clone<S: Server>(
    task: Option<Task>,
    stack: u64,
    flags: c_int,
    argument: *mut c_void,
    [parent_id, thread_pointer, child_id]: [u64; 3],
) -> c_int {
    extern "C" fn exit<S: Server>(status: i32) -> ! {
        loop {
            S::serve(&Call::new(libc::SYS_exit, [status as u64]));
        }
    }
    let Some(task) = task.filter(|_| stack != 0 && flags & libc::CLONE_VM == 0) else {
        // SAFETY: this is the address of libc's function, which has that type.
        return unsafe {
            let original = core::mem::transmute::<usize, Clone>(LIBC_CLONE.load(Relaxed));
            original(task, stack, flags, argument, parent_id, thread_pointer, child_id)
        };
    };
    // The child comes back here on its copy of this stack, as from a fork.
    let flags = u64::from(flags as u32);
    match syscall::<S>(libc::SYS_clone, flags, 0, parent_id, child_id, thread_pointer, 0) {
        // SAFETY: the program gave this stack for the task.
        0 => unsafe { arch::run_and_exit(task as usize, argument, stack, exit::<S>) },
        result => result as c_int,
    }
}
