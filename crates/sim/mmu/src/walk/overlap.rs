//! How walks overlap each other.
//!
//! Walks come in *rounds*. One starts with a walk, and lasts for as many instructions as the core
//! can have in flight, or up to a miss whose data the next accesses need. Its walks start together,
//! each on the walker that is free first.
//!
//! But a core does not drain between rounds. While an independent access waits for a walker, those
//! before it wait for their data, which they would do without any walks too.

use crate::Machine;
use crate::pages::Page;

pub(crate) struct Overlap {
    window: u64,
    /// The instruction at which the round ends.
    end: u64,
    /// In cycles from its start: when each walker is free, the last of those, and how long the
    /// program has had to wait.
    free_at: Vec<u64>,
    active: u64,
    exposed: u64,
    /// The page of the latest walk, until the trace shows where some data of it comes from.
    walked: Option<Page>,
    /// Of the latest such data.
    data_latency: u64,
}

impl Overlap {
    pub fn new(machine: &Machine) -> Self {
        let (window, free_at) = (machine.window, vec![0; machine.walkers.max(1)]);
        Self { window, end: 0, free_at, active: 0, exposed: 0, walked: None, data_latency: 0 }
    }

    /// For a miss at that instruction, before any of its walks.
    #[inline(always)]
    pub fn reach(&mut self, now: u64) {
        if now >= self.end {
            self.free_at.fill(0);
            (self.end, self.active, self.exposed) = (now.saturating_add(self.window), 0, 0);
        }
    }

    /// Returns the cycles that it adds to those in which a walker is busy, and when it ends.
    #[inline(always)]
    pub fn walk(&mut self, cycles: u64) -> (u64, u64) {
        let walker = self.free_at.iter_mut().min().expect("there is a walker");
        *walker += cycles;
        let added = walker.saturating_sub(self.active);
        self.active += added;
        (added, *walker)
    }

    /// The part of an independent walk's wait for a walker that the data of earlier accesses hides.
    #[inline(always)]
    pub fn hidden(&self, start: u64) -> u64 {
        start.min(self.data_latency)
    }

    #[inline(always)]
    pub fn expect_data(&mut self, page: Page) {
        self.walked = Some(page);
    }

    #[inline(always)]
    pub fn note_data(&mut self, page: Page, latency: u64) {
        if self.walked.take_if(|it| *it == page).is_some() {
            self.data_latency = latency;
        }
    }

    /// When the last of the round's walks ends.
    pub fn all_done(&self) -> u64 {
        self.active
    }

    /// Returns the cycles that this adds to the program's waiting.
    #[inline(always)]
    pub fn wait_until(&mut self, time: u64) -> u64 {
        let added = time.saturating_sub(self.exposed);
        self.exposed += added;
        added
    }

    #[inline(always)]
    pub fn end_round(&mut self) {
        self.end = 0;
    }
}
