//! Keeps resident what the kernel writes when a thread ends, since it cannot wait for the pager
//! then: the word on which a join waits, and the robust mutexes that the thread holds.

use libc::{pthread_mutex_t, pthread_mutexattr_t};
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

/// The stacks that libc makes itself are not paged.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_attr_setstack(attributes: u64, stack: u64, len: u64) -> i32 {
    keep(stack.wrapping_add(len).wrapping_sub(THREAD_RECORD), THREAD_RECORD);
    // SAFETY: the program vouches for its arguments.
    unsafe { original!(pthread_attr_setstack(attributes => u64, stack => u64, len => u64)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_init(mutex: u64, attributes: *const pthread_mutexattr_t) -> i32 {
    let mut robustness = libc::PTHREAD_MUTEX_STALLED;
    // SAFETY: the program vouches for its arguments.
    unsafe {
        if !attributes.is_null() {
            libc::pthread_mutexattr_getrobust(attributes, &mut robustness);
        }
        if robustness == libc::PTHREAD_MUTEX_ROBUST {
            keep(mutex, size_of::<pthread_mutex_t>() as u64);
        }
        original!(pthread_mutex_init(mutex => u64, attributes => *const pthread_mutexattr_t))
    }
}
