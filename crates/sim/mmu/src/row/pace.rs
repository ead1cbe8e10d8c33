//! A rough clock in cycles, by which lines age in a cache that other machines share.

use super::Miss;

/// Of code that hits the caches.
const INSTRUCTIONS_A_CYCLE: u64 = 2;
/// The accesses that wait for a cache or for memory at once, if none needs another's data. Recent
/// cores have room for 16 to 24 misses of their first cache.
const OVERLAPPING_ACCESSES: u64 = 20;

#[derive(Default)]
pub(super) struct Pace {
    /// Of the latest miss, which the accesses after it are taken to resemble.
    instruction: u64,
    is_awaited: bool,
}

impl Pace {
    /// The cycles of the instructions since the last miss.
    #[inline(always)]
    pub fn reach(&mut self, miss: &Miss) -> u64 {
        self.is_awaited = miss.is_awaited;
        let before = std::mem::replace(&mut self.instruction, miss.time);
        miss.time.saturating_sub(before) / INSTRUCTIONS_A_CYCLE
    }

    /// The part of so many cycles of latency for which the program waits.
    #[inline(always)]
    pub fn waiting(&self, latency: u64) -> u64 {
        if self.is_awaited { latency } else { latency / OVERLAPPING_ACCESSES }
    }
}
