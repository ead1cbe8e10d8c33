//! What runs in place of libc's functions.

use core::ffi::{CStr, c_int, c_long};

use pagelab_pool::{Errno, MapCall, RemapCall};

use crate::symbols::Libc;
use crate::{kernel, log, patch, process, record};

unsafe extern "C" {
    /// libc's copy of the program break, from which `sbrk` counts.
    static mut __curbrk: u64;
    fn _Fork() -> libc::pid_t;
}

pub fn install() -> patch::Outcome {
    const OLD_LIBC: &str = "it needs glibc 2.34 or later";
    let libc = Libc::find().ok_or(OLD_LIBC)?;
    let function = |name: &CStr| libc.function(name).ok_or(OLD_LIBC);
    let hooks = [
        (c"mmap", mmap as *const ()),
        (c"munmap", munmap as *const ()),
        (c"mremap", mremap as *const ()),
        (c"mprotect", mprotect as *const ()),
        (c"madvise", madvise as *const ()),
        (c"syscall", syscall as *const ()),
        (c"execve", execve as *const ()),
        (c"execveat", execveat as *const ()),
        (c"fexecve", fexecve as *const ()),
        (c"pkey_mprotect", pkey_mprotect as *const ()),
        (c"_exit", exit as *const ()),
    ];
    // SAFETY: this is the process's first constructor, so it has one thread, and each hook has
    // the signature of the function that it replaces.
    unsafe {
        for (name, hook) in hooks {
            patch::replace(function(name)?, hook as usize)?;
        }
        // If an earlier constructor did start a heap, malloc could not survive its moving.
        if __curbrk == 0 {
            patch::replace(function(c"brk")?, brk as *const () as usize)?;
        }
        // A `pthread_atfork` handler would take our lock before malloc's, and deadlock with a
        // thread that maps memory from inside malloc. `_Fork` is called after both.
        patch::divert_call(
            function(c"fork")?,
            function(c"_Fork")?,
            function(c"mremap")?,
            fork as *const () as usize,
        )
    }
}

/// The C convention: the value, or -1 with `errno` set.
fn finish(outcome: Result<u64, Errno>) -> c_long {
    outcome.map_or_else(
        |Errno(code)| {
            // SAFETY: libc returns this thread's own errno.
            unsafe { *libc::__errno_location() = code };
            -1
        },
        |value| value as c_long,
    )
}

extern "C" fn mmap(
    address: u64,
    len: u64,
    prot: c_int,
    flags: c_int,
    fd: c_int,
    offset: u64,
) -> c_long {
    let released = if flags & libc::MAP_FIXED != 0 { len } else { 0 };
    finish(process::serve(released, |engine| {
        engine.mmap(MapCall { address, len, prot, flags, fd, offset })
    }))
}

extern "C" fn munmap(address: u64, len: u64) -> c_long {
    finish(process::serve(len, |engine| engine.munmap(address, len)).map(|()| 0))
}

extern "C" fn mremap(
    address: u64,
    old_len: u64,
    new_len: u64,
    flags: c_int,
    new_address: u64,
) -> c_long {
    // The last argument is variadic, so it is garbage unless a flag asks for it.
    let new_address = if flags & libc::MREMAP_FIXED != 0 { new_address } else { 0 };
    let call = RemapCall { address, old_len, new_len, flags, new_address };
    finish(process::serve(old_len.saturating_sub(new_len), |engine| engine.mremap(call)))
}

extern "C" fn mprotect(address: u64, len: u64, prot: c_int) -> c_long {
    finish(process::serve(0, |engine| engine.mprotect(address, len, prot)).map(|()| 0))
}

extern "C" fn pkey_mprotect(address: u64, len: u64, prot: c_int, key: c_int) -> c_long {
    if key == -1 {
        return mprotect(address, len, prot);
    }
    finish(process::serve(0, |engine| {
        engine.surrender(address, len)?;
        // SAFETY: the program asked for exactly this call.
        unsafe { kernel::call(libc::SYS_pkey_mprotect, [address, len, prot as u64, key as u64]) }
    }))
}

extern "C" fn madvise(address: u64, len: u64, advice: c_int) -> c_long {
    let released = if matches!(advice, libc::MADV_DONTNEED | libc::MADV_FREE) { len } else { 0 };
    finish(process::serve(released, |engine| engine.madvise(address, len, advice)).map(|()| 0))
}

extern "C" fn brk(wanted: u64) -> c_long {
    let reached = process::move_break(wanted);
    // SAFETY: libc's own `brk` writes this variable in the same way.
    unsafe { __curbrk = reached };
    finish(if reached < wanted { Err(Errno(libc::ENOMEM)) } else { Ok(0) })
}

extern "C" fn fork() -> libc::pid_t {
    // SAFETY: libc's `fork` was about to make this very call.
    process::fork(|| unsafe { _Fork() })
}

extern "C" fn execve(path: u64, arguments: u64, environment: u64) -> c_long {
    syscall(libc::SYS_execve, path, arguments, environment, 0, 0, 0)
}

extern "C" fn execveat(
    directory: c_int,
    path: u64,
    arguments: u64,
    environment: u64,
    flags: c_int,
) -> c_long {
    syscall(libc::SYS_execveat, directory as u64, path, arguments, environment, flags as u64, 0)
}

extern "C" fn fexecve(program: c_int, arguments: u64, environment: u64) -> c_long {
    if program < 0 || arguments == 0 || environment == 0 {
        return finish(Err(Errno(libc::EINVAL)));
    }
    execveat(program, c"".as_ptr() as u64, arguments, environment, libc::AT_EMPTY_PATH)
}

/// An exec that neither fails nor is followed by a start has left pagelab's reach.
fn exec(number: c_long, args: [u64; 6]) -> c_long {
    // SAFETY: the kernel only reads the path, and answers EFAULT for a bad pointer.
    let may_run = number != libc::SYS_execve
        || unsafe { kernel::call(libc::SYS_access, [args[0], libc::F_OK as u64]) }.is_ok();
    // A search of PATH tries many names that do not exist.
    if may_run {
        process::leave();
        log::append(record::exec_line("Exec"));
    }
    // SAFETY: the program asked for exactly this call.
    let failure = unsafe { kernel::call(number, args) };
    if may_run {
        log::append(record::exec_line("ExecFailed"));
    }
    finish(failure)
}

extern "C" fn exit(status: c_int) -> ! {
    loop {
        syscall(libc::SYS_exit_group, status as u64, 0, 0, 0, 0, 0);
    }
}

extern "C" fn syscall(number: c_long, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> c_long {
    match number {
        libc::SYS_mmap => return mmap(a, b, c as c_int, d as c_int, e as c_int, f),
        libc::SYS_munmap => return munmap(a, b),
        libc::SYS_mremap => return mremap(a, b, c, d as c_int, e),
        libc::SYS_mprotect => return mprotect(a, b, c as c_int),
        libc::SYS_pkey_mprotect => return pkey_mprotect(a, b, c as c_int, d as c_int),
        libc::SYS_madvise => return madvise(a, b, c as c_int),
        libc::SYS_brk => return process::move_break(a) as c_long,
        libc::SYS_execve | libc::SYS_execveat => return exec(number, [a, b, c, d, e, f]),
        libc::SYS_exit_group => process::leave(),
        _ => {}
    }
    // SAFETY: the program asked for exactly this call.
    finish(unsafe { kernel::call(number, [a, b, c, d, e, f]) })
}
