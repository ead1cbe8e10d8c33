//! Lets code outside this crate decide, a batch at a time, which L1 misses need a walk.
//!
//! The L1 TLB is filled whatever the verdict, so only the walks have to wait for it, and with them
//! the data that they share the caches with.

use pagelab_trace::AccessKind;

use super::access::Miss;
use super::{Engine, Process};
use crate::Error;
use crate::pages::{Pages, Space, bytes, len, local};

const MOST_CASES: usize = 1 << 16;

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

pub(super) enum Case {
    Miss { miss: Miss, core: u32, l2_hit: bool },
    Data { stream: usize, process: Process, granule: u64 },
}

pub(super) struct Docket {
    judge: Box<dyn Judge>,
    cases: Vec<Case>,
}

impl Docket {
    pub fn new(judge: Box<dyn Judge>) -> Self {
        Self { judge, cases: Vec::new() }
    }

    pub fn invalidate(&mut self, pages: &Pages) -> Result<(), Error> {
        let start = bytes(local(pages.start));
        self.judge.invalidate(Space::of(pages.start).0 as u32, start, start + bytes(len(pages)))
    }

    fn verdicts(&mut self) -> Result<Vec<bool>, Error> {
        let mut batch = MissBatch::default();
        for case in &self.cases {
            if let Case::Miss { miss, core, l2_hit } = case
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
    pub(super) fn defer(&mut self, case: Case) -> Result<(), Error> {
        let cases = &mut self.docket.as_mut().expect("only a docket defers").cases;
        cases.push(case);
        if cases.len() < MOST_CASES { Ok(()) } else { self.hear_docket() }
    }

    pub(super) fn hear_docket(&mut self) -> Result<(), Error> {
        let Some(docket) = &mut self.docket else { return Ok(()) };
        let mut verdicts = docket.verdicts()?.into_iter();
        for case in std::mem::take(&mut docket.cases) {
            match case {
                Case::Miss { miss, l2_hit, .. } if miss.kind == AccessKind::Fetch => {
                    self.settle(&miss, l2_hit)
                }
                Case::Miss { miss, .. } => self.settle(&miss, verdicts.next() == Some(true)),
                Case::Data { stream, process, granule } => {
                    self.settle_data(stream, process, granule)
                }
            }
        }
        Ok(())
    }
}
