//! Keeps the agent out of the way of a program that must be its process's only thread.

use core::ffi::{CStr, c_char};

use pagelab_glibc::syscall;
use pagelab_in_process::{Call, die, file};
use pagelab_pager_protocol::{Answer, Faults, Hello, Notice, Request};

use crate::calls::Pager;
use crate::link::{self, with_turn};
use crate::originals::original;
use crate::{agent, clocks, fork};

/// No thread can start in a process whose children are to be in another such namespace.
const FOR_CHILDREN: u64 = (libc::CLONE_NEWPID | libc::CLONE_NEWTIME) as u64;

/// Apart from the agent.
pub fn is_last() -> bool {
    link::is_owner() && with_turn(|turn| turn.ask(Request::THREADS, [])) == Answer::Done(2)
}

/// Serves `unshare` and `setns`.
pub fn change_namespace(call: &Call) -> i64 {
    let result = change_alone(call);
    if result == 0 && call.number == libc::SYS_setns && link::is_owner() {
        with_turn(clocks::stop_in_another_namespace);
    }
    result
}

/// Some kinds are only for a process with one thread, and after others the agent would keep the old
/// root and working directory in use.
fn change_alone(call: &Call) -> i64 {
    if !is_last() {
        return call.pass_on();
    }
    let is_unshare = call.number == libc::SYS_unshare;
    let later = call.args[usize::from(!is_unshare)] & FOR_CHILDREN;
    let namespace = |path| file::status(path).map(|it| it.st_ino);
    if namespace(c"/proc/self/ns/pid") != namespace(c"/proc/self/ns/pid_for_children") {
        let result = call.pass_on();
        if result == (-libc::EINVAL).into() {
            link::give_notice(Notice::RefusedUserNamespace);
        }
        return result;
    }
    if !is_unshare || call.args[0] & (libc::CLONE_FS | libc::CLONE_NEWNS) as u64 == 0 {
        let result = call.pass_on();
        if !matches!(-result as i32, libc::EINVAL | libc::EUSERS) {
            return result;
        }
    }
    let with_flags = |flags| {
        let mut call = *call;
        call.args[usize::from(!is_unshare)] = flags;
        call
    };
    // A time namespace that is joined, unlike a new one, takes effect at once.
    let later = if is_unshare { later } else { later & libc::CLONE_NEWPID as u64 };
    let first = call.args[usize::from(!is_unshare)] & !later;
    match (first != 0 || later == 0).then(|| without_agent(&with_flags(first))).flatten() {
        Some(0) if later != 0 => with_flags(later).pass_on(),
        Some(result) => result,
        None => call.pass_on(),
    }
}

/// The agent ends, and a new one takes over after the call.
fn without_agent(call: &Call) -> Option<i64> {
    with_turn(|turn| {
        let channel = link::connect().ok()?;
        let Answer::Done(ticket) = turn.ask(Request::RELIEVE, fork::held([0; 2])) else {
            return None;
        };
        let mut hello = [Hello { ticket: ticket as u64 }];
        // SAFETY: the pager sends the hello back, with the userfaultfd.
        let reply = channel.send(&hello, &[]).and_then(|()| unsafe { channel.receive(&mut hello) });
        let Ok([Some(faults), ..]) = reply.map(|(_, enclosures)| enclosures.files) else {
            die("it has too many open files; raise `ulimit -n`")
        };
        while agent::is_running() {
            Call::new(libc::SYS_sched_yield, []).pass_on();
        }
        let result = call.pass_on();
        clocks::follow(agent::start(channel, Faults(faults)).unwrap_or_else(|cause| die(cause)));
        Some(result)
    })
}

#[unsafe(no_mangle)]
extern "C" fn unshare(flags: u64) -> i32 {
    syscall::<Pager>(libc::SYS_unshare, flags as u32 as u64, 0, 0, 0, 0, 0) as i32
}

#[unsafe(no_mangle)]
extern "C" fn setns(namespace: u64, kinds: u64) -> i32 {
    syscall::<Pager>(libc::SYS_setns, namespace, kinds as u32 as u64, 0, 0, 0, 0) as i32
}

/// Chromium, for one, counts its threads by these links, and aborts on finding two.
///
/// # Safety
/// A call of the `stat` family must have had these arguments and this result.
unsafe fn leave_out_agent(result: i32, path: *const c_char, status: *mut libc::stat) -> i32 {
    // SAFETY: the call has read the one, unless it is null, and filled the other.
    unsafe {
        if result == 0 && !path.is_null() && link::is_attached() {
            let path = CStr::from_ptr(path).to_bytes();
            let path = path.strip_suffix(b"/").unwrap_or(path);
            // No other file system with such a path has a block size of 1 KiB.
            if matches!(path, b"self/task" | b"/proc/self/task") && (*status).st_blksize == 1024 {
                (*status).st_nlink -= u64::from(link::is_owner());
            }
        }
    }
    result
}

macro_rules! counting {
    ($($name:ident($($before:ident)?; $($after:ident)?))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($before: i32,)? path: *const c_char, status: *mut libc::stat, $($after: i32)?
        ) -> i32 {
            // SAFETY: the program vouches for its arguments.
            unsafe {
                let result = original!($name(
                    $($before => i32,)? path => *const c_char, status => *mut libc::stat
                    $(, $after => i32)?
                ));
                leave_out_agent(result, path, status)
            }
        }
    )*};
}

counting!(stat(;) stat64(;) fstatat(folder; flags) fstatat64(folder; flags));
