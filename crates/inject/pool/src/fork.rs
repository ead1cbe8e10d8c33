//! What a fork does to the pools.

use crate::pool::Pool;
use crate::system::Outcome;
use crate::{Backing, Engine, Frames, Incidents, PageSize, System};

/// How a child is to get the parent's hugetlb pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    /// There are none.
    Ordinary,
    /// Copy-on-write: there is a spare page for each.
    Shared,
    /// The child copies them to ordinary memory while the parent waits. A write to a shared page
    /// with no spare one, by either process, would kill the child with `SIGBUS`.
    Copied,
}

impl<S: System> Engine<S> {
    pub fn plan_fork(&mut self) -> Inheritance {
        self.pools.iter_mut().for_each(|pool| pool.has_forked = true);
        let mut inheritance = Inheritance::Ordinary;
        for size in [PageSize::Huge2M, PageSize::Huge1G] {
            let hugetlb = Frames { size, backing: Backing::Hugetlb };
            let open = self.pools.iter().flat_map(|pool| pool.open.entries(pool.range));
            let bytes = open.filter(|(_, frames)| *frames == hugetlb).map(|(run, _)| run.len());
            match bytes.sum() {
                0 => {}
                bytes if self.pools[0].has_hugetlb_for(bytes, size) => {
                    inheritance = Inheritance::Shared;
                }
                _ => return Inheritance::Copied,
            }
        }
        inheritance
    }

    /// Makes the pools a forked child's own, and starts its own account.
    pub fn become_child(&mut self, inheritance: Inheritance) {
        self.large_mappings.clear();
        for pool in &mut self.pools {
            pool.incidents = Incidents::default();
            pool.used.clear();
            while let Some((span, ())) = pool.uninherited.first_overlap(pool.range) {
                let _ = pool.unmap(span);
                pool.uninherited.remove(span);
            }
            // What cannot be copied stays shared, which the run reports if the child dies.
            if inheritance == Inheritance::Copied && pool.leave_hugetlb().is_err() {
                pool.incidents.denials += 1;
            }
        }
    }
}

impl<S: System> Pool<S> {
    fn leave_hugetlb(&mut self) -> Outcome {
        const THP: Frames = Frames { size: PageSize::Huge2M, backing: Backing::Thp };
        let mut rest = self.range;
        while let Some((run, frames)) = self.open.next_piece(&mut rest) {
            let Some(frames) = frames.filter(|frames| frames.backing == Backing::Hugetlb) else {
                continue;
            };
            if self.system.is_still(run) {
                self.copy_out_of_hugetlb(run, frames, libc::MADV_HUGEPAGE)?;
                self.incidents.copied_at_fork += run.len();
                self.stale.remove(run);
                self.open.insert(run, THP);
                self.enforce(run, THP)?;
            }
        }
        // Frames that open from now on must not compete for the parent's pages either.
        self.windows.iter_mut().for_each(|window| window.frames = THP);
        if let Some(rule) = &mut self.policy.rule {
            rule.frames = THP;
        }
        self.spare = Default::default();
        Ok(())
    }
}
