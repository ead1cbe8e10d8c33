//! Passes the L1 misses on to the rows, a batch at a time.

use rayon::prelude::*;

use super::{Engine, core_of};
use crate::Error;
use crate::row::{Context, Row, Work};

/// Few enough to stay in a cache, and enough to be worth a thread.
const MOST_QUEUED: usize = 1 << 12;

/// What any of the rows needs of the engine.
#[derive(Clone, Copy)]
pub(super) struct Wants {
    pub data: bool,
    pub places: bool,
    /// A design's own hardware must see the OS as it is at each miss.
    most_queued: usize,
}

impl Wants {
    pub fn of(rows: &[Row]) -> Self {
        Self {
            data: rows.iter().any(Row::has_caches),
            places: rows.iter().any(Row::has_places),
            most_queued: if rows.iter().any(Row::has_unit) { 1 } else { MOST_QUEUED },
        }
    }
}

impl Engine {
    /// Tells the rows whose accesses follow.
    pub(super) fn announce(&mut self, stream: usize) {
        let process = self.streams[stream].running;
        let context = Context { stream, process, core_id: core_of(&mut self.packages, process).id };
        if !self.rows.is_empty() && self.announced.replace(context) != Some(context) {
            self.queued.push(Work::Switch(Box::new(context)));
        }
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, work: Work) -> Result<(), Error> {
        self.queued.push(work);
        if self.queued.len() < self.wants.most_queued { Ok(()) } else { self.pass_on() }
    }

    fn pass_on(&mut self) -> Result<(), Error> {
        let systems = [0, self.streams.len() - 1].map(|it| &self.streams[it].os);
        let take = |row: &mut Row| row.take(&self.queued, systems);
        if self.rows.len() > 1
            && self.queued.len() >= MOST_QUEUED
            && rayon::current_thread_index().is_some()
        {
            self.rows.par_iter_mut().try_for_each(take)?;
        } else {
            self.rows.iter_mut().try_for_each(take)?;
        }
        self.queued.clear();
        Ok(())
    }

    /// Has the rows catch up, before anything that they depend on changes.
    pub(super) fn settle(&mut self) -> Result<(), Error> {
        self.pass_on()?;
        let systems = [0, self.streams.len() - 1].map(|it| &self.streams[it].os);
        self.rows.iter_mut().try_for_each(|row| row.ask_judge(systems))
    }
}
