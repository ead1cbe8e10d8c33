//! Conjugate gradient on a sparse matrix whose entries lie in random columns, as in NAS CG.

use serde_json::{Value, json};

use crate::check::{Checksum, ensure};
use crate::data::{Data, filled, generated};
use crate::graph::{Edges, Graph};
use crate::parse_count;
use crate::phases::{Phase, Phases};
use crate::random::Random;

const EDGES_PER_ROW: usize = 6;
/// The diagonal, and the solver's five.
const VECTORS: usize = 6;
/// Of the residual's length, relative to the right-hand side's.
const TOLERANCE: f64 = 1e-8;
/// No eigenvalue is below 1 or above twice the diagonal, so about 40 are enough at any size.
const MOST_ITERATIONS: u64 = 500;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: Data,
    /// Number of right-hand sides to solve for
    #[arg(long, default_value = "1", value_parser = parse_count)]
    solves: u64,
}

/// The matrix is the identity plus this graph's Laplacian, so symmetric and positive definite.
struct UniformEdges {
    rows: usize,
    random: Random,
}

impl Edges for UniformEdges {
    type Weight = f64;

    fn vertices(&self) -> usize {
        self.rows
    }

    fn count(&self) -> usize {
        self.rows * EDGES_PER_ROW
    }

    fn random(&self) -> Random {
        self.random.clone()
    }

    fn draw(&self, random: &mut Random) -> (usize, usize, f64) {
        (random.below(self.rows), random.below(self.rows), random.fraction())
    }
}

struct Solver {
    graph: Graph<f64>,
    diagonal: Vec<f64>,
    right_side: Vec<f64>,
    solution: Vec<f64>,
    residual: Vec<f64>,
    direction: Vec<f64>,
    product: Vec<f64>,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let mut random = options.data.random();
    let rows = options.data.count(Graph::<f64>::bytes_per_vertex(EDGES_PER_ROW) + 8 * VECTORS);
    let edges = UniformEdges { rows, random: random.fork() };
    let mut solver = Solver::new(&edges)?;

    let (mut iterations, mut checksum) = (0, Checksum::default());
    for _ in 0..options.solves {
        phases.enter(Phase::Work);
        iterations += solver.solve(&mut random);
        phases.enter(Phase::Check);
        solver.check(&edges)?;
        checksum.add_floats(&solver.solution);
    }
    Ok(json!({
        "workload": "cg",
        "rows": rows,
        "entries": rows + 2 * edges.count(),
        "solves": options.solves,
        "iterations": iterations,
        "last_norm": dot(&solver.solution, &solver.solution).sqrt(),
        "checksum": checksum.to_string(),
    }))
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn add_multiple(sum: &mut [f64], factor: f64, vector: &[f64]) {
    sum.iter_mut().zip(vector).for_each(|(sum, element)| *sum += factor * element);
}

impl Solver {
    fn new(edges: &UniformEdges) -> Result<Self, String> {
        let graph = Graph::new(edges)?;
        let weights = |row| graph.neighbours(row).iter().map(|(_, weight)| weight).sum::<f64>();
        let vector = || filled(edges.rows, 0.0);
        Ok(Self {
            diagonal: generated(edges.rows, |row| 1.0 + weights(row))?,
            graph,
            right_side: vector()?,
            solution: vector()?,
            residual: vector()?,
            direction: vector()?,
            product: vector()?,
        })
    }

    /// Solves for a new right-hand side. Returns the number of iterations.
    fn solve(&mut self, random: &mut Random) -> u64 {
        let Self { graph, diagonal, right_side, solution, residual, direction, product } = self;
        right_side.fill_with(|| random.fraction() - 0.5);
        solution.fill(0.0);
        residual.copy_from_slice(right_side);
        direction.copy_from_slice(right_side);
        let mut squared = dot(residual, residual);
        let goal = squared * TOLERANCE * TOLERANCE;
        let mut iterations = 0;
        while squared > goal && iterations < MOST_ITERATIONS {
            for (row, product) in product.iter_mut().enumerate() {
                let entries = graph.neighbours(row).iter();
                let others: f64 = entries.map(|&(column, weight)| weight * direction[column]).sum();
                *product = diagonal[row] * direction[row] - others;
            }
            let step = squared / dot(direction, product);
            add_multiple(solution, step, direction);
            add_multiple(residual, -step, product);
            let before = std::mem::replace(&mut squared, dot(residual, residual));
            let kept = squared / before;
            for (direction, residual) in direction.iter_mut().zip(&*residual) {
                *direction = residual + kept * *direction;
            }
            iterations += 1;
        }
        iterations
    }

    /// Computes the true residual from the list of edges, without the matrix or the recurrence.
    fn check(&mut self, edges: &UniformEdges) -> Result<(), String> {
        let Self { right_side, solution, residual, .. } = self;
        residual.copy_from_slice(right_side);
        add_multiple(residual, -1.0, solution);
        edges.for_each(|row, column, weight| {
            residual[row] -= weight * (solution[row] - solution[column]);
        });
        let relative = (dot(residual, residual) / dot(right_side, right_side)).sqrt();
        ensure(relative <= 2.0 * TOLERANCE, "the solution does not satisfy the equations")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_finds_a_wrong_solution_and_a_wrong_matrix() {
        let edges = UniformEdges { rows: 100, random: Random::new(1) };
        let mut solver = Solver::new(&edges).unwrap();
        solver.solve(&mut Random::new(2));
        solver.check(&edges).unwrap();
        solver.solution[7] += 1e-6;
        assert!(solver.check(&edges).is_err());
        for entry in [100.0, f64::NAN] {
            solver.diagonal[7] = entry;
            solver.solve(&mut Random::new(2));
            assert!(solver.check(&edges).is_err());
        }
    }
}
