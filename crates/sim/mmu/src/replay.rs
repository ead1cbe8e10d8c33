//! One pass over a trace: each block is decoded once, while every variant replays the ones before.

use pagelab_trace::Detail;
use rayon::prelude::*;

use crate::engine::Engine;
use crate::schedule::{Schedule, Step};
use crate::{Error, Interval, Simulation, Trace, Variant};

/// Enough work that threads seldom wait for each other, and little enough to stay cached.
const BLOCKS_IN_PARALLEL_BATCH: usize = 12;

pub struct Replay {
    engines: Vec<(String, Engine)>,
    threads: usize,
}

fn in_variant(label: &str) -> impl FnOnce(Error) -> Error {
    move |cause| Error::InVariant { label: label.into(), cause: Box::new(cause) }
}

impl Replay {
    /// Checks the variants' options.
    pub fn new(variants: Vec<Variant>, detail: Detail, threads: usize) -> Result<Self, Error> {
        let engines = variants.into_iter().map(|variant| {
            let label = variant.label.clone();
            let engine = Engine::new(variant, detail).map_err(in_variant(&label))?;
            Ok((label, engine))
        });
        Ok(Self { engines: engines.collect::<Result<_, _>>()?, threads })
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
        let pool = (self.threads > 1 && self.engines.len() > 1)
            .then(|| rayon::ThreadPoolBuilder::new().num_threads(self.threads).build())
            .transpose()
            .map_err(|error| Error::Foreign(error.into()))?;
        let batch = if self.engines.len() > 1 { BLOCKS_IN_PARALLEL_BATCH } else { 1 };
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
        let outcomes =
            self.engines.into_iter().map(|(label, it)| it.finish().map_err(in_variant(&label)));
        Ok(Simulation {
            instructions: schedule.counted.instructions,
            accesses: schedule.counted.loads.saturating_add(schedule.counted.stores),
            reached_limit: schedule.reached_limit,
            outcomes: outcomes.collect::<Result<_, _>>()?,
        })
    }
}

fn replay((label, engine): &mut (String, Engine), steps: &[Step]) -> Result<(), Error> {
    steps.iter().try_for_each(|step| engine.take(step)).map_err(in_variant(label))
}
