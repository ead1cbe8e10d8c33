//! A simulation of blocks that arrive while their program runs.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use pagelab_trace::{Block, Sink};

use crate::{Blocks, Error, Interval, Replay, Simulation, Trace};

/// The program waits once this many are queued, which bounds the memory.
const QUEUED_BLOCKS: usize = 4;

pub struct Live {
    /// `None` ends the trace.
    queue: SyncSender<Option<Block>>,
    simulating: JoinHandle<Result<Simulation, Error>>,
}

impl Live {
    pub fn start(replay: Replay, sibling: Option<Trace>, interval: Interval) -> Self {
        let (queue, arrivals) = sync_channel(QUEUED_BLOCKS);
        let mut blocks = Some(Box::new(arrivals.into_iter().map_while(|it| it).map(Ok)) as Blocks);
        let open = Box::new(move || Ok(blocks.take().expect("only a sibling starts over")));
        let trace = Trace { open, regions: Vec::new(), lacks_instructions: false };
        let simulating = thread::spawn(move || replay.run(trace, sibling, interval, || Ok(())));
        Self { queue, simulating }
    }

    /// It wants no more once the interval has ended or the simulation has failed.
    pub fn sink(&self) -> Sink {
        let queue = self.queue.clone();
        Arc::new(move |block| Ok(queue.send(Some(block)).is_ok()))
    }

    pub fn finish(self) -> Result<Simulation, Error> {
        let _ = self.queue.send(None);
        self.simulating.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
