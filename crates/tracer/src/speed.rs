//! How fast a thread runs natively, from a moment in which its instructions are counted.
//!
//! The figures were chosen on the programs of `benchmarks/bursts.py` and `tests/programs/branchy.c`.

const USUAL_NANOSECONDS: f64 = 0.25;
/// Of the time. Where indirect branches come thick, they hold native code up too.
const MOST_FOR_BRANCHES: f64 = 0.4;
const MOST_FOR_BLOCKS: f64 = 0.68;

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub instructions: u64,
    /// Our own work among them, as so many more.
    pub added: u64,
    /// Each block may have had such work: a check of its original, or a tally in memory.
    pub has_slow_blocks: bool,
    /// The dispatcher's nanoseconds.
    pub overhead: u64,
}

impl Count {
    /// The part of the time spent outside the dispatcher that native code would not have needed.
    pub fn slowing(&self, spent: u64) -> u64 {
        // Translating spoils the processor's caches.
        let spoiled = (self.overhead / 12).min(spent / 3);
        let rest = (spent - spoiled) as f64;
        let mean = rest / (self.instructions + self.added + 1) as f64;
        // A harmonic mean, since instructions that wait for each other hide the added ones.
        let each = 2.0 / (1.0 / mean + 1.0 / USUAL_NANOSECONDS);
        let most = if self.has_slow_blocks { MOST_FOR_BLOCKS } else { MOST_FOR_BRANCHES };
        spoiled + (self.added as f64 * each).min(most * rest) as u64
    }
}
