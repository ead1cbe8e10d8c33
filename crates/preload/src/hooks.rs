//! What runs in place of libc's functions.

use core::ffi::{CStr, c_long};

use pagelab_resident::{Call, kernel};

use crate::symbols::Libc;
use crate::{exports, patch, server, sigaction};

unsafe extern "C" {
    /// libc's copy of the program break, from which `sbrk` counts.
    static mut __curbrk: u64;
}

pub const OLD_LIBC: &str = "it needs glibc 2.34 or later";

pub fn install(libc: &Libc) -> patch::Outcome {
    let function = |name: &CStr| libc.function(name).ok_or(OLD_LIBC);
    let hooks = [
        (c"mmap", wrapper::<{ libc::SYS_mmap }> as *const ()),
        (c"munmap", wrapper::<{ libc::SYS_munmap }> as *const ()),
        (c"mremap", wrapper::<{ libc::SYS_mremap }> as *const ()),
        (c"mprotect", wrapper::<{ libc::SYS_mprotect }> as *const ()),
        (c"pkey_mprotect", wrapper::<{ libc::SYS_pkey_mprotect }> as *const ()),
        (c"madvise", wrapper::<{ libc::SYS_madvise }> as *const ()),
        (c"shmat", wrapper::<{ libc::SYS_shmat }> as *const ()),
        (c"prctl", wrapper::<{ libc::SYS_prctl }> as *const ()),
        (c"execve", wrapper::<{ libc::SYS_execve }> as *const ()),
        (c"execveat", wrapper::<{ libc::SYS_execveat }> as *const ()),
        (c"_exit", wrapper::<{ libc::SYS_exit_group }> as *const ()),
        (c"fexecve", fexecve as *const ()),
        (c"syscall", syscall as *const ()),
    ];
    // SAFETY: this is the process's first constructor, so it has one thread, and each hook takes
    // the arguments of the function that it replaces, or more registers.
    unsafe {
        for (name, hook) in hooks {
            patch::replace(function(name)?, hook as usize)?;
        }
        // If an earlier constructor did start a heap, malloc could not survive its moving.
        if __curbrk == 0 {
            patch::replace(function(c"brk")?, brk as *const () as usize)?;
        }
        if let Some(original) = libc.function(c"__libc_sigaction").filter(|_| server::is_own()) {
            sigaction::install(original)?;
        }
        // A `pthread_atfork` handler would take our lock before malloc's, and deadlock with a
        // thread that maps memory from inside malloc. `_Fork` is called after both.
        patch::divert_call(
            function(c"fork")?,
            function(c"_Fork")?,
            function(c"mremap")?,
            exports::fork as *const () as usize,
        )
    }
}

fn fail(code: i32) -> c_long {
    // SAFETY: libc returns this thread's own errno.
    unsafe { *libc::__errno_location() = code };
    -1
}

/// The C convention: the value, or -1 with `errno` set.
pub extern "C" fn syscall(
    number: c_long,
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
) -> c_long {
    let result = server::serve(&Call { number, args: [a, b, c, d, e, f] });
    kernel::outcome(result).map_or_else(|error| fail(error.0), |_| result)
}

/// Like the kernel, the server reads only the arguments, and the bits of them, that a call has.
extern "C" fn wrapper<const NUMBER: i64>(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> c_long {
    syscall(NUMBER, a, b, c, d, e, f)
}

extern "C" fn brk(wanted: u64) -> c_long {
    let reached = server::serve(&Call::new(libc::SYS_brk, [wanted])) as u64;
    // SAFETY: libc's own `brk` writes this variable in the same way.
    unsafe { __curbrk = reached };
    if reached < wanted { fail(libc::ENOMEM) } else { 0 }
}

extern "C" fn fexecve(program: i32, arguments: u64, environment: u64) -> c_long {
    if program < 0 || arguments == 0 || environment == 0 {
        return fail(libc::EINVAL);
    }
    let (path, flags) = (c"".as_ptr() as u64, libc::AT_EMPTY_PATH as u64);
    syscall(libc::SYS_execveat, program as u64, path, arguments, environment, flags, 0)
}
