//! Keeps resident what the kernel writes where it cannot wait for the pager: the word on which a
//! join waits, the robust mutexes that an ending thread holds, and the futexes that it changes.

use libc::{pthread_mutex_t, pthread_mutexattr_t};
use pagelab_in_process::Call;
use pagelab_pager_protocol::Request;

use crate::link::{self, with_turn};
use crate::originals::original;

/// libc puts its record of a thread within this much of the stack's top.
const THREAD_RECORD: u64 = 8 << 10;

fn keep(start: u64, len: u64) {
    if link::is_attached() {
        with_turn(|turn| turn.ask(Request::KEEP, [start, len]));
    }
}

/// For a call made through libc's `syscall`.
pub fn futex(call: &Call) {
    let [first, operation, _, _, second, _] = call.args;
    match operation as i32 & libc::FUTEX_CMD_MASK {
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 | libc::FUTEX_TRYLOCK_PI => keep(first, 4),
        libc::FUTEX_WAKE_OP | libc::FUTEX_WAIT_REQUEUE_PI => keep(second, 4),
        _ => {}
    }
}

/// The stacks that libc makes itself are not paged.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_attr_setstack(attributes: u64, stack: u64, len: u64) -> i32 {
    keep(stack.wrapping_add(len).wrapping_sub(THREAD_RECORD), THREAD_RECORD);
    // SAFETY: the program vouches for its arguments.
    unsafe { original!(pthread_attr_setstack(attributes => u64, stack => u64, len => u64)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_init(mutex: u64, attributes: *const pthread_mutexattr_t) -> i32 {
    let (mut robustness, mut protocol) = (libc::PTHREAD_MUTEX_STALLED, libc::PTHREAD_PRIO_NONE);
    // SAFETY: the program vouches for its arguments.
    unsafe {
        if !attributes.is_null() {
            libc::pthread_mutexattr_getrobust(attributes, &mut robustness);
            libc::pthread_mutexattr_getprotocol(attributes, &mut protocol);
        }
        if robustness == libc::PTHREAD_MUTEX_ROBUST || protocol == libc::PTHREAD_PRIO_INHERIT {
            keep(mutex, size_of::<pthread_mutex_t>() as u64);
        }
        original!(pthread_mutex_init(mutex => u64, attributes => *const pthread_mutexattr_t))
    }
}
