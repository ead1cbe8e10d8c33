//! Compresses a block's nonzero pages.

use zstd::bulk::{Compressor, Decompressor};

use crate::table::BLOCK;

/// Arrays of records, such as a guest's `struct page`, differ by a constant from one cache line to
/// the next. Subtracting twice makes them zeros; after once, zstd often misses the long repeat.
const STRIDE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Raw,
    Zstd,
    ZstdOfDifferences,
}

pub struct Codec {
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
    differences: Vec<u64>,
    output: Vec<u8>,
}

impl Codec {
    pub fn new() -> Self {
        Self {
            compressor: Compressor::new(1).expect("level 1 is valid"),
            decompressor: Decompressor::default(),
            differences: Vec::new(),
            output: Vec::with_capacity(zstd::zstd_safe::compress_bound(BLOCK as usize)),
        }
    }

    /// What would shrink by less than an eighth is left as it is.
    pub fn encode<'a>(&'a mut self, words: &'a [u64]) -> (Encoding, &'a [u8]) {
        let (encoding, input) = if counts_steadily(words) {
            words.clone_into(&mut self.differences);
            subtract_twice(&mut self.differences);
            (Encoding::ZstdOfDifferences, &self.differences[..])
        } else {
            (Encoding::Zstd, words)
        };
        let compressed =
            self.compressor.compress_to_buffer(bytemuck::cast_slice(input), &mut self.output);
        match compressed {
            Ok(len) if len <= size_of_val(words) / 8 * 7 => (encoding, &self.output),
            _ => (Encoding::Raw, bytemuck::cast_slice(words)),
        }
    }

    /// Returns whether the bytes were such an encoding, of that length.
    pub fn decode(&mut self, encoding: Encoding, bytes: &[u8], words: &mut [u64]) -> bool {
        let output: &mut [u8] = bytemuck::cast_slice_mut(words);
        if encoding == Encoding::Raw {
            output.copy_from_slice(bytes);
        } else if self.decompressor.decompress_to_buffer(bytes, output).ok() != Some(output.len()) {
            return false;
        }
        if encoding == Encoding::ZstdOfDifferences {
            add_twice(words);
        }
        true
    }
}

/// The first line stays out of the steps, or its large values would show again in the second.
fn subtract_twice(words: &mut [u64]) {
    let Some((first, later)) = words.split_first_chunk_mut::<STRIDE>() else { return };
    let (mut lasts, mut steps) = (*first, [0u64; STRIDE]);
    for line in later.chunks_exact_mut(STRIDE) {
        for ((word, last), step) in line.iter_mut().zip(&mut lasts).zip(&mut steps) {
            let new_step = word.wrapping_sub(*last);
            (*last, *word, *step) = (*word, new_step.wrapping_sub(*step), new_step);
        }
    }
}

fn add_twice(words: &mut [u64]) {
    let Some((first, later)) = words.split_first_chunk_mut::<STRIDE>() else { return };
    let (mut lasts, mut steps) = (*first, [0u64; STRIDE]);
    for line in later.chunks_exact_mut(STRIDE) {
        for ((word, last), step) in line.iter_mut().zip(&mut lasts).zip(&mut steps) {
            *step = step.wrapping_add(*word);
            *last = last.wrapping_add(*step);
            *word = *last;
        }
    }
}

/// Whether more of some sampled words repeat with subtraction than without.
fn counts_steadily(words: &[u64]) -> bool {
    // An odd step visits every place in a line.
    let samples = (2 * STRIDE..words.len()).step_by((words.len() / 128) | 1);
    let is_counting = |at: &usize| {
        let [first, second, third] = [words[at - 2 * STRIDE], words[at - STRIDE], words[*at]];
        first != second && second.wrapping_sub(first) == third.wrapping_sub(second)
    };
    samples.clone().filter(is_counting).count() * 16 >= samples.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn round_trip(words: &[u64]) -> (Encoding, usize) {
        let (mut codec, mut back) = (Codec::new(), vec![1; words.len()]);
        let (encoding, bytes) = codec.encode(words);
        let bytes = bytes.to_vec();
        assert!(codec.decode(encoding, &bytes, &mut back));
        assert_eq!(back, words);
        (encoding, bytes.len())
    }

    #[test]
    fn records_that_point_at_themselves_shrink_five_hundred_times() {
        let record = |at: u64| [0x0017_ffff_c000_0000, at + 8, at + 8, 0, 0, 0, 0xffff_ffff, 0];
        let words =
            Vec::from_iter((0..1024).flat_map(|it| record(0xffff_ea00_0400_0000 + 64 * it)));
        let (encoding, len) = round_trip(&words);
        assert_eq!(encoding, Encoding::ZstdOfDifferences);
        assert!(len * 500 < BLOCK as usize, "{len}");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn any_mixture_of_counters_and_noise_comes_back(
            pages in 1..=16usize, step: u64, noise in 0..=8u64, mut seed in 1u64..,
        ) {
            let mut word = |index: u64| {
                seed = (seed ^ seed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1);
                if index % 8 < noise { seed } else { index.wrapping_mul(step) }
            };
            let (encoding, _) = round_trip(&Vec::from_iter((0..pages as u64 * 512).map(&mut word)));
            prop_assert!(noise < 8 || encoding == Encoding::Raw);
        }
    }
}
