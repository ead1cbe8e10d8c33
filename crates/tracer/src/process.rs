//! What the tracer keeps for the whole process.

use alloc::ffi::CString;
use alloc::vec::Vec;

use pagelab_events::Notice;
use pagelab_events::words::{Tag, counted_in};
use pagelab_in_process::file;
use pagelab_in_process::kernel::{
    call, control_block, is_alive, limit, nanoseconds, process_id, thread_id,
};
use pagelab_in_process::lock::Lock;
use pagelab_in_process::signals::Blocked;
use pagelab_pool::{Span, Tracing};

use crate::allocations::Allocations;
use crate::arch::Decoder;
use crate::code::{self, Code, Origin};
use crate::fates::Fates;
use crate::mappings;
use crate::modules::Modules;
use crate::schedule::{Phase, Schedule};
use crate::signals::Handlers;
use crate::stream::Stream;
use crate::thread::{Tenant, Thread};

/// Threads are many, and their first instructions are seldom all that they run.
const EXACT_SHARE_OF_A_THREAD: u64 = 4;
/// A thread that ends natively does so unseen. So many are asked after for each new one.
const ASKED_AFTER: usize = 4;
const LARGEST_STACK: u64 = 16 << 30;

pub struct Process {
    /// A `vfork` child shares this memory under another ID.
    pub id: u64,
    pub tracing: Tracing,
    pub threads: Vec<Thread>,
    pub stream: Stream,
    pub code: Code,
    pub decoder: Decoder,
    pub allocations: Option<Allocations>,
    pub handlers: Handlers,
    pub fates: Option<Fates>,
    pub forks: u64,
    bursts: u64,
    /// The thread and the burst that the stream's last words belong to.
    current: Option<(u64, Notice)>,
    /// Of the first thread. The others' are mappings like any other.
    stack: Span,
    asked_after: usize,
    /// The thread whose burst has ended last.
    last_to_rest: usize,
}

static PROCESS: Lock<Option<Process>> = Lock::new(None);

/// Signals must be blocked.
pub fn with<R>(action: impl FnOnce(&mut Process) -> R) -> R {
    PROCESS.while_blocked(|process| action(process.as_mut().expect("the tracer has started")))
}

pub fn start(tracing: Tracing, library: &[u8]) -> Option<()> {
    let _blocked = Blocked::all();
    let library = file::status(&CString::new(library).ok()?).map(|it| it.st_ino);
    let mut stream = Stream::open(&tracing)?;
    // SAFETY: this touches no memory.
    let parent = unsafe { call(libc::SYS_getppid, []) }.unwrap_or(0);
    stream.notice(Notice::Start { pid: process_id(), parent, fork: 0 });
    let stack_end = code::with_mappings(|all| {
        mappings::report_first(&mut stream, all);
        all.iter().find(|it| it.name == b"[stack]").map(|it| it.span.end)
    })?;
    let fates = Fates::start(&tracing.log);
    let process = Process {
        id: process_id(),
        threads: Vec::new(),
        stream,
        code: Code::new(library, tracing.addresses.then(|| Modules::new(tracing.allocations))),
        allocations: tracing.allocations.then(Allocations::default),
        tracing,
        decoder: Decoder::new(),
        handlers: Handlers::install(fates.is_some())?,
        fates,
        forks: 0,
        bursts: 0,
        current: None,
        stack: Span::new(stack_end - limit(libc::RLIMIT_STACK).min(LARGEST_STACK), stack_end),
        asked_after: 0,
        last_to_rest: 0,
    };
    PROCESS.while_blocked(|it| *it = Some(process));
    Some(())
}

impl Process {
    pub fn own_thread(&self) -> Option<usize> {
        let id = Some(thread_id());
        self.threads.iter().position(|it| it.id() == id)
    }

    /// Sets a thread's memory aside.
    pub fn expect_thread(&mut self) -> Option<usize> {
        for _ in 0..ASKED_AFTER.min(self.threads.len()) {
            self.asked_after = (self.asked_after + 1) % self.threads.len();
            if self.threads[self.asked_after].id().is_some_and(|id| !is_alive(id)) {
                self.vacate(self.asked_after);
            }
        }
        let vacant = self.threads.iter().position(|it| matches!(it.tenant, Tenant::None));
        if vacant.is_none() {
            let thread = Thread::new(self.threads.len());
            if thread.is_none() {
                self.abandon(0);
            }
            self.threads.push(thread?);
        }
        let index = vacant.unwrap_or(self.threads.len() - 1);
        self.threads[index].tenant = Tenant::Expected;
        self.threads[index].leave_translations();
        self.threads[index].pending = None;
        Some(index)
    }

    pub fn vacate(&mut self, index: usize) {
        if let Some(id) = self.threads[index].id() {
            self.stream.notice(Notice::ThreadEnd { id });
        }
        (self.threads[index].tenant, self.current) = (Tenant::None, None);
    }

    /// Gives the calling thread the memory that was set aside.
    pub fn move_in(&mut self, index: usize) {
        // Its ID may be that of one that has ended.
        self.own_thread().into_iter().for_each(|old| self.vacate(old));
        let (id, bursts) = (thread_id(), self.tracing.bursts);
        let exact = match bursts.exact {
            all if id == self.id || all == u64::MAX => all,
            all => all / EXACT_SHARE_OF_A_THREAD,
        };
        self.threads[index].context.thread_pointer = control_block();
        let seed = nanoseconds(libc::CLOCK_MONOTONIC);
        self.threads[index].tenant = Tenant::Thread(id, Schedule::new(bursts, exact, seed).into());
    }

    /// In a child that a fork has made of this thread.
    pub fn become_child(&mut self, index: usize) {
        for thread in &mut self.threads {
            // A child inherits no timers, and their numbers may come to name the program's.
            core::mem::forget(thread.schedule().map(Schedule::stop));
            thread.tenant = Tenant::None;
            thread.take_words();
        }
        let (parent, fork) = (self.id, core::mem::take(&mut self.forks));
        (self.id, self.current) = (process_id(), None);
        let was_open = self.stream.is_open();
        self.stream.close();
        if let Some(stream) = was_open.then(|| Stream::open(&self.tracing)).flatten() {
            self.stream = stream;
            self.stream.notice(Notice::Start { pid: self.id, parent, fork });
            self.fates.iter_mut().for_each(|it| it.note_birth(parent));
            self.move_in(index);
        }
    }

    /// Moves the calling thread's words to the stream.
    pub fn collect(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        let (words, counted) = thread.take_words();
        let Tenant::Thread(id, schedule) = &thread.tenant else { return };
        if !schedule.is_recording() || words.is_empty() && counted == 0 {
            return;
        }
        let number = if schedule.phase == Phase::Measuring { thread.burst } else { 0 };
        let current = (*id, Notice::Burst { number, weight: schedule.weight });
        if self.current.replace(current) != Some(current) {
            let stack = if *id == self.id { self.stack } else { Span::default() };
            let (stack_start, stack_end) = (stack.start, stack.end);
            self.stream.notice(Notice::Thread { id: *id, stack_start, stack_end });
            self.stream.notice(current.1);
        }
        self.stream.write(&[counted_in(counted, words.len())]);
        self.stream.write(words);
    }

    /// Says that some work goes untraced: from `address` on, or with 0 for another reason.
    pub fn abandon(&mut self, address: u64) {
        self.stream.write(&[Tag::Abandoned.with(address)]);
    }

    /// Before an exit, or an exec that may yet fail.
    pub fn end(&mut self, index: usize) {
        self.report_covered(index);
        self.stream.notice(Notice::End);
        self.stream.flush();
    }

    /// From now on the process runs untraced.
    pub fn stop(&mut self, index: usize) {
        self.fates.take().into_iter().for_each(|it| it.note_end(0));
        self.abandon(0);
        self.end(index);
        self.stream.close();
    }

    pub fn report_covered(&mut self, index: usize) {
        if let Some(schedule) = self.threads[index].schedule() {
            let covered = schedule.take_covered();
            let slowed = (covered as f64 * schedule.slowing) as u64;
            self.stream.write(&[Tag::Covered.with(covered), Tag::Slowed.with(slowed)]);
        }
    }

    fn note_company(&mut self, index: usize) {
        let is_turn = core::mem::replace(&mut self.last_to_rest, index) != index;
        self.threads[index].schedule().into_iter().for_each(|it| it.has_company = is_turn);
    }

    pub fn advance(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        let before = thread.phase();
        match thread.schedule() {
            Some(schedule) if self.stream.is_open() => schedule.advance(),
            schedule => drop(schedule.map(Schedule::stop)),
        }
        match thread.phase() {
            now if now == before => {}
            Phase::Counting => {
                if let Some((_, Origin::Volatile)) = self.code.from(thread.context.target)
                    && let Some(schedule) = thread.schedule()
                {
                    schedule.runs_generated_code = true;
                    self.stream.write(&[Tag::Generated.with(schedule.represented)]);
                }
            }
            Phase::Measuring => {
                self.bursts += 1;
                thread.burst = self.bursts;
            }
            Phase::Native | Phase::Skipping => {
                self.report_covered(index);
                self.stream.send();
                self.note_company(index);
            }
            _ => {}
        }
    }
}
