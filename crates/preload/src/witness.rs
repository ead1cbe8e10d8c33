//! Decides when to look at what the kernel backed, and keeps the evidence.
//!
//! Memory that is gone cannot be looked at, so a look comes before large releases as well as at
//! the end. The time that looks take is recorded, for the launcher to leave out of the runtime.

use alloc::vec::Vec;

use pagelab_pool::{Engine, PAGE, Plan, Span, System, Window};

use crate::kernel::{Kernel, memory_use, nanoseconds};
use crate::log;
use crate::record::{self, Evidence, Stage};
use crate::survey::{Residency, survey};

const LEAST_RELEASE: u64 = 2 << 20;
/// Looks before releases may take this long, plus a hundredth of the process's life.
const FREE_LOOKING_NS: u64 = 10_000_000;
/// Shells and other launchers stay under this much memory of their own.
const LEAST_OWN_MEMORY: u64 = 8 << 20;

pub struct Witness {
    plan: Plan,
    evidence: Evidence,
    released: u64,
    /// In a forked child, the resident bytes that it began with.
    inherited: Option<u64>,
    /// A look costs in proportion to resident memory, so the next waits for a share of it to go.
    next_look_at: u64,
    /// Scratch space, one entry a window.
    seen: Vec<Residency>,
}

impl Witness {
    pub fn new(plan: Plan) -> Self {
        let witness = Self {
            evidence: Evidence::new(plan.windows.len(), false),
            seen: alloc::vec![Residency::default(); plan.windows.len()],
            plan,
            released: 0,
            inherited: None,
            next_look_at: LEAST_RELEASE,
        };
        witness.write(Stage::Started, None);
        witness
    }

    pub fn restart_in_child(&mut self) {
        self.evidence = Evidence::new(self.plan.windows.len(), true);
        self.inherited = Some(memory_use().0);
    }

    pub fn note_fork(&mut self) {
        self.evidence.forks += 1;
    }

    pub fn before_release(&mut self, bytes: u64, engine: &Engine<Kernel>) {
        self.released = self.released.saturating_add(bytes);
        if self.released < self.next_look_at {
            return;
        }
        self.released = 0;
        let life = nanoseconds(libc::CLOCK_MONOTONIC) - self.evidence.born_ns;
        if self.evidence.looking_cpu_ns <= FREE_LOOKING_NS + life / 100
            && self.is_worth_a_look(engine)
        {
            let old_peak = self.evidence.anonymous_bytes;
            // Other threads go on working meanwhile.
            self.look(Kernel.is_single_threaded());
            // A process that a signal kills leaves at least its largest state on record.
            if self.evidence.anonymous_bytes > old_peak + old_peak / 8 {
                self.write(Stage::Running, Some(engine));
            }
        }
    }

    pub fn last_look(&mut self, engine: &Engine<Kernel>) {
        if self.is_worth_a_look(engine) {
            self.look(true);
        } else if self.inherited.is_some() && engine.placement().next().is_none() {
            return;
        }
        self.write(Stage::Ended, Some(engine));
    }

    /// A forked child that holds little but its parent's memory would only count that again.
    fn is_worth_a_look(&self, engine: &Engine<Kernel>) -> bool {
        let has_own_memory = |inherited: u64| {
            let (peak, faults) = memory_use();
            let mapped = engine.placement().map(Span::len).max().unwrap_or(0);
            let own = peak.saturating_sub(inherited).max(faults * PAGE).max(mapped);
            own >= LEAST_OWN_MEMORY.max(inherited / 4)
        };
        !self.plan.traced && self.inherited.is_none_or(has_own_memory)
    }

    fn look(&mut self, stalls_the_process: bool) {
        let cpu_before = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID);
        let (mut anonymous, mut pooled) = (0, Residency::default());
        self.seen.fill(Residency::default());
        let method = survey(|span, found| {
            anonymous += found.resident;
            self.plan.pools.iter().for_each(|pool| pooled.add(found.within(span, *pool)));
            for index in Window::overlapping(&self.plan.windows, span) {
                self.seen[index].add(found.within(span, self.plan.windows[index].span));
            }
        });
        if let Some(method) = method {
            self.evidence.add_look(method, anonymous, pooled, &self.seen);
            self.next_look_at = LEAST_RELEASE.max(anonymous / 8);
        }
        let spent = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID) - cpu_before;
        self.evidence.looking_cpu_ns += spent;
        if stalls_the_process {
            self.evidence.stalled_ns += spent;
        }
    }

    fn write(&self, stage: Stage, engine: Option<&Engine<Kernel>>) {
        log::append(record::line(&self.evidence, stage, engine));
    }
}
