//! Keeps the program's signal handlers from running while a thread holds the engine's lock.
//!
//! The kernel is given one handler of ours for them all. It passes a signal straight on, unless it
//! has interrupted the lock's holder: that signal is sent again, and blocked until the release.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use pagelab_pool::Errno;

use crate::arch::on_signal;
use crate::kernel::{call, outcome, process_id, thread_id};
use crate::{Call, process};

const SIGNALS: usize = 65;
/// The two below it are glibc's own.
const FIRST_QUEUED: u64 = 34;
const MASK_LEN: u64 = 8;

static MAY_DEFER: AtomicBool = AtomicBool::new(false);
static ARE_DEFERRED: AtomicBool = AtomicBool::new(false);
/// A real-time signal that is sent again loses its place in the queue, which its handler can tell.
static MUST_KEEP_ORDER: AtomicBool = AtomicBool::new(false);
/// The latest function that the program gave for each signal. The kernel knows whether it is in
/// force, so a vfork child that resets its handlers changes nothing here.
static HANDLERS: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(0) }; SIGNALS];
/// The signals whose handlers did not ask for `SA_SIGINFO`, which ours needs.
static WITHOUT_INFO: AtomicU64 = AtomicU64::new(0);

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

/// Valgrind ignores a handler's change to the signal mask.
pub(crate) fn allow_deferring(is_allowed: bool) {
    MAY_DEFER.store(is_allowed, Relaxed);
}

/// For a front end that will pass on every `rt_sigaction` from now on, in a process with glibc's
/// thread pointers. Returns whether it should.
pub fn start_deferring() -> bool {
    ARE_DEFERRED.store(MAY_DEFER.load(Relaxed), Relaxed);
    are_deferred()
}

pub(crate) fn are_deferred() -> bool {
    ARE_DEFERRED.load(Relaxed)
}

pub(crate) fn must_be_blocked() -> bool {
    !are_deferred() || MUST_KEEP_ORDER.load(Relaxed)
}

/// Holds a signal mask, which it puts back when it is dropped.
pub struct Blocked(pub u64);

impl Blocked {
    pub fn all() -> Self {
        Self(swap_mask(u64::MAX))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        swap_mask(self.0);
    }
}

fn swap_mask(new: u64) -> u64 {
    let mut old = 0u64;
    let args = [libc::SIG_SETMASK as u64, &raw const new as u64, &raw mut old as u64, MASK_LEN];
    // SAFETY: the kernel reads and writes one signal set each.
    let _ = unsafe { call(libc::SYS_rt_sigprocmask, args) };
    old
}

/// The kernel's own action for a signal, and a new one if given.
pub fn swap_action(signal: u64, new: Option<&Action>) -> Result<Action, Errno> {
    let mut old = Action::default();
    let new = new.map_or(0, |action| &raw const *action as u64);
    // SAFETY: the kernel reads and writes one action each.
    unsafe { call(libc::SYS_rt_sigaction, [signal, new, &raw mut old as u64, MASK_LEN]) }?;
    Ok(old)
}

/// Serves `rt_sigaction`.
pub(crate) fn set_action(request: &Call) -> Result<u64, Errno> {
    let [signal, new, old, mask_len, ..] = request.args;
    let signal = u64::from(signal as u32);
    let slot = HANDLERS.get(signal as usize).filter(|_| signal > 0 && mask_len == MASK_LEN);
    let Some(slot) = slot else { return outcome(request.pass_on()) };
    let (bit, info, ours) =
        (1 << (signal - 1), libc::SA_SIGINFO as u64, on_signal as *const () as usize);
    let (mut previous, lacked_info) = (slot.load(SeqCst), WITHOUT_INFO.load(Relaxed) & bit != 0);
    // SAFETY: the program vouches for its pointers.
    let mut action = (new != 0).then(|| unsafe { (new as *const Action).read_unaligned() });
    if let Some(action) =
        action.as_mut().filter(|it| it.handler > libc::SIG_IGN && it.handler != ours)
    {
        previous = slot.swap(core::mem::replace(&mut action.handler, ours), SeqCst);
        match action.flags & info {
            0 => WITHOUT_INFO.fetch_or(bit, Relaxed),
            _ => WITHOUT_INFO.fetch_and(!bit, Relaxed),
        };
        MUST_KEEP_ORDER.fetch_or(signal >= FIRST_QUEUED && action.flags & info != 0, Relaxed);
        action.flags |= info;
    }
    let mut before = swap_action(signal, action.as_ref())?;
    if before.handler == ours {
        before.handler = previous;
        before.flags &= if lacked_info { !info } else { u64::MAX };
    }
    if old != 0 {
        // SAFETY: as above.
        unsafe { (old as *mut Action).write_unaligned(before) };
    }
    Ok(0)
}

/// The function that is to handle a signal.
pub(crate) extern "C" fn route(
    signal: i32,
    info: &libc::siginfo_t,
    context: *mut libc::ucontext_t,
) -> usize {
    extern "C" fn nothing() {}
    // A fault cannot wait: the instruction would only raise it again.
    let is_fault =
        info.si_code > 0 && matches!(signal, libc::SIGSEGV | libc::SIGBUS | libc::SIGSYS);
    if is_fault || !process::lock().is_held_by_this_thread() {
        return HANDLERS[signal as usize].load(SeqCst);
    }
    swap_mask(u64::MAX);
    // SAFETY: the kernel made the context, and takes the first word of its mask on the way back.
    let own_mask = unsafe { (&raw mut (*context).uc_sigmask).cast::<u64>().replace(u64::MAX) };
    process::lock().restore_at_release(own_mask);
    // This delivery must not use up a handler that is for one only.
    if let Ok(action) = swap_action(signal as u64, None)
        && action.handler == libc::SIG_DFL
        && action.flags as i32 & libc::SA_RESETHAND != 0
    {
        let _ = swap_action(
            signal as u64,
            Some(&Action { handler: on_signal as *const () as usize, ..action }),
        );
    }
    let args = [process_id(), thread_id(), signal as u64, &raw const *info as u64];
    // SAFETY: the kernel reads the information that it wrote.
    let _ = unsafe { call(libc::SYS_rt_tgsigqueueinfo, args) };
    nothing as *const () as usize
}
