//! A lock whose holder runs no signal handler.
//!
//! A handler may map memory, jump away, or park the thread for a garbage collector, and each of
//! these would deadlock. Where all handlers are known, a signal is put off only if it really comes
//! (see `signals.rs`). Elsewhere signals are blocked, at two system calls each time.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::arch::thread_pointer;
use crate::kernel::call;
use crate::signals::{self, Blocked};

/// The state is 0, or these flags and the holder's thread pointer.
const HELD: u64 = 1;
const CONTENDED: u64 = 2;
const SIGNAL_WAITS: u64 = 4;
const FLAGS: u64 = HELD | CONTENDED | SIGNAL_WAITS;

pub struct Lock<T> {
    state: AtomicU64,
    /// The holder's own signal mask, while a signal waits.
    mask: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: `with` gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU64::new(0), mask: AtomicU64::new(0), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let blocked = signals::must_be_blocked().then(Blocked::all);
        self.hold(if blocked.is_some() { 0 } else { thread_pointer() }, action)
    }

    /// For a thread that has blocked its signals itself.
    pub fn while_blocked<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.hold(0, action)
    }

    fn hold<R>(&self, holder: u64, action: impl FnOnce(&mut T) -> R) -> R {
        self.acquire(HELD | holder);
        // SAFETY: this thread holds the lock, and no handler can re-enter.
        let result = action(unsafe { &mut *self.value.get() });
        self.release();
        result
    }

    fn acquire(&self, held: u64) {
        while let Err(state) = self.state.compare_exchange(0, held, Acquire, Relaxed) {
            if self.state.compare_exchange(state, state | CONTENDED, Relaxed, Relaxed).is_ok() {
                self.futex(libc::FUTEX_WAIT, (state | CONTENDED) as u32);
            }
        }
    }

    fn release(&self) {
        let state = self.state.load(Acquire);
        let is_simple = state & (CONTENDED | SIGNAL_WAITS) == 0;
        if is_simple && self.state.compare_exchange(state, 0, Release, Relaxed).is_ok() {
            return;
        }
        // A handler that ran between the release and the wake-up could leave the waiters asleep.
        let mut blocked = Blocked::all();
        if self.state.load(Acquire) & SIGNAL_WAITS != 0 {
            blocked.0 = self.mask.load(Relaxed);
        }
        // All of them: the one that a single wake-up chose might be parked by a handler.
        self.state.store(0, Release);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32);
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.state.load(Relaxed) & !FLAGS == thread_pointer()
    }

    /// For the holder's signal handler, which has blocked every signal.
    pub fn restore_at_release(&self, mask: u64) {
        self.mask.store(mask, Relaxed);
        self.state.fetch_or(SIGNAL_WAITS, Release);
    }

    /// On the state's low half, which holds the flags.
    fn futex(&self, operation: i32, value: u32) {
        let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as u64;
        // SAFETY: the kernel only reads the lock word.
        let _ =
            unsafe { call(libc::SYS_futex, [self.state.as_ptr() as u64, operation, value.into()]) };
    }
}
