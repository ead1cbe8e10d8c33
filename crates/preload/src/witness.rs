//! Decides when to look at what the kernel backed, and keeps the evidence.
//!
//! Memory that is gone cannot be looked at, so a look comes before large releases as well as at
//! the end. The time that looks take is recorded, for the launcher to leave out of the runtime.

use alloc::vec::Vec;

use pagelab_pool::{Engine, Plan, Window};

use crate::kernel::{Kernel, nanoseconds};
use crate::log;
use crate::record::{self, Evidence, Stage};
use crate::survey::{Residency, survey};

const LEAST_RELEASE: u64 = 2 << 20;
/// Looks before releases may take this long, plus a fiftieth of the process's life.
const FREE_LOOKING_NS: u64 = 10_000_000;
/// A forked child that ends or execs sooner than this holds only its parent's memory.
const BRIEF_CHILD_NS: u64 = 5_000_000;

pub struct Witness {
    plan: Plan,
    evidence: Evidence,
    released: u64,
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
            next_look_at: LEAST_RELEASE,
        };
        witness.write(Stage::Started, None);
        witness
    }

    pub fn restart_in_child(&mut self) {
        self.evidence = Evidence::new(self.plan.windows.len(), true);
    }

    pub fn before_release(&mut self, bytes: u64, engine: &Engine<Kernel>) {
        self.released = self.released.saturating_add(bytes);
        if self.released < self.next_look_at || self.plan.traced {
            return;
        }
        self.released = 0;
        let life = nanoseconds(libc::CLOCK_MONOTONIC) - self.evidence.born_ns;
        if self.evidence.looking_ns <= FREE_LOOKING_NS + life / 50 {
            let old_peak = self.evidence.anonymous_bytes;
            self.look();
            // A process that a signal kills leaves at least its largest state on record.
            if self.evidence.anonymous_bytes > old_peak + old_peak / 8 {
                self.write(Stage::Running, Some(engine));
            }
        }
    }

    pub fn last_look(&mut self, engine: &Engine<Kernel>) {
        let is_brief_child = self.evidence.forked
            && self.evidence.method.is_none()
            && nanoseconds(libc::CLOCK_PROCESS_CPUTIME_ID) < BRIEF_CHILD_NS;
        if is_brief_child {
            return;
        }
        if !self.plan.traced {
            self.look();
        }
        self.write(Stage::Ended, Some(engine));
    }

    fn look(&mut self) {
        let clocks = || [libc::CLOCK_MONOTONIC, libc::CLOCK_THREAD_CPUTIME_ID].map(nanoseconds);
        let before = clocks();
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
        let after = clocks();
        self.evidence.looking_ns += after[0] - before[0];
        self.evidence.looking_cpu_ns += after[1] - before[1];
    }

    fn write(&self, stage: Stage, engine: Option<&Engine<Kernel>>) {
        log::append(record::line(&self.evidence, stage, engine));
    }
}
