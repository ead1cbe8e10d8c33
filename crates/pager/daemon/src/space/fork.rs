//! Hands a child a copy of the records, whose blobs it shares.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{Receiver, channel};

use pagelab_pager_protocol::{ANCHOR, Answer, Mode};
use pagelab_pool::Span;
use rustix::io::Errno;

use super::{EVERYWHERE, Lock, Memory, Space};
use crate::run::Run;
use crate::session::{Expected, new_ticket};
use crate::stop::{Context, Result, Stop};
use crate::table::{BLOCK, Usage};

/// It counts against the cap from the fork on, though the kernel shares pages until they change.
pub struct Inheritance {
    run: &'static Run,
    memory: Memory,
    faults: Receiver<OwnedFd>,
}

impl Inheritance {
    /// The userfaultfd that the kernel makes for a child, if we may have it. A child that has given
    /// up its privileges could not open its own.
    pub fn faults(&self) -> Option<OwnedFd> {
        self.run.features.reports_forks.then(|| self.faults.recv().ok()).flatten()
    }

    pub(super) fn accept(mut self) -> (Memory, Usage) {
        let usage = self.memory.table.usage();
        (std::mem::take(&mut self.memory), usage)
    }
}

impl Drop for Inheritance {
    fn drop(&mut self) {
        self.run.settle(None, self.memory.table.usage(), Usage::default());
    }
}

impl Space {
    /// Serves nothing else until the fork is done, so the forking thread's own addresses, which
    /// are `held`, come in first.
    pub(super) fn fork(&mut self, held: [u64; 6]) -> Result {
        let hold = self.run.clock.hold();
        self.make_room_for(|resident| resident + 2 * held.len() as u64 * BLOCK)?;
        self.bring_in(held)?;
        let ticket = new_ticket()?;
        let (sender, faults) = channel();
        let mut memory = self.memory.clone();
        memory.table.mark_inherited();
        memory.change_locks(EVERYWHERE, |lock| lock.min(Lock::Inherited));
        memory.locks_future = false;
        self.run.settle(None, Usage::default(), memory.table.usage());
        let inheritance = Inheritance { run: self.run, memory, faults };
        self.settle();
        self.run.expected.lock().unwrap().insert(ticket, Expected::Child(inheritance.into()));
        self.guard_against_unseen_forks(EVERYWHERE, libc::MADV_DOFORK)?;
        drop(hold);

        self.agent.mailbox().answer(Answer::Done(ticket as i64));
        while self.agent.mailbox().request().is_none() {
            if let Some(faults) = self.agent.wait_during_fork()? {
                let _ = sender.send(faults);
            }
        }
        let hold = self.run.clock.hold();
        self.guard_against_unseen_forks(EVERYWHERE, libc::MADV_DONTFORK)?;
        drop(hold);
        self.agent.mailbox().answer(Answer::Done(0));
        Ok(())
    }

    /// Where the kernel does not report forks, paged memory is inherited only during one that we
    /// know of. Any other child then faults where it would have read zeros.
    pub(super) fn guard_against_unseen_forks(&mut self, span: Span, advice: i32) -> Result {
        if self.run.features.reports_forks {
            return Ok(());
        }
        for (part, _) in self.memory.areas_in(span).into_iter().filter(|it| !it.1.is_left_out) {
            if let failure @ ..0 = self.give_advice(part, advice)? {
                return Err(Errno::from_raw_os_error(-failure as i32)).context("prepare for forks");
            }
        }
        Ok(())
    }

    /// Pages what a child inherited, which after an exec is nothing.
    pub(super) fn take_over(&mut self) -> Result {
        let _hold = self.run.clock.hold();
        for (span, area) in self.memory.areas_in(EVERYWHERE) {
            if area.is_left_out {
                self.forget(span)?;
            } else if area.is_wiped {
                self.discard(span)?;
            }
        }
        self.settle();
        let anchor = self.run.features.reports_forks.then_some(ANCHOR);
        for span in self.memory.paged_parts(EVERYWHERE).into_iter().chain(anchor) {
            match self.agent.faults.register(span, Mode::Missing) {
                // This is how registering says that the process has ended.
                Err(Errno::NOMEM) => return Err(Stop::Gone),
                other => other.context("page a child")?,
            }
        }
        self.guard_against_unseen_forks(EVERYWHERE, libc::MADV_DONTFORK)
    }
}
