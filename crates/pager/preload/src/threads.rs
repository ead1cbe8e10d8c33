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

/// Apart from the agent. The folder has a link for each thread, and two more.
pub fn is_last() -> bool {
    file::status(c"/proc/self/task").is_some_and(|tasks| tasks.st_nlink == 4)
}

/// Serves `unshare` and `setns`, of which some kinds are only for a process with one thread.
pub fn change_namespace(call: &Call) -> i64 {
    let result = call.pass_on();
    let may_be_the_agent = matches!(-result as i32, libc::EINVAL | libc::EUSERS);
    if !may_be_the_agent || !link::is_owner() || !is_last() {
        return result;
    }
    let is_unshare = call.number == libc::SYS_unshare;
    let later = call.args[usize::from(!is_unshare)] & FOR_CHILDREN;
    let namespace = |path| file::status(path).map(|it| it.st_ino);
    if namespace(c"/proc/self/ns/pid") != namespace(c"/proc/self/ns/pid_for_children") {
        link::give_notice(Notice::RefusedUserNamespace);
        return result;
    }
    let with_flags = |flags| {
        let mut call = *call;
        call.args[usize::from(!is_unshare)] = flags;
        call
    };
    // A time namespace that is joined, unlike a new one, takes effect at once.
    let later = if is_unshare { later } else { later & libc::CLONE_NEWPID as u64 };
    let first = call.args[usize::from(!is_unshare)] & !later;
    if first == 0 && later != 0 {
        return result;
    }
    match without_agent(&with_flags(first)).unwrap_or(result) {
        0 if later != 0 => with_flags(later).pass_on(),
        other => other,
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
        while file::status(c"/proc/self/task").is_some_and(|tasks| tasks.st_nlink > 3) {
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
