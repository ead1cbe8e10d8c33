//! How a thread of the program asks the pager something.
//!
//! It is shared memory, because a program may close or count its descriptors.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::thread::futex::{self, Flags};

/// A system call's number and arguments, or one of the constants with its own.
#[derive(Clone, Copy)]
pub struct Request {
    pub number: i64,
    pub args: [u64; 6],
}

impl Request {
    /// Page this new mapping: its start, its length, and whether to lock it.
    pub const ADOPT: i64 = -1;
    /// A fork comes next, and must not fault on these addresses. The answer is the child's ticket.
    pub const FORK: i64 = -2;
    pub const FORKED: i64 = -3;
    /// Measure the process now, as it starts or before it ends.
    pub const MEASURE: i64 = -4;
    /// Do not evict these bytes while they are mapped: their start and length.
    pub const KEEP: i64 = -5;
    /// End the agent, with arguments as for a fork. The answer is the ticket of the next one.
    pub const RELIEVE: i64 = -6;
    /// Page this range no more: its start, its length, and the mode of the program's userfaultfd.
    pub const DISOWN: i64 = -7;
    /// The answer is the number of the process's threads. It may have no /proc of its own.
    pub const THREADS: i64 = -8;
    /// The answer is what this clock shows the pager.
    pub const TIME: i64 = -9;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// The call's result.
    Done(i64),
    /// It touches no paged memory, so the caller makes it.
    Unconcerned,
    /// It would map a file over paged memory, and the agent lacks the descriptor.
    MapElsewhere,
}

#[repr(C)]
pub struct Mailbox {
    asked: AtomicU32,
    answered: AtomicU32,
    is_closed: AtomicU32,
    /// The request's number, and then the answer's kind.
    head: AtomicU64,
    body: [AtomicU64; 6],
}

impl Mailbox {
    /// For one thread at a time. There is no answer once the mailbox is closed.
    pub fn ask(&self, request: &Request) -> Option<Answer> {
        self.head.store(request.number as u64, Relaxed);
        self.body.iter().zip(request.args).for_each(|(to, value)| to.store(value, Relaxed));
        let before = self.answered.load(Acquire);
        if !self.is_closed() {
            self.ring();
            wait_for_change(&self.answered, before);
        }
        (!self.is_closed()).then(|| match self.head.load(Relaxed) {
            0 => Answer::Done(self.body[0].load(Relaxed) as i64),
            1 => Answer::Unconcerned,
            _ => Answer::MapElsewhere,
        })
    }

    /// The process has ended, though a vfork child may still have its memory.
    pub fn close(&self) {
        self.is_closed.store(1, Relaxed);
        advance(&self.answered);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed) != 0
    }

    pub fn ring(&self) {
        advance(&self.asked);
    }

    /// Returns the number of rings so far, once it is not `seen`.
    pub fn wait_for_ring(&self, seen: u32) -> u32 {
        wait_for_change(&self.asked, seen)
    }

    /// The request that waits for its answer.
    pub fn request(&self) -> Option<Request> {
        (self.asked.load(Acquire) != self.answered.load(Relaxed)).then(|| Request {
            number: self.head.load(Relaxed) as i64,
            args: self.body.each_ref().map(|it| it.load(Relaxed)),
        })
    }

    pub fn answer(&self, answer: Answer) {
        let (kind, result) = match answer {
            Answer::Done(result) => (0, result),
            Answer::Unconcerned => (1, 0),
            Answer::MapElsewhere => (2, 0),
        };
        self.head.store(kind, Relaxed);
        self.body[0].store(result as u64, Relaxed);
        advance(&self.answered);
    }
}

fn advance(counter: &AtomicU32) {
    counter.fetch_add(1, Release);
    let _ = futex::wake(counter, Flags::empty(), 1);
}

fn wait_for_change(counter: &AtomicU32, from: u32) -> u32 {
    loop {
        match counter.load(Acquire) {
            same if same == from => _ = futex::wait(counter, Flags::empty(), from, None),
            changed => return changed,
        }
    }
}
