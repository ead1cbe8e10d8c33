//! Stands in for the function through which glibc sets every signal handler, its own too.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagelab_glibc::{Function, patch, syscall};
use pagelab_in_process::signals::{Action, start_deferring, swap_action};

use crate::server::Pools;

const SA_RESTORER: u64 = 0x0400_0000;

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// Where glibc has handlers return. Unwinders know that code, so ours would not do.
static RESTORER: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// As for [`patch::replace`]; `original` must be glibc's `__libc_sigaction`.
pub unsafe fn install(original: Function) -> patch::Outcome {
    // glibc does not name its restorer, but gives it to the kernel. Ignoring this signal would
    // discard a pending one, and its default does not.
    const SIGNAL: c_int = libc::SIGSYS;
    let Ok(inherited) = swap_action(SIGNAL as u64, None) else { return Ok(()) };
    // SAFETY: the function has this type, and a structure of zeros is the default action.
    unsafe {
        let set = core::mem::transmute::<usize, Sigaction>(original.address);
        set(SIGNAL, &core::mem::zeroed(), core::ptr::null_mut());
    }
    let restorer = swap_action(SIGNAL as u64, Some(&inherited)).map_or(0, |set| set.restorer);
    if restorer == 0 || !start_deferring() {
        return Ok(());
    }
    RESTORER.store(restorer, Relaxed);
    // SAFETY: the hook has the function's type.
    unsafe { patch::replace(original, (sigaction as Sigaction) as usize) }
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the program vouches for its pointer. The kernel's mask is the first word of libc's.
    let new = unsafe {
        new.as_ref().map(|new| Action {
            handler: new.sa_sigaction,
            flags: u64::from(new.sa_flags as u32) | SA_RESTORER,
            restorer: RESTORER.load(Relaxed),
            mask: *(&raw const new.sa_mask).cast(),
        })
    };
    let mut before = Action::default();
    let (new, room) = (new.as_ref().map_or(0, |it| &raw const *it as u64), &raw mut before as u64);
    let result = syscall::<Pools>(libc::SYS_rt_sigaction, signal as u64, new, room, 8, 0, 0);
    // SAFETY: as above; a restorer is a function or null.
    unsafe {
        if let Some(old) = old.as_mut().filter(|_| result == 0) {
            (old.sa_sigaction, old.sa_flags) = (before.handler, before.flags as c_int);
            old.sa_restorer =
                core::mem::transmute::<usize, Option<extern "C" fn()>>(before.restorer);
            *(&raw mut old.sa_mask).cast() = before.mask;
        }
    }
    result as c_int
}
