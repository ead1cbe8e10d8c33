//! Stops the run's clock while anyone waits for the pager.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use pagelab_pager_protocol::{CLOCK, NOTICES, Notices, RunClock};

use crate::shared::{self, SharedMemory};
use crate::stop::Result;

pub struct Clock {
    file: OwnedFd,
    memory: SharedMemory,
    holders: Mutex<usize>,
}

pub struct Hold<'a>(&'a Clock);

pub fn read(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: libc writes one timespec.
    let exists = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    exists.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC).expect("Linux has this clock")
}

impl Clock {
    /// Its file bears the run's name, by which the run's processes can be found.
    pub fn new(name: &OsStr, drift_seconds: f64) -> Result<Self> {
        let file = shared::file(name, CLOCK.len())?;
        let memory = SharedMemory::map(&file, 0, CLOCK.len())?;
        let clock = Self { file, memory, holders: Mutex::new(0) };
        clock.shared().drift.store((drift_seconds * 1e9) as u64, Relaxed);
        for (origin, id) in clock.shared().origins.iter().zip(0..) {
            // Clocks that differ only in precision, or in waking the machine, must agree.
            let id = match id {
                libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE => continue,
                libc::CLOCK_BOOTTIME_ALARM => libc::CLOCK_BOOTTIME,
                other => other,
            };
            let known = clock.shared().origins[id as usize].load(Relaxed);
            let measure = || read(id).map_or(0, |time| time as i64 - now() as i64);
            origin.store(if known == 0 { measure() } else { known }, Relaxed);
        }
        Ok(clock)
    }

    fn shared(&self) -> &RunClock {
        // SAFETY: the memory is a page, and the type is atomics that may hold any bits.
        unsafe { &*self.memory.start().cast() }
    }

    pub fn notices(&self) -> &Notices {
        // SAFETY: as above, in the page's second half.
        unsafe { &*self.memory.start().add((NOTICES - CLOCK.start) as usize).cast() }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn hold(&self) -> Hold<'_> {
        let mut holders = self.holders.lock().unwrap();
        if *holders == 0 {
            self.shared().stop(now());
        }
        *holders += 1;
        Hold(self)
    }

    /// Gives up the caller's hold for the length of `wait`.
    pub fn excuse<R>(&self, wait: impl FnOnce() -> R) -> R {
        drop(Hold(self));
        let result = wait();
        std::mem::forget(self.hold());
        result
    }

    pub fn seconds_held(&self) -> f64 {
        self.shared().lost(now()) as f64 / 1e9
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut holders = self.0.holders.lock().unwrap();
        *holders -= 1;
        if *holders == 0 {
            self.0.shared().start(now());
        }
    }
}
