//! Gives a child the evicted pages too.
//!
//! The pager copies its records, and changes nothing until the fork is done. The parent opens the
//! child's channel, so the pager also learns of a child that dies at once.

use pagelab_in_process::{Call, die, thread_pointer};
use pagelab_pager_protocol::{Answer, Hello, Notice, Request};

use crate::link::{self, with_turn};

/// More than the calls below use of the stack.
const STACK_REACH: u64 = 16 << 10;

pub fn by_system_call(call: &Call) -> i64 {
    let [first, second, parent_id, child_id, ..] = call.args;
    let (flags, stack, ids) = match call.number {
        libc::SYS_fork => (0, 0, [0; 2]),
        libc::SYS_clone => (first, second, [parent_id, child_id]),
        // Its callers fall back on `clone`, as in a container.
        _ => return (-libc::ENOSYS).into(),
    };
    if flags & libc::CLONE_VM as u64 != 0 {
        call.pass_on()
    } else if stack != 0 || flags & (libc::CLONE_FILES | libc::CLONE_VFORK) as u64 != 0 {
        (-libc::EINVAL).into()
    } else {
        fork(ids, &|| call.pass_on()).unwrap_or_else(|errno| (-errno).into())
    }
}

/// The addresses on which this thread must not fault while the pager serves nothing else. A
/// coroutine's stack, or a thread's of the program's own making, may be paged.
pub fn held(ids: [u64; 2]) -> [u64; 6] {
    let around = |address: u64| [address - STACK_REACH, address + STACK_REACH];
    let ([a, b], [c, d]) = (around(&raw const ids as u64), around(thread_pointer()));
    [a, b, c, d, ids[0], ids[1]]
}

/// `ids` are the addresses to which the kernel is to write the child's ID.
pub fn fork(ids: [u64; 2], fork: &dyn Fn() -> i64) -> Result<i64, i32> {
    with_turn(|turn| {
        let channel = link::connect().map_err(|_| {
            link::give_notice(Notice::RefusedFork);
            libc::EAGAIN
        })?;
        let Answer::Done(ticket) = turn.ask(Request::FORK, held(ids)) else {
            return Err(libc::EAGAIN);
        };
        // This fails only if the pager is gone, and the agent is then ending the process.
        let _ = channel.send(&[Hello { ticket: ticket as u64 }], &[]);
        let child = fork();
        if child == 0 {
            link::attach(channel, turn).unwrap_or_else(|cause| die(cause));
        } else {
            turn.ask(Request::FORKED, []);
        }
        Ok(child)
    })
}
