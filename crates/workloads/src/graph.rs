//! Undirected graphs: a list of edges that is generated anew for each use, and its compressed rows.

use crate::data::{filled, reserved};
use crate::random::Random;

/// Edges are used in batches, so that their cache misses overlap.
const BATCH: usize = 256;

pub trait Edges {
    type Weight: Copy + Default;

    fn vertices(&self) -> usize;
    fn count(&self) -> usize;
    /// The same sequence at each call.
    fn random(&self) -> Random;
    fn draw(&self, random: &mut Random) -> (usize, usize, Self::Weight);

    /// Visits each edge once in each direction. Loops and repeated edges stay.
    fn for_each(&self, mut visit: impl FnMut(usize, usize, Self::Weight)) {
        let mut random = self.random();
        let mut batch = [Default::default(); BATCH];
        for done in (0..self.count()).step_by(BATCH) {
            let batch = &mut batch[..BATCH.min(self.count() - done)];
            batch.fill_with(|| self.draw(&mut random));
            for &mut (one, other, weight) in batch {
                visit(one, other, weight);
                visit(other, one, weight);
            }
        }
    }
}

/// Compressed sparse rows.
pub struct Graph<Weight> {
    starts: Vec<usize>,
    neighbours: Vec<(usize, Weight)>,
}

impl<Weight: Copy + Default> Graph<Weight> {
    pub const fn bytes_per_vertex(edges_per_vertex: usize) -> usize {
        size_of::<usize>() + 2 * edges_per_vertex * size_of::<(usize, Weight)>()
    }

    pub fn new(edges: &impl Edges<Weight = Weight>) -> Result<Self, String> {
        // The largest first, so that a size beyond the machine is refused at once.
        let mut neighbours = reserved(2 * edges.count())?;
        let mut starts = filled(edges.vertices() + 1, 0)?;
        edges.for_each(|from, _, _| starts[from] += 1);
        for vertex in 1..starts.len() {
            starts[vertex] += starts[vertex - 1];
        }
        // Rows fill from their ends, which leaves each cursor at its row's start.
        neighbours.resize(2 * edges.count(), Default::default());
        edges.for_each(|from, to, weight| {
            starts[from] -= 1;
            neighbours[starts[from]] = (to, weight);
        });
        Ok(Self { starts, neighbours })
    }

    pub fn vertices(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn neighbours(&self, vertex: usize) -> &[(usize, Weight)] {
        &self.neighbours[self.starts[vertex]..self.starts[vertex + 1]]
    }
}
