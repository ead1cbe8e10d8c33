//! The kernel keeps real time, so a deadline on the program's clock would seem long past to it.
//!
//! A sleep lasts until the program's clock reaches its end. Any other wait is given the time that
//! was left when it began.

use libc::{EINTR, TIMER_ABSTIME, clockid_t, itimerspec, timespec};
use pagelab_in_process::Call;

use super::{SECOND, is_elapsed_time, now, real, run_clock, thread, to_nanoseconds, to_timespec};
use crate::originals::original;

fn is_valid(time: &timespec) -> bool {
    time.tv_sec >= 0 && (0..SECOND).contains(&time.tv_nsec)
}

/// A condition variable or a timer does not say which clock it is on, but a date is decades later
/// than any time since the boot. All the other clocks are behind by the same time.
fn in_real_time(deadline: &timespec) -> timespec {
    let is_date = || {
        let [date, since_boot] = [libc::CLOCK_REALTIME, libc::CLOCK_BOOTTIME].map(real);
        to_nanoseconds(deadline) as u64 > date.midpoint(since_boot)
    };
    let Some(run) = run_clock().filter(|_| is_valid(deadline) && !is_date()) else {
        return *deadline;
    };
    let time = thread::now(run);
    let behind = real(libc::CLOCK_MONOTONIC).saturating_sub(time);
    to_timespec(to_nanoseconds(deadline).saturating_add(behind as i64))
}

fn pointer(time: &Option<timespec>) -> *const timespec {
    time.as_ref().map_or(core::ptr::null(), |time| time)
}

/// Overrides functions whose last argument is a deadline, after these integers or pointers.
macro_rules! with_deadline {
    ($($name:ident($($argument:ident),*))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: u64,)* deadline: Option<&timespec>) -> i32 {
            let deadline = deadline.map(in_real_time);
            // SAFETY: the program vouches for its arguments.
            unsafe { original!($name($($argument => u64,)* pointer(&deadline) => *const timespec)) }
        }
    )*};
}

with_deadline! {
    pthread_clockjoin_np(thread, result, clock)
    pthread_cond_clockwait(condition, mutex, clock)
    pthread_cond_timedwait(condition, mutex)
    pthread_mutex_clocklock(mutex, clock)
    pthread_rwlock_clockrdlock(lock, clock)
    pthread_rwlock_clockwrlock(lock, clock)
    sem_clockwait(semaphore, clock)
}

macro_rules! with_timer {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(timer: u64, flags: i32, new: Option<&itimerspec>, old: u64) -> i32 {
            let mut new = new.copied();
            // Zero disarms the timer.
            let armed = new.as_mut().filter(|new| to_nanoseconds(&new.it_value) != 0);
            if let Some(new) = armed.filter(|_| flags & TIMER_ABSTIME != 0) {
                new.it_value = in_real_time(&new.it_value);
            }
            // SAFETY: the program vouches for its arguments.
            unsafe {
                original!($name(timer => u64, flags => i32, new.as_ref() => Option<&itimerspec>, old => u64))
            }
        }
    )*};
}

with_timer!(timer_settime timerfd_settime);

/// Rust's and C++'s libraries wait this way.
pub fn futex(call: &Call) -> i64 {
    let (mut call, [_, operation, _, deadline, ..]) = (*call, call.args);
    if operation as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_WAIT_BITSET || deadline == 0 {
        return call.pass_on();
    }
    // SAFETY: the program vouches for its pointer.
    let deadline = in_real_time(unsafe { &*(deadline as *const timespec) });
    call.args[3] = &raw const deadline as u64;
    call.pass_on()
}

#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(
    clock: clockid_t,
    flags: i32,
    time: *const timespec,
    remainder: *mut timespec,
) -> i32 {
    // SAFETY: the pointers are the program's, or a timespec and null.
    let sleep = |flags, time, remainder| unsafe {
        original!(clock_nanosleep(
            clock => clockid_t, flags => i32, time => *const timespec, remainder => *mut timespec
        ))
    };
    // A sleep for some time is an interval, whichever clock it names.
    let is_relative = flags & TIMER_ABSTIME == 0;
    let shown =
        if is_relative && clock == libc::CLOCK_REALTIME { libc::CLOCK_MONOTONIC } else { clock };
    // SAFETY: the program vouches for its pointer.
    let given = unsafe { time.as_ref() }.filter(|time| is_valid(time)).map(to_nanoseconds);
    let Some(given) = given.filter(|_| run_clock().is_some() && is_elapsed_time(shown)) else {
        return sleep(flags, time, remainder);
    };
    let start = now(shown);
    let end = if is_relative { start.saturating_add(given) } else { given };
    let mut left = (end - start).max(0);
    loop {
        // A signal that comes between two of these is handled, but does not end the sleep.
        let error = sleep(0, &to_timespec(left), core::ptr::null_mut());
        left = (end - now(shown)).max(0);
        if error == EINTR && is_relative && !remainder.is_null() {
            // SAFETY: the program vouches for its pointer.
            unsafe { *remainder = to_timespec(left) };
        }
        if error != 0 || left == 0 {
            return error;
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn nanosleep(time: *const timespec, remainder: *mut timespec) -> i32 {
    match clock_nanosleep(libc::CLOCK_MONOTONIC, 0, time, remainder) {
        0 => 0,
        error => {
            // SAFETY: libc returns this thread's own errno.
            unsafe { *libc::__errno_location() = error };
            -1
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn usleep(microseconds: u32) -> i32 {
    nanosleep(&to_timespec(i64::from(microseconds) * 1000), core::ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn sleep(seconds: u32) -> u32 {
    let mut left = to_timespec(0);
    nanosleep(&to_timespec(i64::from(seconds) * SECOND), &mut left);
    left.tv_sec as u32
}
