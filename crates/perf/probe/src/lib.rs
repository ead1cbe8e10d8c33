//! Finds out about this machine by timing it.

mod arch;
mod chase;

use std::time::Instant;

pub use chase::{Arena, Backing};

/// The core's clock rate under load, in hertz.
///
/// It takes the fastest of many short bursts, since an interruption can only slow one down.
pub fn clock_rate() -> f64 {
    const BURSTS: usize = 100;
    const ROUNDS: u64 = 100_000;
    (0..BURSTS).map(|_| per_second(arch::spin, ROUNDS)).fold(0.0, f64::max)
}

/// The instructions a cycle that this thread can issue just now.
///
/// It is steady while the thread has its core to itself, and falls by up to half while the core's
/// other thread runs. So it shows a busy SMT sibling, even one that a hypervisor hides.
pub fn issue_rate() -> f64 {
    const ROUNDS: u64 = 500;
    let clock = || per_second(arch::spin, ROUNDS);
    // An interruption must not make the clock look slow, and so the rate high.
    let (before, instructions, after) = (clock(), per_second(arch::idle, ROUNDS), clock());
    instructions / before.max(after)
}

fn per_second(work: fn(u64) -> u64, rounds: u64) -> f64 {
    let start = Instant::now();
    let done = work(rounds);
    done as f64 / start.elapsed().as_secs_f64()
}
