//! Shares the cap between the processes.
//!
//! Only a process's own thread in the pager can evict its pages, so the others ask it to.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use crate::host::Process;
use crate::stop::{Context, Result};
use crate::table::{BLOCK, Usage};

const PATIENCE: Duration = Duration::from_millis(20);

pub struct Member {
    pub process: Process,
    /// Wakes the process's thread in the pager.
    pub bell: OwnedFd,
    /// Resident bytes, and those about to be. It changes only under the budget's lock.
    claim: AtomicU64,
    /// The count of scattered bytes when it was last granted room, or the most while it asks.
    asked_at: AtomicU64,
    /// What others have asked it to evict.
    pub owed: AtomicU64,
    /// It has been stopped, or devices use all its pages.
    pub cannot_shed: AtomicBool,
    /// Until it has given them up for good.
    pub may_have_frames: AtomicBool,
}

impl Member {
    pub fn new(process: Process) -> Result<Self> {
        let bell = eventfd(0, EventfdFlags::NONBLOCK).context("serve one more process")?;
        Ok(Self {
            process,
            bell,
            claim: 0.into(),
            asked_at: 0.into(),
            owed: 0.into(),
            cannot_shed: false.into(),
            may_have_frames: true.into(),
        })
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub fn hush(&self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }
}

pub enum Verdict {
    Granted,
    /// The asker should evict this much of its own, and ask again.
    Evict(u64),
}

#[derive(Default)]
pub struct Books {
    pub members: Vec<Arc<Member>>,
    /// Of all processes, and of children on their way.
    pub usage: Usage,
    claimed: u64,
    /// The bytes that have been granted outside sweeps.
    scattered: u64,
}

pub struct Budget {
    pub cap: u64,
    books: Mutex<Books>,
    released: Condvar,
}

impl Budget {
    pub fn new(cap: u64) -> Self {
        Self { cap, books: Mutex::default(), released: Condvar::new() }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Asks for `bytes` more. Where nobody can evict, they are granted beyond the cap.
    pub fn ask(&self, asker: &Arc<Member>, bytes: u64, can_evict: bool) -> Verdict {
        let mut books = self.books();
        // Or two that had been idle might wait for each other.
        asker.asked_at.store(u64::MAX, Relaxed);
        while let Some(lack @ 1..) = (books.claimed + bytes).checked_sub(self.cap) {
            let claim = |member: &Member| member.claim.load(Relaxed);
            let own = if can_evict { claim(asker) } else { 0 };
            // While the others have turned a quarter of the cap over, it has needed nothing. A
            // sweep gains nothing by more room, and so takes none from it.
            let is_idle = |member: &Member| {
                bytes <= BLOCK
                    && books.scattered.saturating_sub(member.asked_at.load(Relaxed)) > self.cap / 4
            };
            let others = books.members.iter().filter(|it| !Arc::ptr_eq(it, asker));
            let able = others.filter(|it| !it.cannot_shed.load(Relaxed));
            let owing = able.filter(|it| claim(it) > if is_idle(it) { 0 } else { 2 * own });
            let Some(richest) = owing.max_by_key(|it| claim(it)).cloned() else {
                if own == 0 {
                    break;
                }
                return Verdict::Evict(lack);
            };
            // Or two that wait for each other would wait for ever.
            asker.cannot_shed.store(own == 0, Relaxed);
            richest.owed.fetch_max(lack, Relaxed);
            richest.ring();
            let waited;
            (books, waited) = self.released.wait_timeout(books, PATIENCE).unwrap();
            if waited.timed_out() && richest.process.is_stopped() {
                richest.cannot_shed.store(true, Relaxed);
            }
        }
        asker.cannot_shed.store(false, Relaxed);
        asker.claim.fetch_add(bytes, Relaxed);
        books.claimed += bytes;
        books.scattered += if bytes <= BLOCK { bytes } else { 0 };
        asker.asked_at.store(books.scattered, Relaxed);
        Verdict::Granted
    }

    /// The member has tried to evict what it was asked to.
    pub fn report(&self, member: &Member, has_shed: bool) {
        let _books = self.books();
        member.cannot_shed.store(!has_shed, Relaxed);
        self.released.notify_all();
    }

    /// Records a table's change. A member's claim becomes just what it has resident.
    pub fn settle(&self, member: Option<&Member>, before: Usage, after: Usage) -> Usage {
        let mut books = self.books();
        let claim = member.map_or(before.resident, |it| it.claim.swap(after.resident, Relaxed));
        books.claimed = books.claimed + after.resident - claim;
        books.usage = books.usage + after - before;
        if after.resident < claim {
            self.released.notify_all();
        }
        books.usage
    }

    /// The member takes over what its parent set aside for it.
    pub fn join(&self, member: &Arc<Member>, inherited: Usage) {
        let mut books = self.books();
        member.claim.store(inherited.resident, Relaxed);
        member.asked_at.store(books.scattered, Relaxed);
        books.members.push(member.clone());
    }

    pub fn leave(&self, member: &Arc<Member>) {
        self.books().members.retain(|it| !Arc::ptr_eq(it, member));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    /// Neither can evict for the other while it waits, so one must be told to evict its own.
    #[test]
    fn two_that_were_idle_do_not_wait_for_each_other() {
        let budget = Arc::new(Budget::new(8 * BLOCK));
        let members = [(); 2].map(|()| {
            let process = Process::open(rustix::process::getpid()).unwrap();
            let member = Arc::new(Member::new(process).unwrap());
            budget.join(&member, Usage::default());
            budget.ask(&member, 4 * BLOCK, true);
            member
        });
        budget.books().scattered += budget.cap;
        let (sender, verdicts) = channel();
        for member in members {
            let (budget, sender) = (budget.clone(), sender.clone());
            std::thread::spawn(move || sender.send(budget.ask(&member, BLOCK, true)));
        }
        let first = verdicts.recv_timeout(Duration::from_secs(5));
        assert!(matches!(first, Ok(Verdict::Evict(BLOCK))));
    }
}
