//! Lets code outside this crate decide, a batch at a time, which L1 misses need a walk.
//!
//! The L1 TLB is filled whatever the verdict, so only the walks have to wait for it, and with them
//! the data that they share the caches with.

use pagelab_trace::AccessKind;

use super::access::Miss;
use super::{Engine, Process};
use crate::Error;
use crate::pages::{Pages, Space, bytes, len, local};

const MOST_DEFERRED: usize = 1 << 16;

/// L1 misses of loads and stores, in order, a column for each property.
#[derive(Debug, Default)]
pub struct MissBatch {
    /// Of the 4K page.
    pub address: Vec<u64>,
    /// The bytes that the L2 TLB's entry would translate.
    pub page_size: Vec<u64>,
    pub is_store: Vec<bool>,
    pub process: Vec<u32>,
    pub core: Vec<u32>,
    /// Whether the machine itself needs no walk.
    pub l2_hit: Vec<bool>,
}

pub trait Judge: Send {
    /// For each miss, whether it is served without a walk.
    fn judge(&mut self, batch: MissBatch) -> Result<Vec<bool>, Error>;
    /// The OS has revoked the translations of these addresses.
    fn invalidate(&mut self, process: u32, start: u64, end: u64) -> Result<(), Error>;
}

/// Work that waits for the judge's answers.
pub(super) enum Deferred {
    Miss { miss: Miss, core: u32, l2_hit: bool },
    Data { stream: usize, process: Process, granule: u64 },
}

pub(super) struct MissQueue {
    judge: Box<dyn Judge>,
    deferred: Vec<Deferred>,
}

impl MissQueue {
    pub fn new(judge: Box<dyn Judge>) -> Self {
        Self { judge, deferred: Vec::new() }
    }

    pub fn invalidate(&mut self, pages: &Pages) -> Result<(), Error> {
        let start = bytes(local(pages.start));
        self.judge.invalidate(Space::of(pages.start).0 as u32, start, start + bytes(len(pages)))
    }

    fn verdicts(&mut self) -> Result<Vec<bool>, Error> {
        let mut batch = MissBatch::default();
        for work in &self.deferred {
            if let Deferred::Miss { miss, core, l2_hit } = work
                && miss.kind != AccessKind::Fetch
            {
                batch.address.push(bytes(local(miss.page)));
                batch.page_size.push(bytes(len(&miss.translation.l2.pages())));
                batch.is_store.push(miss.kind == AccessKind::Store);
                batch.process.push(miss.process.space.0 as u32);
                batch.core.push(*core);
                batch.l2_hit.push(*l2_hit);
            }
        }
        let count = batch.address.len();
        let verdicts = if count == 0 { Vec::new() } else { self.judge.judge(batch)? };
        if verdicts.len() != count {
            let given = verdicts.len();
            return Err(Error::BadOption(format!("it gave {given} answers for {count} misses")));
        }
        Ok(verdicts)
    }
}

impl Engine {
    #[cold]
    pub(super) fn defer(&mut self, work: Deferred) -> Result<(), Error> {
        let deferred =
            &mut self.miss_queue.as_mut().expect("only a judged variant defers").deferred;
        deferred.push(work);
        if deferred.len() < MOST_DEFERRED { Ok(()) } else { self.drain_miss_queue() }
    }

    /// Asks the judge about the queued misses, then does the deferred work in its order.
    pub(super) fn drain_miss_queue(&mut self) -> Result<(), Error> {
        let Some(queue) = &mut self.miss_queue else { return Ok(()) };
        let mut verdicts = queue.verdicts()?.into_iter();
        for work in std::mem::take(&mut queue.deferred) {
            match work {
                Deferred::Miss { miss, l2_hit, .. } if miss.kind == AccessKind::Fetch => {
                    self.settle(&miss, l2_hit)
                }
                Deferred::Miss { miss, .. } => self.settle(&miss, verdicts.next() == Some(true)),
                Deferred::Data { stream, process, granule } => {
                    self.settle_data(stream, process, granule)
                }
            }
        }
        Ok(())
    }
}
