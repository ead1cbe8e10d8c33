//! One pass over a trace: each block is decoded once, while every design replays the one before.

use pagelab_trace::{Block, Detail, Notice, Totals};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::condense::Condenser;
use crate::designs::Design;
use crate::tlb::Tlb;
use crate::{DesignSpec, Machine, Outcome, Simulation};

/// Each address space runs on a core of its own, which its threads share.
///
/// `between_blocks` runs on the calling thread, and stops the pass by returning an error.
pub fn simulate<E: Send>(
    blocks: impl Iterator<Item = Result<Block, E>> + Send,
    detail: Detail,
    machine: &Machine,
    designs: &[DesignSpec],
    between_blocks: impl Fn() -> Result<(), E>,
) -> Result<Simulation, E> {
    let mut simulation =
        Simulation { outcomes: vec![Outcome::default(); designs.len()], ..Simulation::default() };
    let mut totals = Totals::default();
    let mut cores: FxHashMap<u32, Vec<Box<dyn Design>>> = FxHashMap::default();
    // A line-level trace needs every access for its caches, and an L1 TLB that lacks a page size
    // misses even on repeats.
    let can_condense = detail == Detail::Pages && Tlb::new(&machine.l1_tlb).holds_everything();
    let mut condenser = can_condense.then(|| Condenser::new(machine));
    let mut blocks = blocks.map(|block| {
        let mut block = block?;
        // No design looks at fetches, so they go once for all.
        block.drop_fetches();
        if let Some(condenser) = &mut condenser {
            condenser.condense(&mut block);
        }
        Ok(block)
    });

    let mut next = blocks.next();
    while let Some(block) = next.transpose()? {
        between_blocks()?;
        let build = || designs.iter().map(|design| design.build(machine, detail)).collect();
        let running = cores.entry(block.address_space).or_insert_with(build);
        let replay_all = || {
            running
                .par_iter_mut()
                .with_max_len(1)
                .for_each(|design| replay(&block, design.as_mut()))
        };
        next = rayon::join(replay_all, || blocks.next()).1;
        for (_, notice) in block.notices {
            match notice {
                Notice::Progress(done) => totals += done,
                Notice::Thread { stack_start, stack_end, .. } => {
                    _ = simulation.stacks.insert((stack_start, stack_end))
                }
                _ => {}
            }
        }
        if block.is_last {
            retire(cores.remove(&block.address_space), &mut simulation.outcomes);
        }
    }
    retire(cores.into_values(), &mut simulation.outcomes);
    simulation.instructions = totals.instructions;
    simulation.accesses = totals.loads.saturating_add(totals.stores);
    Ok(simulation)
}

fn replay(block: &Block, design: &mut dyn Design) {
    for (accesses, notice) in block.segments() {
        design.translate(accesses);
        if let Some(notice) = notice {
            design.observe(notice);
        }
    }
}

fn retire(cores: impl IntoIterator<Item = Vec<Box<dyn Design>>>, outcomes: &mut [Outcome]) {
    for designs in cores {
        outcomes.iter_mut().zip(designs).for_each(|(sum, design)| sum.absorb(design.finish()));
    }
}
