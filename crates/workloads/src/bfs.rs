//! Breadth-first searches of a Kronecker graph, as in Graph500.

use serde_json::{Value, json};

use crate::check::{Checksum, ensure};
use crate::data::filled;
use crate::graph::{Edges, Graph};
use crate::kronecker::{self, Kronecker};
use crate::parse_count;
use crate::phases::{Phase, Phases};

const UNREACHED: usize = usize::MAX;
/// A parent, a place in the queue, and the check's depth.
const WORDS_PER_VERTEX: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    graph: kronecker::Options,
    /// Number of searches
    #[arg(long, default_value = "32", value_parser = parse_count)]
    searches: u64,
}

struct Tree {
    parents: Vec<usize>,
    /// The vertices in the order that they were reached.
    queue: Vec<usize>,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let mut random = options.graph.data.random();
    let edges = Kronecker::new(&options.graph, WORDS_PER_VERTEX, &mut random);
    let graph = Graph::new(&edges)?;
    let mut tree = Tree::new(graph.vertices())?;

    phases.enter(Phase::Work);
    // Every root lies in the hub's component, so every search has the same amount of work.
    let mut root = hub(&graph);
    let mut checksum = Checksum::default();
    let mut reached = None;
    for _ in 0..options.searches {
        checksum.add(tree.search(&graph, root));
        let count = tree.queue.len();
        ensure(*reached.get_or_insert(count) == count, "searches of one component differ in size")?;
        root = tree.queue[random.below(count)];
    }

    phases.enter(Phase::Check);
    let depths = tree.check(&edges)?;
    Ok(json!({
        "workload": "bfs",
        "vertices": edges.vertices(),
        "edges": edges.count(),
        "searches": options.searches,
        "reached": reached,
        "last_root": tree.queue[0],
        "last_depth_sum": tree.queue.iter().map(|&vertex| depths[vertex]).sum::<usize>(),
        "checksum": checksum.to_string(),
    }))
}

fn hub(graph: &Graph<()>) -> usize {
    (0..graph.vertices()).max_by_key(|&vertex| graph.neighbours(vertex).len()).unwrap_or(0)
}

impl Tree {
    fn new(vertices: usize) -> Result<Self, String> {
        Ok(Self { parents: filled(vertices, UNREACHED)?, queue: filled(vertices, 0)? })
    }

    /// Returns a digest of the tree.
    fn search(&mut self, graph: &Graph<()>, root: usize) -> u64 {
        let Self { parents, queue } = self;
        parents.fill(UNREACHED);
        parents[root] = root;
        queue.clear();
        queue.push(root);
        let (mut next, mut digest) = (0, 0u64);
        while let Some(&vertex) = queue.get(next) {
            next += 1;
            for &(neighbour, ()) in graph.neighbours(vertex) {
                if parents[neighbour] == UNREACHED {
                    parents[neighbour] = vertex;
                    queue.push(neighbour);
                    digest = digest.wrapping_add((vertex ^ neighbour) as u64);
                }
            }
        }
        digest
    }

    /// Proves from the list of edges that every path in the tree is a shortest one, and that the
    /// tree spans its component. Returns the depths.
    fn check(&self, edges: &Kronecker) -> Result<Vec<usize>, String> {
        let mut depths = filled(edges.vertices(), UNREACHED)?;
        let mut has_edge_to_parent = filled(edges.vertices(), false)?;
        depths[self.queue[0]] = 0;
        for &vertex in &self.queue[1..] {
            let above = depths.get(self.parents[vertex]).copied().unwrap_or(UNREACHED);
            ensure(above != UNREACHED && depths[vertex] == UNREACHED, "the parents form no tree")?;
            depths[vertex] = above + 1;
        }
        let mut shortest = true;
        edges.for_each(|from, to, ()| {
            shortest &= depths[from].abs_diff(depths[to]) <= 1;
            if self.parents[from] == to {
                has_edge_to_parent[from] = true;
            }
        });
        let linked = self.queue[1..].iter().all(|&vertex| has_edge_to_parent[vertex]);
        ensure(linked, "a vertex has no edge to its parent")?;
        ensure(shortest, "the search missed a vertex or a shorter path")?;
        Ok(depths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault_after(damage: impl Fn(&mut Tree, &Graph<()>, usize)) -> String {
        let edges = kronecker::small();
        let graph = Graph::new(&edges).unwrap();
        let mut tree = Tree::new(graph.vertices()).unwrap();
        tree.search(&graph, hub(&graph));
        tree.check(&edges).unwrap();
        let last = *tree.queue.last().unwrap();
        damage(&mut tree, &graph, last);
        tree.check(&edges).unwrap_err()
    }

    #[test]
    fn the_check_finds_each_kind_of_wrong_tree() {
        assert!(fault_after(|tree, _, last| tree.parents[last] = last).contains("no tree"));
        assert!(fault_after(|tree, _, last| tree.queue.push(last)).contains("no tree"));
        assert!(fault_after(|tree, _, _| _ = tree.queue.pop()).contains("missed"));
        let invented = fault_after(|tree, _, last| tree.parents[last] = tree.queue[0]);
        assert!(invented.contains("no edge"));
        let detour = fault_after(|tree, graph, _| {
            let Tree { parents, queue } = tree;
            let (root, first) = (queue[0], queue[1]);
            let mut around = graph.neighbours(first).iter().map(|&(vertex, ())| vertex);
            let sibling = around.find(|&at| at != root && at != first && parents[at] == root);
            parents[sibling.unwrap()] = first;
        });
        assert!(detour.contains("shorter path"));
    }
}
