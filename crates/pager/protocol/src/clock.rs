//! The run's clock: `CLOCK_MONOTONIC`, stopped while some thread waits for the pager.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU64};

/// One more than the greatest ID of a system-wide clock.
pub const CLOCKS: usize = 12;
const STOPPED: u64 = 1 << 63;

/// Times are nanoseconds. Only the pager stops and starts it.
#[repr(C)]
pub struct RunClock {
    /// While it is stopped, its time with a flag; else how far it is behind the real clock.
    state: AtomicU64,
    /// The latest time that anyone has read.
    latest: AtomicU64,
    /// The latest time that any thread's clock has shown.
    pub shown: AtomicU64,
    /// How far a thread's clock may be ahead of this one.
    pub drift: AtomicU64,
    /// What each clock added to `CLOCK_MONOTONIC` when the run began.
    pub origins: [AtomicI64; CLOCKS],
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub real: u64,
    pub time: u64,
    /// It is the same in two readings only if the clock ran all the while.
    pub epoch: Option<u64>,
}

impl RunClock {
    pub fn read(&self, real_clock: impl Fn() -> u64) -> Reading {
        loop {
            let state = self.state.load(SeqCst);
            let real = real_clock();
            if self.state.load(SeqCst) != state {
                continue;
            }
            let epoch = (state & STOPPED == 0).then_some(state);
            let time = epoch.map_or(state & !STOPPED, |behind| real - behind);
            // The pager may have been preempted between reading the time and stopping at it.
            return Reading { real, time: self.latest.fetch_max(time, SeqCst).max(time), epoch };
        }
    }

    pub fn stop(&self, real: u64) {
        self.state.store((real - self.state.load(Relaxed)) | STOPPED, SeqCst);
    }

    pub fn start(&self, real: u64) {
        self.state.store(real - (self.state.load(Relaxed) & !STOPPED), SeqCst);
    }

    /// How long it has been stopped in all.
    pub fn lost(&self, real: u64) -> u64 {
        let state = self.state.load(Relaxed);
        if state & STOPPED == 0 { state } else { real.saturating_sub(state & !STOPPED) }
    }
}
