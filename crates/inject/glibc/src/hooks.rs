//! What runs in place of libc's functions.

use core::ffi::{CStr, c_long};

use pagelab_in_process::{Call, kernel};

use crate::{Libc, OLD_LIBC, Server, forks, patch};

unsafe extern "C" {
    /// libc's copy of the program break, from which `sbrk` counts.
    static mut __curbrk: u64;
}

/// Sends the mapping calls, exec, exit, fork and `syscall` to the server.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn install<S: Server>(libc: &Libc) -> patch::Outcome {
    let function = |name: &CStr| libc.function(name).ok_or(OLD_LIBC);
    let hooks = [
        (c"mmap", wrapper::<S, { libc::SYS_mmap }> as *const ()),
        (c"munmap", wrapper::<S, { libc::SYS_munmap }> as *const ()),
        (c"mremap", wrapper::<S, { libc::SYS_mremap }> as *const ()),
        (c"madvise", wrapper::<S, { libc::SYS_madvise }> as *const ()),
        (c"execve", wrapper::<S, { libc::SYS_execve }> as *const ()),
        (c"execveat", wrapper::<S, { libc::SYS_execveat }> as *const ()),
        (c"_exit", wrapper::<S, { libc::SYS_exit_group }> as *const ()),
        (c"fexecve", fexecve::<S> as *const ()),
        (c"syscall", syscall::<S> as *const ()),
    ];
    // SAFETY: there is one thread, and each hook takes the arguments of the function that it
    // replaces, or more registers.
    unsafe {
        for (name, hook) in hooks {
            patch::replace(function(name)?, hook as usize)?;
        }
        // If an earlier constructor did start a heap, malloc could not survive its moving.
        if __curbrk == 0 {
            patch::replace(function(c"brk")?, brk::<S> as *const () as usize)?;
        }
        // A `pthread_atfork` handler would take our lock before malloc's, and deadlock with a
        // thread that maps memory from inside malloc. `_Fork` is called after both.
        patch::divert_call(
            function(c"fork")?,
            function(c"_Fork")?,
            function(c"mremap")?,
            forks::fork::<S> as *const () as usize,
        )
    }
}

fn fail(code: i32) -> c_long {
    // SAFETY: libc returns this thread's own errno.
    unsafe { *libc::__errno_location() = code };
    -1
}

/// Turns the kernel's answer into the C convention: the value, or -1 with `errno` set.
pub fn with_errno(result: i64) -> c_long {
    kernel::outcome(result).map_or_else(|error| fail(error.0), |_| result)
}

pub extern "C" fn syscall<S: Server>(
    number: c_long,
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
) -> c_long {
    with_errno(S::serve(&Call { number, args: [a, b, c, d, e, f] }))
}

/// Like the kernel, the server reads only the arguments, and the bits of them, that a call has.
pub extern "C" fn wrapper<S: Server, const NUMBER: i64>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
) -> c_long {
    syscall::<S>(NUMBER, a, b, c, d, e, f)
}

extern "C" fn brk<S: Server>(wanted: u64) -> c_long {
    let reached = S::serve(&Call::new(libc::SYS_brk, [wanted])) as u64;
    // SAFETY: libc's own `brk` writes this variable in the same way.
    unsafe { __curbrk = reached };
    if reached < wanted { fail(libc::ENOMEM) } else { 0 }
}

extern "C" fn fexecve<S: Server>(program: i32, arguments: u64, environment: u64) -> c_long {
    if program < 0 || arguments == 0 || environment == 0 {
        return fail(libc::EINVAL);
    }
    let (path, flags) = (c"".as_ptr() as u64, libc::AT_EMPTY_PATH as u64);
    syscall::<S>(libc::SYS_execveat, program as u64, path, arguments, environment, flags, 0)
}
