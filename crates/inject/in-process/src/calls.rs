//! Stands in for the kernel.

use pagelab_frontend::{START_TRACING, UFFDIO_REGISTER};
use pagelab_pool::{Errno, MapCall, READ_WRITE, RemapCall, Span};

use crate::{
    arch, exec, growth, kernel, marking, own_hugetlb, process, segments, signals, tracing,
};

/// A system call.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub number: i64,
    pub args: [u64; 6],
}

impl Call {
    /// No system call: it names the address and length of code that has been loaded.
    pub const ADD_CODE: i64 = i64::MIN;

    pub fn new<const N: usize>(number: i64, given: [u64; N]) -> Self {
        let mut args = [0; 6];
        args[..N].copy_from_slice(&given);
        Self { number, args }
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.number, libc::SYS_execve | libc::SYS_execveat)
    }

    pub fn pass_on(&self) -> i64 {
        // SAFETY: the program asked for this call, or for the exec that it stands in for.
        unsafe { arch::syscall(self.number, self.args) }
    }
}

/// Answers as the kernel does: a result in -4095..0 is a negated errno.
#[inline]
pub extern "C" fn serve(call: &Call) -> i64 {
    let [address, len, prot, ..] = call.args;
    let opens = call.number == libc::SYS_mprotect && prot as i32 == READ_WRITE;
    if opens && Span::of_call(address, len).is_some_and(growth::advance) {
        if call.pass_on() == 0 {
            return 0;
        }
        // The engine must not take it for open, and is to see the failure itself.
        let _ = process::protect(address, len, libc::PROT_NONE);
    }
    serve_slowly(call)
}

#[inline(never)]
fn serve_slowly(call: &Call) -> i64 {
    if call.is_exec() {
        return exec(call);
    }
    if call.number == Call::ADD_CODE {
        process::add_code(Span::at(call.args[0], call.args[1]));
        return 0;
    }
    if call.number == START_TRACING {
        tracing::begin();
        return 0;
    }
    if !process::has_pools() {
        return call.pass_on();
    }
    match emulate(call) {
        Some(Ok(value)) => value as i64,
        Some(Err(Errno(code))) => -i64::from(code),
        None => call.pass_on(),
    }
}

/// Out of line, so that other calls do not pay for its buffers in stack.
#[inline(never)]
fn exec(call: &Call) -> i64 {
    let mut attempt = exec::Attempt::default();
    attempt.prepare(call);
    loop {
        let failure = attempt.call.pass_on();
        if !attempt.retry(call) {
            return failure;
        }
    }
}

fn emulate(call: &Call) -> Option<Result<u64, Errno>> {
    let [address, len, c, d, e, f] = call.args;
    let done = |outcome: Result<(), Errno>| outcome.map(|()| 0);
    let protect = || done(process::protect(address, len, c as i32));
    Some(match call.number {
        _ if own_hugetlb::is_denied(call) => Err(Errno(libc::ENOMEM)),
        libc::SYS_mmap => {
            let map =
                MapCall { address, len, prot: c as i32, flags: d as i32, fd: e as i32, offset: f };
            let released = if map.flags & libc::MAP_FIXED != 0 { len } else { 0 };
            process::serve(released, |engine| engine.mmap(map))
        }
        libc::SYS_munmap => done(process::serve(len, |engine| engine.munmap(address, len))),
        libc::SYS_mremap => {
            // The last argument is garbage unless a flag asks for it.
            let new_address = if d as i32 & libc::MREMAP_FIXED != 0 { e } else { 0 };
            let remap =
                RemapCall { address, old_len: len, new_len: c, flags: d as i32, new_address };
            process::serve(len.saturating_sub(c), |engine| engine.mremap(remap))
        }
        libc::SYS_mprotect => protect(),
        libc::SYS_pkey_mprotect if d as i32 == -1 => protect(),
        libc::SYS_pkey_mprotect | libc::SYS_mseal => process::surrender(address, len, call),
        libc::SYS_mlock | libc::SYS_mlock2 | libc::SYS_munlock => marking::lock(call)?,
        libc::SYS_mlockall | libc::SYS_munlockall => marking::lock_all(call),
        libc::SYS_mbind => marking::bind(call)?,
        libc::SYS_ioctl if len as u32 == UFFDIO_REGISTER => marking::register_faults(call)?,
        // Programs ask this to learn whether memory is mapped.
        libc::SYS_mincore => {
            let span = Span::of_call(address, len)?;
            process::serve(0, |engine| engine.has_hole(span)).then_some(Err(Errno(libc::ENOMEM)))?
        }
        libc::SYS_madvise => {
            let is_release = matches!(c as i32, libc::MADV_DONTNEED | libc::MADV_FREE);
            let released = if is_release { len } else { 0 };
            done(process::serve(released, |engine| engine.madvise(address, len, c as i32)))
        }
        libc::SYS_brk => Ok(process::move_break(address)),
        libc::SYS_rt_sigaction if signals::are_deferred() => signals::set_action(call),
        // Redis switches THP off where it comes unasked. The layout already sees to that.
        libc::SYS_prctl
            if address as i32 == libc::PR_SET_THP_DISABLE && process::opts_out_of_thp() =>
        {
            Ok(0)
        }
        // Libraries probe for seccomp with a null filter.
        libc::SYS_prctl if address as i32 == libc::PR_SET_SECCOMP && (len == 1 || c != 0) => {
            process::enter_sandbox(|| kernel::outcome(call.pass_on()))
        }
        libc::SYS_seccomp if address as u32 == libc::SECCOMP_SET_MODE_FILTER && c != 0 => {
            process::enter_sandbox(|| kernel::outcome(call.pass_on()))
        }
        libc::SYS_shmget => segments::create(call)?,
        libc::SYS_shmat => segments::attach(call)?,
        libc::SYS_shmdt => segments::detach(call),
        libc::SYS_ftruncate => kernel::outcome(call.pass_on())
            .inspect(|_| process::serve(0, |engine| engine.note_resized(len))),
        libc::SYS_fork => kernel::outcome(process::fork(&mut || call.pass_on())),
        libc::SYS_clone if address & libc::CLONE_VM as u64 == 0 && len == 0 => {
            kernel::outcome(process::fork(&mut || call.pass_on()))
        }
        libc::SYS_exit_group => {
            process::leave();
            return None;
        }
        _ => return None,
    })
}
