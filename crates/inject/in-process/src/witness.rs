//! Decides when to look at what the kernel backed, and keeps the evidence.
//!
//! Memory that is gone cannot be looked at, so a look comes before large releases as well as at
//! the end. The time that looks take is recorded, for pagelab to leave out of the runtime.

use pagelab_pool::{Engine, Inheritance, PAGE, Span};

use crate::evidence::{Evidence, Look};
use crate::kernel::{Kernel, is_single_threaded, memory_use, nanoseconds};
use crate::log;
use crate::process::is_sandboxed;
use crate::record::{self, Stage};
use crate::runtime::die;
use crate::survey::survey;

const LEAST_RELEASE: u64 = 2 << 20;
const LONGEST_WAIT: u64 = 32 << 20;
/// Looks before releases may take this long, plus a hundredth of the process's life.
const FREE_LOOKING_NS: u64 = 10_000_000;
/// Shells and other launchers stay under this much memory of their own.
const LEAST_OWN_MEMORY: u64 = 8 << 20;

pub struct Witness {
    traced: bool,
    evidence: Evidence,
    released: u64,
    /// In a forked child, the resident bytes that it began with.
    inherited: Option<u64>,
    /// A look costs in proportion to resident memory, so the next waits for a share of it to go.
    next_look_at: u64,
    /// The kinds of trouble that are on record.
    troubles: u32,
    look: Look,
}

impl Witness {
    pub fn new(rows: usize, traced: bool, engine: &Engine<Kernel>) -> Self {
        let witness = Self {
            traced,
            evidence: Evidence::new(rows, false),
            released: 0,
            inherited: None,
            next_look_at: LEAST_RELEASE,
            troubles: 0,
            look: Look::new(rows),
        };
        witness.write(Stage::Started, engine);
        witness
    }

    pub fn restart_in_child(&mut self, inheritance: Inheritance) {
        self.evidence = Evidence::new(self.look.rows.len(), true);
        self.inherited = Some(memory_use().0);
        self.troubles = 0;
        // If it then leaves no other record, a lack of spare pages may have killed it.
        if inheritance != Inheritance::Ordinary {
            self.evidence.inherited_hugetlb = true;
            log::append(record::line(&self.evidence, Stage::Started, None));
        }
    }

    /// After a fork, writes split the pages that parent and child share.
    pub fn before_fork(&mut self, engine: &Engine<Kernel>) {
        let has_windows = || engine.windows_over(Span::new(0, u64::MAX)).next().is_some();
        if self.evidence.forks == 0 && has_windows() && self.is_worth_a_look(engine) {
            self.look(is_single_threaded(), engine);
            self.evidence.keep_as_before_fork();
        }
        self.evidence.forks += 1;
    }

    pub fn before_release(&mut self, bytes: u64, engine: &Engine<Kernel>) {
        self.released = self.released.saturating_add(bytes);
        if self.released < self.next_look_at || is_sandboxed() {
            return;
        }
        self.released = 0;
        let life = nanoseconds(libc::CLOCK_MONOTONIC) - self.evidence.born_ns;
        // If no look resets this, even asking should become rare.
        self.next_look_at =
            LONGEST_WAIT.min(self.next_look_at.saturating_mul(2)).max(self.next_look_at);
        if self.evidence.looking_cpu_ns <= FREE_LOOKING_NS + life / 100
            && self.is_worth_a_look(engine)
        {
            let old_peak = self.evidence.account.resident();
            // Other threads go on working meanwhile.
            self.look(is_single_threaded(), engine);
            // A process that a signal kills leaves at least its largest state on record.
            if self.evidence.account.resident() > old_peak + old_peak / 8 {
                self.write(Stage::Running, engine);
            }
        }
    }

    /// Records each new kind of trouble at once, since the program may well die of it.
    pub fn after_call(&mut self, engine: &Engine<Kernel>) {
        let troubles = engine.troubles();
        if core::mem::replace(&mut self.troubles, troubles) == troubles {
            return;
        }
        if engine.has_refused() {
            self.write(Stage::Stopped, engine);
            // A deployed plan has no log, so it is said here too.
            die(
                "a hugetlb page cannot be divided safely, or shared memory in a window cannot move",
            );
        }
        self.write(Stage::Running, engine);
    }

    pub fn before_sandbox(&mut self, engine: &Engine<Kernel>) {
        if self.is_worth_a_look(engine) {
            self.look(is_single_threaded(), engine);
        }
        self.write(Stage::Sandboxed, engine);
    }

    pub fn last_look(&mut self, engine: &Engine<Kernel>) {
        let is_news = self.inherited.is_none()
            || self.evidence.inherited_hugetlb
            || engine.placement().next().is_some();
        if self.is_worth_a_look(engine) {
            self.look(true, engine);
        } else if !is_news {
            return;
        }
        self.write(Stage::Ended, engine);
    }

    /// A forked child that holds little but its parent's memory would only count that again.
    fn is_worth_a_look(&self, engine: &Engine<Kernel>) -> bool {
        let has_own_memory = |inherited: u64| {
            let (peak, faults) = memory_use();
            let mapped = engine.placement().map(Span::len).max().unwrap_or(0);
            // The copy of its parent's hugetlb pages explains its faults.
            let grown = peak.saturating_sub(inherited).max(faults * PAGE);
            let copied: u64 = engine.accounts().iter().map(|(_, _, it)| it.copied_at_fork).sum();
            grown.saturating_sub(copied).max(mapped) >= LEAST_OWN_MEMORY.max(inherited / 4)
        };
        !self.traced && !is_sandboxed() && self.inherited.is_none_or(has_own_memory)
    }

    #[inline(never)]
    fn look(&mut self, stalls_the_process: bool, engine: &Engine<Kernel>) {
        let cpu_before = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID);
        self.look.clear();
        survey(|mappings, walk| {
            let method = walk.visit(|mapping, piece| self.look.add(mapping, piece, engine))?;
            self.next_look_at = LEAST_RELEASE.max(self.look.account.resident() / 8);
            self.evidence.add_look(method, &mut self.look, mappings);
            Some(())
        });
        let spent = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID) - cpu_before;
        self.evidence.looking_cpu_ns += spent;
        if stalls_the_process {
            self.evidence.stalled_ns += spent;
        }
    }

    #[inline(never)]
    fn write(&self, stage: Stage, engine: &Engine<Kernel>) {
        if !is_sandboxed() {
            let is_weighty =
                self.evidence.anonymous_bytes >= LEAST_OWN_MEMORY || engine.has_refused();
            let append = if is_weighty { log::append_weighty } else { log::append };
            append(record::line(&self.evidence, stage, Some(engine)));
        }
    }
}
