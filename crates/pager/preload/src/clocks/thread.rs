//! One thread's clock.
//!
//! The run's clock stops whenever any thread waits for the pager. A thread that computes meanwhile
//! must still see its work take time, so its clock gets ahead. If it is further ahead than the
//! drift bound when it looks, it is held back until the run's clock has caught up, and that wait is
//! hidden too. This is the dynamic TSC synchronisation of "0sim: Preparing System Software for a
//! World with Terabyte-scale Memories", applied when a clock is read.
//!
//! No reading is earlier than one before it, by any thread or process of the run: a thread that is
//! behind jumps ahead.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use pagelab_in_process::Call;
use pagelab_pager_protocol::{Reading, RunClock};

use super::{real, to_timespec};
use crate::arch::{THREAD_WORDS, thread_words};

/// Asking for a thread's CPU time is a system call, so for this long it is taken to be running.
const CPU_TIME_LIFE: u64 = 100_000;
/// A sleep overshoots by about this much, so a shorter wait begins by yielding.
const TIMER_SLACK: u64 = 60_000;

/// As of the last reading. Atomic, since a signal handler may read the clock too.
#[repr(C)]
struct ThreadClock {
    time: AtomicU64,
    real: AtomicU64,
    /// The run clock's epoch plus one, or zero.
    epoch: AtomicU64,
    /// The thread's CPU time, and the real time at which that was asked.
    cpu_time: AtomicU64,
    cpu_time_asked: AtomicU64,
}

fn read(run: &RunClock) -> Reading {
    run.read(|| real(libc::CLOCK_MONOTONIC))
}

pub fn now(run: &RunClock) -> u64 {
    const { assert!(size_of::<ThreadClock>() <= THREAD_WORDS * 8) };
    // SAFETY: the words are this thread's, there are enough, and any bits are valid.
    let own = unsafe { &*thread_words().cast::<ThreadClock>() };
    let (last, last_real) = (own.time.load(Relaxed), own.real.load(Relaxed));
    let mut reading = read(run);
    let passed = reading.real.saturating_sub(last_real);
    let epoch = |reading: Reading| reading.epoch.map_or(0, |epoch| epoch + 1);
    let drift = run.drift.load(Relaxed);

    let time;
    if epoch(reading) != 0 && epoch(reading) == own.epoch.load(Relaxed) {
        time = (last + passed).clamp(reading.time, reading.time + drift);
        if reading.real.saturating_sub(own.cpu_time_asked.load(Relaxed)) > CPU_TIME_LIFE {
            own.ask_cpu_time(reading);
        }
    } else {
        let since_asked = last_real.saturating_sub(own.cpu_time_asked.load(Relaxed));
        let before = own.cpu_time.load(Relaxed) + since_asked;
        let worked = own.ask_cpu_time(reading).saturating_sub(before).min(passed);
        time = if last == 0 { reading.time } else { reading.time.max(last + worked) };
        if time > reading.time + drift {
            reading = wait_until(run, time - drift);
            own.ask_cpu_time(reading);
        }
    }
    own.real.store(reading.real, Relaxed);
    own.epoch.store(epoch(reading), Relaxed);
    // After a wait the run's clock may be past `time`.
    let time = time.max(reading.time.saturating_sub(drift));
    let time = run.shown.fetch_max(time, SeqCst).max(time);
    own.time.fetch_max(time, Relaxed).max(time)
}

impl ThreadClock {
    fn ask_cpu_time(&self, reading: Reading) -> u64 {
        let cpu_time = real(libc::CLOCK_THREAD_CPUTIME_ID);
        self.cpu_time.store(cpu_time, Relaxed);
        self.cpu_time_asked.store(reading.real, Relaxed);
        cpu_time
    }
}

fn wait_until(run: &RunClock, time: u64) -> Reading {
    loop {
        let reading = read(run);
        let Some(left) = time.checked_sub(reading.time).filter(|left| *left > 0) else {
            return reading;
        };
        if left < TIMER_SLACK && reading.epoch.is_some() {
            Call::new(libc::SYS_sched_yield, []).pass_on();
        } else {
            let pause = to_timespec(left.saturating_sub(TIMER_SLACK).max(1) as i64);
            Call::new(libc::SYS_nanosleep, [&raw const pause as u64]).pass_on();
        }
    }
}
