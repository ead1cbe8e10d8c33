//! PageRank on a Kronecker graph: each vertex pulls rank from its neighbours.

use serde_json::{Value, json};

use crate::check::{Checksum, ensure};
use crate::data::filled;
use crate::graph::{Edges, Graph};
use crate::kronecker::{self, Kronecker};
use crate::parse_count;
use crate::phases::{Phase, Phases};

const DAMPING: f64 = 0.85;
/// Relative. The check adds in another order, so it rounds differently.
const TOLERANCE: f64 = 1e-6;
/// A rank, the rank before it, a share, and the check's degree.
const WORDS_PER_VERTEX: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    graph: kronecker::Options,
    /// Number of iterations
    #[arg(long, default_value = "64", value_parser = parse_count)]
    iterations: u64,
}

struct Ranking {
    ranks: Vec<f64>,
    previous: Vec<f64>,
    /// What a vertex gives to each neighbour.
    shares: Vec<f64>,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let edges = Kronecker::new(&options.graph, WORDS_PER_VERTEX, &mut options.graph.data.random());
    let graph = Graph::new(&edges)?;
    let mut ranking = Ranking::new(graph.vertices())?;

    phases.enter(Phase::Work);
    (0..options.iterations).for_each(|_| ranking.iterate(&graph));

    phases.enter(Phase::Check);
    ranking.check(&edges)?;
    let ranks = ranking.ranks;
    let top = (0..ranks.len()).max_by(|&a, &b| ranks[a].total_cmp(&ranks[b])).unwrap_or(0);
    let mut checksum = Checksum::default();
    checksum.add_floats(&ranks);
    Ok(json!({
        "workload": "pagerank",
        "vertices": edges.vertices(),
        "edges": edges.count(),
        "iterations": options.iterations,
        "top_vertex": top,
        "top_rank": ranks[top],
        "checksum": checksum.to_string(),
    }))
}

impl Ranking {
    fn new(vertices: usize) -> Result<Self, String> {
        let even = || filled(vertices, 1.0 / vertices as f64);
        Ok(Self { ranks: even()?, previous: even()?, shares: even()? })
    }

    fn iterate(&mut self, graph: &Graph<()>) {
        let Self { ranks, previous, shares } = self;
        std::mem::swap(ranks, previous);
        // A vertex without edges gives its rank to all.
        let mut stranded = 0.0;
        for (vertex, (share, rank)) in shares.iter_mut().zip(&*previous).enumerate() {
            match graph.neighbours(vertex).len() {
                0 => stranded += rank,
                degree => *share = rank / degree as f64,
            }
        }
        let base = (1.0 - DAMPING + DAMPING * stranded) / ranks.len() as f64;
        for (vertex, rank) in ranks.iter_mut().enumerate() {
            let pulled: f64 = graph.neighbours(vertex).iter().map(|&(from, ())| shares[from]).sum();
            *rank = base + DAMPING * pulled;
        }
    }

    /// Repeats the last iteration the other way round: it pushes rank along the list of edges, and
    /// spreads evenly whatever is then missing from a total of 1.
    fn check(&mut self, edges: &Kronecker) -> Result<(), String> {
        let Self { ranks, previous, shares: pushed } = self;
        let total: f64 = previous.iter().sum();
        ensure((total - 1.0).abs() <= TOLERANCE, "the ranks do not add up to 1")?;
        let mut degrees = filled(ranks.len(), 0.0)?;
        edges.for_each(|from, _, ()| degrees[from] += 1.0);
        pushed.fill(0.0);
        edges.for_each(|from, to, ()| pushed[to] += DAMPING * previous[from] / degrees[from]);
        let spread = (1.0 - pushed.iter().sum::<f64>()) / ranks.len() as f64;
        let agrees =
            |(rank, pushed): (&f64, &f64)| (pushed + spread - rank).abs() <= TOLERANCE * rank;
        ensure(ranks.iter().zip(&*pushed).all(agrees), "a rank does not follow from the edges")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_finds_a_wrong_rank_in_any_iteration() {
        let edges = kronecker::small();
        let graph = Graph::new(&edges).unwrap();
        let check = |factor, iterations_after| {
            let mut ranking = Ranking::new(graph.vertices()).unwrap();
            ranking.iterate(&graph);
            ranking.ranks[7] *= factor;
            (0..iterations_after).for_each(|_| ranking.iterate(&graph));
            ranking.check(&edges)
        };
        check(1.0, 0).unwrap();
        assert!(check(1.0001, 0).unwrap_err().contains("does not follow"));
        assert!(check(f64::NAN, 0).is_err());
        assert!(check(2.0, 3).unwrap_err().contains("add up"));
    }
}
