//! The edges of a Kronecker graph, with Graph500's initiator.

use crate::data::Data;
use crate::graph::{Edges, Graph};
use crate::random::{Permutation, Random, scale};

/// How often an edge falls in each quadrant of the adjacency matrix, at every level.
const PERCENTAGES: [usize; 4] = [57, 19, 19, 5];
/// Three draws use 40 of a random word's bits.
const DRAWS_PER_WORD: u32 = 3;
/// A draw settles two levels, and so is one of 100 × 100 outcomes.
const OUTCOMES: usize = 10_000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub data: Data,
    /// Edges for each vertex; fewer edges leave room for more vertices
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub edge_factor: u16,
}

pub struct Kronecker {
    vertices: usize,
    edges: usize,
    levels: u32,
    /// For each outcome, two bits of an edge's one end and two of its other.
    outcomes: Vec<[u8; 2]>,
    /// Without it, the vertices of highest degree would share a few pages.
    labels: Permutation,
    random: Random,
}

impl Kronecker {
    /// Leaves room in the size for the caller's `words_per_vertex`.
    pub fn new(options: &Options, words_per_vertex: usize, random: &mut Random) -> Self {
        let factor = usize::from(options.edge_factor);
        let vertices =
            options.data.count(Graph::<()>::bytes_per_vertex(factor) + 8 * words_per_vertex);
        let levels = vertices.next_power_of_two().ilog2();
        let quadrants = || (0..4u8).flat_map(|at| [at].repeat(PERCENTAGES[usize::from(at)]));
        let outcomes = quadrants()
            .flat_map(|high| {
                quadrants().map(move |low| [high & 2 | low >> 1, (high & 1) << 1 | low & 1])
            })
            .collect();
        let labels = Permutation::new(1 << levels, random);
        Self { vertices, edges: vertices * factor, levels, outcomes, labels, random: random.fork() }
    }

    /// Short of a power of two, some pairs of labels share a vertex.
    fn vertex(&self, bits: usize) -> usize {
        let label = self.labels.at(bits & ((1 << self.levels) - 1));
        scale((label as u64) << (64 - self.levels), self.vertices)
    }
}

impl Edges for Kronecker {
    type Weight = ();

    fn vertices(&self) -> usize {
        self.vertices
    }

    fn count(&self) -> usize {
        self.edges
    }

    fn random(&self) -> Random {
        self.random.clone()
    }

    fn draw(&self, random: &mut Random) -> (usize, usize, ()) {
        let (mut one, mut other) = (0, 0);
        for _ in 0..self.levels.div_ceil(2 * DRAWS_PER_WORD) {
            let mut word = random.word();
            for _ in 0..DRAWS_PER_WORD {
                let [row, column] = self.outcomes[scale(word, OUTCOMES)];
                word = word.wrapping_mul(OUTCOMES as u64);
                one = one << 2 | usize::from(row);
                other = other << 2 | usize::from(column);
            }
        }
        (self.vertex(one), self.vertex(other), ())
    }
}

#[cfg(test)]
pub fn small() -> Kronecker {
    let options = Options { data: Data { size: 64 << 10, seed: 1 }, edge_factor: 4 };
    Kronecker::new(&options, 4, &mut options.data.random())
}
