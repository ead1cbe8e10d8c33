//! A lock that signal handlers cannot interrupt.
//!
//! Signals stay blocked while it is held: a handler may map memory, jump away, or park the thread
//! for a garbage collector, and each of these would otherwise deadlock.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::kernel::call;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

pub struct Lock<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: `with` gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mask = swap_signal_mask(u64::MAX);
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            while self.state.swap(CONTENDED, Acquire) != FREE {
                self.futex(libc::FUTEX_WAIT, CONTENDED);
            }
        }
        // SAFETY: this thread holds the lock, and no handler can re-enter.
        let result = action(unsafe { &mut *self.value.get() });
        if self.state.swap(FREE, Release) == CONTENDED {
            self.futex(libc::FUTEX_WAKE, 1);
        }
        swap_signal_mask(mask);
        result
    }

    fn futex(&self, operation: i32, value: u32) {
        let args = [
            self.state.as_ptr() as u64,
            (operation | libc::FUTEX_PRIVATE_FLAG) as u64,
            value.into(),
        ];
        // SAFETY: the kernel only reads the lock word.
        let _ = unsafe { call(libc::SYS_futex, args) };
    }
}

fn swap_signal_mask(new: u64) -> u64 {
    let mut old = 0u64;
    let args = [libc::SIG_SETMASK as u64, &raw const new as u64, &raw mut old as u64, 8];
    // SAFETY: the kernel reads and writes one eight-byte signal set each.
    let _ = unsafe { call(libc::SYS_rt_sigprocmask, args) };
    old
}
