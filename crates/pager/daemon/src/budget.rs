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
use crate::table::Usage;

const PATIENCE: Duration = Duration::from_millis(20);

pub struct Member {
    pub process: Process,
    /// Wakes the process's thread in the pager.
    pub bell: OwnedFd,
    /// Resident bytes, and those about to be. It changes only under the budget's lock.
    claim: AtomicU64,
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
        while let Some(lack @ 1..) = (books.claimed + bytes).checked_sub(self.cap) {
            let claim = |member: &Member| member.claim.load(Relaxed);
            let others = books.members.iter().filter(|it| !Arc::ptr_eq(it, asker));
            let richest =
                others.filter(|it| !it.cannot_shed.load(Relaxed)).max_by_key(|it| claim(it));
            let own = if can_evict { claim(asker) } else { 0 };
            let Some(richest) = richest.filter(|it| claim(it) > 2 * own).cloned() else {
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
        Verdict::Granted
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
        books.members.push(member.clone());
    }

    pub fn leave(&self, member: &Arc<Member>) {
        self.books().members.retain(|it| !Arc::ptr_eq(it, member));
    }
}
