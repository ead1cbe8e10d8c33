//! Rewrites libc's code in this process's memory.

use pagelab_in_process::kernel::Kernel;
use pagelab_pool::{PageSize, Span, System};

use crate::arch::{self, JUMP_LEN};
use crate::symbols::Function;

pub type Outcome = Result<(), &'static str>;

const UNEXPECTED_CODE: &str =
    "this build of glibc has code that pagelab does not know how to patch";

/// Sends every call of `function` to `hook`. The original can no longer be called.
///
/// # Safety
/// No other thread may exist, and `hook` must have the function's signature.
pub unsafe fn replace(function: Function, hook: usize) -> Outcome {
    if function.len < JUMP_LEN {
        return Err(UNEXPECTED_CODE);
    }
    // SAFETY: the jump fits in the function, which nothing is executing.
    unsafe { write(function.address, &arch::jump_to(hook)) }
}

/// Sends `caller`'s calls of `callee` to `hook`, leaving `callee` callable.
///
/// A direct call reaches only 2 GiB, so it goes through the dead body of a `replaced` function.
///
/// # Safety
/// As for [`replace`], which must already have been applied to `replaced`.
pub unsafe fn divert_call(
    caller: Function,
    callee: Function,
    replaced: Function,
    hook: usize,
) -> Outcome {
    // SAFETY: the symbol table gives the extent of mapped, readable code.
    let code = unsafe { core::slice::from_raw_parts(caller.address as *const u8, caller.len) };
    let sites = arch::find_calls(code, callee.address);
    if sites.is_empty() {
        return Err(UNEXPECTED_CODE);
    }
    let relay = Function { address: replaced.address + JUMP_LEN, len: replaced.len - JUMP_LEN };
    // SAFETY: nothing reaches the relay's bytes any more, and one call replaces another.
    unsafe {
        replace(relay, hook)?;
        sites.into_iter().try_for_each(|site| write(site, &arch::call(site, relay.address)))
    }
}

/// # Safety
/// `code` must suit its place among libc's instructions, which no thread may be executing.
unsafe fn write(address: usize, code: &[u8]) -> Outcome {
    const DENIED: &str = "the security policy forbids changing libc's code in memory";
    let pages = Span::at(address as u64, code.len() as u64).round_out(PageSize::Base4K);
    let executable = libc::PROT_READ | libc::PROT_EXEC;
    Kernel.mprotect(pages, executable | libc::PROT_WRITE).map_err(|_| DENIED)?;
    // SAFETY: the pages are writable now, and the caller answers for the code.
    unsafe { core::ptr::copy_nonoverlapping(code.as_ptr(), address as *mut u8, code.len()) };
    Kernel.mprotect(pages, executable).map_err(|_| DENIED)
}
