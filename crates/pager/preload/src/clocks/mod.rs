//! The program's clocks for intervals, which leave out pager time.
//!
//! The time of day stays true, since programs compare it with files' times and with other hosts.

mod deadlines;
mod thread;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libc::{clockid_t, timespec};
use pagelab_in_process::Call;
use pagelab_pager_protocol::{Answer, CLOCK, Request, RunClock};

use crate::link::Turn;
use crate::originals::original;

const SECOND: i64 = 1_000_000_000;

/// The agent's thread ID; zero while the clocks are the real ones.
static AGENT: AtomicU64 = AtomicU64::new(0);
static LATEST_CPU_TIME: AtomicU64 = AtomicU64::new(0);

pub fn start(agent: u64) {
    AGENT.store(agent, Relaxed);
    LATEST_CPU_TIME.store(0, Relaxed);
}

/// In another time namespace it gets the real clocks, or its readings would move everyone's.
pub fn stop_in_another_namespace(turn: &Turn) {
    let is_shared = |clock: clockid_t| {
        let (before, answer) = (real(clock), turn.ask(Request::TIME, [clock as u64]));
        matches!(answer, Answer::Done(time) if (before..=real(clock)).contains(&(time as u64)))
    };
    if !is_shared(libc::CLOCK_MONOTONIC) || !is_shared(libc::CLOCK_BOOTTIME) {
        AGENT.store(0, Relaxed);
    }
}

/// The process has another agent now.
pub fn follow(agent: u64) {
    if run_clock().is_some() {
        AGENT.store(agent, Relaxed);
    }
}

fn run_clock() -> Option<&'static RunClock> {
    // SAFETY: the clock is mapped there for good before `start`.
    (AGENT.load(Relaxed) != 0).then(|| unsafe { &*(CLOCK.start as *const RunClock) })
}

/// Whether the clock counts time as it passes, from no date.
fn is_elapsed_time(clock: clockid_t) -> bool {
    matches!(
        clock,
        libc::CLOCK_MONOTONIC
            | libc::CLOCK_MONOTONIC_COARSE
            | libc::CLOCK_MONOTONIC_RAW
            | libc::CLOCK_BOOTTIME
            | libc::CLOCK_BOOTTIME_ALARM
    )
}

fn to_nanoseconds(time: &timespec) -> i64 {
    time.tv_sec.saturating_mul(SECOND).saturating_add(time.tv_nsec)
}

fn to_timespec(nanoseconds: i64) -> timespec {
    timespec { tv_sec: nanoseconds / SECOND, tv_nsec: nanoseconds % SECOND }
}

fn real(clock: clockid_t) -> u64 {
    let mut time = to_timespec(0);
    // SAFETY: libc writes one timespec.
    unsafe { original!(clock_gettime(clock => clockid_t, &mut time => *mut timespec)) };
    to_nanoseconds(&time) as u64
}

/// None where libc's answer stands.
fn adjusted(clock: clockid_t) -> Option<i64> {
    let run = run_clock()?;
    if clock == libc::CLOCK_PROCESS_CPUTIME_ID {
        // The kernel's ID for a thread's CPU clock.
        let agent = real(!(AGENT.load(Relaxed) as clockid_t) << 3 | 6);
        let time = real(clock).saturating_sub(agent);
        return Some(LATEST_CPU_TIME.fetch_max(time, Relaxed).max(time) as i64);
    }
    is_elapsed_time(clock)
        .then(|| thread::now(run) as i64 + run.origins[clock as usize].load(Relaxed))
}

fn now(clock: clockid_t) -> i64 {
    adjusted(clock).unwrap_or_else(|| real(clock) as i64)
}

/// Serves a call made through libc's `syscall`.
pub fn serve(call: &Call) -> i64 {
    let [clock, time, ..] = call.args;
    if call.number == libc::SYS_futex {
        return deadlines::futex(call);
    }
    let result = call.pass_on();
    if call.number == libc::SYS_clock_gettime
        && result == 0
        && let Some(now) = adjusted(clock as clockid_t)
    {
        // SAFETY: the kernel has just written there.
        unsafe { (time as *mut timespec).write_unaligned(to_timespec(now)) };
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> i32 {
    // SAFETY: the program vouches for its pointer.
    unsafe {
        let Some(now) = adjusted(clock) else {
            return original!(clock_gettime(clock => clockid_t, time => *mut timespec));
        };
        *time = to_timespec(now);
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn clock() -> libc::clock_t {
    now(libc::CLOCK_PROCESS_CPUTIME_ID) / 1000
}
