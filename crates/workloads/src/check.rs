//! What the benchmarks' checks of their own results share.

use std::fmt;

use crate::random::mix;

pub fn ensure(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("the result is wrong: {fault}")) }
}

/// Depends on every word, and on their order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Checksum(u64);

impl Checksum {
    pub fn add(&mut self, word: u64) {
        self.0 = mix(self.0.wrapping_add(word)).wrapping_add(1);
    }

    pub fn add_floats(&mut self, values: &[f64]) {
        values.iter().for_each(|value| self.add(value.to_bits()));
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}
