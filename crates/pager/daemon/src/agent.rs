//! The pager's hold on one process: its userfaultfd, and the agent thread inside it.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use pagelab_pager_protocol::channel::Channel;
use pagelab_pager_protocol::{BUFFER, Faults, MOST_STEPS, Mailbox, Outcome, SCRATCH, Step};
use pagelab_pool::{PAGE, Span};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{Shutdown, shutdown};

use crate::budget::Member;
use crate::clock::Clock;
use crate::events::{self, Event, Fault};
use crate::shared::SharedMemory;
use crate::stop::{Context, Result, Stop};

/// How long an order may take before we look whether the process has been stopped.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The changes to paged memory that are the pager's own doing just now.
#[derive(Clone, Copy)]
enum Expected<'a> {
    Nothing,
    Eviction,
    ChangesTo(&'a [Span]),
    Fork,
}

pub struct Agent {
    pub faults: Faults,
    /// Faults that have been read, and not yet served.
    pub waiting: VecDeque<Fault>,
    /// What the latest call or order unmapped or dropped.
    pub removals: Vec<Span>,
    pub member: Arc<Member>,
    pub channel: Channel,
    shared: Arc<SharedMemory>,
    /// Mapped only as far as it has been needed, since there may be thousands.
    buffer: SharedMemory,
    clock: &'static Clock,
}

pub fn mailbox(shared: &SharedMemory) -> &Mailbox {
    // SAFETY: the memory starts with the mailbox, whose atomics may hold any bits.
    unsafe { &*shared.start().cast() }
}

impl Agent {
    pub fn new(
        faults: Faults,
        channel: Channel,
        shared: Arc<SharedMemory>,
        buffer: SharedMemory,
        member: Arc<Member>,
        clock: &'static Clock,
    ) -> Self {
        Self {
            faults,
            waiting: VecDeque::new(),
            removals: Vec::new(),
            member,
            channel,
            shared,
            buffer,
            clock,
        }
    }

    pub fn mailbox(&self) -> &Mailbox {
        mailbox(&self.shared)
    }

    /// Its first `len` bytes.
    pub fn buffer(&mut self, len: usize) -> Result<&mut [u8]> {
        assert!(len as u64 <= BUFFER.len());
        self.buffer.reach(len.next_power_of_two())?;
        // SAFETY: that much is mapped, and the agent uses it only during `order`.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.buffer.start(), len) })
    }

    /// The caller must hold the clock.
    pub fn order(&mut self, steps: &[Step]) -> Result<Vec<Outcome>> {
        self.removals.clear();
        let outcomes = self.order_expecting(steps, Expected::Eviction)?;
        let was_given_back = |span: &Span| {
            let mut given = outcomes.iter().map(|it| Span::at(it.reached, it.given_back));
            SCRATCH.contains(*span) || given.any(|it| it.contains(*span))
        };
        match self.removals.iter().find(|span| !was_given_back(span)) {
            Some(span) => Err(self.bypassed(Event::Removal(*span))),
            None => Ok(outcomes),
        }
    }

    /// Makes a system call in the process, which may change the paged memory in `spans`.
    pub fn call(&mut self, number: i64, given: &[u64], spans: &[Span]) -> Result<i64> {
        let mut args = [0; 6];
        args[..given.len()].copy_from_slice(given);
        self.removals.clear();
        let step = Step::Call { number, args };
        Ok(self.order_expecting(&[step], Expected::ChangesTo(spans))?[0].result)
    }

    fn order_expecting(&mut self, steps: &[Step], expected: Expected) -> Result<Vec<Outcome>> {
        assert!((1..=MOST_STEPS).contains(&steps.len()));
        self.channel.send(steps, &[]).context("reach a process")?;
        loop {
            let mut ready = self.poll([&self.channel.0, &self.faults.0], Some(&PATIENCE))?;
            if ready == [false; 2] && self.member.process.is_stopped() {
                // Or whoever is to let it go on might wait for the clock.
                ready = self.clock.excuse(|| self.poll([&self.channel.0, &self.faults.0], None))?;
            }
            if ready[1] {
                self.read_events(expected)?;
            }
            if ready[0] {
                let mut outcomes = vec![Outcome::default(); steps.len()];
                // SAFETY: an outcome is plain integers.
                unsafe { self.channel.receive(&mut outcomes) }.context("hear from a process")?;
                return Ok(outcomes);
            }
        }
    }

    fn poll<const N: usize>(
        &self,
        files: [&OwnedFd; N],
        timeout: Option<&Timespec>,
    ) -> Result<[bool; N]> {
        let mut files = files.map(|file| PollFd::new(file, PollFlags::IN));
        retry_on_intr(|| poll(&mut files, timeout)).context("wait")?;
        Ok(files.map(|file| !file.revents().is_empty()))
    }

    /// Sleeps until there is a fault, or the member's bell rings.
    pub fn wait(&mut self) -> Result {
        self.wait_expecting(Expected::Nothing).map(drop)
    }

    /// The same while a fork is due. Returns the child's userfaultfd, if that is what came.
    pub fn wait_during_fork(&mut self) -> Result<Option<OwnedFd>> {
        self.wait_expecting(Expected::Fork)
    }

    /// There will be no more orders or answers. An agent that still lives ends its process.
    pub fn dismiss(&self) {
        let _ = shutdown(&self.channel.0, Shutdown::Both);
        self.mailbox().close();
    }

    /// Whether any thread or process still has the address space.
    pub fn is_memory_in_use(&self) -> bool {
        // Nothing is mapped there, so this only ever fails.
        self.faults.map_zeros(Span::at(SCRATCH.end, PAGE)) != Err(Errno::SRCH)
    }

    /// For after `dismiss`.
    pub fn wait_for_faults(&mut self, milliseconds: i64) -> Result {
        let timeout = Timespec { tv_sec: 0, tv_nsec: milliseconds * 1_000_000 };
        self.poll([&self.faults.0], Some(&timeout))?;
        self.read_events(Expected::Nothing).map(drop)
    }

    fn wait_expecting(&mut self, expected: Expected) -> Result<Option<OwnedFd>> {
        let [has_ended, has_events, has_rung] =
            self.poll([&self.channel.0, &self.faults.0, &self.member.bell], None)?;
        if has_ended {
            return Err(Stop::Gone);
        }
        if has_rung {
            self.member.hush();
        }
        if has_events { self.read_events(expected) } else { Ok(None) }
    }

    fn read_events(&mut self, expected: Expected) -> Result<Option<OwnedFd>> {
        let mut child = None;
        for event in events::read(&self.faults)? {
            match (event, expected) {
                (Event::Fault(fault), _) => self.waiting.push_back(fault),
                (Event::Fork(faults), Expected::Fork) if child.is_none() => child = Some(faults),
                (Event::Remap { from, to }, Expected::Eviction)
                    if to == SCRATCH.start || SCRATCH.contains(from) => {}
                (Event::Removal(span), Expected::Eviction) => self.removals.push(span),
                (Event::Remap { from, .. }, Expected::ChangesTo(spans))
                    if from.is_empty() || spans.iter().any(|it| it.overlaps(from)) => {}
                (Event::Removal(span), Expected::ChangesTo(spans))
                    if spans.iter().any(|it| it.overlaps(span)) =>
                {
                    self.removals.push(span)
                }
                (event, _) => return Err(self.bypassed(event)),
            }
        }
        Ok(child)
    }

    fn bypassed(&self, event: Event) -> Stop {
        let name = self.member.process.name();
        let deed = match &event {
            Event::Fork(_) => {
                // Until the event is dropped, the child waits where it would read zeros.
                self.member.process.kill_new_child();
                "forked"
            }
            _ => "changed paged memory",
        };
        Stop::Failed(format!(
            "{name} {deed} with a system call that bypasses libc, which the pager cannot follow; \
             run such a program in a guest, with `pagelab big boot`"
        ))
    }

    /// Fills the missing pages at `to`, and wakes nobody.
    pub fn copy_in(&mut self, from: &[u8], to: u64) -> Result {
        let (mut done, mut most) = (0, from.len());
        while done < from.len() {
            let part = &from[done..from.len().min(done + most)];
            match self.faults.copy(part, to + done as u64) {
                Ok(len) => done += len as usize,
                Err(Errno::EXIST) => done += PAGE as usize,
                // One call cannot cross mappings.
                Err(Errno::NOENT) if part.len() > PAGE as usize => {
                    most = part.len() / PAGE as usize / 2 * PAGE as usize;
                    continue;
                }
                Err(Errno::AGAIN) => _ = self.read_events(Expected::Nothing)?,
                Err(error) => {
                    self.read_events(Expected::Nothing)?;
                    return Err(error).context("bring a page back");
                }
            }
            most = from.len();
        }
        Ok(())
    }
}
