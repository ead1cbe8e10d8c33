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
    let rate = |_| {
        let start = Instant::now();
        let cycles = arch::spin(ROUNDS);
        cycles as f64 / start.elapsed().as_secs_f64()
    };
    (0..BURSTS).map(rate).fold(0.0, f64::max)
}
