//! One process's paged memory. One thread serves its faults and its mapping calls in turn, so
//! neither can catch the other halfway.

mod calls;
mod evict;
mod fork;
mod keep;
mod load;
mod locks;
mod orphans;
mod relief;
mod remap;

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pagelab_pager_protocol::{CHUNK, MOST_FRAMES};
use pagelab_pool::Span;
use rangemap::RangeMap;

pub use self::fork::Inheritance;
use self::locks::Lock;
use crate::agent::Agent;
use crate::events::Fault;
use crate::host;
use crate::queue::Queue;
use crate::refaults::Refaults;
use crate::run::Run;
use crate::stop::{Context, Result, Stop};
use crate::store::Packer;
use crate::streams::Streams;
use crate::table::{BLOCK, Table, Usage};

const EVERYWHERE: Span = Span::new(0, u64::MAX);
const OUTSIDE_WRITER: &str = "a process outside the run wrote to the program's memory, which is \
    safe only with UFFDIO_MOVE; use Linux 6.8 or later, without --no-move";

/// What the program has asked for a paged range.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Area {
    /// These two are about what a child gets.
    is_left_out: bool,
    is_wiped: bool,
    lock: Lock,
}

/// All that a fork copies.
#[derive(Clone, Default)]
struct Memory {
    areas: RangeMap<u64, Area>,
    table: Table,
    queue: Queue,
    /// Pages whose blocks are not evicted.
    kept: BTreeSet<u64>,
    locks_future: bool,
    has_evicted: bool,
    has_had_frames: bool,
}

impl Memory {
    fn areas_in(&self, span: Span) -> Vec<(Span, Area)> {
        let areas = self.areas.overlapping(span.start..span.end.max(span.start));
        let parts =
            areas.map(|(range, area)| (Span::new(range.start, range.end).clip(span), *area));
        parts.filter(|(part, _)| !part.is_empty()).collect()
    }

    fn paged_parts(&self, span: Span) -> Vec<Span> {
        self.areas_in(span).into_iter().map(|(part, _)| part).collect()
    }

    fn is_any_paged(&self, span: Span) -> bool {
        !span.is_empty() && self.areas.overlaps(&(span.start..span.end))
    }

    fn is_all_paged(&self, span: Span) -> bool {
        self.areas.gaps(&(span.start..span.end)).next().is_none()
    }
}

pub struct Space {
    run: &'static Run,
    agent: Agent,
    memory: Memory,
    packer: Packer,
    streams: Streams,
    refaults: Refaults,
    /// What the agent is taking away, and the store does not have yet.
    leaving: Vec<Span>,
    /// Threads that have faulted on a write, and were not writing to another process.
    writers: HashSet<u32>,
    /// The usage that the budget knows of.
    settled: Usage,
    /// How often in a row the kernel has not given, or has split, a huge frame.
    frame_failures: u32,
    /// Room for a block.
    block: Vec<u8>,
}

impl Space {
    pub fn new(run: &'static Run, agent: Agent, inheritance: Option<Inheritance>) -> Result<Self> {
        let (memory, settled) = inheritance.map(Inheritance::accept).unwrap_or_default();
        run.budget.join(&agent.member, settled);
        let mut space = Self {
            run,
            agent,
            memory,
            packer: Packer::new(run.store),
            streams: Streams::default(),
            refaults: Refaults::default(),
            leaving: Vec::new(),
            writers: HashSet::new(),
            settled,
            frame_failures: 0,
            block: vec![0; BLOCK as usize],
        };
        space.take_over().map(|()| space)
    }

    pub fn serve(&mut self) -> Result {
        loop {
            if !self.run.allows_frames() && self.agent.member.may_have_frames.load(SeqCst) {
                self.give_up_frames()?;
            }
            if let Some(request) = self.agent.mailbox().request() {
                self.answer(&request)?;
            }
            if let owed @ 1.. = self.agent.member.owed.swap(0, Relaxed) {
                let _hold = self.run.clock.hold();
                let has_shed = self.evict(owed)?;
                self.run.budget.report(&self.agent.member, has_shed);
            }
            let Some(fault) = self.agent.waiting.pop_front() else {
                if self.agent.mailbox().request().is_none() {
                    self.agent.wait()?;
                }
                continue;
            };
            let hold = self.run.clock.hold();
            self.refuse_outside_writer(fault)?;
            let filled = self.serve_fault(fault)?;
            self.settle();
            self.run.tally().faults += 1;
            self.agent.waiting.retain(|other| !(filled.start..filled.end).contains(&other.page));
            drop(hold);
            self.agent.faults.wake(filled).context("wake a thread")?;
        }
    }

    /// It pins many pages before it writes to any, so making room might lose what it writes. The
    /// run's own processes cannot make that call.
    fn refuse_outside_writer(&mut self, fault: Fault) -> Result {
        let is_unsafe = fault.is_write && !self.run.features.has_move;
        if is_unsafe && self.writers.insert(fault.thread) && host::writes_to_another(fault.thread) {
            return Err(Stop::Failed(OUTSIDE_WRITER.into()));
        }
        Ok(())
    }

    fn settle(&mut self) {
        let usage = self.memory.table.usage();
        self.run.settle(Some(&self.agent.member), self.settled, usage);
        self.settled = usage;
    }

    /// The most that one fault brings in: a small part of what the other processes leave.
    fn widest_readahead(&self) -> u64 {
        let (cap, all) = (self.run.budget.cap, self.run.budget.books().usage.resident);
        let share = cap.saturating_sub(all - self.settled.resident);
        (1 << (cap / 8).min(share / 4).max(BLOCK).ilog2()).min(MOST_FRAMES * CHUNK)
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        self.run.budget.leave(&self.agent.member);
        self.memory = Memory::default();
        self.settle();
    }
}
