//! Pointer chasing: each load gives the address of the next, so no two misses overlap.

use serde_json::{Value, json};

use crate::check::ensure;
use crate::data::{Data, filled};
use crate::parse_count;
use crate::phases::{Phase, Phases};
use crate::random::Permutation;

const DEFAULT_LAPS: u64 = 3;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: Data,
    /// Number of links to follow [default: three laps]
    #[arg(long, value_parser = parse_count)]
    steps: Option<u64>,
}

/// One to a cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Node {
    next: usize,
    /// Its place in the cycle.
    position: u64,
}

/// One cycle through all nodes, in random order.
struct Cycle {
    nodes: Vec<Node>,
    order: Permutation,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let cycle = Cycle::new(&options.data)?;
    let steps = options.steps.unwrap_or(DEFAULT_LAPS * cycle.nodes.len() as u64);

    phases.enter(Phase::Work);
    let (last, sum) = cycle.follow(steps);

    phases.enter(Phase::Check);
    cycle.check(steps, (last, sum))?;
    Ok(json!({"workload": "chase", "nodes": cycle.nodes.len(), "steps": steps, "last_node": last}))
}

impl Cycle {
    fn new(data: &Data) -> Result<Self, String> {
        let count = data.count(size_of::<Node>());
        let mut nodes = filled(count, Node::default())?;
        let order = Permutation::new(count, &mut data.random());
        let mut next = order.at(0);
        for position in (0..count).rev() {
            let node = order.at(position);
            nodes[node] = Node { next, position: position as u64 };
            next = node;
        }
        Ok(Self { nodes, order })
    }

    /// Returns the node that it arrives at, and the sum of the positions that it left.
    fn follow(&self, steps: u64) -> (usize, u64) {
        (0..steps).fold((self.order.at(0), 0), |(at, sum), _| {
            let node = &self.nodes[at];
            (node.next, sum.wrapping_add(node.position))
        })
    }

    /// Both have a closed form, which reads no node.
    fn check(&self, steps: u64, walked: (usize, u64)) -> Result<(), String> {
        let (steps, count) = (u128::from(steps), self.nodes.len() as u128);
        let sum_below = |end: u128| end * end.saturating_sub(1) / 2;
        let sum = steps / count * sum_below(count) + sum_below(steps % count);
        let expected = (self.order.at((steps % count) as usize), sum as u64);
        ensure(walked == expected, "the chase strayed from its cycle")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_finds_a_skipped_node() {
        let mut cycle = Cycle::new(&Data { size: 6400, seed: 1 }).unwrap();
        for steps in [1, 99, 100, 250] {
            cycle.check(steps, cycle.follow(steps)).unwrap();
        }
        cycle.nodes[7].next = cycle.nodes[cycle.nodes[7].next].next;
        // After 9,900 steps the short cycle ends where the whole one does.
        for steps in [250, 9900] {
            assert!(cycle.check(steps, cycle.follow(steps)).is_err());
        }
    }
}
