//! The size and seed of a benchmark's data, and memory for it.

use crate::parse_size;
use crate::random::Random;

/// Enough for a few of the largest element of any benchmark.
const SMALLEST: u64 = 64 << 10;
/// Half of what four levels of page tables give a process, and within `xs`'s 32-bit index.
const LARGEST: u64 = 64 << 40;

#[derive(clap::Args)]
pub struct Data {
    /// Bytes in all the data together
    #[arg(long, default_value = "256M", value_parser = parse_data_size)]
    pub size: u64,
    /// Seed of the random numbers
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl Data {
    /// How many elements of this many bytes fit.
    pub fn count(&self, bytes: usize) -> usize {
        self.size as usize / bytes
    }

    pub fn random(&self) -> Random {
        Random::new(self.seed)
    }
}

fn parse_data_size(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|size| (SMALLEST..=LARGEST).contains(size))
        .ok_or_else(|| "choose a size from 64K to 64T".into())
}

pub fn no_memory(bytes: usize) -> String {
    format!("cannot allocate {bytes} bytes; choose a smaller --size")
}

/// An empty vector with room for `count` elements.
pub fn reserved<T>(count: usize) -> Result<Vec<T>, String> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(count).map_err(|_| no_memory(count.saturating_mul(size_of::<T>())))?;
    Ok(vector)
}

/// Writes every element, so that the page faults belong to the set-up.
pub fn generated<T>(count: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>, String> {
    let mut vector = reserved(count)?;
    vector.extend((0..count).map(element));
    Ok(vector)
}

pub fn filled<T: Copy>(count: usize, element: T) -> Result<Vec<T>, String> {
    // Were the zeros known, the compiler could ask calloc for them, and touch nothing.
    let element = std::hint::black_box(element);
    generated(count, |_| element)
}
