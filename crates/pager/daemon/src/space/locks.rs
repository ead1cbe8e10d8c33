//! `mlock` and its kin. A locked page never reaches a disk.
//!
//! A little locked memory stays resident, under the kernel's own lock. More would defeat the cap,
//! so it is evicted like any other, but never spilled. Where the kernel might then swap it out, the
//! lock is refused.

use pagelab_pager_protocol::{Answer, Notice};
use pagelab_pool::{PAGE, Span};

use super::{EVERYWHERE, Memory, Space};
use crate::host;
use crate::queue::Class;
use crate::stop::Result;
use crate::table::{BLOCK, blocks};

const NO_MEMORY: i64 = -libc::ENOMEM as i64;
const INVALID: i64 = -libc::EINVAL as i64;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lock {
    #[default]
    None,
    /// A child has no locks, but its copy of a secret must not reach the disk either.
    Inherited,
    Unspilled,
    Resident,
}

impl Memory {
    /// The strongest of any of the block's pages.
    pub(super) fn lock_of(&self, block: u64) -> Lock {
        let areas = self.areas.overlapping(block..block + BLOCK);
        areas.map(|(_, area)| area.lock).max().unwrap_or_default()
    }

    pub(super) fn change_locks(&mut self, span: Span, change: impl Fn(Lock) -> Lock) {
        for (part, mut area) in self.areas_in(span) {
            if area.lock == Lock::Resident && change(area.lock) != Lock::Resident {
                // The queue has dropped them.
                blocks(part).for_each(|it| self.queue.push(Span::at(it, BLOCK), Class::Passing));
            }
            area.lock = change(area.lock);
            self.areas.insert(part.start..part.end, area);
        }
    }

    fn bytes_held_outside(&self, span: Span) -> u64 {
        let held = self.areas_in(EVERYWHERE).into_iter().filter(|it| it.1.lock == Lock::Resident);
        held.map(|(part, _)| part.len() - part.clip(span).len()).sum()
    }
}

impl Space {
    pub(super) fn may_spill(&self, block: u64) -> bool {
        self.memory.lock_of(block) == Lock::None && !self.run.clock.notices().has(Notice::BareLock)
    }

    pub(super) fn serve_lock(&mut self, number: i64, args: [u64; 6]) -> Result<Answer> {
        let [start, len, flags, ..] = args;
        let span = Span::of_call(start - start % PAGE, len.saturating_add(start % PAGE));
        let span = span.filter(|span| self.memory.is_any_paged(*span));
        Ok(match (number, span) {
            (libc::SYS_mlockall, _) => Answer::Done(self.lock_all(start as i32)),
            (libc::SYS_munlockall, _) => {
                self.memory.locks_future = false;
                self.memory.change_locks(EVERYWHERE, |_| Lock::None);
                Answer::Unconcerned
            }
            (_, None) => Answer::Unconcerned,
            (libc::SYS_munlock, Some(span)) => {
                let result = self.agent.call(number, &args, &[])?;
                // Before a hole the kernel has unlocked, and the rest cannot be told from that.
                let rest = if result == 0 { Lock::None } else { Lock::Unspilled };
                self.memory.change_locks(span, |lock| lock.min(rest));
                Answer::Done(result)
            }
            (libc::SYS_mlock2, _) if flags as u32 & !libc::MLOCK_ONFAULT != 0 => {
                Answer::Done(INVALID)
            }
            (_, Some(span)) => Answer::Done(self.lock(span)?),
        })
    }

    pub(super) fn lock(&mut self, span: Span) -> Result<i64> {
        // This does nothing, and fails only where nothing is mapped.
        let probe = [span.start, span.len(), libc::MS_ASYNC as u64];
        if let failure @ ..0 = self.agent.call(libc::SYS_msync, &probe, &[])? {
            return Ok(failure);
        }
        let parts = self.memory.paged_parts(span);
        let wanted: u64 = parts.iter().map(|it| it.len()).sum();
        if self.memory.bytes_held_outside(span) + wanted > self.run.budget.cap / 4 {
            return Ok(self.keep_unspilled(span));
        }
        // The agent must not fault, so the pages come in afterwards.
        let args = [span.start, span.len(), libc::MLOCK_ONFAULT.into()];
        if let failure @ ..0 = self.agent.call(libc::SYS_mlock2, &args, &[])? {
            return Ok(failure);
        }
        self.memory.change_locks(span, |_| Lock::Resident);
        parts.into_iter().try_for_each(|part| self.make_resident(part)).map(|()| 0)
    }

    fn lock_all(&mut self, flags: i32) -> i64 {
        let scope = libc::MCL_CURRENT | libc::MCL_FUTURE;
        if flags & scope == 0 || flags & !(scope | libc::MCL_ONFAULT) != 0 {
            return INVALID;
        }
        let current = if flags & libc::MCL_CURRENT != 0 { EVERYWHERE } else { Span::default() };
        let result = self.keep_unspilled(current);
        if result == 0 {
            self.memory.locks_future = flags & libc::MCL_FUTURE != 0;
        }
        result
    }

    fn keep_unspilled(&mut self, span: Span) -> i64 {
        if host::has_swap() {
            self.run.clock.notices().give(Notice::RefusedLock);
            return NO_MEMORY;
        }
        self.memory.change_locks(span, |lock| lock.max(Lock::Unspilled));
        0
    }
}
