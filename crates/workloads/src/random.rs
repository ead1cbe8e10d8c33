//! Random numbers, spelled out so that a seed gives the same accesses in every release.

/// SplitMix64. A clone replays the sequence, which is how checks regenerate their input.
#[derive(Clone)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        scale(self.word(), limit)
    }

    /// From 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> f64 {
        (self.word() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A sequence of its own.
    pub fn fork(&mut self) -> Self {
        Self(self.word())
    }
}

pub fn mix(word: u64) -> u64 {
    let mixed = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

/// Maps all words evenly onto `0..limit`, without a division.
pub fn scale(word: u64, limit: usize) -> usize {
    ((u128::from(word) * limit as u128) >> 64) as usize
}

/// A random order of `0..length` that takes no memory.
pub struct Permutation {
    length: u64,
    bits: u32,
    keys: [u64; 3],
}

impl Permutation {
    pub fn new(length: usize, random: &mut Random) -> Self {
        let bits = length.next_power_of_two().ilog2().max(1);
        Self { length: length as u64, bits, keys: std::array::from_fn(|_| random.word()) }
    }

    pub fn at(&self, position: usize) -> usize {
        let mask = (1 << self.bits) - 1;
        let mut value = position as u64;
        // Each step permutes the words of `bits` bits, so repeating them leads back into range.
        loop {
            for key in self.keys {
                value = (value ^ key).wrapping_mul(0xbf58_476d_1ce4_e5b9) & mask;
                value ^= value >> self.bits.div_ceil(2);
            }
            if value < self.length {
                return value as usize;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permutation_holds_every_number_once() {
        for length in (1..70).chain([1000, 1024, 1025]) {
            let order = Permutation::new(length, &mut Random::new(length as u64));
            let mut values: Vec<_> = (0..length).map(|position| order.at(position)).collect();
            values.sort_unstable();
            assert!(values.into_iter().eq(0..length), "{length}");
        }
    }
}
