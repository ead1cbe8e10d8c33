//! One pass over a trace: each block is decoded once, while every variant replays the ones before.

use std::collections::HashMap;

use pagelab_trace::Detail;
use rayon::prelude::*;

use crate::engine::Engine;
use crate::schedule::{Schedule, Step};
use crate::{Error, Interval, Simulation, Trace, Variant};

/// Enough work that threads seldom wait for each other, and little enough to stay cached.
const BLOCKS_IN_PARALLEL_BATCH: usize = 12;

pub struct Replay {
    engines: Vec<Engine>,
    /// The engine of each variant.
    homes: Vec<usize>,
    threads: usize,
}

impl Replay {
    /// Checks the variants' options.
    pub fn new(variants: Vec<Variant>, detail: Detail, threads: usize) -> Result<Self, Error> {
        let (mut engines, mut by_first_level) = (Vec::new(), HashMap::new());
        let mut add = |mut variant: Variant| {
            let first_level = variant.adapt()?;
            let home = *by_first_level.entry(first_level).or_insert(engines.len());
            if home == engines.len() {
                engines.push(Engine::new(&variant, detail)?);
            }
            engines[home].add(variant)?;
            Ok(home)
        };
        let homes = variants.into_iter().map(|variant| {
            let label = variant.label.clone();
            add(variant).map_err(|error: Error| error.of(&label))
        });
        Ok(Self { homes: homes.collect::<Result<_, _>>()?, engines, threads })
    }

    /// `now_and_then` runs on the calling thread, and stops the pass by returning an error.
    pub fn run(
        mut self,
        trace: Trace,
        sibling: Option<Trace>,
        interval: Interval,
        now_and_then: impl Fn() -> Result<(), Error>,
    ) -> Result<Simulation, Error> {
        let mut schedule = Schedule::new(trace, sibling, interval)?;
        let pool = (self.threads > 1 && self.homes.len() > 1)
            .then(|| rayon::ThreadPoolBuilder::new().num_threads(self.threads).build())
            .transpose()
            .map_err(|error| Error::Foreign(error.into()))?;
        let batch = if self.homes.len() > 1 { BLOCKS_IN_PARALLEL_BATCH } else { 1 };
        let mut steps = schedule.next_steps(batch)?;
        while !steps.is_empty() {
            now_and_then()?;
            let replay = |engine: &mut _| replay(engine, &steps);
            steps = if let Some(pool) = &pool {
                let engines = self.engines.par_iter_mut().with_max_len(1);
                let (next, replayed) =
                    pool.join(|| schedule.next_steps(batch), || engines.try_for_each(replay));
                replayed.and(next)?
            } else {
                self.engines.iter_mut().try_for_each(replay)?;
                steps.clear();
                schedule.next_steps(batch)?
            };
        }
        let finished = self.engines.into_iter().map(|it| Ok(it.finish()?.into_iter()));
        let mut finished = finished.collect::<Result<Vec<_>, Error>>()?;
        Ok(Simulation {
            instructions: schedule.counted.instructions,
            accesses: schedule.counted.loads.saturating_add(schedule.counted.stores),
            reached_limit: schedule.reached_limit,
            outcomes: self.homes.iter().filter_map(|home| finished[*home].next()).collect(),
        })
    }
}

fn replay(engine: &mut Engine, steps: &[Step]) -> Result<(), Error> {
    steps.iter().try_for_each(|step| engine.take(step)).map_err(|error| error.of(&engine.label))
}
